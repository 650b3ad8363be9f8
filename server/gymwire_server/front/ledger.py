"""Makes each numbered request run exactly once, by keeping its reply until it is acknowledged."""

from __future__ import annotations

import asyncio
from contextvars import ContextVar

from gymwire.errors import AtCapacity, InvalidRequest, TakenOver
from gymwire.v1.service_pb2 import Order
from gymwire_server.receipts import Receipts

# What keeping a reply costs besides its bytes.
_ENTRY_BYTES = 256


class Backlog:
    """The bytes of replies that a client has yet to take."""

    def __init__(self, max_bytes: int, what: str) -> None:
        self._max_bytes, self._what = max_bytes, what
        self.bytes = 0

    def check(self) -> None:
        if self.bytes > self._max_bytes:
            raise AtCapacity(
                f"{self._what} replies have passed max_unread_bytes ({self._max_bytes})", "max_unread_bytes"
            )


# Each request runs as a task of its own. These are the backlogs that its reply will add to.
backlogs: ContextVar[tuple[Backlog, ...]] = ContextVar("backlogs", default=())


def refuse_if_backlogged() -> None:
    """Checks the current request once, as its turn comes: a burst is queued before any reply exists."""
    if own := backlogs.get():
        backlogs.set(())
        for backlog in own:
            backlog.check()


class Ledger:
    def __init__(self, max_bytes: int) -> None:
        self.backlog = Backlog(max_bytes, "unacknowledged")
        self._replies: dict[int, asyncio.Future[bytes]] = {}
        self._highest = 0
        self._takeover_key = ""
        self.epoch = 0
        self.in_any_order = False
        """Requests may overtake each other, so only one that is acknowledged is stale."""
        self._acknowledged = 0
        self._receipts = Receipts()

    def check_epoch(self, order: Order) -> None:
        if order.epoch != self.epoch:
            raise TakenOver("another client has taken this pool over")

    def find(self, order: Order) -> asyncio.Future[bytes] | None:
        """Forgets what is acknowledged, and gives the reply if the request is a repeat."""
        self.check_epoch(order)
        replies, acknowledged, sequence = self._replies, order.acknowledged, order.sequence
        while replies and (oldest := next(iter(replies))) <= acknowledged and replies[oldest].done():
            self._forget(oldest)
        if order.received > self._receipts.received:
            self._receipts = Receipts.of(order)
            for received in list(filter(self._receipts.covers, replies)):
                if replies[received].done():
                    self._forget(received)
        if not sequence or sequence in replies:
            return replies.get(sequence)
        self._acknowledged = max(self._acknowledged, acknowledged)
        passed = self._acknowledged if self.in_any_order else self._highest
        if sequence <= passed or self._receipts.covers(sequence):
            raise InvalidRequest(f"sequence number {sequence} is stale: the pool has reached {self._highest}")
        self.backlog.check()
        return None

    def _forget(self, sequence: int) -> None:
        self.backlog.bytes -= len(self._replies.pop(sequence).result()) + _ENTRY_BYTES

    def enter(self, sequence: int) -> asyncio.Future[bytes]:
        """Enters a new request. Pass the result to `settle`."""
        reply: asyncio.Future[bytes] = asyncio.Future()
        if sequence:
            self._replies[sequence], self._highest = reply, max(sequence, self._highest)
        return reply

    def settle(self, sequence: int, reply: asyncio.Future[bytes], body: bytes) -> None:
        reply.set_result(body)
        if self._replies.get(sequence) is reply:
            self.backlog.bytes += len(body) + _ENTRY_BYTES

    def take_over(self, key: str) -> None:
        if not key or key != self._takeover_key:
            self._takeover_key = key
            self.epoch += 1
            self._replies, self.backlog.bytes, self._highest = {}, 0, 0
            self._acknowledged, self._receipts = 0, Receipts()
