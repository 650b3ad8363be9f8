"""What is known of whether one spec's replays can start at a reset."""

from __future__ import annotations

from dataclasses import dataclass, field

from gymwire_server.snapshot_methods.objects import Path

# How many whole episodes a new instance must repeat. Fewer are needed if each reset replaces every native
# object, because then little can carry over.
EPISODES_IF_REPLACED = 2
EPISODES_OTHERWISE = 8


@dataclass
class EpisodeEvidence:
    """Whether a new instance can take over at a reset, so that a replay need go back only one episode."""

    failure: str = ""
    repeated: int = 0
    """How many whole episodes a new instance has repeated."""
    required: int | None = None
    carried: set[str] = field(default_factory=set)
    """The simulator's plain attributes that were found to outlive a reset."""
    own_paths: set[Path] = field(default_factory=set)
    """What differs between any two instances, such as the number of a handle."""

    @property
    def suffices(self) -> bool:
        return self.required is not None and self.repeated >= self.required

    @property
    def is_weak(self) -> bool:
        """Whether a native object outlives resets, so that some later episode may yet fail to repeat."""
        return self.required != EPISODES_IF_REPLACED
