"""Lets requests to different slots of one shard run together, and those to the same slot in their order."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from gymwire_server.concurrency.fibers import Signal, queue_signal


class _Ticket:
    __slots__ = ("granted", "rows_awaited")

    def __init__(self) -> None:
        self.rows_awaited = 0
        self.granted: Signal | None = None


class RowLocks:
    def __init__(self) -> None:
        self._queues: dict[int, deque[_Ticket]] = {}
        """For each row that is held: its holder, and then those that wait for it."""

    @contextmanager
    def holding(self, rows: Sequence[int]) -> Iterator[None]:
        """Joins the queues of all these distinct rows at once, so that two holders never wait for each other."""
        ticket = _Ticket()
        for row in rows:
            if row in self._queues:
                self._queues[row].append(ticket)
                ticket.rows_awaited += 1
            else:
                self._queues[row] = deque([ticket])
        if ticket.rows_awaited:
            ticket.granted = queue_signal()
            ticket.granted.wait()
        try:
            yield
        finally:
            for row in rows:
                self._release(row)

    def _release(self, row: int) -> None:
        queue = self._queues[row]
        queue.popleft()
        if not queue:
            del self._queues[row]
            return
        following = queue[0]
        following.rows_awaited -= 1
        if not following.rows_awaited and following.granted is not None:
            following.granted.set()
