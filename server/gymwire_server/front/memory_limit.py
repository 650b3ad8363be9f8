"""Replaces a worker that has passed `max_worker_bytes`, which frees what its simulators have leaked."""

from __future__ import annotations

import asyncio
import logging
import os
import time
import weakref
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from gymwire.errors import GymwireError, Unavailable
from gymwire_server.front.moving import Need, OldCopy, move
from gymwire_server.front.process import WorkerProcess, resident_bytes
from gymwire_server.front.shard_handle import ShardHandle
from gymwire_server.front.workers import Workers
from gymwire_server.settings import MIB

log = logging.getLogger("gymwire")
# Version 1 of cgroups shows "no limit" as a number near 2**63.
_NO_LIMIT = 1 << 60
# The share of a container's memory that the workers may take together. The rest is the front's.
_WORKERS_SHARE = 0.8
_FULL_SHARE = 0.9
# Any less would be used up by the imports of one simulator.
_MIN_DEFAULT_BYTES = 256 * MIB
# A worker that a replacement cannot bring under the limit must grow by this factor before the next try.
_GROWTH = 1.5
# Slots may take the memory that they need only once they run. So after this many short-lived workers in
# a row, the next must be seen to go on growing.
_SHORT_LIVES, _SHORT_LIFE_SECONDS, _FURTHER_GROWTH = 2, 60.0, 1.1
_MOVES_AT_ONCE = 16


def container_memory(
    cgroups: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")
) -> int | None:
    """The lowest memory limit of this process's control group and of those above it. None if there is none."""
    own = {"": "/", "memory": "/"}
    with suppress(OSError):
        for line in membership.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            own.update(dict.fromkeys(controllers.split(","), path))
    limits = []
    for controller, name in (("", "memory.max"), ("memory", "memory.limit_in_bytes")):
        # A container mostly has its own group mounted as the root, under whatever path is listed.
        group = Path(own[controller].lstrip("/"))
        for folder in (group, *group.parents):
            with suppress(OSError, ValueError):
                limits.append(int((cgroups / controller / folder / name).read_text()))
    return min((limit for limit in limits if limit < _NO_LIMIT), default=None)


def default_worker_bytes(container_bytes: int | None, workers: int) -> int | None:
    """Leaves room for one more worker, since a replacement starts before the old one ends."""
    if container_bytes is None:
        return None
    return max(int(_WORKERS_SHARE * container_bytes / (workers + 1)), _MIN_DEFAULT_BYTES)


@dataclass
class _Allowance:
    """What one worker may use."""

    bytes: int
    since: float
    short_lives: int = 0
    """How many of its predecessors in a row passed theirs soon after they started."""
    is_raised: bool = False


