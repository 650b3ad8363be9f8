"""One `put`, in three stages: see which states are wanted, fetch and compress those, and write them."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from gymwire._archive import entries, states
from gymwire._archive.database import Database
from gymwire._archive.keys import encode_keys
from gymwire._archive.notes import decode_note, encode_note, new_note
from gymwire._remote.bulk_export import read_slots
from gymwire._snapshot import Snapshot, joined
from gymwire._transport.io import finish
from gymwire.errors import SnapshotError

Replace = bool | Callable[[Any, Any], Any]
Merge = Callable[[Any, Any], Any] | None
# Only this many states are held uncompressed at a time.
_SLOTS_AT_ONCE = 128


class Write:
    """The arguments are those of `Archive.put`. Only the last stage takes the write lock."""

    def __init__(
        self,
        database: Database,
        keys: Iterable[Any],
        snapshots: Snapshot | Iterable[Snapshot],
        notes: Iterable[Any] | None,
        replace: Replace,
        merge: Merge,
    ) -> None:
        database.check_writable()
        self._database, self._replace, self._merge = database, replace, merge
        self._keys = encode_keys(keys)
        self._slots = _one_for_each_slot(snapshots)
        if len(self._slots) != len(self._keys):
            raise SnapshotError(
                f"an archive keeps one slot under each key, but got {len(self._slots)} slots "
                f"for {len(self._keys)} keys"
            )
        if not isinstance(replace, bool) and not callable(replace):
            raise TypeError(
                f"replace must be True, False or a function of two notes, but is {replace!r:.100}"
            )
        if isinstance(notes, Mapping | str | bytes):
            raise TypeError(f"expected a list with one note for each key, but got a {type(notes).__name__}")
        self._notes = None if notes is None else [encode_note(note) for note in notes]
        if self._notes is None and (callable(replace) or merge is not None):
            raise ValueError("`replace` and `merge` are given two notes, so they need `notes`")
        if self._notes is not None and len(self._notes) != len(self._keys):
            raise ValueError(
                f"expected a note for each of {len(self._keys)} keys, but got {len(self._notes)}"
            )
        self._states = states.NewStates(database)
        self._names: dict[int, bytes] = {}

    def run(self) -> list[bool]:
        for slot in self._slots:
            (selection,) = slot._selections
            if not selection.data.file and not all(link.io.blocking for link in list(selection.data.kept)):
                raise SnapshotError(
                    "this handle belongs to an asyncio client: use `await gymwire.aio.put(archive, keys, states)`"
                )
        for positions, snapshot in self._batches(self._wanted()):
            names = self._states.add(*finish(read_slots(snapshot._selections)))
            self._names.update(zip(positions, names, strict=True))
        return self._commit()

    async def run_async(self) -> list[bool]:
        for positions, snapshot in self._batches(await asyncio.to_thread(self._wanted)):
            names = await asyncio.to_thread(self._states.add, *await read_slots(snapshot._selections))
            self._names.update(zip(positions, names, strict=True))
        return await asyncio.to_thread(self._commit)

    def _wanted(self) -> list[int]:
        """The positions of the states that would be written now. The others need not be fetched."""
        if self._replace is True:
            return list(range(len(self._keys)))
        with self._database.reading() as transaction:
            found = [entries.find(transaction, key) for key in self._keys]
        notes, wanted = {entry.key: entry.note for entry in found if entry is not None}, []
        for position, key in enumerate(self._keys):
            note = self._note_to_write(position, notes.get(key.identity))
            if note is not None:
                notes[key.identity] = note
                wanted.append(position)
        return wanted

    def _batches(self, wanted: list[int]) -> Iterator[tuple[list[int], Snapshot]]:
        for start in range(0, len(wanted), _SLOTS_AT_ONCE):
            positions = wanted[start : start + _SLOTS_AT_ONCE]
            yield positions, joined([self._slots[position] for position in positions])

    def _commit(self) -> list[bool]:
        """Decides again, since another writer may have come between."""
        written = [False] * len(self._keys)
        if not self._names:
            return written
        with self._database.writing() as transaction:
            replaced = set()
            for position, name in self._names.items():
                entry = entries.find(transaction, self._keys[position])
                note = self._note_to_write(position, None if entry is None else entry.note)
                if note is None:
                    continue
                state_id = self._states.store(transaction, name)
                if entry is None:
                    entries.add(transaction, self._keys[position], state_id, note)
                else:
                    transaction.update(entry, state=state_id, note=note)
                    replaced.add(entry.state)
                written[position] = True
            for state_id in sorted(replaced):
                states.release(transaction, state_id)
        return written

    def _note_to_write(self, position: int, old: bytes | None) -> bytes | None:
        """Gives None if the key is to keep the state that it has. `old` is None for a new key."""
        if old is None:
            return encode_note(None) if self._notes is None else self._notes[position]
        if self._replace is False:
            return None
        if self._notes is None:
            return old
        new = self._notes[position]
        if callable(self._replace) and not self._replace(decode_note(old), decode_note(new)):
            return None
        return (
            new
            if self._merge is None
            else encode_note(new_note(self._merge, decode_note(old), decode_note(new)))
        )


def _one_for_each_slot(given: Snapshot | Iterable[Snapshot]) -> list[Snapshot]:
    if not isinstance(given, Snapshot | str | bytes) and isinstance(given, Iterable):
        given = list(given)
        if not given:
            return []
    return list(joined(given))
