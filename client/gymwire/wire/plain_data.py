"""Turns dataclasses and Pydantic models, here called records, into the plain data that travels."""

from __future__ import annotations

import dataclasses
import datetime
import decimal
import enum
import pathlib
import sys
import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from gymwire.wire.tensors import EncodeError

_SCALARS = frozenset({str, int, float, bool, bytes, type(None)})


@dataclass(frozen=True)
class Untransferable:
    """The placeholder for a value in an info that cannot be sent. `type_name` names the value's type."""

    type_name: str


def is_record(value: Any) -> bool:
    """Whether `value` is a dataclass or a Pydantic model that has no way of its own to travel."""
    kind = type(value)
    if hasattr(kind, "__dataclass_fields__"):
        has_own_form = hasattr(kind, "__gymwire_data__") or hasattr(kind, "__array__")
        return not has_own_form and not isinstance(value, dict | list | tuple | Untransferable)
    return _is_model(value) and not hasattr(kind, "__gymwire_data__")


def record_data(record: Any) -> Any:
    """Returns a record's fields as a dict, in which nested records are dicts too.

    Enums, sets, dates, paths, decimals and UUIDs take the form that they have in JSON. Other values,
    such as arrays, are left as they are.

    Raises:
        EncodeError: The record contains itself, or its own code failed.
    """
    try:
        return _plain(record, set())
    except EncodeError:
        raise
    except Exception as error:
        raise EncodeError(f"a {type(record).__name__} cannot be made plain data: {error}") from None


def _is_model(value: Any) -> bool:
    # There can be no model before Pydantic has been imported, and importing it here would be slow.
    module = sys.modules.get("pydantic.main")
    return module is not None and isinstance(value, getattr(module, "BaseModel", ()))


def _plain(value: Any, enclosing: set[int], in_model: bool = False) -> Any:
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

    if is_record(value):
        if _is_model(value):
            # A model's JSON Schema names its fields by their aliases, and so does its constructor.
            return _plain(value.model_dump(by_alias=True), enclosing, in_model=True)
        return {field.name: inner(getattr(value, field.name)) for field in dataclasses.fields(value)}
    if isinstance(value, enum.Enum):
        return inner(value.value)
    if isinstance(value, Mapping) and not hasattr(value, "contains"):
        return {inner(key): inner(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(inner, value))
    if isinstance(value, set | frozenset):
        return _sorted([inner(item) for item in value])
    if in_model and not hasattr(value, "__array__"):
        return _as_pydantic_writes(value)
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, pathlib.PurePath | decimal.Decimal | uuid.UUID):
        return str(value)
    return value


def _sorted(items: list[Any]) -> list[Any]:
    """The order of a set differs between processes, and a replay must give the same results in any."""
    try:
        return sorted(items)
    except TypeError:
        return sorted(items, key=repr)


def _as_pydantic_writes(value: Any) -> Any:
    try:
        return sys.modules["pydantic_core"].to_jsonable_python(value)
    except ValueError:
        return value
