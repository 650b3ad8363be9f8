"""A shard's stored replies, by which a repeated request is answered without running again."""

from __future__ import annotations

import pickle

from gymwire.errors import InvalidRequest
from gymwire.v1.service_pb2 import Order
from gymwire_server.worker_protocol import Outcome, Progress


class Replies:
    """
    Attributes:
        bytes: The size of the replies that the client has not acknowledged.
    """

    def __init__(self) -> None:
        self._epoch = self._highest = self.bytes = 0
        self._by_sequence: dict[int, Outcome] = {}
        self._last_whole_step = (0, 0), b""
        # The front sends one task at a time, so only its last can be repeated.
        self._last_from_front = (0, Outcome())

    def sequence_of(self, order: Order) -> int:
        """Forgets what the order acknowledges. Gives its number, or 0 if its reply need not be kept."""
        if order.epoch != self._epoch:
            # A request from before a takeover may still be queued. Its client can never repeat it.
            if order.epoch < self._epoch:
                return 0
            self._epoch, self._by_sequence, self._highest, self.bytes = order.epoch, {}, 0, 0
        stored, acknowledged = self._by_sequence, order.acknowledged
        while stored and (oldest := next(iter(stored))) <= acknowledged:
            self.bytes -= _size(stored.pop(oldest))
        return order.sequence

    def note_whole_step(self, sequence: int, request: bytes) -> None:
        self._last_whole_step = (self._epoch, sequence), request

    def progress(self) -> Progress:
        return Progress((self._epoch, self._highest), *self._last_whole_step)

    def is_next(self, order: Order) -> bool:
        """Whether this is a new request that acknowledges all before it, as most are. If so, forgets those."""
        if order.epoch != self._epoch or not order.sequence > order.acknowledged >= self._highest:
            return False
        self._by_sequence, self.bytes = {}, 0
        return True

    def find(self, sequence: int, serial: int) -> Outcome | None:
        """The reply to a request that has run. Raises if it is too old to run, and its reply is gone."""
        if serial and serial == self._last_from_front[0]:
            return self._last_from_front[1]
        if sequence > self._highest or not sequence:
            return None
        if sequence not in self._by_sequence:
            raise InvalidRequest(f"sequence number {sequence} is stale: the pool has reached {self._highest}")
        return self._by_sequence[sequence]

    def keep(self, sequence: int, serial: int, outcome: Outcome) -> None:
        if sequence:
            self._by_sequence[sequence], self._highest = outcome, sequence
            self.bytes += _size(outcome)
        if serial:
            self._last_from_front = (serial, outcome)

    def save(self) -> bytes:
        return pickle.dumps(self)

    @staticmethod
    def load(saved: bytes) -> Replies:
        replies: Replies = pickle.loads(saved)
        return replies


def _size(outcome: Outcome) -> int:
    # Keeping a reply costs about this much besides its bytes.
    return len(outcome.body) + len(outcome.refusal) + 256
