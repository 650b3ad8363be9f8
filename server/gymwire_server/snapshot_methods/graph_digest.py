"""A digest of a graph of objects, which is the same for graphs that are equal.

A pickle will not do: its bytes depend on which equal strings and tuples happen to be one object. So this
takes the graph apart by the same rules, writes what cannot change by its value, and numbers what can.
Two lists that are equal then still differ from one list that is held twice.
"""

import copyreg
import enum
import marshal
import pathlib
import pickle
import types
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import xxhash

from gymwire_server.snapshot_methods.arrays import REBUILDERS
from gymwire_server.snapshot_methods.classes import per_class

# `marshal` writes these exactly, and in its version 2 with no regard to which are one object.
_ATOMS = frozenset({type(None), bool, int, float, complex, str, bytes})
_MARSHAL_VERSION = 2
_are_atoms = _ATOMS.issuperset
# This walk is many times slower than pickling, so it is given up on a graph of more parts than this.
_MAX_PARTS = 200_000
# Starts every part that is not written as it is. It is no atom, so nothing else can look like one.
_MARK = ...
_DEFINITIONS = (type, types.FunctionType)
_NEW_OBJECT = vars(copyreg)["__newobj__"]
_NUMPY_VALUES = (np.generic, np.dtype)
_VALUES = (
    np.generic,
    np.dtype,
    range,
    slice,
    frozenset,
    enum.Enum,
    pathlib.PurePath,
    types.MethodType,
    types.BuiltinMethodType,
)


class Digests(NamedTuple):
    content: bytes
    sharing: bytes
    """Which of its equal tuples, and other values that have parts, are one object. Only `is` can tell."""


def graph_digest(
    root: Any, reduce: Callable[[Any], Any], key_for: Callable[[Any], Any] | None = None
) -> Digests | None:
    """Gives None for a graph that is too large. It must be one that has just been pickled.

    Args:
        reduce: The pickler's `reducer_override`.
        key_for: Its `persistent_id`, if it has one.
    """
    parts: list[Any] = []
    numbers: dict[int, int] = {}
    numbered: list[Any] = []  # Holding an object keeps its id from being used again.
    values: list[Any] = []
    pending = [root]
    while pending:
        obj = pending.pop()
        kind = type(obj)
        if key_for is not None and (key := key_for(obj)) is not None:
            parts += (_MARK, "key", repr(key))
            continue
        if kind in _ATOMS:
            parts.append(obj)
            continue
        if len(parts) > _MAX_PARTS:
            return None
        if kind is dict or kind is list or (kind is not tuple and _can_change(kind)):
            if id(obj) in numbers:
                parts += (_MARK, "again", numbers[id(obj)])
                continue
            numbers[id(obj)] = len(numbered)
            numbered.append(obj)
        elif not isinstance(obj, _NUMPY_VALUES):
            values.append(obj)

        if kind is dict:
            if key_for is None and _are_atoms(map(type, obj.values())) and _are_atoms(map(type, obj)):
                parts.append(obj)
            else:
                parts += (_MARK, "dict", len(obj))
                pending += obj
                pending += obj.values()
        elif kind is list or kind is tuple:
            if key_for is None and _are_atoms(map(type, obj)):
                parts.append(obj)
            else:
                parts += (_MARK, kind.__name__, len(obj))
                pending += obj
        elif kind is set or kind is frozenset:
            parts += (_MARK, kind.__name__, len(obj))
            pending += _in_order(obj)
        elif kind is bytearray or kind is pickle.PickleBuffer:
            parts += (_MARK, kind.__name__, xxhash.xxh3_128_digest(obj))
        elif _is_number(kind):
            parts += (_MARK, "number", kind.__name__, obj.tobytes())
        else:
            name, reduction = _taken_apart(obj, reduce)
            if kind is np.ndarray and _is_plain_array(reduction):
                parts += (_MARK, "array", *reduction[1])
                continue
            parts += (_MARK, "object", name, len(reduction))
            pending += reduction
    return Digests(_hash(parts), _hash(_first_positions(values)))


def _hash(plain: list[Any]) -> bytes:
    return xxhash.xxh3_128_digest(marshal.dumps(plain, _MARSHAL_VERSION))


def _first_positions(values: list[Any]) -> list[int]:
    """For each value, where the same object first comes."""
    first: dict[int, int] = {}
    return [first.setdefault(id(value), position) for position, value in enumerate(values)]


@per_class
def _can_change(cls: type) -> bool:
    is_named_tuple = issubclass(cls, tuple) and not cls.__dictoffset__
    parameters = vars(cls).get("__dataclass_params__")
    is_frozen = parameters is not None and parameters.frozen and parameters.eq
    return not (is_named_tuple or is_frozen or issubclass(cls, _VALUES))


@per_class
def _is_number(cls: type) -> bool:
    return issubclass(cls, np.number | np.bool_) and not issubclass(cls, np.timedelta64)


def _is_plain_array(reduction: list[Any]) -> bool:
    """Whether its arguments are only atoms and tuples of numbers, as those of most arrays are."""
    return (
        bool(reduction)
        and reduction[0] is REBUILDERS[0]
        and type(reduction[1][0]) is bytes
        and type(reduction[1][1]) is str
    )


def _in_order(items: set[Any] | frozenset[Any]) -> list[Any]:
    """An environment may depend on the order of a set. But that of text differs in every process anyway."""
    if all(type(item) is str for item in items):
        return sorted(items)
    return list(items)


def _taken_apart(obj: Any, reduce: Callable[[Any], Any]) -> tuple[str, list[Any]]:
    """As pickle does it. Gives the name by which the object is found, or the parts from which it is rebuilt."""
    reduction = reduce(obj)
    if reduction is NotImplemented:
        if isinstance(obj, _DEFINITIONS):
            return f"{obj.__module__} {obj.__qualname__}", []
        reducer: Any = copyreg.dispatch_table.get(type(obj))
        reduction = obj.__reduce_ex__(5) if reducer is None else reducer(obj)
    if isinstance(reduction, str):
        return f"{getattr(obj, '__module__', '')} {reduction}", []
    if len(reduction) < 4:
        return "", list(reduction)
    if reduction[0] is _NEW_OBJECT and reduction[3:] == (None, None):
        return "new", [*reduction[1], reduction[2]]
    # The fourth and fifth parts are iterators, over the items of a list and of a dict.
    return "", [
        list(part) if position in (3, 4) and part is not None else part
        for position, part in enumerate(reduction)
    ]
