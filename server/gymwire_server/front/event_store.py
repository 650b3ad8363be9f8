"""Keeps one token's recent errors, or its recent lines, within a bound on their memory."""

from __future__ import annotations

import heapq
import itertools
import time
from collections import deque
from collections.abc import Iterator

from gymwire.v1.monitoring_pb2 import Event

_MAX_CLOSED_POOLS = 100
_SECONDS_AFTER_CLOSING = 15 * 60
# About what keeping an event takes besides its encoding.
_OVERHEAD_BYTES = 100


class _OfPool:
    def __init__(self) -> None:
        self.events: deque[tuple[int, bytes]] = deque()
        """Each has its number and its encoding."""
        self.bytes = 0


class EventStore:
    """When it is full, the pools that take the most room lose their oldest events."""

    def __init__(self, most_for_a_pool: int, max_bytes: int) -> None:
        self._most_for_a_pool, self._max_bytes = most_for_a_pool, max_bytes
        self._pools: dict[str, _OfPool] = {}
        self._closed_at: dict[str, float] = {}
        """Oldest first."""
        self._bytes = 0

    def add(self, event: Event) -> None:
        pool, encoded = self._pools.setdefault(event.pool_label, _OfPool()), event.SerializeToString()
        pool.events.append((event.number, encoded))
        self._resize(pool, len(encoded) + _OVERHEAD_BYTES)
        if len(pool.events) > self._most_for_a_pool:
            self._drop_oldest(pool)
        if self._bytes > self._max_bytes:
            self._make_room()

    def after(self, number: int) -> Iterator[tuple[int, bytes]]:
        """The numbers and the encodings of later events, in no order."""
        self._forget_old_pools()
        for pool in self._pools.values():
            yield from itertools.takewhile(lambda event: event[0] > number, reversed(pool.events))

    def note_closed(self, label: str) -> None:
        if label in self._pools:
            self._closed_at[label] = time.monotonic()
        self._forget_old_pools()

    def _forget_old_pools(self) -> None:
        oldest_kept = time.monotonic() - _SECONDS_AFTER_CLOSING
        for label, closed_at in list(self._closed_at.items()):
            if closed_at < oldest_kept or len(self._closed_at) > _MAX_CLOSED_POOLS:
                del self._closed_at[label]
                self._bytes -= self._pools.pop(label).bytes

    def _make_room(self) -> None:
        """Frees a tenth at once, since it has to look at every pool."""
        largest = [(-pool.bytes, label) for label, pool in self._pools.items()]
        heapq.heapify(largest)
        while self._bytes > 0.9 * self._max_bytes:
            label = largest[0][1]
            self._drop_oldest(pool := self._pools[label])
            heapq.heapreplace(largest, (-pool.bytes, label))

    def _drop_oldest(self, pool: _OfPool) -> None:
        _, encoded = pool.events.popleft()
        self._resize(pool, -len(encoded) - _OVERHEAD_BYTES)

    def _resize(self, pool: _OfPool, change: int) -> None:
        pool.bytes += change
        self._bytes += change
