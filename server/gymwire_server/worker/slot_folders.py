"""Keeps one slot's folders its own, as its environment makes, replaces and removes them."""

from __future__ import annotations

import itertools
import os
import tempfile
from collections.abc import Sequence
from typing import Any

from gymwire.v1.snapshots_pb2 import SavedFolder
from gymwire_server.directories.claims import AlreadyClaimed
from gymwire_server.directories.folder import Folder
from gymwire_server.directories.manifest import Allowance
from gymwire_server.snapshot_methods.base import StateError
from gymwire_server.snapshot_methods.folder_attributes import (
    FolderAttribute,
    find_owner,
    folder_attributes,
    move_paths,
)
from gymwire_server.snapshot_methods.footprint import Footprint, lies_in
from gymwire_server.snapshot_methods.rebasing import Rebasing
from gymwire_server.worker.factory import Context

Folders = Sequence[Folder | None]


class SlotFolders:
    """Its methods look at the environment, so call them through `Slot.examine`.

    Attributes:
        folders: One for each attribute, or None while the attribute names none.
    """

    def __init__(self, env: Any, footprint: Footprint, context: Context) -> None:
        self._env, self._footprint, self._context = env, footprint, context
        self.folders: list[Folder | None] = [None] * len(self.attributes())

    def attributes(self) -> list[FolderAttribute]:
        return folder_attributes(self._env)

    def allowance(self) -> Allowance:
        settings = self._context.settings
        return Allowance(settings.max_directory_bytes, settings.max_directory_files)

    @property
    def has_fixed_folder(self) -> bool:
        return any(folder is not None and not folder.is_temporary for folder in self.folders)

    def track(self) -> None:
        """Claims the folders that the attributes now name. Raises StateError if they name none properly."""
        attributes = self.attributes()
        if len(attributes) != len(self.folders):
            raise StateError("it has replaced a layer that has gymwire_directories")
        named = [self._named_by(attribute) for attribute in attributes]
        _check_apart(attributes, named)
        self.replace(named, removes=False)
        for index, folder in enumerate(named):
            if folder is not None and not self.claim(folder):
                self._move_to_private_copy(index, folder, attributes[index])

    def check_built(self) -> None:
        self.track()
        for folder in filter(None, self.folders):
            folder.check_is_no_link()

    def check_reset(self) -> None:
        self.track()
        for attribute in self.attributes():
            if attribute.read()[0] == SavedFolder.HELD_AS_UNSPECIFIED:
                raise StateError(f"{attribute.label} is no attribute of it, even after a reset")

    def _named_by(self, attribute: FolderAttribute) -> Folder | None:
        _, path = attribute.read()
        if path is None:
            return None
        for folder in self.folders:
            if folder is not None and folder.path == path:
                return folder
        folder = Folder(path, is_temporary=self._footprint.has_made(path))
        # A restore removes whatever its snapshot lacks.
        for needed in (tempfile.gettempdir(), os.path.expanduser("~"), __file__):
            if lies_in(os.path.realpath(needed), {os.path.normpath(folder.real_path)}):
                raise StateError(f"{attribute.label} must be a folder of its own, but is {path!a}")
        return folder

    def claim(self, folder: Folder) -> bool:
        """False if the instance must not use this folder."""
        is_in_trial = self._context.trials is None
        if is_in_trial and not folder.is_temporary:
            return False
        try:
            folder.claim()
        except AlreadyClaimed:
            return False
        return True

    def _move_to_private_copy(self, index: int, taken: Folder, attribute: FolderAttribute) -> None:
        private = Folder.make_temporary()
        if os.path.isdir(taken.real_path):
            private.write(taken.scan_unclaimed(self.allowance()), [private.path], may_have_open_files=False)
        held_as, _ = attribute.read()
        self.move_paths(taken, private)
        attribute.write(held_as, private.path, private.made)
        # It is another instance's to remove.
        taken.is_temporary = False
        self.replace([*self.folders[:index], private, *self.folders[index + 1 :]], removes=False)

    def move_paths(self, source: Folder, target: Folder) -> None:
        move_paths(self._env, self.rebasing([source]), self.rebasing([target]))

    def replace(self, folders: Folders, removes: bool) -> None:
        """Releases those that are no longer among them, and if it `removes`, removes the temporary ones."""
        earlier, self.folders = self.folders, list(folders)
        for folder in earlier:
            if folder is not None and folder not in folders:
                folder.release(removes)
        self._footprint.set_folders({path for spellings in spellings_of(folders) for path in spellings})

    def rebasing(self, folders: Folders) -> Rebasing:
        return Rebasing(spellings_of(folders), lambda index: self.owner_of(folders[index]))

    def owner_of(self, folder: Folder | None) -> Any:
        owner = None if folder is None else folder.made or find_owner(self._env, folder.spellings)
        if owner is None:
            raise StateError("it holds a folder as a TemporaryDirectory, and this instance does not")
        return owner

    def close(self) -> None:
        self.replace([None] * len(self.folders), removes=True)


def spellings_of(folders: Folders) -> list[tuple[str, ...]]:
    return [() if folder is None else folder.spellings for folder in folders]


def _check_apart(attributes: Sequence[FolderAttribute], folders: Folders) -> None:
    named = [(attribute, folder) for attribute, folder in zip(attributes, folders, strict=True) if folder]
    for (inner_attribute, inner), (outer_attribute, outer) in itertools.permutations(named, 2):
        if lies_in(inner.real_path, {outer.real_path}):
            raise StateError(
                f"{inner_attribute.label} lies in the folder of `{outer_attribute.name}`. Name only that one"
            )
