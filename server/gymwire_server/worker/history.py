"""What was done to a slot since it was built, or since the start of an episode, so that it can be replayed."""

from __future__ import annotations

import functools
import secrets
from collections import deque
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from gymwire.v1.snapshots_pb2 import Operation
from gymwire.wire.values import EXACT_ENCODER
from gymwire_server.snapshot_methods import State, generator_digest
from gymwire_server.worker.digest import Hasher, feed

# What Python spends on keeping one more operation in a list.
_OVERHEAD_BYTES = 48
MAX_EPISODES = 10


class Birth(NamedTuple):
    """The random state in which an environment was built. A replay builds its instance in the same."""

    global_random: Any
    """The state of the global generators, or their seed."""
    entropy: int
    """The state of its `Entropy`."""

    @classmethod
    def fresh(cls) -> Birth:
        return cls(secrets.randbits(63), secrets.randbits(63))


@dataclass
class Base:
    """What a new instance needs in order to take over just before a reset."""

    state: State
    """The wrappers, and the simulator's generators."""
    global_random: Any
    entropy: int
    assignments: list[bytes] = field(default_factory=list)
    """The client's latest assignment to each attribute."""
    attributes: dict[str, Any] = field(default_factory=dict)
    """Plain attributes of the simulator that may outlive a reset, such as a count of episodes."""

    def with_only(self, names: set[str]) -> Base:
        return replace(
            self, attributes={name: value for name, value in self.attributes.items() if name in names}
        )


@dataclass
class Episode:
    base: Base
    first: int
    """The index of its reset among the operations."""
    seconds_before: float
    hasher: Hasher = field(default_factory=Hasher)
    """Covers its results, and goes on to cover those of the next episode."""
    digest: int = 0
    """The digest of its own results, once it has ended."""
    was_repeated: bool = False


@dataclass
class Dropped:
    """What cuts have taken from a history, for as long as they may have to be undone."""

    base: Base | None
    hasher: Hasher
    """Goes on covering every result since `base`."""
    operations: list[bytes] = field(default_factory=list)
    bytes: int = 0
    seconds: float = 0.0


class _Pieces(list[Any]):
    """Collects what `feed` gives, so that a result is walked once however many hashers take it."""

    update = list.append


class History:
    def __init__(self, birth: Birth, base: Base | None = None) -> None:
        self.birth, self.base = birth, base
        self.operations: list[bytes] = []
        self.bytes = 0
        self.seconds = 0.0
        self.resets = 0
        self.episodes: deque[Episode] = deque(maxlen=MAX_EPISODES)
        """The latest ones whose start was noted. The last is under way."""
        self._latest: list[Episode] = []
        """The last two episodes, at either of which a cut may start."""
        self.dropped: Dropped | None = None
        self._hasher = Hasher()
        self._played = False

    def record(self, verb: Operation.Verb, arguments: tuple[Any, ...]) -> None:
        """Call this before running the operation, because the environment may change its arguments in place."""
        if verb == Operation.VERB_STEP and type(arguments[0]) in (int, np.int64):
            encoded = _encoded_step(arguments[0])
        else:
            encoded = encode_operation(verb, arguments)
        self.operations.append(encoded)
        self.bytes += len(encoded) + _OVERHEAD_BYTES

    def note(self, digest_fields: Any) -> None:
        self._played = True
        if self.dropped is None and not self._latest:
            feed(self._hasher, digest_fields)
            return
        pieces = _Pieces()
        feed(pieces, digest_fields)
        content = b"".join(pieces)
        self._hasher.update(content)
        if self.dropped is not None:
            self.dropped.hasher.update(content)
        for episode in self._latest:
            episode.hasher.update(content)

    def results_digest(self) -> int:
        return self._hasher.intdigest()

    def digest(self, env: Any) -> int:
        # Until the first reset seeds them, generators hold the OS's entropy.
        return self.results_digest() ^ (generator_digest(env) if self._played else 0)

    def begin_episode(self, base: Base | None) -> None:
        """Without a `base` a replay cannot start here, and the earlier episodes are given up as starts too."""
        self.resets += 1
        if self.episodes:
            self.episodes[-1].digest = self.episodes[-1].hasher.intdigest()
        if base is None:
            self.episodes.clear()
        else:
            self.episodes.append(Episode(base, len(self.operations), self.seconds))
        self._latest = list(self.episodes)[-2:]

    def operations_of(self, episode: Episode) -> list[bytes]:
        later = [other.first for other in self.episodes if other.first > episode.first]
        return self.operations[episode.first : min(later, default=len(self.operations))]

    def cut(self, episode: Episode, base: Base, may_be_undone: bool) -> None:
        """Drops all before `episode`, one of the last two, which is to start from `base`."""
        earlier = self.operations[: episode.first]
        size = sum(len(encoded) + _OVERHEAD_BYTES for encoded in earlier)
        if may_be_undone:
            if self.dropped is None:
                self.dropped = Dropped(self.base, self._hasher)
            self.dropped.operations += earlier
            self.dropped.bytes += size
            self.dropped.seconds += episode.seconds_before
        else:
            self.dropped = None
        self.base, self.operations = base, self.operations[episode.first :]
        self.bytes -= size
        self.seconds -= episode.seconds_before
        self._hasher = episode.hasher.copy()
        self._latest = [
            replace(
                kept,
                first=kept.first - episode.first,
                seconds_before=kept.seconds_before - episode.seconds_before,
            )
            for kept in self._latest
            if kept.first >= episode.first
        ]
        self.episodes, self.resets = deque(self._latest, MAX_EPISODES), len(self._latest)

    def undo_cuts(self) -> None:
        if (dropped := self.dropped) is not None:
            self.base, self.operations = dropped.base, dropped.operations + self.operations
            self.bytes += dropped.bytes
            self.seconds += dropped.seconds
            self._hasher, self.dropped = dropped.hasher, None
            self.episodes.clear()
            self._latest = []


def encode_operation(verb: Operation.Verb, arguments: tuple[Any, ...]) -> bytes:
    operation = Operation(verb=verb)
    EXACT_ENCODER.values(operation.arguments, arguments)
    return operation.SerializeToString()


@functools.lru_cache(maxsize=1024, typed=True)
def _encoded_step(action: Any) -> bytes:
    return encode_operation(Operation.VERB_STEP, (action,))
