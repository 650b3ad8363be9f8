"""Walks over Python objects without running their code."""

import enum
import functools
import logging
import types
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from gymwire_server.snapshot_methods.classes import native_base, per_class, read_attributes

# Attribute names, keys and indexes, from a root to an object.
Path = tuple[Any, ...]
ATOMS = frozenset({type(None), bool, int, float, complex, str, bytes})


def walk(
    roots: Iterable[tuple[Path, Any]], enters: Callable[[Any], bool] = lambda _: True
) -> Iterator[tuple[Path, Any]]:
    """Yields each object that `roots` lead to with its path, once and breadth first. `ATOMS` are left out.

    An object for which `enters` returns False is yielded, but its parts are not.
    """
    pending = deque(roots)
    # Holding each object keeps its id from being reused.
    seen: dict[int, Any] = {}
    while pending:
        path, obj = pending.popleft()
        if type(obj) in ATOMS or id(obj) in seen:
            continue
        seen[id(obj)] = obj
        yield path, obj
        if enters(obj):
            pending.extend(((*path, name), part) for name, part in parts_of(obj) if type(part) not in ATOMS)


def parts_of(obj: Any) -> list[tuple[Any, Any]]:
    """What `obj` holds, each with its name, key or index. Classes and modules count as empty."""
    cls: type = type(obj)
    if _is_definition(cls):
        return []
    if cls is types.FunctionType:
        cells = zip(obj.__code__.co_freevars, obj.__closure__ or (), strict=True)
        return [*cells, ("__defaults__", obj.__defaults__), ("__kwdefaults__", obj.__kwdefaults__)]
    if cls is types.CellType:
        try:
            return [("cell_contents", obj.cell_contents)]
        except ValueError:  # The variable is not bound yet.
            return []
    if cls is types.MethodType:
        return [("__self__", obj.__self__), ("__func__", obj.__func__)]
    if cls is functools.partial:
        return [("func", obj.func), ("args", obj.args), ("keywords", obj.keywords)]
    if issubclass(cls, np.ndarray):
        return list(enumerate(obj.flat)) if obj.dtype == object else []
    return _items_of(obj) + _attributes_of(obj)


def _items_of(obj: Any) -> list[tuple[Any, Any]]:
    cls: type = type(obj)
    if issubclass(cls, dict):
        items: list[tuple[Any, Any]] = []
        for index, (key, value) in enumerate(dict.items(obj)):
            if type(key) in ATOMS:
                items.append((key, value))
            else:
                items += [(f"key {index}", key), (f"value {index}", value)]
        return items
    for container in (list, tuple, deque, set, frozenset):
        if issubclass(cls, container):
            return list(enumerate(container.__iter__(obj)))
    return []


def _attributes_of(obj: Any) -> list[tuple[Any, Any]]:
    if native_base(type(obj)) in (object, types.SimpleNamespace, dict, list, tuple):
        attributes = read_attributes(obj)
        # Every Pydantic model has this set of field names. Nothing depends on its order, so it needs no warning.
        attributes.pop("__pydantic_fields_set__", None)
        return sorted(attributes.items(), key=lambda item: str(item[0]))
    return []


@per_class
def _is_definition(cls: type) -> bool:
    return issubclass(cls, (type, types.ModuleType, enum.Enum, logging.Logger))


def path_text(path: Path) -> str:
    """A path as Python would spell it, such as `world.robots[0]`."""
    steps = [f".{step}" if str(step).isidentifier() else f"[{step!r}]" for step in path]
    return "".join(steps).removeprefix(".")[:200]
