"""Tracks which slot's code is running, so that process-wide hooks can find its entropy and footprint."""

import sys
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gymwire_server.snapshot_methods.entropy import Entropy
    from gymwire_server.snapshot_methods.footprint import Footprint


@dataclass(slots=True)
class _Running:
    entropy: "Entropy | None" = None
    footprint: "Footprint | None" = None


running = _Running()


def is_inside(*modules: str) -> bool:
    """Whether code of one of these modules or packages is on the stack."""
    frame: Any = sys._getframe(1)
    while frame is not None:
        name = str(frame.f_globals.get("__name__"))
        if name in modules or name.partition(".")[0] in modules:
            return True
        frame = frame.f_back
    return False
