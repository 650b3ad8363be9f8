"""`Snapshot`: the saved state of one or more environments."""

from __future__ import annotations

import itertools
import operator
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from gymwire._archive.layout import starts_like_archive
from gymwire._files import write_atomically
from gymwire._remote.snapshot_data import Selection, SnapshotData, take
from gymwire._transport.io import finish
from gymwire.errors import SnapshotError
from gymwire.v1 import environments_pb2 as env_pb
from gymwire.v1.snapshots_pb2 import Block
from gymwire.wire import snapshots
from gymwire.wire.digests import combined_digest
from gymwire.wire.values import DECODER

Index = int | np.integer[Any] | slice | Sequence[int] | Sequence[bool] | np.ndarray[Any, Any]


class Snapshot:
    """The exact state of one or more slots. Get one from an environment's `snapshot`, or from `load`.

    `snapshot[i]` is the state of one slot. A snapshot is either self-contained, or a handle to a state that a
    server keeps for as long as the handle exists. Pickling it makes it self-contained. Two snapshots are
    equal, and hash alike, if they have the same `digest`.
    """

    def __init__(self, selections: Sequence[Selection]) -> None:
        self._selections = selections
        self._digest = ""

    def __len__(self) -> int:
        return sum(len(selection.indexes) for selection in self._selections)

    def __getitem__(self, index: Index) -> Snapshot:
        """Some of the slots: by a number, a slice, a list or array of numbers, or a mask with a bool for each."""
        if isinstance(index, int | np.integer):
            position = _checked([int(index)], len(self))[0] % len(self)
            return Snapshot(take(self._selections, slice(position, position + 1)))
        positions = _positions(index, len(self))
        if not positions:
            raise IndexError("a snapshot needs at least one slot")
        slots = [(selection.data, own) for selection in self._selections for own in selection.indexes]
        runs = itertools.groupby((slots[position] for position in positions), operator.itemgetter(0))
        return Snapshot([Selection(data, [own for _, own in run]) for data, run in runs])

    @staticmethod
    def join(snapshots: Iterable[Snapshot]) -> Snapshot:
        """Joins several snapshots into one, without copying any state. `a + b` joins two.

        Args:
            snapshots: The snapshots to join.

        Returns:
            One snapshot with the slots of them all, in order.

        Raises:
            SnapshotError: There are none, or one is not a `Snapshot`.
        """
        return joined(snapshots)

    def __add__(self, other: Snapshot) -> Snapshot:
        return joined([self, other]) if isinstance(other, Snapshot) else NotImplemented

    @property
    def digest(self) -> str:
        """32 hexadecimal digits. Two snapshots with the same digest have the same futures, slot for slot.

        Raises:
            SnapshotError: It is a handle that came without digests, and cannot be exported. Only those
                of over 4,096 slots, or from a server of gymwire 0.1, come without.
        """
        if not self._digest:
            if not all(selection.data.digests for selection in self._selections):
                Snapshot([each for each in self._selections if not each.data.digests]).export()
            each = [own for selection in self._selections for own in selection.digests()]
            self._digest = (each[0] if len(each) == 1 else combined_digest(b"".join(each))).hex()
        return self._digest

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Snapshot):
            return NotImplemented
        return self is other or self.digest == other.digest

    def __hash__(self) -> int:
        return hash(self.digest)

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray[Any, Any]:
        """One slot is a scalar to NumPy, which would otherwise take it for a sequence of itself without end."""
        states = np.fromiter(self, object)
        return states.reshape(()) if len(states) == 1 else states

    def __iter__(self) -> Iterator[Snapshot]:
        return (
            Snapshot([Selection(selection.data, [index])])
            for selection in self._selections
            for index in selection.indexes
        )

    def __repr__(self) -> str:
        where = "self-contained" if self.portable else "kept on a server"
        noun = "slots" if len(self) > 1 else "slot"
        return f"<Snapshot of {len(self)} {noun}, {where}>"

    @property
    def portable(self) -> bool:
        """Whether the snapshot is self-contained, and so needs no server."""
        return all(selection.data.file for selection in self._selections)

    def export(self) -> Snapshot:
        """Fetches the state from the server, so that the snapshot outlives the server.

        Returns:
            This same snapshot, now self-contained.

        Raises:
            SnapshotError: The handle has expired. Or it belongs to an asyncio client, which needs
                `gymwire.aio.export`.
        """
        for selection in self._selections:
            if selection.data.file:
                continue
            if not all(link.io.blocking for link in list(selection.data.kept)):
                raise SnapshotError(
                    "this handle belongs to an asyncio client: use `await gymwire.aio.export(snapshot)`"
                )
        return finish(export(self))

    def to_bytes(self) -> bytes:
        """Converts the snapshot to bytes. A handle is exported first.

        Returns:
            The contents of a snapshot file, compressed and with a checksum.

        Raises:
            SnapshotError: It is a handle that has expired, or that belongs to an asyncio client.
        """
        first, *others = self.export()._selections
        if not others and list(first.indexes) == list(range(first.data.count)):
            return first.data.whole_file()
        return snapshots.pack_blocks(self._blocks(), self._contents())

    @classmethod
    def from_bytes(cls, data: bytes) -> Snapshot:
        """Reads a snapshot from bytes.

        Args:
            data: What `to_bytes` returned, or the contents of a file that `save` wrote.

        Returns:
            A self-contained snapshot.

        Raises:
            SnapshotError: The data is truncated, altered or of a newer format.
        """
        file = bytes(memoryview(data))
        if starts_like_archive(file):
            raise SnapshotError("this is an archive of many states: open it with gymwire.Archive")
        count = snapshots.count_slots(snapshots.unpack(file))
        return cls([Selection(SnapshotData(count, file), range(count))])

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the snapshot to a file. If that is interrupted, the file keeps its old contents.

        Args:
            path: The file. It is replaced if it exists.

        Raises:
            OSError: The file cannot be written.
            SnapshotError: It is a handle that has expired, or that belongs to an asyncio client.
        """
        write_atomically(path, self.to_bytes())

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Snapshot:
        """Reads a snapshot from a file.

        Args:
            path: A file that `save` wrote.

        Returns:
            A self-contained snapshot.

        Raises:
            OSError: The file cannot be read.
            SnapshotError: It is truncated, altered or of a newer format.
        """
        try:
            return cls.from_bytes(Path(path).read_bytes())
        except SnapshotError as error:
            raise SnapshotError(f"{path}: {error}") from None

    def describe(self) -> dict[str, Any]:
        """Summarises the snapshot. A handle is exported first.

        Returns:
            A dict of plain data, with keys such as "environment", "arguments", "slots", "method" and
            "versions". The environment and its arguments are those of the first slot.

        Raises:
            SnapshotError: It is a handle that has expired, or that belongs to an asyncio client.
        """
        blocks = self.export()._blocks()
        origin = blocks[0].origin
        sealed = (part for block in blocks for part in (block.state.opaque, block.state.attributes))
        opaque = [part for part in sealed if part.key_id]
        facts = {
            "format_version": snapshots.version_for(blocks),
            "environment": origin.spec.id,
            "arguments": DECODER.arguments(origin.spec.arguments),
            "wrappers": [wrapper.name for wrapper in origin.spec.wrappers],
            "slots": len(self),
            "method": method_name(origin.method),
            "payload": "opaque" if opaque else "data",
            "operations": sum(len(block.state.operations) for block in blocks),
            "key_id": opaque[0].key_id if opaque else None,
            "versions": dict(sorted(origin.versions.items())),
        }
        if others := sorted({block.origin.spec.id for block in blocks} - {origin.spec.id}):
            facts["other_environments"] = others
        if names := snapshots.needed_names(blocks):
            contents = self._contents()
            facts["directory_bytes"] = sum(len(contents.get(name, b"")) for name in names)
        return facts

    def _contents(self) -> dict[bytes, bytes]:
        contents: dict[bytes, bytes] = {}
        for data in {selection.data for selection in self._selections}:
            contents |= data.contents_by_name()
        return contents

    def _blocks(self) -> list[Any]:
        blocks = []
        for selection in self._selections:
            blocks += snapshots.select(selection.data.parsed(), selection.data.positions(selection.indexes))
        return blocks

    def __reduce__(self) -> tuple[Any, ...]:
        return Snapshot.from_bytes, (self.to_bytes(),)

    def __deepcopy__(self, memo: dict[int, Any]) -> Snapshot:
        return self

    def __copy__(self) -> Snapshot:
        return self


def _positions(index: Any, count: int) -> Sequence[int]:
    if isinstance(index, slice):
        return range(count)[index]
    chosen = np.asarray(index)
    if chosen.dtype == bool and chosen.shape != (count,):
        raise IndexError(f"a mask needs one bool for each of {count} slots, but has the shape {chosen.shape}")
    if chosen.size and (chosen.dtype.kind not in "biu" or chosen.ndim > 1):
        raise TypeError(f"expected a number, a slice, a list of numbers or a mask, but got {index!r:.100}")
    if chosen.dtype == bool:
        return np.flatnonzero(chosen).tolist()
    return _checked(chosen.reshape(-1).tolist(), count)


def _checked(numbers: list[int], count: int) -> list[int]:
    if outside := [number for number in numbers if not -count <= number < count]:
        raise IndexError(f"the snapshot has {count} slots, so it has no slot {outside[0]}")
    return numbers


async def export(snapshot: Snapshot) -> Snapshot:
    """Fetches a handle's state from the server, so that the snapshot outlives the server.

    Args:
        snapshot: A snapshot from an asyncio client. One that is already self-contained is left as it is.

    Returns:
        The same snapshot, now self-contained.

    Raises:
        SnapshotError: The handle has expired, or its server has gone away.
    """
    for selection in snapshot._selections:
        await selection.data.fetch()
    return snapshot


def from_blocks(blocks: Sequence[Block], contents: Mapping[bytes, bytes]) -> Snapshot:
    """Returns a self-contained snapshot of these blocks, given the file contents that they name."""
    count = sum(block.count for block in blocks)
    return Snapshot([Selection(SnapshotData(count, snapshots.pack_blocks(blocks, contents)), range(count))])


def joined(given: Snapshot | Iterable[Snapshot]) -> Snapshot:
    """Returns one snapshot with the slots of all those given, or raises `SnapshotError` for anything else."""
    if isinstance(given, Snapshot):
        return given
    is_collection = isinstance(given, Iterable) and not isinstance(given, str | bytes)
    parts: list[object] = list(given) if is_collection else [given]
    if not parts:
        raise SnapshotError("expected a Snapshot or a list of them, but got an empty list")
    selections: list[Selection] = []
    for part in parts:
        if not isinstance(part, Snapshot):
            raise SnapshotError(f"expected a Snapshot or a list of them, but got a {type(part).__name__}")
        selections += part._selections
    return Snapshot(
        [
            Selection(data, [index for selection in run for index in selection.indexes])
            for data, run in itertools.groupby(selections, operator.attrgetter("data"))
        ]
    )


def method_name(method: int) -> str:
    """The name that users see for a `SnapshotMethod` value. A newer server may send an unknown one."""
    if method not in env_pb.SnapshotMethod.values():
        return "unknown"
    return env_pb.SnapshotMethod.Name(method).removeprefix("SNAPSHOT_METHOD_").lower()
