"""The return and the length so far of each slot's episode. They are kept here to outlive a worker."""

from __future__ import annotations

from collections import defaultdict

import numpy as np

from gymwire.wire.tensors import Array
from gymwire_server.shared_memory.files import map_file

ENTRY_BYTES = 16
# The return of an episode whose beginning was not seen. Adding rewards to it leaves it as it is.
UNKNOWN = float("nan")


class EpisodeTable:
    """Each shard has a run of entries, which is named by its start. Only the front allocates and frees them."""

    def __init__(self, descriptor: int) -> None:
        memory = map_file(descriptor)
        half = len(memory) // 2
        self._returns = np.frombuffer(memory[:half], np.float64)
        self._lengths = np.frombuffer(memory[half:], np.int64)
        # A start of 0 stands for no entries.
        self._used = 1
        self._free_by_size: dict[int, list[int]] = defaultdict(list)

    def entries(self, start: int, count: int) -> tuple[Array, Array]:
        """The returns and the lengths of a shard's slots."""
        return self._returns[start : start + count], self._lengths[start : start + count]

    def allocate(self, count: int) -> int:
        """Gives 0 if the table is full. The shard's worker then keeps these figures in its own memory."""
        size = _rounded_up(count)
        if self._free_by_size[size]:
            start = self._free_by_size[size].pop()
        elif self._used + size <= len(self._returns):
            start = self._used
            self._used += size
        else:
            return 0
        self.forget(start, count)
        return start

    def forget(self, start: int, count: int) -> None:
        """Leaves the episodes that are under way out of the totals."""
        if start:
            self._returns[start : start + count] = UNKNOWN

    def free(self, start: int, count: int) -> None:
        if start:
            self._free_by_size[_rounded_up(count)].append(start)


def _rounded_up(count: int) -> int:
    """The next power of two. With few sizes, a freed run is likely to fit a later shard."""
    return 1 << (count - 1).bit_length()
