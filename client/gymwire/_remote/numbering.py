"""Numbers the requests of one part, and tells its server which replies it can forget."""

from __future__ import annotations

from collections.abc import Iterable

from gymwire._remote.call import Call
from gymwire.v1.service_pb2 import Order

_MAX_ROUND_BYTES = 4 << 20
# What a server counts for keeping a reply, besides its bytes.
_ENTRY_BYTES = 256


class Numbering:
    """One slow call holds `acknowledged` back, so the replies that overtake it are reported in `received`.

    Replies are counted in rounds of so many bytes, and `received` stays one round behind. So `awaited`
    lists only the calls that a whole round has overtaken, and not all that are under way. Most requests
    then need neither field.
    """

    def __init__(self, epoch: int, max_unread_bytes: int) -> None:
        self._epoch = epoch
        self._sequence = self._answered = 0
        self._round_bytes = min(max_unread_bytes // 8, _MAX_ROUND_BYTES)
        self._bytes_in_round = self._answered_before_round = 0
        self._with_receipts = self._plain = Order(epoch=epoch)
        self._received = 0

    def note_reply(self, call: Call) -> None:
        self._answered = max(self._answered, call.sequence)
        self._bytes_in_round += call.reply_bytes + _ENTRY_BYTES

    def number(self, order: Order, pending: Iterable[Call]) -> int:
        """Fills in the order of a new request, and gives its number. `pending` is oldest first."""
        acknowledged = self._answered
        for earlier in pending:
            if earlier.sequence:
                acknowledged = earlier.sequence - 1
                break
        if self._bytes_in_round > self._round_bytes:
            self._end_round(pending)
        # This also clears what a request that is sent again had for another server.
        order.CopyFrom(self._with_receipts if self._received > acknowledged else self._plain)
        order.sequence = self._sequence = self._sequence + 1
        order.acknowledged = acknowledged
        return self._sequence

    def _end_round(self, pending: Iterable[Call]) -> None:
        received = self._answered_before_round
        awaited = [call.sequence for call in pending if 0 < call.sequence <= received]
        self._with_receipts = Order(epoch=self._epoch, received=received, awaited=awaited)
        self._received, self._answered_before_round, self._bytes_in_round = received, self._answered, 0
