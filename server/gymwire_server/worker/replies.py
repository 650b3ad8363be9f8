"""A shard's stored replies, by which a repeated request is answered without running again."""

from __future__ import annotations

import copy
import pickle

from gymwire.errors import InvalidRequest
from gymwire.v1.service_pb2 import Order
from gymwire_server.receipts import Receipts
from gymwire_server.worker_protocol import Outcome, Progress


class Replies:
    """
    Args:
        in_any_order: Requests may overtake each other, so only one that is acknowledged is stale.

    Attributes:
        bytes: The size of the replies that the client has not acknowledged.
    """

    def __init__(self, in_any_order: bool = False) -> None:
        self._in_any_order = in_any_order
        self._epoch = self._highest = self._acknowledged = self.bytes = 0
        self._receipts = Receipts()
        self._by_sequence: dict[int, Outcome] = {}
        self._last_whole_step = (0, 0), b""
        # The front sends one task at a time to each queue, so only its last there can be repeated.
        self._last_from_front: dict[int, tuple[int, Outcome]] = {}

    def sequence_of(self, order: Order) -> int:
        """Forgets what the order acknowledges. Gives its number, or 0 if its reply need not be kept."""
        if order.epoch != self._epoch:
            # A request from before a takeover may still be queued. Its client can never repeat it.
            if order.epoch < self._epoch:
                return 0
            self._epoch, self._by_sequence, self._highest, self.bytes = order.epoch, {}, 0, 0
            self._acknowledged, self._receipts = 0, Receipts()
        stored = self._by_sequence
        acknowledged = self._acknowledged = max(order.acknowledged, self._acknowledged)
        while stored and (oldest := next(iter(stored))) <= acknowledged:
            self.bytes -= _size(stored.pop(oldest))
        if order.received > self._receipts.received:
            self._receipts = Receipts.of(order)
            for sequence in list(filter(self._receipts.covers, stored)):
                self.bytes -= _size(stored.pop(sequence))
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

    def find(self, sequence: int, serial: int, queue: int = 0) -> Outcome | None:
        """The reply to a request that has run. Raises if it is too old to run, and its reply is gone.

        Args:
            queue: In a concurrent shard, the first row of the request.
        """
        if serial and queue in self._last_from_front and self._last_from_front[queue][0] == serial:
            return self._last_from_front[queue][1]
        if sequence in self._by_sequence:
            return self._by_sequence[sequence]
        passed = self._acknowledged if self._in_any_order else self._highest
        if sequence and (sequence <= passed or self._receipts.covers(sequence)):
            raise InvalidRequest(f"sequence number {sequence} is stale: the pool has reached {self._highest}")
        return None

    def keep(self, sequence: int, serial: int, outcome: Outcome, queue: int = 0) -> None:
        if sequence:
            # A replay may bring back a reply that its checkpoint holds too.
            if sequence in self._by_sequence:
                self.bytes -= _size(self._by_sequence.pop(sequence))
            # It also brings back replies that the client has long had.
            if sequence > self._receipts.received or sequence in self._receipts.awaited:
                self._by_sequence[sequence] = outcome
                self.bytes += _size(outcome)
            if sequence > self._highest:
                self._highest = sequence
        if serial and serial >= self._last_from_front.get(queue, (0,))[0]:
            self._last_from_front[queue] = (serial, outcome)

    def save(self) -> bytes:
        saved = copy.copy(self)
        saved._by_sequence = {number: own.without_contents() for number, own in self._by_sequence.items()}
        saved._last_from_front = {
            queue: (serial, own.without_contents()) for queue, (serial, own) in self._last_from_front.items()
        }
        saved.bytes = sum(map(_size, saved._by_sequence.values()))
        return pickle.dumps(saved)

    @staticmethod
    def load(saved: bytes) -> Replies:
        replies: Replies = pickle.loads(saved)
        return replies


def _size(outcome: Outcome) -> int:
    # Keeping a reply costs about this much besides its bytes.
    return len(outcome.body) + len(outcome.refusal) + 256
