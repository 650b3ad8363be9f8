"""Turns dataclasses and Pydantic models, here called records, into the plain data that travels."""

from __future__ import annotations

import dataclasses
import datetime
import decimal
import enum
import functools
import pathlib
import sys
import uuid
from collections.abc import Iterator, Sized
from typing import Any

from gymnasium.spaces import Space

from gymwire.wire.tensors import EncodeError

_SCALARS = frozenset({str, int, float, bool, bytes, type(None)})


@dataclasses.dataclass(frozen=True)
class Untransferable:
    """Stands in for an info entry, an attribute or a result that could not be sent, such as a lock.

    Attributes:
        type_name: The name of the real value's type.
    """

    type_name: str


def is_record(value: Any) -> bool:
    """Whether `value` is a dataclass or a Pydantic model, and has no other way to travel."""
    kind: type = type(value)
    return _is_record_class(kind)


def record_data(record: Any) -> Any:
    """Returns a record's public fields as a dict, in which nested records are dicts too.

    Enums, sets, dates, paths, decimals and UUIDs take the form that they have in JSON. Other values,
    such as arrays, are left as they are.

    Raises:
        EncodeError: The record contains itself, or its own code failed.
    """
    try:
        return _plain(record, enclosing=set(), in_model=False)
    except EncodeError:
        raise
    except Exception as error:
        raise EncodeError(f"a {type(record).__name__} cannot be made plain data: {error}") from None


def data_if_record(value: Any) -> Any:
    """Returns the data of a record. Any other value, or a record that has no data, is returned as it is."""
    try:
        return record_data(value) if is_record(value) else value
    except EncodeError:
        return value


@functools.lru_cache(maxsize=1024)
def _is_record_class(kind: type) -> bool:
    return (dataclasses.is_dataclass(kind) or _is_model_class(kind)) and not _has_own_form(kind)


def _is_model_class(kind: type) -> bool:
    # This goes by name, because Pydantic is slow to import and most workers never need it.
    return any((base.__module__, base.__name__) == ("pydantic.main", "BaseModel") for base in kind.__mro__)


def _has_own_form(kind: type) -> bool:
    """Whether the encoder has a rule for this class that comes before the one for records."""
    if hasattr(kind, "__gymwire_data__") or hasattr(kind, "__array__"):
        return True
    return issubclass(kind, (dict, list, tuple, str, bytes, int, float, Space, Untransferable))


def _plain(value: Any, enclosing: set[int], in_model: bool) -> Any:
    """`enclosing` holds the ids of the records and containers that `value` is inside."""
    if type(value) in _SCALARS:
        return value
    if id(value) in enclosing:
        raise EncodeError(f"a {type(value).__name__} contains itself")
    enclosing.add(id(value))
    result = _convert(value, enclosing, in_model)
    enclosing.remove(id(value))
    return result


def _convert(value: Any, enclosing: set[int], in_model: bool) -> Any:
    def inner(item: Any) -> Any:
        return _plain(item, enclosing, in_model)

    if isinstance(value, enum.Enum):
        return inner(value.value)
    if is_record(value) and dataclasses.is_dataclass(value):
        # Clients may not read private attributes, and Pydantic leaves them out too.
        names = [field.name for field in dataclasses.fields(value) if not field.name.startswith("_")]
        return {name: inner(getattr(value, name)) for name in names}
    if is_record(value):
        return _plain(_model_data(value), enclosing, in_model=True)
    if isinstance(value, dict):
        return {inner(key): inner(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(inner, value))
    if isinstance(value, set | frozenset):
        return _sorted([inner(item) for item in value])
    if _has_own_form(type(value)):
        return value
    return _as_pydantic_writes(value) if in_model else _as_text(value)


def _model_data(model: Any) -> Any:
    """Its fields, with keys and bytes as text if the model can be written as JSON. Its schema says that they are."""
    # A model's JSON Schema names its fields by their aliases, and so does its constructor.
    data = model.model_dump(by_alias=True)
    parts = list(_keys_and_leaves(data))
    needs_text = any(isinstance(part, bytes) or (is_key and type(part) is not str) for part, is_key in parts)
    # Writing an iterator would use it up.
    if not needs_text or any(isinstance(part, Iterator) for part, _ in parts):
        return data
    try:
        written = model.model_dump(mode="json", by_alias=True, warnings=False)
    except (ValueError, TypeError):
        return data
    return _with_text_from(written, data)


def _keys_and_leaves(data: Any) -> Iterator[tuple[Any, bool]]:
    """Each comes with whether it is a key."""
    if isinstance(data, dict):
        for key, item in data.items():
            yield key, True
            yield from _keys_and_leaves(item)
    elif isinstance(data, list | tuple | set | frozenset):
        for item in data:
            yield from _keys_and_leaves(item)
    else:
        yield data, False


def _with_text_from(written: Any, data: Any) -> Any:
    """Takes only keys and bytes from the JSON form, which has lost tuples and infinities, and does not sort sets."""
    if isinstance(data, bytes):
        return written
    if not isinstance(written, dict | list) or not isinstance(data, Sized) or len(written) != len(data):
        return data
    if isinstance(data, dict) and isinstance(written, dict):
        return dict(zip(written, map(_with_text_from, written.values(), data.values()), strict=True))
    if isinstance(data, list | tuple) and isinstance(written, list):
        items = list(map(_with_text_from, written, data))
        return items if isinstance(data, list) else tuple(items)
    if isinstance(data, set | frozenset) and any(isinstance(item, bytes) for item in data):
        return _sorted(list(written))
    return data


def _sorted(items: list[Any]) -> list[Any]:
    """The order of a set differs between processes, and a replay must give the same results in any."""
    try:
        return sorted(items)
    except TypeError:
        return sorted(items, key=repr)


def _as_text(value: Any) -> Any:
    """Returns the usual text of a date, path, decimal or UUID, and any other value as it is."""
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, pathlib.PurePath | decimal.Decimal | uuid.UUID):
        return str(value)
    return value


def _as_pydantic_writes(value: Any) -> Any:
    # Writing an iterator would use it up, and so change the environment that holds it.
    if isinstance(value, Iterator):
        return value
    try:
        return sys.modules["pydantic_core"].to_jsonable_python(value)
    except ValueError:
        # Pydantic's types for URLs and secrets are written only as the fields of a model.
        return str(value) if type(value).__module__.startswith("pydantic.") else _as_text(value)
