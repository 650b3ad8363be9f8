"""Polling for a message that is about to arrive. Clients and workers do it alike.

An idle core takes as long to wake as a cheap environment takes to step, and in a virtual machine often
much longer. So whoever last waited only briefly polls for a moment before going to sleep.
"""

from __future__ import annotations

from collections.abc import Callable
from time import perf_counter
from typing import TypeVar

from gymwire._portable import yield_core

T = TypeVar("T")
POLL_SECONDS = 0.002
# If giving way takes longer than this, another process has used the core.
_CONTENDED_SECONDS = 0.0001


def poll_briefly(poll: Callable[[int], list[T]], only_if_idle: bool) -> list[T]:
    """Calls `poll(0)` until it gives events or the time is up. Between calls, any other process goes first.

    Args:
        only_if_idle: Stop as soon as another process has used the core.
    """
    now = perf_counter()
    deadline = now + POLL_SECONDS
    while not (events := poll(0)) and now < deadline:
        yield_core()
        before, now = now, perf_counter()
        if only_if_idle and now - before > _CONTENDED_SECONDS:
            return poll(0)
    return events