class MemoryLimit:
    """Replaces one worker at a time.

    Attributes:
        limit: None if there is none.
    """

    def __init__(self, workers: Workers, setting: int | None, container_bytes: int | None) -> None:
        self._workers, self._container_bytes = workers, container_bytes
        self.limit = setting or default_worker_bytes(container_bytes, workers.count)
        self._allowances = weakref.WeakKeyDictionary[WorkerProcess, _Allowance]()
        self._waiting: list[WorkerProcess] = []
        self._replacing: asyncio.Future[None] | None = None

    def check(self, worker: WorkerProcess) -> None:
        """Call this now and then while the worker has work."""
        if self.limit is None or worker in self._waiting or worker.reservations:
            return
        allowance = self._allowances.setdefault(worker, _Allowance(self.limit, time.monotonic()))
        if (used := worker.memory_bytes()) <= allowance.bytes:
            return
        if allowance.short_lives >= _SHORT_LIVES and not allowance.is_raised:
            self._tolerate(
                worker, used, "replacements reach that within a minute, so raise the limit", _FURTHER_GROWTH
            )
            return
        self._waiting.append(worker)
        if len(self._waiting) == 1:
            self._replacing = asyncio.ensure_future(self._replace_waiting())

    async def _replace_waiting(self) -> None:
        while self._waiting:
            worker = self._waiting[0]
            try:
                await self._replace(worker)
            except GymwireError as error:
                if worker.death is None:
                    self._tolerate(worker, worker.memory_bytes(), str(error))
            finally:
                self._waiting.pop(0)

    async def _replace(self, old: WorkerProcess) -> None:
        """Raises if the worker has to stay."""
        if old.death is not None:
            return
        workers, used = self._workers, old.memory_bytes()
        with workers.reserved(workers.replacement()) as new:
            if problem := await asyncio.shield(new.ready):
                raise Unavailable(problem)
            if old.memory_bytes() <= self._allowances[old].bytes:
                # It needed the memory only for a moment, as for a large snapshot.
                return
            with workers.reserved(old):
                workers.hand_on_role(old, new)
                old_copies, problems = await self._move_all(old, new)
                # A `close` that crashes or hangs would cost the shards that have to stay.
                if not old.shards:
                    await asyncio.gather(*(copy.close() for copy in old_copies))
            self._set_allowance(old, new)
        if old.shards and old.death is None:
            raise Unavailable(problems[0] if problems else "it has slots that are just being closed")
        log.info("replaced worker %d, which used %d MiB (max_worker_bytes)", old.pid, used // MIB)
        workers.metrics.restarts.labels("memory").inc()

    async def _move_all(self, old: WorkerProcess, new: WorkerProcess) -> tuple[list[OldCopy], list[str]]:
        """Gives the copies that were left behind, and the reasons why other shards stay."""
        old_copies, problems = [], []
        places = asyncio.Semaphore(_MOVES_AT_ONCE)

        async def move_one(shard: ShardHandle) -> None:
            try:
                async with places:
                    old_copies.append(await move(self._workers, shard, new, Need.URGENT, self._shortage))
                self._workers.metrics.moves.labels("memory").inc()
            except GymwireError as error:
                if not shard.is_closed:
                    problems.append(f"its slots of {shard.plan.spec.id} cannot be moved: {error}")

        shards = [shard for shard in old.shards if shard.worker is old]
        # Those with no log go last, when no other shard's constructor can end the new worker any more.
        await asyncio.gather(*(move_one(shard) for shard in shards if shard.plan.recovery))
        await asyncio.gather(*(move_one(shard) for shard in shards if not shard.plan.recovery))
        return old_copies, problems

    def _shortage(self, _: float) -> str:
        """Two copies of large slots could get the whole container killed."""
        if self._container_bytes is None:
            return ""
        processes = [os.getpid(), *(worker.pid for worker in self._workers.alive())]
        used = sum(map(resident_bytes, processes)) + 512 * os.fstat(self._workers.logs.fileno()).st_blocks
        if used < _FULL_SHARE * self._container_bytes:
            return ""
        return "the container has no memory for a second copy"

    def _set_allowance(self, old: WorkerProcess, new: WorkerProcess) -> None:
        assert self.limit is not None
        earlier, now = self._allowances[old], time.monotonic()
        short_lives = earlier.short_lives + 1 if now - earlier.since < _SHORT_LIFE_SECONDS else 0
        self._allowances[new] = _Allowance(self.limit, now, short_lives)
        if new.death is None and (used := new.memory_bytes()) > self.limit:
            self._tolerate(new, used, "it needed that much to rebuild its slots, so raise the limit")

    def _tolerate(self, worker: WorkerProcess, used: int, reason: str, growth: float = _GROWTH) -> None:
        assert self.limit is not None
        allowance = self._allowances[worker]
        allowance.bytes, allowance.is_raised = max(int(growth * used), allowance.bytes), True
        log.warning(
            "worker %d uses %d MiB, which is past max_worker_bytes (%d MiB), and stays until it uses %d MiB: %s",
            worker.pid,
            used // MIB,
            self.limit // MIB,
            allowance.bytes // MIB,
            reason,
        )
