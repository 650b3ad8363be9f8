"""Hashes what Python can see of an object, to tell whether it has changed or equals another."""

import functools
import os
import pickle
import sqlite3
import types
import urllib.parse
from collections.abc import Iterable
from contextlib import closing, suppress
from pathlib import PurePath
from typing import Any

import numpy as np
import xxhash

from gymwire_server.snapshot_methods.canvases import pixels_of
from gymwire_server.snapshot_methods.classes import module_of, native_base
from gymwire_server.snapshot_methods.drawing import is_canvas_class
from gymwire_server.snapshot_methods.graph import GLOBAL_GENERATORS
from gymwire_server.snapshot_methods.layers import is_environment
from gymwire_server.snapshot_methods.objects import ATOMS, Path, parts_of, walk
from gymwire_server.snapshot_methods.plain import GENERATOR_TYPES, generator_data

_MAX_FILE_BYTES = 16 << 20
_SQLITE_SIDE_FILES = ("-wal", "-shm", "-journal")


def _content_of(obj: Any) -> Any:
    """The data in `obj` that `parts_of` does not list, such as an array's elements; or None."""
    cls: type = type(obj)
    # `from random import choice` refers to a global generator. Those are saved separately for each slot.
    if issubclass(cls, np.memmap) or any(obj is generator for generator in GLOBAL_GENERATORS.values()):
        return None
    if issubclass(cls, np.ndarray) and not obj.dtype.hasobject:
        return (
            obj.shape,
            obj.dtype.str,
            xxhash.xxh3_64_intdigest(np.ascontiguousarray(obj).view(np.uint8).data),
        )
    if issubclass(cls, np.generic):
        return obj.tobytes()
    if issubclass(cls, GENERATOR_TYPES) and cls.__name__ != "SystemRandom":
        return fingerprint(generator_data(obj))
    if is_canvas_class(cls):
        return xxhash.xxh3_64_intdigest(pixels_of(obj))
    if issubclass(cls, type | types.FunctionType | types.ModuleType):
        return obj.__name__
    if module_of(native_base(cls)) in ("array", "datetime", "decimal", "itertools") or cls is bytearray:
        return repr(obj)
    is_enum_member = hasattr(cls, "_member_map_")
    return getattr(obj, "_name_", None) if is_enum_member else None


def _stable_parts(obj: Any) -> list[tuple[Any, Any]]:
    """`parts_of`, without the caches that an object fills on first use."""
    if isinstance(obj, PurePath):
        return [("text", str(obj))]
    cls = type(obj)
    return [
        (name, part)
        for name, part in parts_of(obj)
        if not (type(name) is str and isinstance(getattr(cls, name, None), functools.cached_property))
    ]


class _Hasher(pickle.Pickler):
    """Hashes an object graph. It is a pickler only to walk large containers at C speed: nothing is loaded."""

    def __init__(self) -> None:
        self.hash = xxhash.xxh3_64()
        super().__init__(types.SimpleNamespace(write=self.hash.update), protocol=5)
        # With no memo, equal values hash alike whether or not they are one object.
        self.fast = True
        self._seen: dict[int, Any] = {}

    def reducer_override(self, obj: Any) -> Any:
        if obj is tuple:
            return NotImplemented
        cls: type = type(obj)
        if id(obj) in self._seen or is_environment(cls):
            return tuple, ()
        self._seen[id(obj)] = obj
        return tuple, (), (cls.__name__, _content_of(obj), _stable_parts(obj))


def fingerprint(value: Any) -> Any:
    """Return a summary that is equal for equal values. Environments inside `value` are skipped."""
    if type(value) in ATOMS:
        return value if type(value) in (str, bytes) else (repr(value),)
    hasher = _Hasher()
    try:
        hasher.dump(value)
    except (ValueError, KeyError, RecursionError):  # A list or dict that holds itself.
        return tuple(fingerprints_by_path([((), value)], []).items())
    return hasher.hash.intdigest()


def fingerprints_by_path(roots: Iterable[tuple[Path, Any]], not_entered: list[Any]) -> dict[Path, Any]:
    """Fingerprint each object that `roots` lead to, by its path, so that a difference can be located."""
    roots, skipped = list(roots), {id(obj) for obj in not_entered}
    found = {path: fingerprint(value) for path, value in roots if type(value) in ATOMS}
    for path, obj in walk(roots, lambda part: id(part) not in skipped and not isinstance(part, PurePath)):
        if id(obj) in skipped:
            continue
        found[path] = type(obj).__name__, _content_of(obj)
        atoms = {(*path, name): fingerprint(part) for name, part in _stable_parts(obj) if type(part) in ATOMS}
        if isinstance(obj, set | frozenset):
            found[(*path, "items")] = frozenset(atoms.values())
        else:
            found |= atoms
    return found


def fingerprint_files(roots: Iterable[str]) -> list[int]:
    """Hash the contents of these files and folders. Names differ by instance, so they are ignored."""
    paths = []
    for root in roots:
        paths.append(root)
        for folder, _, names in os.walk(root):
            paths += [os.path.join(folder, name) for name in names]
    files = [path for path in paths if os.path.isfile(path) and not path.endswith(_SQLITE_SIDE_FILES)]
    return sorted(map(_fingerprint_file, files))


def _fingerprint_file(path: str) -> int:
    with open(path, "rb") as file:
        content = file.read(_MAX_FILE_BYTES)
    if content.startswith(b"SQLite format 3\0") and len(content) < _MAX_FILE_BYTES:
        # Hash the rows, not the file, which also holds a change counter and freed pages.
        address = f"file:{urllib.parse.quote(path)}?mode=ro"
        with suppress(sqlite3.Error), closing(sqlite3.connect(address, timeout=0, uri=True)) as database:
            return xxhash.xxh3_64_intdigest("\n".join(database.iterdump()).encode())
    return xxhash.xxh3_64_intdigest(content, os.path.getsize(path))
