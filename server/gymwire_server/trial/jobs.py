"""What a worker asks of a trial process, and what it gets back."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from gymwire_server.worker.evidence import EpisodeEvidence
from gymwire_server.worker.history import Base, Birth
from gymwire_server.worker_protocol import ResolvedSpec, ShardPlan

# Stands in for the digest of an operation that raised.
FAILED = -1


class Trial(NamedTuple):
    """Find out how this spec can be saved."""

    spec: ResolvedSpec
    own_arguments: dict[str, Any]
    width: int
    """How many slots one instance holds."""
    birth: Birth
    operations: list[bytes]
    """The first operations of a live slot."""
    addresses: set[str]
    """What that slot is connected to, and the trial must leave alone."""


class PlayedEpisode(NamedTuple):
    base: Base
    operations: list[bytes]
    digest: int


class CutCheck(NamedTuple):
    """Find out whether a new instance can take over from a slot at a reset."""

    spec: ResolvedSpec
    own_arguments: dict[str, Any]
    width: int
    birth: Birth
    present: PlayedEpisode
    """From that reset until now."""
    generator_digest: int
    fingerprints: dict[Any, Any]
    untried: list[PlayedEpisode]
    """Whole episodes, latest first."""
    evidence: EpisodeEvidence
    addresses: set[str]


class Verification(NamedTuple):
    """Restore this snapshot, play on, and give a digest of each result."""

    plan: ShardPlan
    snapshot: bytes
    addresses: set[str]


Job = Trial | CutCheck | Verification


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
    """Where two runs with the same seed and actions begin to differ."""
