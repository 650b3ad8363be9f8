"""`Archive`: a mapping on disk from keys to states."""

from __future__ import annotations

import functools
import json
import operator
import os
from collections.abc import Iterable, Iterator, Mapping, MutableMapping
from pathlib import Path
from typing import Any

import numpy as np

from gymwire._archive import entries, layout
from gymwire._archive.database import Database
from gymwire._archive.keys import encode_key, encode_keys
from gymwire._archive.notes import Notes, decode_note
from gymwire._archive.states import StoredStates
from gymwire._archive.writing import Merge, Replace, Write
from gymwire._snapshot import Snapshot
from gymwire.errors import ArchiveError, SnapshotError

_STATES_VERIFIED_AT_ONCE = 64


class Archive(MutableMapping[Any, Snapshot]):
    """A file that maps keys to states of one slot, each with a note of plain data.

    Each call is one transaction, which is on the disk when it returns. Threads and processes can share an
    archive: it pickles as its path, and works after a fork. Every method may raise `ArchiveError`.

    A key is a str, bytes, int, float, bool, None, a NumPy scalar of such a kind, or a tuple of those.
    Any other raises `TypeError`. As in a dict, keys that are equal are one key.

    Args:
        path: The file. It is made if it is missing or empty.
        read_only: Refuse every write, and make no file.
        timeout: How many seconds a call waits for another process's transaction.

    Attributes:
        notes: The notes, as a mapping by key.

    Raises:
        ArchiveError: The file is damaged, is not an archive, or has a newer format. It is left as it is.
        OSError: The file cannot be made or read.
    """

    def __init__(self, path: str | os.PathLike[str], *, read_only: bool = False, timeout: float = 60) -> None:
        if not timeout >= 0:
            raise ValueError(f"timeout must be 0 or more seconds, but is {timeout}")
        self._database = Database(Path(path).resolve(), read_only, timeout)
        self.notes = Notes(self._database)

    @property
    def path(self) -> Path:
        """The absolute path of the file."""
        return self._database.path

    def put(
        self,
        keys: Iterable[Any],
        states: Snapshot | Iterable[Snapshot],
        notes: Iterable[Any] | None = None,
        *,
        replace: Replace = True,
        merge: Merge = None,
    ) -> list[bool]:
        """Writes states in one transaction, in order. Of handles, it fetches only the slots that it writes.

        Args:
            keys: A list of keys.
            states: A snapshot, or a list of them, with one slot for each key.
            notes: One for each key. Without them a key keeps its note, and a new key has None.
            replace: Whether a key that exists takes the new state and note: True, False, or a function
                of the old note and the new, such as `lambda old, new: new["score"] > old["score"]`.
            merge: A function of the old note and the new, which gives the note of a replaced key.
                Both functions may be called twice for a key, once while the archive is locked. So they
                must be quick, change nothing, and not use the archive.

        Returns:
            For each key, whether its state was written.

        Raises:
            SnapshotError: The number of slots is wrong, or a handle has expired or is an asyncio client's.
            TypeError: A key has a type that is not allowed, or a note is not plain data.
            ValueError: The number of notes is wrong.
        """
        return Write(self._database, keys, states, notes, replace, merge).run()

    def read(self, keys: Iterable[Any]) -> Snapshot:
        """Reads the states of several keys in one transaction.

        Args:
            keys: A list of keys.

        Returns:
            One self-contained snapshot, with a slot for each key, in order.

        Raises:
            KeyError: One of the keys is not in the archive.
            ValueError: There are no keys.
        """
        return self._read(keys)[0]

    def read_with_notes(self, keys: Iterable[Any]) -> tuple[Snapshot, list[Any]]:
        """Reads states together with their notes, so that no writer can change one between the two.

        Args:
            keys: A list of keys.

        Returns:
            A snapshot with a slot for each key, and a list with the note of each.

        Raises:
            KeyError: One of the keys is not in the archive.
            ValueError: There are no keys.
        """
        snapshot, found = self._read(keys)
        return snapshot, [decode_note(entry.note) for entry in found]

    def _read(self, keys: Iterable[Any]) -> tuple[Snapshot, list[layout.Entry]]:
        encoded = encode_keys(keys)
        if not encoded:
            raise ValueError("expected at least one key, since a snapshot needs at least one slot")
        with self._database.reading() as transaction:
            found = [entries.need(transaction, key) for key in encoded]
            stored = StoredStates(transaction, [entry.state for entry in found])
        return stored.snapshot(), found

    def sample(
        self, count: int, seed: int | np.random.Generator | None = None, *, distinct: bool = False
    ) -> list[Any]:
        """Draws keys at random, all with the same chance. It reads only the keys that it returns.

        Args:
            count: How many keys to draw.
            seed: A seed, or a generator to draw from.
            distinct: Whether every key must be different.

        Returns:
            The keys.

        Raises:
            ValueError: `count` is negative, the archive is empty, or it has too few keys for `distinct`.
        """
        if operator.index(count) < 0:
            raise ValueError(f"count must be 0 or more, but is {count}")
        generator = np.random.default_rng(seed)
        with self._database.reading() as transaction:
            size = transaction.totals.keys
            if count > size and (distinct or not size):
                raise ValueError(f"cannot draw {count} keys from an archive that has {size}")
            positions = generator.choice(size, count, replace=not distinct).tolist()
            found = [transaction.need(layout.Entry, "position", position) for position in positions]
        return [entries.key_of(entry) for entry in found]

    def delete(self, keys: Iterable[Any]) -> int:
        """Deletes keys with their states and notes, in one transaction.

        Args:
            keys: A list of keys. Those that are not in the archive are ignored.

        Returns:
            The number of keys that were deleted.
        """
        encoded, count = encode_keys(keys), 0
        with self._database.writing() as transaction:
            for key in encoded:
                if entry := entries.find(transaction, key):
                    entries.remove(transaction, entry)
                    count += 1
        return count

    def describe(self) -> dict[str, Any]:
        """Summarises the archive, without loading any state.

        Returns:
            A dict of plain data: "format_version", the numbers of "keys" and "states", the file's "bytes" and
            "free_bytes", and the "sources" that the states come from.
        """
        with self._database.reading() as transaction:
            counts = dict(transaction.run("SELECT source, count(*) FROM states GROUP BY source"))
            sources = transaction.select(layout.Source, "1 ORDER BY facts")
            pages, free, page_bytes = (
                transaction.run(f"PRAGMA {name}")[0][0]
                for name in ("page_count", "freelist_count", "page_size")
            )
            return {
                "format_version": layout.FORMAT_VERSION,
                "keys": transaction.totals.keys,
                "states": sum(counts.values()),
                "bytes": pages * page_bytes,
                "free_bytes": free * page_bytes,
                "sources": [json.loads(each.facts) | {"states": counts.get(each.id, 0)} for each in sources],
            }

    def verify(self) -> None:
        """Checks the file's structure, and the checksum of everything in it. Writers wait meanwhile.

        Raises:
            ArchiveError: The file is damaged.
        """
        with self._database.reading() as transaction:
            ((verdict,),) = transaction.run("PRAGMA integrity_check(1)")
            if verdict != "ok":
                raise transaction.damaged(" ".join(verdict.split()))
            ((count,),) = transaction.run("SELECT count(*) FROM entries")
            if count != transaction.totals.keys:
                raise transaction.damaged("some of its keys are missing")
            for start in range(0, count, _STATES_VERIFIED_AT_ONCE):
                positions = range(start, min(start + _STATES_VERIFIED_AT_ONCE, count))
                found = [transaction.need(layout.Entry, "position", position) for position in positions]
                StoredStates(transaction, [entry.state for entry in found])
            transaction.select(layout.Source, "1")

    def salvage(self, path: str | os.PathLike[str]) -> int:
        """Copies all that can still be read of a damaged archive into another, and leaves this one as it is.

        Args:
            path: The other archive. It is made if it is missing.

        Returns:
            How many keys were lost.
        """
        lost = 0
        with Archive(path) as other:
            for start in range(0, count := len(self), _STATES_VERIFIED_AT_ONCE):
                positions = range(start, min(start + _STATES_VERIFIED_AT_ONCE, count))
                readable = [found for found in map(self._try_to_read, positions) if found is not None]
                lost += len(positions) - len(readable)
                if readable:
                    keys, states, notes = map(list, zip(*readable, strict=True))
                    other.put(keys, states, notes)
        return lost

    def _try_to_read(self, position: int) -> tuple[Any, Snapshot, Any] | None:
        try:
            with self._database.reading() as transaction:
                entry = transaction.need(layout.Entry, "position", position)
                stored = StoredStates(transaction, [entry.state])
            return entries.key_of(entry), stored.snapshot(), decode_note(entry.note)
        except ArchiveError:
            return None

    def close(self) -> None:
        """Closes the file. There is nothing to flush, and snapshots that have been read stay valid."""
        self._database.close()

    def __enter__(self) -> Archive:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __len__(self) -> int:
        return len(self.notes)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.notes)

    def __contains__(self, key: object) -> bool:
        encoded = encode_key(key)
        with self._database.reading() as transaction:
            return entries.find(transaction, encoded) is not None

    def __getitem__(self, key: Any) -> Snapshot:
        return self.read([key])

    def __setitem__(self, key: Any, state: Snapshot) -> None:
        self.put([key], [state])

    def __delitem__(self, key: Any) -> None:
        if not self.delete([key]):
            raise KeyError(key)

    def update(self, other: Any = (), /, **named: Snapshot) -> None:
        """Writes several states in one transaction, as a dict's `update` does.

        Args:
            other: A mapping from keys to states, or pairs of a key and a state.
            **named: More states, whose keys are these names.

        Raises:
            SnapshotError: A state is not a snapshot of one slot, or is a handle that has expired.
        """
        given: Mapping[Any, Snapshot] = dict(other, **named)
        states = list(given.values())
        if any(isinstance(state, Snapshot) and len(state) != 1 for state in states):
            raise SnapshotError("an archive keeps one slot under each key, but got a snapshot of several")
        self.put(list(given), states)

    def setdefault(self, key: Any, default: Snapshot) -> Snapshot:
        """Writes a state unless its key exists. No other writer can come between the check and the write.

        Args:
            key: The key.
            default: The state to write, of one slot.

        Returns:
            The state that the key has afterwards.

        Raises:
            SnapshotError: `default` is not a snapshot of one slot, or is a handle that has expired.
        """
        self.put([key], [default], replace=False)
        return self[key]

    def clear(self) -> None:
        """Deletes everything. The file keeps its size, and the space is used again."""
        with self._database.writing() as transaction:
            totals = transaction.totals
            transaction.delete_everything(but=[layout.Totals])
            transaction.set_totals(keys=0, deletions=totals.deletions + totals.keys)

    # A mapping's own comparison would load every state.
    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __repr__(self) -> str:
        return f"<Archive at {self.path}>"

    def __reduce__(self) -> tuple[Any, ...]:
        reopen = functools.partial(
            Archive, read_only=self._database.read_only, timeout=self._database.timeout
        )
        return reopen, (str(self.path),)


