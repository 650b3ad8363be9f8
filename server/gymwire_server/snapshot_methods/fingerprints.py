"""Hashes what Python can see of an object, to tell whether it has changed or two are alike."""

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


def _content_of(obj: Any) -> Any:
    """What an object holds that is no part in the sense of `parts_of`."""
    cls: type = type(obj)
    # Each slot has its own state of the global generators, which `from random import choice` leads to.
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
    return getattr(obj, "_name_", None) if hasattr(cls, "_member_map_") else None


def _lasting_parts(obj: Any) -> list[tuple[Any, Any]]:
    """Leaves out what an object works out when it is first asked."""
    if isinstance(obj, PurePath):
        return [("text", str(obj))]
    cls = type(obj)
    return [
        (name, part)
        for name, part in parts_of(obj)
        if not (type(name) is str and isinstance(getattr(cls, name, None), functools.cached_property))
    ]


class _Hasher(pickle.Pickler):
    """A pickler, since it crosses large plain tables at C speed. What it writes is never loaded."""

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
        return tuple, (), (cls.__name__, _content_of(obj), _lasting_parts(obj))


def fingerprint(value: Any) -> Any:
    """Equal for equal values. Environments inside `value` are not looked into."""
    if type(value) in ATOMS:
        return value if type(value) in (str, bytes) else (repr(value),)
    hasher = _Hasher()
    try:
        hasher.dump(value)
    except (ValueError, RecursionError):  # A list or dict that holds itself.
        return tuple(fingerprints_by_path([((), value)], []).items())
    return hasher.hash.intdigest()


def fingerprints_by_path(roots: Iterable[tuple[Path, Any]], not_entered: list[Any]) -> dict[Path, Any]:
    """A fingerprint for each object that the roots lead to, so that a difference can be placed."""
    roots, skipped = list(roots), {id(obj) for obj in not_entered}
    found = {path: fingerprint(value) for path, value in roots if type(value) in ATOMS}
    for path, obj in walk(roots, lambda part: id(part) not in skipped and not isinstance(part, PurePath)):
        if id(obj) in skipped:
            continue
        found[path] = type(obj).__name__, _content_of(obj)
        atoms = {
            (*path, name): fingerprint(part) for name, part in _lasting_parts(obj) if type(part) in ATOMS
        }
        if isinstance(obj, set | frozenset):
            found[(*path, "items")] = frozenset(atoms.values())
        else:
            found |= atoms
    return found


def fingerprint_files(roots: Iterable[str]) -> list[int]:
    """The contents of these files, and of those in these folders. Names differ between instances."""
    paths = []
    for root in roots:
        paths += [root, *(os.path.join(folder, name) for folder, _, names in os.walk(root) for name in names)]
    files = [
        path for path in paths if os.path.isfile(path) and not path.endswith(("-wal", "-shm", "-journal"))
    ]
    return sorted(map(_fingerprint_file, files))


def _fingerprint_file(path: str) -> int:
    with open(path, "rb") as file:
        content = file.read(_MAX_FILE_BYTES)
    if content.startswith(b"SQLite format 3\0") and len(content) < _MAX_FILE_BYTES:
        # The file also counts its changes and keeps freed pages, which no query sees.
        address = f"file:{urllib.parse.quote(path)}?mode=ro"
        with suppress(sqlite3.Error), closing(sqlite3.connect(address, timeout=0, uri=True)) as database:
            return xxhash.xxh3_64_intdigest("\n".join(database.iterdump()).encode())
    return xxhash.xxh3_64_intdigest(content, os.path.getsize(path))
