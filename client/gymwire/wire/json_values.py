"""Says which Python values are JSON values."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from gymwire.wire.plain_data import is_record, record_data
from gymwire.wire.tensors import EncodeError

_ALWAYS_JSON = frozenset({str, int, bool, type(None)})


class JsonFault(Exception):
    """A value is not JSON, or breaks a schema.

    Attributes:
        problem: What is wrong, as the rest of a sentence about the part at fault.
        path: The keys and indexes that lead to that part.
    """

    def __init__(self, problem: str, path: Iterable[Any] = ()) -> None:
        super().__init__(problem)
        self.problem = problem
        self.path = list(path)

    def sentence(self, name: str) -> str:
        """The whole message. `name` is what to call the value."""
        subscripts = "".join(f"[{key!r:.80}]" for key in self.path)
        return f"{name}{subscripts} {self.problem}"


def as_json(value: Any) -> Any:
    """Returns `value` made of only dicts, lists, text, numbers, booleans and None.

    Tuples, NumPy scalars, dataclasses and Pydantic models are converted.

    Raises:
        JsonFault: Some part of `value` has no place in JSON.
    """
    try:
        return _as_json(value)
    except RecursionError:
        raise JsonFault("is nested too deeply, or contains itself") from None


def _as_json(value: Any) -> Any:
    if type(value) in _ALWAYS_JSON:
        return value
    if isinstance(value, dict):
        members = {}
        for key, item in value.items():
            if not isinstance(key, str):
                raise JsonFault(f"must have only text as keys, but has the key {key!r:.80}")
            members[key] = item if type(item) in _ALWAYS_JSON else _part(key, item)
        return members
    if isinstance(value, (list, tuple)):
        return [
            item if type(item) in _ALWAYS_JSON else _part(index, item) for index, item in enumerate(value)
        ]
    if isinstance(value, (float, np.floating)):
        if not math.isfinite(value):
            raise JsonFault(f"is {value}, which JSON has no number for")
        return float(value)
    if isinstance(value, str):
        # str() would run the subclass's own __str__, which for an enum gives the member's name.
        return "".join(value)
    if isinstance(value, np.bool_):
        return bool(value)
    if isinstance(value, int | np.integer):
        return int(value)
    if is_record(value):
        try:
            return _as_json(record_data(value))
        except EncodeError as error:
            raise JsonFault(f"is not JSON: {error}") from None
    raise JsonFault(f"must be a JSON value, but is a {type(value).__name__}")


def _part(key: str | int, item: Any) -> Any:
    try:
        return _as_json(item)
    except JsonFault as fault:
        fault.path.insert(0, key)
        raise
