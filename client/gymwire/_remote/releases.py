"""Remembers which kept snapshots a server has been asked to free, until it has answered."""

from __future__ import annotations

from collections import deque

# A heartbeat with this many ids still passes a proxy that limits the size of requests.
_MAX_IDS = 8192
_MAX_BYTES_PER_ID = 100


class Releases:
    """An id leaves the queue only once it is known to have arrived. Freeing one twice is harmless.

    Args:
        queue: The ids to free. Any thread may append to it, so it is read by index.
    """

    def __init__(self, queue: deque[str]) -> None:
        self._queue = queue
        self._sent = 0
        """How many ids at the front of the queue are on their way."""
        self._requests: dict[int, int] = {}
        """How many of those each request holds, oldest first."""

    def has_unsent(self) -> bool:
        return len(self._queue) > self._sent

    def take(self, request_id: int, max_bytes: int) -> list[str]:
        """The ids for this request to carry."""
        count = min(len(self._queue) - self._sent, _MAX_IDS, max_bytes // _MAX_BYTES_PER_ID)
        ids = [self._queue[self._sent + index] for index in range(count)]
        if ids:
            self._requests[request_id] = count
            self._sent += count
        return ids

    def confirm(self, request_id: int) -> None:
        """This request was answered. The server frees in the order of arrival, so earlier ones are done too."""
        while request_id in self._requests:
            count = self._requests.pop(next(iter(self._requests)))
            self._sent -= count
            for _ in range(count):
                self._queue.popleft()

    def send_again(self) -> None:
        """The connection ended, and what was on its way may never have arrived."""
        self._requests.clear()
        self._sent = 0
