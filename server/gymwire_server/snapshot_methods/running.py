"""Tracks which slot's code is running, so that process-wide hooks can find its entropy and footprint."""

import sys
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gymwire_server.concurrency.children import Children
    from gymwire_server.concurrency.routed_random import RoutedRandom
    from gymwire_server.snapshot_methods.entropy import Entropy
    from gymwire_server.snapshot_methods.footprint import Footprint
    from gymwire_server.worker.owners import Owner


@dataclass(slots=True)
class Running:
    """What belongs to the slot whose code is running."""

    entropy: "Entropy | None" = None
    footprint: "Footprint | None" = None
    random: "RoutedRandom | None" = None
    children: "Children | None" = None
    owner: "Owner | None" = None
    """Only for a slot with a lane."""
    loop_seconds: float = 0.0
    """For how long its code has held the shared event loop."""


# For slots that take turns on the worker's own thread.
running = Running()
# For a slot with a lane. The tasks that its environment starts inherit this.
running_in_lane: ContextVar[Running | None] = ContextVar("running_in_lane", default=None)


def now_running() -> Running:
    return running_in_lane.get() or running


def is_inside(*modules: str) -> bool:
    """Whether code of one of these modules or packages is on the stack."""
    frame: Any = sys._getframe(1)
    while frame is not None:
        name = str(frame.f_globals.get("__name__"))
        if name in modules or name.partition(".")[0] in modules:
            return True
        frame = frame.f_back
    return False
