"""The states that a request names, ready to be dealt out to shards."""

from __future__ import annotations

from collections.abc import Sequence

from gymwire.v1.snapshots_pb2 import Block, Snapshot
from gymwire.wire import snapshots


class States:
    """An encoded `Snapshot` of `count` slots. It is parsed only if it must be divided."""

    def __init__(self, body: bytes, count: int) -> None:
        self._body, self.count = body, count
        self._parsed: Snapshot | None = None

    def blocks(self, indexes: Sequence[int]) -> list[Block]:
        if self._parsed is None:
            self._parsed = Snapshot.FromString(self._body)
        return snapshots.select(self._parsed, indexes)

    def part(self, positions: range) -> bytes:
        """The states for these positions; or the one state, which fills any number."""
        if self.count in (1, len(positions)):
            return self._body
        return snapshots.join(self.blocks(positions)).SerializeToString()
