"""How a worker with nothing to do waits for its sockets."""

from __future__ import annotations

import os
import selectors
from contextlib import suppress
from time import perf_counter

from gymwire.wire.polling import POLL_SECONDS, poll_briefly

Events = list[tuple[selectors.SelectorKey, int]]


class Waiter:
    """
    Attributes:
        core: The core to sleep on, if the last request was for a pool that has a shard on each.
        may_poll: Polling for the next request is likely to pay, if it comes as soon as the last did.
    """

    def __init__(self, selector: selectors.BaseSelector) -> None:
        self._select = selector.select
        self.core: int | None = None
        self.may_poll = False
        self._last_wait = 1.0

    def wait(self, timeout: float | None) -> Events:
        started = perf_counter()
        events: Events = []
        if self.may_poll and self._last_wait < POLL_SECONDS:
            # If the pool has a shard on every core, its own client must run on one in between.
            events = poll_briefly(self._select, only_if_idle=self.core is None)
        if not events:
            events = self._select(timeout) if self.core is None else self._sleep_on_core(self.core, timeout)
        self._last_wait = perf_counter() - started
        return events

    def _sleep_on_core(self, core: int, timeout: float | None) -> Events:
        """Workers that are woken together often land on one core, and take turns while another idles.

        The worker is held only while it sleeps, so an environment's own threads still get every core.
        """
        usable = os.sched_getaffinity(0)
        # The process may have lost that core since.
        with suppress(OSError):
            os.sched_setaffinity(0, (core,))
        events = self._select(timeout)
        with suppress(OSError):
            os.sched_setaffinity(0, usable)
        return events
