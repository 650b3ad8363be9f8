"""Which replies a client says that it has, though it still waits for some earlier ones."""

from __future__ import annotations

from typing import NamedTuple

from gymwire.v1.service_pb2 import Order


class Receipts(NamedTuple):
    """The client has every reply up to `received`, except the `awaited` ones."""

    received: int = 0
    awaited: frozenset[int] = frozenset()

    @classmethod
    def of(cls, order: Order) -> Receipts:
        return cls(order.received, frozenset(order.awaited))

    def covers(self, sequence: int) -> bool:
        return sequence <= self.received and sequence not in self.awaited
