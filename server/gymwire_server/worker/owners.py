"""Tells which pool and slot the running code belongs to, and whether it is being replayed.

The worker's pulse already names the shard and the slot, so this costs nothing until somebody asks.
"""

from __future__ import annotations

import os
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from gymwire_server.snapshot_methods.running import running_in_lane
from gymwire_server.worker.pulse import Pulse
from gymwire_server.worker_protocol import ShardPlan

if TYPE_CHECKING:
    from gymwire_server.worker.output import ShardOutput


@dataclass(eq=False)
class KnownShard:
    """
    Attributes:
        replays: How many replays are under way in each slot. The key None is for one of the whole shard.
        output: Made when one of its environments first writes something.
        is_throwaway: It serves only for a description.
        is_ending: It is being closed for good, and not in order to be moved or rebuilt.
    """

    plan: ShardPlan
    replays: Counter[int | None] = field(default_factory=Counter)
    output: ShardOutput | None = None
    is_throwaway: bool = False
    is_ending: bool = False


class Owner(NamedTuple):
    shard: KnownShard
    slot: int
    """As the pulse gives it, so it is negative if the code belongs to no one slot."""

    @property
    def is_replay(self) -> bool:
        return bool(self.shard.replays[None] or self.shard.replays[self.slot])


class Owners:
    """
    Attributes:
        shards: By the number that the front gave each, from its first constructor to its last `close`.
    """

    def __init__(self) -> None:
        self.shards: dict[int, KnownShard] = {}
        self._pulse: Pulse | None = None
        self._pid = self._thread = 0

    def follow(self, pulse: Pulse) -> None:
        """Call it on the worker's own thread. Until then, as in a trial's process, no code has an owner."""
        self._pulse, self._pid, self._thread = pulse, os.getpid(), threading.get_ident()

    @property
    def is_following(self) -> bool:
        return self._pulse is not None

    def current(self) -> Owner | None:
        """None outside environments, and in a thread or a process that an environment has started."""
        # A forked child would crash on reading the pulse.
        if self._pulse is None or os.getpid() != self._pid:
            return None
        if (in_lane := running_in_lane.get()) is not None:
            return in_lane.owner
        if threading.get_ident() != self._thread:
            return None
        shard = self.shards.get(self._pulse.shard)
        return None if shard is None else Owner(shard, self._pulse.slot)

    @contextmanager
    def replaying(self, slot: int | None = None) -> Iterator[None]:
        """Within the block, this slot of the running shard, or every slot, repeats what it has done before."""
        owner = self.current()
        replays: Counter[int | None] = Counter() if owner is None else owner.shard.replays
        replays[slot] += 1
        try:
            yield
        finally:
            replays[slot] -= 1

    def flush_output(self) -> None:
        """Writes the lines that the running shard has left unfinished."""
        owner = self.current()
        if owner is not None and owner.shard.output is not None:
            owner.shard.output.flush()


owners = Owners()
