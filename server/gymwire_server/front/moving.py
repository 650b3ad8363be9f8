"""Moves shards from one live worker to another, without changing their trajectories.

A second copy of the shard is built and checked while the first stands still. Only then is the first
closed, so a move that fails leaves the shard as it was, and no slot is ever given up here.
"""

from __future__ import annotations

import asyncio
import enum
import logging
import time
from collections.abc import Callable, Sequence
from typing import Any

from gymwire.errors import GymwireError, SnapshotError, Unavailable
from gymwire.wire.log import Log
from gymwire_server.front.direct_grant import end_connections
from gymwire_server.front.dispatch import Turn
from gymwire_server.front.process import Death, WorkerProcess
from gymwire_server.front.shard_handle import REPLAY_BATCH, ShardHandle, body_of, new_shard_number
from gymwire_server.front.workers import Workers
from gymwire_server.shared_memory.shard_log import Checkpoint
from gymwire_server.shared_memory.shard_table import NEEDS_CHECK
from gymwire_server.worker_protocol import Task, Verb

log = logging.getLogger("gymwire")
_CHECK_SECONDS = 0.1
# Is told now and then for how many seconds the new copy has been building. A reason abandons the move.
ReasonToStop = Callable[[float], str]


class Source(enum.Enum):
    """What the new copy is built from."""

    LOG = enum.auto()
    """As after a crash, so that the digests check it."""
    SNAPSHOT = enum.auto()
    """A new snapshot, for a shard that has no log or does not repeat it."""


async def move(
    workers: Workers,
    shard: ShardHandle,
    target: WorkerProcess,
    source: Source,
    reason_to_stop: ReasonToStop,
) -> str:
    """Gives the reason why the shard stays where it is, or an empty string once it has moved.

    Args:
        target: A worker that has started, and that the caller has reserved.
    """
    async with Turn([shard]):
        if not shard.is_healthy or shard.worker is target:
            return "it is being opened, rebuilt or closed"
        origin, old_number = shard.worker, shard.number
        shard.moving = finished = asyncio.get_running_loop().create_future()
        try:
            await _Move(shard, target, reason_to_stop).run(source)
        except GymwireError as error:
            return str(error)
        finally:
            shard.moving = None
            finished.set_result(None)
    log.debug("moved %d slots of %s to worker %d", len(shard.plan.slots), shard.plan.spec.id, target.pid)
    await origin.submit(Verb.CLOSE, old_number)
    workers.release(origin, shard)
    return ""


class _Move:
    def __init__(self, shard: ShardHandle, target: WorkerProcess, reason_to_stop: ReasonToStop) -> None:
        self._shard, self._target, self._reason_to_stop = shard, target, reason_to_stop
        self._number = new_shard_number()
        self._building_since: float | None = None

    async def run(self, source: Source) -> None:
        shard = self._shard
        # From here on the client's requests come over gRPC, and wait for this turn.
        end_connections(shard)
        shard_log = await (self._read_log() if source is Source.LOG else self._take_snapshot())
        self._building_since = time.monotonic()
        try:
            await self._ask_copy(Verb.OPEN, (shard.plan, shard.index))
            await shard_log.replay(self._load, self._run_again, REPLAY_BATCH)
            self._check_still_wanted()
        except GymwireError:
            await self._target.submit(Verb.CLOSE, self._number)
            # Both copies write this cell, and a needless check does no harm.
            shard.row[NEEDS_CHECK] = 1
            raise
        if source is Source.SNAPSHOT and shard.plan.recovery:
            assert shard_log.checkpoint is not None
            shard.log.restart(shard_log.checkpoint)
        shard.settle_on(self._target, self._number)

    async def _read_log(self) -> Log[Checkpoint, Task]:
        shard = self._shard
        # Any job waits for the direct request that may still be running, and after that the log is whole.
        await self._ask(shard.worker, shard.number, Verb.PROGRESS)
        shard_log = shard.log.read()
        if problem := shard.obstacle_to_replay(shard_log):
            raise SnapshotError(problem)
        return shard_log

    async def _take_snapshot(self) -> Log[Checkpoint, Task]:
        return Log(await self._ask(self._shard.worker, self._shard.number, Verb.SAVE))

    async def _load(self, checkpoint: Checkpoint) -> None:
        if checkpoint.snapshot:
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
