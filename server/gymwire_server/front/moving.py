"""Moves shards from one live worker to another, without changing their trajectories.

A second copy of the shard is built while the first stands still, and takes over only once it is whole.
"""

from __future__ import annotations

import asyncio
import enum
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from gymwire.errors import GymwireError, SnapshotError, Unavailable
from gymwire.wire.log import Log
from gymwire_server.front.direct_grant import end_connections
from gymwire_server.front.dispatch import Turn
from gymwire_server.front.process import Death, WorkerProcess
from gymwire_server.front.shard_handle import REPLAY_BATCH, ShardHandle, body_of, new_shard_number
from gymwire_server.front.workers import Workers
from gymwire_server.shared_memory.shard_log import Checkpoint
from gymwire_server.shared_memory.shard_table import HAS_CHANGED, NEEDS_CHECK
from gymwire_server.worker_protocol import Task, Verb

_CHECK_SECONDS = 0.1
# Is told now and then for how many seconds the new copy has been building. A reason abandons the move.
ReasonToStop = Callable[[float], str]


class Need(enum.Enum):
    OPTIONAL = enum.auto()
    """The move only gains speed. It needs an exact snapshot, and slots that have written no files."""
    URGENT = enum.auto()
    """The worker would die sooner or later, so the move may use any means that crash recovery would."""


class OldCopy(NamedTuple):
    """What a move has left on the shard's former worker."""

    worker: WorkerProcess
    number: int

    async def close(self) -> None:
        await self.worker.submit(Verb.CLOSE_SPARE, self.number)


async def move(
    workers: Workers, shard: ShardHandle, target: WorkerProcess, need: Need, reason_to_stop: ReasonToStop
) -> OldCopy:
    """Raises `GymwireError` with the reason if the shard stays where it is.

    The caller must have reserved both workers, and the target must have started.
    """
    if shard.rollouts:
        raise Unavailable("it is in a rollout, which may take hours")
    async with Turn([shard]):
        if not shard.is_healthy or shard.worker is target:
            raise Unavailable("it is being opened, rebuilt or closed")
        old = OldCopy(shard.worker, shard.number)
        shard.moving = finished = asyncio.get_running_loop().create_future()
        try:
            await _Move(shard, target, need, reason_to_stop).run()
        finally:
            shard.moving = None
            finished.set_result(None)
    workers.release(old.worker, shard)
    return old


class _Move:
    def __init__(
        self, shard: ShardHandle, target: WorkerProcess, need: Need, reason_to_stop: ReasonToStop
    ) -> None:
        self._shard, self._target, self._need, self._reason_to_stop = shard, target, need, reason_to_stop
        self._number = 0
        self._building_since: float | None = None

    async def run(self) -> None:
        shard = self._shard
        # From here on the client's requests come over gRPC, and wait for this turn.
        end_connections(shard)
        try:
            # Like any job, this waits for the direct request that may still be running.
            checkpoint = await self._ask(shard.worker, shard.number, Verb.SAVE, self._need is Need.URGENT)
            await self._build_copy(Log(checkpoint))
        except SnapshotError:
            if self._need is Need.OPTIONAL or (shard_log := self._whole_log()) is None:
                raise
            await self._build_copy(shard_log)
        else:
            if shard.plan.recovery:
                shard.log.restart(checkpoint)
        shard.settle_on(self._target, self._number)

    def _whole_log(self) -> Log[Checkpoint, Task] | None:
        shard = self._shard
        shard_log = shard.log.read()
        return shard_log if shard.row[HAS_CHANGED] and not shard.obstacle_to_replay(shard_log) else None

    async def _build_copy(self, shard_log: Log[Checkpoint, Task]) -> None:
        shard, target = self._shard, self._target
        self._building_since, self._number = time.monotonic(), new_shard_number()
        try:
            await self._ask_copy(Verb.OPEN, (shard.plan, shard.index))
            await shard_log.replay(self._load, self._run_again, REPLAY_BATCH)
            self._check_still_wanted()
        except GymwireError:
            if not target.shards and self._reason_to_stop(time.monotonic() - self._building_since):
                # It may be stuck in a constructor, as on a lock that the first copy holds.
                target.kill()
            await target.submit(Verb.CLOSE_SPARE, self._number)
            # Both copies write this cell, and a needless check does no harm.
            shard.row[NEEDS_CHECK] = 1
            raise

    async def _load(self, checkpoint: Checkpoint) -> None:
        if checkpoint.snapshot or checkpoint.replies:
            await self._ask_copy(Verb.LOAD, checkpoint)

    async def _run_again(self, tasks: Sequence[Task]) -> Sequence[int]:
        digests: list[int] = await self._ask_copy(Verb.REPLAY, tasks)
        return digests

    async def _ask_copy(self, verb: Verb, argument: Any) -> Any:
        return await self._ask(self._target, self._number, verb, argument)

    async def _ask(self, worker: WorkerProcess, number: int, verb: Verb, argument: Any = None) -> Any:
        self._check_still_wanted()
        answer = worker.submit(verb, number, argument)
        while not (await asyncio.wait([answer], timeout=_CHECK_SECONDS))[0]:
            self._check_still_wanted()
        if isinstance(outcome := answer.result(), Death):
            raise Unavailable(outcome.cause)
        return body_of(outcome)

    def _check_still_wanted(self) -> None:
        if self._shard.is_closed or self._shard.is_throwaway:
            raise Unavailable("it is being closed")
        if self._target.death is not None:
            raise Unavailable(self._target.death.cause)
        seconds = 0.0 if self._building_since is None else time.monotonic() - self._building_since
        if reason := self._reason_to_stop(seconds):
            raise Unavailable(reason)
