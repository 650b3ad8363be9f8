"""What a worker asks of a trial process, and what it gets back."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from gymwire_server.jobs import Recipe, ShardPlan
from gymwire_server.worker.history import Birth


class Trial(NamedTuple):
    """Find out how this spec can be saved."""

    recipe: Recipe
    own_arguments: dict[str, Any]
    width: int
    """How many slots one instance holds."""
    birth: Birth
    operations: list[bytes]
    """The first operations of a live slot."""
    addresses: set[str]
    """What that slot is connected to, and the trial must leave alone."""


class Verification(NamedTuple):
    """Restore this snapshot, play on, and give a digest of each result."""

    plan: ShardPlan
    snapshot: bytes
    addresses: set[str]


@dataclass(frozen=True)
class Verdict:
    """What a trial found."""

    finding: Literal["copies", "replays", "shares_process", "shares_outside", "unfinished"]
    reason: str
    harmless_variables: list[str] = field(default_factory=list)
    """Module and class variables that change, and are only caches or logs."""
    has_private_files: bool = False
    """Each instance keeps its state in files of its own."""
    restarts: bool = False
    """A second instance repeats the first in the same process, once the first is closed."""
    randomness: Literal["", "resets", "steps"] = ""
    """Where two runs with the same seed and actions part."""
