"""`Archive.notes`: the plain data that each key has beside its state."""

from __future__ import annotations

from collections.abc import Callable, ItemsView, Iterable, Iterator, Mapping, ValuesView
from typing import Any

from gymwire._archive import entries
from gymwire._archive.database import Database
from gymwire._archive.keys import encode_key, encode_keys
from gymwire.v1.values_pb2 import Value
from gymwire.wire.tensors import EncodeError
from gymwire.wire.values import EXACT_ENCODER, decode


def encode_note(note: Any) -> bytes:
    """Raises `TypeError` unless the note is plain data."""
    message = Value()
    try:
        EXACT_ENCODER.value(message, note)
    except EncodeError as error:
        raise TypeError(f"a note must be plain data: {str(error).replace('be sent', 'be stored')}") from None
    return message.SerializeToString()


def decode_note(encoded: bytes) -> Any:
    return decode(Value.FromString(encoded))


class Notes(Mapping[Any, Any]):
    """The notes of an archive, by key. Using them loads no state.

    Each note that you get is a copy: to change the stored one, assign it or use `change`. Every method may
    raise `ArchiveError`, and `TypeError` for what cannot be a key or a note.
    """

    def __init__(self, database: Database) -> None:
        self._database = database

    def __len__(self) -> int:
        with self._database.reading() as transaction:
            return transaction.totals.keys

    def __iter__(self) -> Iterator[Any]:
        return map(entries.key_of, entries.scan(self._database))

    def __getitem__(self, key: Any) -> Any:
        return self.read([key])[0]

    def __setitem__(self, key: Any, note: Any) -> None:
        self.update([(key, note)])

    def items(self) -> ItemsView[Any, Any]:
        return _Items(self)

    def values(self) -> ValuesView[Any]:
        return _Values(self)

    def read(self, keys: Iterable[Any]) -> list[Any]:
        """Returns the notes of these keys, as they were at one moment.

        Raises:
            KeyError: One of the keys is not in the archive.
        """
        encoded = encode_keys(keys)
        with self._database.reading() as transaction:
            found = [entries.need(transaction, key) for key in encoded]
        return [decode_note(entry.note) for entry in found]

    def update(self, notes: Mapping[Any, Any] | Iterable[tuple[Any, Any]]) -> None:
        """Sets notes in one transaction.

        Args:
            notes: A mapping from keys to notes, or pairs of them.

        Raises:
            KeyError: One of the keys is not in the archive. No note is changed.
        """
        encoded = [(encode_key(key), encode_note(note)) for key, note in dict(notes).items()]
        with self._database.writing() as transaction:
            for key, note in encoded:
                transaction.update(entries.need(transaction, key), note=note)

    def change(self, keys: Iterable[Any], function: Callable[[Any], Any]) -> list[Any]:
        """Replaces each key's note with `function(note)`, in one transaction, so that no count is lost.

        Args:
            keys: A key that is listed twice is changed twice.
            function: It runs while the archive is locked, so it must be quick, and not use the archive.

        Returns:
            The new notes.

        Raises:
            KeyError: One of the keys is not in the archive. No note is changed, nor if `function` raises.
        """
        encoded, changed = encode_keys(keys), []
        with self._database.writing() as transaction:
            for key in encoded:
                entry = entries.need(transaction, key)
                changed.append(new_note(function, decode_note(entry.note)))
                transaction.update(entry, note=encode_note(changed[-1]))
        return changed


def new_note(function: Callable[..., Any], old: Any, *others: Any) -> Any:
    """Calls a function that makes a new note. One that changed a note in place would otherwise erase it."""
    note = function(old, *others)
    if note is None and old is not None:
        raise TypeError("the function must return the new note, but returned None")
    return note


class _Items(ItemsView[Any, Any]):
    """Reads pages of entries, where the base class would look each key up."""

    _mapping: Notes

    def __iter__(self) -> Iterator[tuple[Any, Any]]:
        for entry in entries.scan(self._mapping._database):
            yield entries.key_of(entry), decode_note(entry.note)


class _Values(ValuesView[Any]):
    _mapping: Notes

    def __iter__(self) -> Iterator[Any]:
        return (decode_note(entry.note) for entry in entries.scan(self._mapping._database))
