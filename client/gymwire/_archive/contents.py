"""The contents of the files in states' folders, each stored once."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Mapping

from gymwire._archive.database import Database
from gymwire._archive.layout import Content, ContentUse
from gymwire._archive.transaction import Transaction
from gymwire.errors import SnapshotError
from gymwire.wire.tensors import compress


class NewContents:
    """The contents that some new states need. Those that the archive lacks are compressed before the write."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._data: dict[bytes, bytes] = {}
        self._frames: dict[bytes, bytes] = {}

    def add(self, names: Iterable[bytes], available: Mapping[bytes, bytes]) -> None:
        unseen = [name for name in names if name not in self._data]
        if not unseen:
            return
        if not all(name in available for name in unseen):
            raise SnapshotError("the snapshot is altered: it lacks the contents of some of its files")
        self._data |= {name: available[name] for name in unseen}
        with self._database.reading() as transaction:
            missing = [name for name in unseen if not transaction.has(ContentUse, "name", name)]
        self._frames |= {name: self._compressed(name) for name in missing}

    def store(self, transaction: Transaction, names: Iterable[bytes]) -> None:
        """Counts one more use of each."""
        for name in names:
            if use := transaction.find(ContentUse, "name", name):
                transaction.update(use, uses=use.uses + 1)
            else:
                # There is no frame if the content was deleted after `add` saw it.
                frame = self._frames.get(name) or self._compressed(name)
                content = transaction.insert(Content(transaction.new_id(), frame))
                transaction.insert(ContentUse(name, content=content.id, uses=1))

    def _compressed(self, name: bytes) -> bytes:
        # Every later state that names this content will rely on it.
        if hashlib.sha256(self._data[name]).digest() != name:
            raise SnapshotError("the snapshot is altered: one of its files does not match its name")
        return compress(self._data[name])


def read_frames(transaction: Transaction, names: Iterable[bytes]) -> dict[bytes, bytes]:
    uses = (transaction.need(ContentUse, "name", name) for name in names)
    return {use.name: transaction.need(Content, "id", use.content).frame for use in uses}


def release(transaction: Transaction, names: Iterable[bytes]) -> None:
    """Counts one use fewer of each, and deletes those that have none left."""
    for name in names:
        use = transaction.need(ContentUse, "name", name)
        if use.uses > 1:
            transaction.update(use, uses=use.uses - 1)
        else:
            transaction.delete(ContentUse, "name", name)
            transaction.delete(Content, "id", use.content)
