"""Lets requests for new pools wait their turn for room."""

from __future__ import annotations

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

from gymwire.errors import AtCapacity, Unavailable
from gymwire.wire.status import LIMITS_ON_POOLS
from gymwire_server.front.access import Account

T = TypeVar("T")
_LOOK_SECONDS = 0.25


class Admission:
    """Each token has one queue, in which only the first tries for room."""

    def __init__(self) -> None:
        self._queues: dict[Account, deque[asyncio.Event]] = {}

    def note_room(self) -> None:
        """Call this when a pool has given some back."""
        for queue in self._queues.values():
            queue[0].set()

    async def in_turn(
        self,
        account: Account,
        seconds: float,
        attempt: Callable[[], Awaitable[T]],
        reason_to_stop: Callable[[], str],
    ) -> T:
        """Repeats `attempt` for as long as it raises `AtCapacity`, and there is time.

        Args:
            reason_to_stop: Says why waiting has become pointless, if it has.
        """
        turn, deadline = asyncio.Event(), time.monotonic() + seconds
        queue = self._queues.setdefault(account, deque())
        queue.append(turn)
        refusal = AtCapacity("earlier requests are still waiting for room", "max_slots")
        try:
            while not (reason := reason_to_stop()):
                turn.clear()
                if queue[0] is turn:
                    try:
                        return await attempt()
                    except AtCapacity as error:
                        if error.setting not in LIMITS_ON_POOLS:
                            raise
                        refusal = error
                if (left := deadline - time.monotonic()) <= 0:
                    raise AtCapacity(f"after waiting {seconds:g} s, {refusal}", refusal.setting)
                with suppress(asyncio.TimeoutError):
                    await asyncio.wait_for(turn.wait(), min(left, _LOOK_SECONDS))
            raise Unavailable(reason)
        finally:
            queue.remove(turn)
            if queue:
                queue[0].set()
            else:
                del self._queues[account]
