"""Reads and sets the attributes that `gymwire_directories` names, without running the environment's code."""

import inspect
import os
import tempfile
import types
from contextlib import suppress
from pathlib import Path, PurePath
from typing import Any, NamedTuple

from gymwire.v1.snapshots_pb2 import SavedFolder
from gymwire_server.snapshot_methods import graph
from gymwire_server.snapshot_methods.attribute_copy import Layers
from gymwire_server.snapshot_methods.base import StateError
from gymwire_server.snapshot_methods.classes import short_name
from gymwire_server.snapshot_methods.declarations import directory_names
from gymwire_server.snapshot_methods.layers import all_layers
from gymwire_server.snapshot_methods.objects import walk
from gymwire_server.snapshot_methods.opaque import open_opaque
from gymwire_server.snapshot_methods.rebasing import Rebasing

_ABSENT = object()


class FolderAttribute(NamedTuple):
    layer: Any
    name: str

    @property
    def label(self) -> str:
        return f"`{self.name}`, which {type(self.layer).__name__}.gymwire_directories names,"

    def read(self) -> tuple[SavedFolder.HeldAs, str | None]:
        """How the attribute holds its folder, and the folder's path. Raises StateError for a bad value."""
        value = inspect.getattr_static(self.layer, self.name, _ABSENT)
        if isinstance(value, types.MemberDescriptorType):
            value = getattr(self.layer, self.name, _ABSENT)
        if value is _ABSENT:
            return SavedFolder.HELD_AS_UNSPECIFIED, None
        if value is None:
            return SavedFolder.HELD_AS_NONE, None
        if isinstance(value, str):
            held_as, path = SavedFolder.HELD_AS_TEXT, value
        elif isinstance(value, PurePath):
            held_as, path = SavedFolder.HELD_AS_PATH, str(value)
        elif isinstance(value, tempfile.TemporaryDirectory):
            held_as, path = SavedFolder.HELD_AS_TEMPORARY_DIRECTORY, os.fsdecode(value.name)
        else:
            raise StateError(
                f"{self.label} must be a str, a Path, a TemporaryDirectory or None, "
                f"but is a {short_name(type(value))}"
            )
        if not os.path.isabs(path):
            raise StateError(f"{self.label} must be an absolute path, but is {path!a}")
        return held_as, os.path.normpath(path)

    def write(self, held_as: SavedFolder.HeldAs, path: str, owner: Any) -> None:
        """`owner` is the folder's `TemporaryDirectory`, if it is to be held as one."""
        if held_as == SavedFolder.HELD_AS_UNSPECIFIED:
            with suppress(AttributeError):
                object.__delattr__(self.layer, self.name)
            return
        values: dict[int, Any] = {
            SavedFolder.HELD_AS_NONE: None,
            SavedFolder.HELD_AS_TEXT: path,
            SavedFolder.HELD_AS_PATH: Path(path),
            SavedFolder.HELD_AS_TEMPORARY_DIRECTORY: owner,
        }
        object.__setattr__(self.layer, self.name, values[held_as])


def folder_attributes(env: Any) -> list[FolderAttribute]:
    return [
        FolderAttribute(layer, name) for layer in all_layers(env) for name in directory_names(type(layer))
    ]


def find_owner(env: Any, spellings: tuple[str, str]) -> Any:
    """The `TemporaryDirectory` of this folder, at any depth in the attributes; or None."""
    for _, obj in walk(((), layer) for layer in all_layers(env)):
        if isinstance(obj, tempfile.TemporaryDirectory) and os.fsdecode(obj.name) in spellings:
            return obj
    return None


def move_paths(env: Any, source: Rebasing, target: Rebasing) -> None:
    """Replaces the attributes that hold paths into `source` with copies that lead into `target`.

    They are not changed in place, because other instances may hold the same objects.
    """
    layers = Layers(env)
    anchors = {id(layer): ("layer", index) for index, layer in enumerate(layers.objects)}

    def pickled(value: Any) -> Any:
        with source.active():
            return graph.RebasingWriter(layers.objects, anchors, lambda _: None).write(value)

    moving = []
    for (index, name), value in layers.attributes():
        found = source.found
        with suppress(graph.HandleError):
            pickled(value)
            if source.found > found:
                moving.append((index, name, value))
    file = open_opaque(pickled(moving))
    with target.active():
        moved = graph.read(file, layers.objects, lambda key: layers.objects[key[1]])
    for index, name, value in moved:
        object.__setattr__(layers.objects[index], name, value)
