"""Moves slow pools away from quick ones. A worker takes turns, so its slowest shard sets the pace of all."""

from __future__ import annotations

import asyncio
import enum
import logging
import math
import time
import weakref
from dataclasses import dataclass, field

from gymwire.errors import GymwireError
from gymwire_server.front.moving import Need, move
from gymwire_server.front.process import WorkerProcess
from gymwire_server.front.shard_handle import ShardHandle
from gymwire_server.front.workers import Workers
from gymwire_server.shared_memory.shard_table import STEP_NANOSECONDS, STEP_REQUESTS

log = logging.getLogger("gymwire")
_MIN_PERIOD_SECONDS = 0.4
# A shard is slow if its steps take this long, and this many times as long as a neighbour's.
_SLOW_SECONDS, _SLOW_FACTOR = 0.001, 4
# A busy machine seldom delays a quick step by this much.
_PLAINLY_SLOW_SECONDS = 0.05
_IN_USE_SECONDS = 5.0
# Slow shards that take less than this share of a worker's time do its quick ones little harm.
_SLOW_SHARE = 0.25
# A pool stands still while it moves, and one with a long history would take minutes.
_MAX_MOVE_SECONDS = 10.0
_RETRY_SECONDS = 300.0


class _Speed(enum.Enum):
    SLOW = enum.auto()
    QUICK = enum.auto()


@dataclass
class _Pace:
    """What has been measured of one shard."""

    requests: int = 0
    nanoseconds: int = 0
    latest: float = 0.0
    """The mean seconds of a step, in the last period in which it took any."""
    earlier: float = 0.0
    """The mean before that."""
    seen: float = -math.inf
    """When it was last found to have stepped."""
    stays_until: float = -math.inf
    """It has failed to move, and is not tried again before this time."""

    def is_confirmed(self, worker_was_held_up: bool) -> bool:
        """False if its being slow may have been chance, such as a pause of the whole worker."""
        if self.earlier >= max(_SLOW_SECONDS, self.latest / _SLOW_FACTOR):
            return True
        return worker_was_held_up and self.latest >= _PLAINLY_SLOW_SECONDS


@dataclass
class _Home:
    """What is known of one worker."""

    measured: float = -math.inf
    is_held_up: bool = False
    """Slow shards took much of its time, in the last period in which any step ended."""
    annexes: dict[_Speed, WorkerProcess] = field(default_factory=dict)
    """The workers that have taken its shards of each speed."""


