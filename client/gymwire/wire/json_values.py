"""Says which Python values are JSON values."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from gymwire.wire.plain_data import is_record, record_data
from gymwire.wire.tensors import EncodeError

_ALWAYS_JSON = frozenset({str, int, bool, type(None)})
# The validator takes several of Python's frames for each level, and must not run out of them.
_MAX_DEPTH = 64
_MAX_PATH_LENGTH = 300


class JsonFault(Exception):
    """A value is not JSON, or breaks a schema.

    Attributes:
        detail: What is wrong with the part at fault.
        path: The keys and indexes that lead to that part.
    """

    def __init__(self, detail: str, path: Iterable[str | int] = ()) -> None:
        super().__init__(detail)
        self.detail = detail
        self.path = list(path)

    def __str__(self) -> str:
        """Such as "at $.arguments.ids[2]: 'x' is not of type 'integer'"."""
        steps = [f".{step}" if str(step).isidentifier() else f"[{step!r}]" for step in self.path]
        return f"at ${''.join(steps)[:_MAX_PATH_LENGTH]}: {self.detail}"


def as_json(value: Any, depth: int = 0) -> Any:
    """Returns a copy of `value` that is made of only dicts, lists, text, numbers, booleans and None.

    Tuples, NumPy scalars, dataclasses and Pydantic models are converted.

    Raises:
        JsonFault: Some part of `value` has no place in JSON.
    """
    if type(value) in _ALWAYS_JSON:
        return value
    if depth > _MAX_DEPTH:
        raise JsonFault(f"it is nested more than {_MAX_DEPTH} deep, or contains itself")
    if isinstance(value, dict):
        members = {}
        for key, item in value.items():
            if not isinstance(key, str):
                raise JsonFault(f"the key {key!r:.80} is not text")
            members[key] = item if type(item) in _ALWAYS_JSON else _part(key, item, depth)
        return members
    if isinstance(value, (list, tuple)):
        return [_part(index, item, depth) for index, item in enumerate(value)]
    if isinstance(value, (float, np.floating)):
        if not math.isfinite(value):
            raise JsonFault(f"JSON has no number {value}")
        return float(value)
    return _uncommon(value, depth)


def _part(key: str | int, item: Any, depth: int) -> Any:
    try:
        return as_json(item, depth + 1)
    except JsonFault as fault:
        fault.path.insert(0, key)
        raise


def _uncommon(value: Any, depth: int) -> Any:
    if isinstance(value, str):
        # str() would run the subclass's own __str__, which for an enum gives the member's name.
        return "".join(value)
    if isinstance(value, np.bool_):
        return bool(value)
    if isinstance(value, int | np.integer):
        return int(value)
    if not is_record(value):
        raise JsonFault(f"JSON has no {type(value).__name__}")
    try:
        return as_json(record_data(value), depth)
    except EncodeError as error:
        raise JsonFault(str(error)) from None
