"""The states of some slots, as the front keeps them and deals them out to shards."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Iterable, Sequence
from functools import cached_property

from gymwire.errors import SnapshotError
from gymwire.v1.snapshots_pb2 import Block
from gymwire.wire import snapshots
from gymwire.wire.contents import Content
from gymwire.wire.digests import digests_of
from gymwire_server.blocks import Blocks, EncodedBlock, contents_of, encode_blocks, size_of, size_of_contents

_MAX_SLOTS_WITH_DIGESTS = 4096


class States:
    """Selections share their blocks. A block is parsed only if it must be divided or repeated."""

    def __init__(self, blocks: Blocks) -> None:
        self.blocks = blocks
        self.count = sum(block.slots for block in blocks)

    @classmethod
    def joined(cls, parts: Iterable[Blocks]) -> States:
        return cls([block for blocks in parts for block in blocks])

    @cached_property
    def contents(self) -> dict[bytes, Content]:
        """Those of their files, by name."""
        return contents_of(self.blocks)

    @cached_property
    def by_key(self) -> dict[bytes, EncodedBlock]:
        """One of each of the blocks that have a key."""
        return {block.key: block for block in self.blocks if block.key}

    @cached_property
    def size_without_contents(self) -> int:
        return size_of(self.blocks)

    @cached_property
    def size(self) -> int:
        return self.size_without_contents + size_of_contents(self.contents.values())

    @cached_property
    def _ends(self) -> list[int]:
        return list(itertools.accumulate(block.slots for block in self.blocks))

    def digests(self) -> bytes:
        """Those of all slots, one after another. Empty for so many slots that few clients would want them all."""
        if self.count > _MAX_SLOTS_WITH_DIGESTS:
            return b""
        return b"".join(
            block.digest if block.digest and block.slots == 1 else digests_of(Block.FromString(block.message))
            for block in self.blocks
        )

    def select(self, indexes: Sequence[int]) -> States:
        """Raises `SnapshotError` for an index out of range, or a part of a native vector environment."""
        if max(indexes) >= self.count:
            raise SnapshotError(f"the snapshot has {self.count} slots, so it has no slot {max(indexes)}")
        ends = self._ends
        chosen: list[EncodedBlock] = []
        for number, run in itertools.groupby(indexes, lambda index: bisect.bisect_right(ends, index)):
            block = self.blocks[number]
            first = ends[number] - block.slots
            chosen += _rows_of(block, [index - first for index in run])
        return States(chosen)

    def part(self, positions: range) -> Blocks:
        """The states for these positions; or the one state, which fills any number."""
        if self.count in (1, len(positions)):
            return self.blocks
        return self.select(positions).blocks


def _rows_of(block: EncodedBlock, rows: list[int]) -> list[EncodedBlock]:
    if len(rows) == block.slots and rows == list(range(block.slots)):
        return [block]
    message = Block.FromString(block.message)
    if block.slots == 1 and not message.HasField("columns"):
        return [block] * len(rows)
    if block.contents:
        raise SnapshotError("a state with folders cannot be split into slots")
    return encode_blocks(snapshots.select(snapshots.join([message]), rows), payloads={})
