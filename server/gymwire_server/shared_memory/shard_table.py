"""A row of numbers for each shard: what the front and the shard's worker must both know at any moment."""

from __future__ import annotations

from gymwire.errors import AtCapacity
from gymwire_server.shared_memory.files import map_file

# The front writes these two.
GRANT = 0
"""A direct connection is valid only while this is what it was when the connection was made."""
FENCE = 1
"""The highest sequence number that has come over gRPC. A direct request that is no newer must not run."""
# The worker writes the others. The front does only while it rebuilds the shard.
NEEDS_CHECK = 2
"""1 if the shard might refuse a step that the pool's other shards would take."""
HAS_CHANGED = 3
"""1 once a request has changed the slots, so that new ones can no longer stand in for them."""
STEPS = 4
LAST_DIRECT_USE = 5
"""By `time.monotonic_ns`. It renews the pool's lease."""
LAST_STEP_WAS_DIRECT = 6
LOG_HALF = 7
"""Which of its two halves holds the log."""
LOG_SIZES = 8
"""Two cells: the bytes in each half."""
LOG_IS_BROKEN = 10
"""1 if a request could not be written to the log."""
STEP_REQUESTS = 11
STEP_NANOSECONDS = 12
"""How long those requests held the worker."""
EPISODES = 13
EPISODE_STEPS = 14
EPISODE_RETURNS = 15
"""A float. These three are totals over the shard's finished episodes."""
EPISODE_ENTRIES = 16
"""Where its entries in the `EpisodeTable` start. The front writes this once, before the shard is built."""

_CELLS = 24
ROW_BYTES = 8 * _CELLS


class ShardTable:
    def __init__(self, descriptor: int) -> None:
        self._cells = map_file(descriptor).cast("Q")
        self._used = 0
        self._free: list[int] = []

    def row(self, index: int) -> memoryview:
        return self._cells[index * _CELLS : (index + 1) * _CELLS]

    def check_room(self, count: int) -> None:
        rows = len(self._cells) // _CELLS
        if self._used - len(self._free) + count > rows:
            raise AtCapacity(f"the server has no room for more than {rows} shards", "max_slots")

    def allocate(self) -> int:
        """The index of a row of zeros. Only the front allocates and frees rows."""
        self.check_room(1)
        if self._free:
            return self._free.pop()
        self._used += 1
        return self._used - 1

    def free(self, index: int) -> None:
        self.row(index).cast("B")[:] = bytes(ROW_BYTES)
        self._free.append(index)