class Pacer:
    def __init__(self, workers: Workers, max_processes: int) -> None:
        self._workers = workers
        # Pools that ask for processes of their own must find some left.
        self._max_annexes = max(max_processes // 2, 1)
        self._annex_speeds: dict[WorkerProcess, _Speed] = {}
        """For each worker that was started here, the shards that it is for."""
        self._paces = weakref.WeakKeyDictionary[ShardHandle, _Pace]()
        self._homes = weakref.WeakKeyDictionary[WorkerProcess, _Home]()
        self._moves: dict[ShardHandle, asyncio.Future[None]] = {}

    def check(self, worker: WorkerProcess) -> None:
        """Call this now and then while the worker has work."""
        home, now = self._homes.setdefault(worker, _Home()), time.monotonic()
        if len(worker.shards) < 2 or now - home.measured < _MIN_PERIOD_SECONDS:
            return
        period, home.measured = now - home.measured, now
        if not (busy := self._measure(worker, now)):
            return
        slow, quick = self._divide(worker, now)
        was_held_up, home.is_held_up = home.is_held_up, _fills(period, busy, slow)
        # With many slow shards, waiting for a second step of each would take too long.
        slow = [shard for shard in slow if self._paces[shard].is_confirmed(was_held_up)]
        if not _fills(period, busy, slow) or busy.keys().isdisjoint(quick):
            return
        if any(self._may_move(shard) for shard in slow):
            self._send_away(worker, slow, _Speed.SLOW)
        else:
            self._send_away(worker, quick, _Speed.QUICK)

    def _divide(self, worker: WorkerProcess, now: float) -> tuple[list[ShardHandle], list[ShardHandle]]:
        """The slow shards and the quick ones, among those in use."""
        paces = {shard: self._paces[shard] for shard in worker.shards if shard.worker is worker}
        in_use = {shard: pace.latest for shard, pace in paces.items() if now - pace.seen < _IN_USE_SECONDS}
        threshold = max(_SLOW_SECONDS, _SLOW_FACTOR * min(in_use.values()))
        slow = [shard for shard, seconds in in_use.items() if seconds >= threshold]
        return slow, [shard for shard, seconds in in_use.items() if seconds < threshold]

    def _may_move(self, shard: ShardHandle) -> bool:
        """With recovery off, its user does not want it built a second time."""
        return shard.plan.recovery and time.monotonic() > self._paces[shard].stays_until

    def _send_away(self, worker: WorkerProcess, shards: list[ShardHandle], speed: _Speed) -> None:
        """All at once: a slow shard stops holding up the quick ones as soon as its move begins."""
        leaving = [shard for shard in shards if self._may_move(shard) and shard not in self._moves]
        if leaving and (annex := self._annex_for(worker, speed)) is not None:
            for shard in leaving:
                self._moves[shard] = asyncio.ensure_future(self._move(shard, worker, annex))

    def _measure(self, worker: WorkerProcess, now: float) -> dict[ShardHandle, float]:
        """The seconds that each shard has spent on steps since the last time, if it has taken any."""
        busy = {}
        for shard in worker.shards:
            if (pace := self._paces.get(shard)) is None:
                pace = self._paces[shard] = _Pace()
            requests, nanoseconds = shard.row[STEP_REQUESTS], shard.row[STEP_NANOSECONDS]
            if requests > pace.requests and shard.worker is worker:
                busy[shard] = (nanoseconds - pace.nanoseconds) / 1e9
                mean = busy[shard] / (requests - pace.requests)
                pace.earlier, pace.latest, pace.seen = pace.latest, mean, now
                pace.requests, pace.nanoseconds = requests, nanoseconds
        return busy

    def _annex_for(self, worker: WorkerProcess, speed: _Speed) -> WorkerProcess | None:
        """Each worker has its own if there is room, so that the shards of one pool still run side by side."""
        self._annex_speeds = {
            annex: kind for annex, kind in self._annex_speeds.items() if annex.death is None
        }
        annexes = self._homes[worker].annexes
        if annexes.get(speed) in self._annex_speeds:
            return annexes[speed]
        if len(self._annex_speeds) < self._max_annexes and self._workers.has_room():
            try:
                annex = annexes[speed] = self._workers.private()
            except GymwireError as error:
                log.debug("slow pools stay with quick ones: %s", error)
                return None
            self._annex_speeds[annex] = speed
            return annex
        if worker in self._annex_speeds:
            # Two of these could otherwise pass a shard back and forth.
            return None
        alike = [annex for annex, kind in self._annex_speeds.items() if kind == speed]
        return min(alike, key=lambda annex: annex.slots, default=None)

    async def _move(self, shard: ShardHandle, home: WorkerProcess, annex: WorkerProcess) -> None:
        workers = self._workers
        try:
            with workers.reserved(home), workers.reserved(annex):
                await asyncio.shield(annex.ready)
                old_copy = await move(workers, shard, annex, Need.OPTIONAL, _lateness)
                await old_copy.close()
        except GymwireError as error:
            self._paces[shard].stays_until = time.monotonic() + _RETRY_SECONDS
            log.info("slots of %s stay beside a pool of another pace: %s", shard.plan.spec.id, error)
        else:
            milliseconds = 1000 * self._paces[shard].latest
            log.info(
                "moved slots of %s (%.3g ms a step) away from a pool of another pace",
                shard.plan.spec.id,
                milliseconds,
            )
            workers.metrics.moves.labels("pace").inc()
        finally:
            del self._moves[shard]


def _lateness(seconds: float) -> str:
    return "rebuilding it takes too long" if seconds > _MAX_MOVE_SECONDS else ""


def _fills(period: float, busy: dict[ShardHandle, float], shards: list[ShardHandle]) -> bool:
    """Whether these shards took enough of the worker's time to harm the others."""
    return sum(busy.get(shard, 0.0) for shard in shards) >= _SLOW_SHARE * period
