"""Counts who still has each slot of a handle, so that its server can free the others."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Sequence

import numpy as np


class SlotUse:
    """Finalizers call it: from any thread, and even in the middle of another call. So it never waits."""

    def __init__(self, count: int) -> None:
        self._holders = np.zeros(count, np.int32)
        self._slots_held = 0
        self._changes: deque[tuple[Sequence[int], int]] = deque()
        self._lock = threading.Lock()

    @property
    def is_partial(self) -> bool:
        return self._slots_held < len(self._holders)

    def change(self, indexes: Sequence[int], amount: int) -> list[range]:
        """Adds or removes a holder of these slots. Gives the runs of slots that have just lost their last.

        It gives none once no slot is held, since the whole handle is then about to be freed.
        """
        self._changes.append((indexes, amount))
        freed = []
        # Whoever has the lock applies the others' changes too, in their order.
        while self._changes and self._lock.acquire(blocking=False):
            try:
                if self._changes:
                    freed += self._apply(*self._changes.popleft())
            finally:
                self._lock.release()
        return freed

    def _apply_to_one(self, slot: int, amount: int) -> list[range]:
        """A search does this for each of its nodes, and NumPy would take ten times as long."""
        before = self._holders.item(slot)
        self._holders[slot] = before + amount
        if amount > 0:
            self._slots_held += before == 0
            return []
        self._slots_held -= before == 1
        return [range(slot, slot + 1)] if before == 1 and self._slots_held else []

    def _apply(self, indexes: Sequence[int], amount: int) -> list[range]:
        if len(indexes) == 1:
            return self._apply_to_one(indexes[0], amount)
        if isinstance(indexes, range):
            slots = np.arange(indexes.start, indexes.stop, indexes.step)
        else:
            slots = np.array(sorted(set(indexes)))
        before = self._holders[slots]
        self._holders[slots] = before + amount
        if amount > 0:
            self._slots_held += len(slots) - int(np.count_nonzero(before))
            return []
        freed = slots[before == 1]
        self._slots_held -= len(freed)
        if not len(freed) or not self._slots_held:
            return []
        runs = np.split(freed, np.flatnonzero(np.diff(freed) != 1) + 1)
        return [range(run[0], run[-1] + 1) for run in runs]
