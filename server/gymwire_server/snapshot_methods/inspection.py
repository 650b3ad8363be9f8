"""Looks over the attributes of a live environment, without running or copying anything."""

import itertools
import os
import sys
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from gymwire_server.snapshot_methods.adapters import adapter_for
from gymwire_server.snapshot_methods.attribute_copy import Layers
from gymwire_server.snapshot_methods.classes import module_of, package_of
from gymwire_server.snapshot_methods.drawing import is_viewer
from gymwire_server.snapshot_methods.fingerprints import fingerprints_by_path
from gymwire_server.snapshot_methods.graph import is_transparent
from gymwire_server.snapshot_methods.layers import all_layers, is_space, opts_in, simulator_of, wrappers_of
from gymwire_server.snapshot_methods.libraries import is_library
from gymwire_server.snapshot_methods.objects import ATOMS, Path, parts_of, path_text, walk

_MAX_OBJECTS = 200_000


def _contents(layers: list[Any], attributes: list[tuple[Path, Any]]) -> Iterator[tuple[Path, Any]]:
    skipped = {id(layer) for layer in layers}

    def enters(obj: Any) -> bool:
        return id(obj) not in skipped and not is_viewer(obj)

    return itertools.islice(walk(attributes, enters), _MAX_OBJECTS)


def contents_of(env: Any) -> Iterator[tuple[Path, Any]]:
    """The objects that a copy of `env` would take. Each path starts with the index of a layer."""
    layers = Layers(env)
    return _contents(layers.objects, list(layers.attributes()))


def saves_itself(env: Any) -> bool:
    """Whether the simulator's author has said how to save it, with clone_state() or a custom adapter."""
    simulator = simulator_of(env)
    has_methods = all(hasattr(simulator, name) for name in ("clone_state", "restore_state"))
    adapter = adapter_for(type(simulator))
    has_custom_adapter = adapter is not None and not is_library(module_of(type(adapter)))
    return (opts_in(simulator) and has_methods) or has_custom_adapter


def undeclared_objects(env: Any) -> list[Any]:
    """The layers whose authors have not said how to save them, and all the objects that they hold."""
    return _objects_of(env, wrappers_of(env) if saves_itself(env) else Layers(env).objects)


def all_objects(env: Any) -> list[Any]:
    """The layers, and all the objects that they hold."""
    return _objects_of(env, Layers(env).objects)


def objects_of_wrappers(env: Any) -> list[Any]:
    return _objects_of(env, wrappers_of(env))


def _objects_of(env: Any, examined: list[Any]) -> list[Any]:
    layers = Layers(env)
    ids = {id(layer) for layer in examined}
    attributes = [(path, value) for path, value in layers.attributes() if id(layers.objects[path[0]]) in ids]
    held = [obj for _, obj in _contents(layers.objects, attributes)]
    others = {id(layer) for layer in layers.objects} - ids
    return [*examined, *(obj for obj in held if id(obj) not in others)]


def own_finalizer(objects: list[Any]) -> str:
    """Describes the first of `objects` with a `__del__` from outside the known libraries, or returns ""."""
    for cls in dict.fromkeys(map(type, objects)):
        if any("__del__" in vars(base) and not is_library(module_of(base)) for base in cls.__mro__):
            return f"{cls.__name__} has a __del__, so it owns something outside its attributes"
    return ""


def held_texts(env: Any) -> list[str]:
    """The strings and paths that the layers hold directly. Any of them might name a file."""
    values = (value for _, value in Layers(env).attributes())
    return [os.fspath(value) for value in values if type(value) is str or "pathlib" in module_of(type(value))]


def unordered_set(env: Any) -> str:
    """Describes a set that may iterate in another order after a restore, or returns ""."""
    in_spaces: list[Path] = []
    found = ""
    for path, obj in contents_of(env):
        if is_space(obj):
            in_spaces.append(path)
        if not isinstance(obj, set | frozenset) or len(obj) < 2:
            continue
        # Pydantic notes which of a model's fields were given, and never goes through them in order.
        if path[-1] == "__pydantic_fields_set__":
            continue
        if any(path[: len(space)] == space for space in in_spaces):
            continue
        if any(map(_hashes_by_address, obj)):
            return f"a set of objects in `{path_text(path[1:])}`"
        if not found and (any(map(_hashes_by_text, obj)) or _reorders_when_copied(obj)):
            found = f"a set in `{path_text(path[1:])}`"
    return found


def _reorders_when_copied(items: set[Any] | frozenset[Any]) -> bool:
    """A set's order depends on its history, which is lost when a copy inserts the items one by one."""
    in_order = list(items)
    return list(set(in_order)) != in_order


def _hashes_by_address(item: Any) -> bool:
    if isinstance(item, tuple):
        return any(map(_hashes_by_address, item))
    hash_method: Any = type(item).__hash__
    return item is not None and hash_method is object.__hash__


def _hashes_by_text(item: Any) -> bool:
    """Whether the hash of `item` may depend on that of a string, which differs between processes."""
    if isinstance(item, tuple):
        return any(map(_hashes_by_text, item))
    return not isinstance(item, int | float | np.number)


def largest_attribute(env: Any) -> str:
    """The name of the attribute that adds the most to a snapshot's size, or "" if there are none."""
    layers = Layers(env)
    sizes: Counter[str] = Counter()
    attributes = list(layers.attributes())
    for path, value in attributes:
        sizes[path[1]] += sys.getsizeof(value) if type(value) in ATOMS else 0
    for path, obj in _contents(layers.objects, attributes):
        sizes[path[1]] += _size_of(obj)
    for layer in layers.objects:
        if (adapter := adapter_for(type(layer))) is not None and adapter.attributes:
            saved = [obj for _, obj in walk([((), [adapter.capture(layer)])])]
            sizes[next(iter(adapter.attributes))] += sum(map(_size_of, saved))
    return max(sizes, key=sizes.__getitem__, default="")


def _size_of(obj: Any) -> int:
    if isinstance(obj, np.ndarray):
        return obj.nbytes
    if package_of(type(obj)) == "mujoco":
        return int(getattr(obj, "nbuffer", 0))
    if package_of(type(obj)) == "pygame" and hasattr(obj, "get_pitch"):
        return int(obj.get_pitch() * obj.get_height())
    return sys.getsizeof(obj) + sum(sys.getsizeof(part) for _, part in parts_of(obj) if type(part) in ATOMS)


def _simulator_attributes(env: Any) -> list[tuple[Path, Any]]:
    return list(Layers(simulator_of(env)).attributes())


def visible_state(env: Any) -> dict[Path, Any]:
    """Fingerprints of all that Python can see of the simulator, by a layer's index and the path in it."""
    return fingerprints_by_path(_simulator_attributes(env), all_layers(env))


def native_objects(env: Any) -> list[Any]:
    """The objects in the simulator whose state Python cannot see."""
    objects = (obj for _, obj in _contents(all_layers(env), _simulator_attributes(env)))
    return [obj for obj in objects if not is_transparent(type(obj)) and not callable(obj)]