async def put(
    archive: Archive,
    keys: Iterable[Any],
    states: Snapshot | Iterable[Snapshot],
    notes: Iterable[Any] | None = None,
    *,
    replace: Replace = True,
    merge: Merge = None,
) -> list[bool]:
    """Does what `Archive.put` does, for the handles of an asyncio client.

    Compressing and writing run in a thread. If the call is cancelled, it writes everything or nothing.

    Args:
        archive: The archive to write to.
        keys: A list of keys.
        states: A snapshot, or a list of them, with one slot for each key.
        notes: One for each key. Without them, a key keeps its note and a new key has None.
        replace: Whether a key that exists takes the new state and note. It is True, False, or a function of
            the old note and the new, such as `lambda old, new: new["score"] > old["score"]`.
        merge: A function of the old note and the new, which gives the note of a replaced key. Both functions
            may be called twice for a key, once while the archive is locked. So they must be quick, change
            nothing, and not use the archive.

    Returns:
        For each key, whether its state was written.

    Raises:
        ArchiveError: The archive is damaged, locked, closed or read-only, or its disk is full.
        SnapshotError: The number of slots is wrong, or a handle has expired.
        TypeError: A key has a type that is not allowed, or a note is not plain data.
        ValueError: The number of notes is wrong.
    """
    return await Write(archive._database, keys, states, notes, replace, merge).run_async()
