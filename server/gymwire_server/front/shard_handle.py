"""The front's side of a shard: sends it tasks, and rebuilds it from its log when its worker dies."""

from __future__ import annotations

import asyncio
import dataclasses
import functools
import itertools
import logging
import socket
import time
from collections.abc import Sequence
from typing import Any

from gymwire.errors import AtCapacity, EnvError, GymwireError, SlotFailure, Unavailable, UnknownPool
from gymwire.v1.environments_pb2 import Description
from gymwire.v1.errors_pb2 import Error
from gymwire.wire.log import Log
from gymwire.wire.status import CRASHED, LOST, TIMED_OUT, decode_error, encode_error, slot_error
from gymwire_server.failure_records import record_construction
from gymwire_server.front import blame
from gymwire_server.front.ledger import refuse_if_backlogged
from gymwire_server.front.process import Answer, Death, FatalRequest, WorkerProcess
from gymwire_server.front.workers import Workers
from gymwire_server.shared_memory.shard_log import Checkpoint, ShardLog
from gymwire_server.shared_memory.shard_table import (
    EPISODE_ENTRIES,
    GRANT,
    HAS_CHANGED,
    LAST_DIRECT_USE,
    NEEDS_CHECK,
)
from gymwire_server.worker_protocol import Handoff, Outcome, ShardPlan, Task, Verb

log = logging.getLogger("gymwire")
_numbers = itertools.count(1)
# Deaths that another pool caused do not count against a shard, but even those must end.
_MAX_ATTEMPTS = 12
_MAX_FAILED_STARTS = 3
# How often one job may end its worker before it gets the blame. SIGKILL mostly comes from outside.
_CRASHES_FOR_BLAME, _KILLS_FOR_BLAME = 2, 4
_FIRST_PAUSE_SECONDS, _MAX_PAUSE_SECONDS = 0.05, 2.0
REPLAY_BATCH = 4096


def new_shard_number() -> int:
    return next(_numbers)


class _WorkerDied(Exception):
    def __init__(self, death: Death) -> None:
        self.death = death


class ShardHandle:
    """
    Attributes:
        row: Its row of the shard table, which has the number `index`.
        turn: Done when the last of the front's requests to this shard is.
        slot_turns: In a concurrent shard, the same for the requests since then that name their slots.
        is_concurrent: Its slots run at the same time. This is known once it has been opened.
        losses: How many times its slots have been given up.
        moving: While it is being moved to another worker, done when that is over.
        is_throwaway: It serves only for a description, which takes no turn, so it must not be moved.
        rollouts: How many are running on it, or waiting to.
    """

    def __init__(self, workers: Workers, plan: ShardPlan, worker: WorkerProcess | None) -> None:
        """With no `worker`, the shard gets a process of its own."""
        self._workers, self.plan = workers, plan
        self._is_alone = worker is None
        self.index = workers.table.allocate()
        try:
            self.worker = worker or workers.private()
        except GymwireError:
            workers.table.free(self.index)
            raise
        self.worker.add_shard(self)
        self.row = workers.table.row(self.index)
        self.row[EPISODE_ENTRIES] = workers.episode_table.allocate(len(plan.slots))
        self.log = ShardLog(workers.logs.fileno(), self.index, self.row)
        self.number = 0
        """Names the shard to its worker. Each rebuild gets a new one."""
        self._is_open = self.is_closed = False
        self._fatal_request: FatalRequest | None = None
        """Kept until the client repeats it, or goes on to a later request."""
        self.turn: asyncio.Future[None] | None = None
        self.slot_turns: dict[int, asyncio.Future[None]] = {}
        self.is_concurrent = False
        self._recovering = asyncio.Lock()
        self.losses = 0
        self.moving: asyncio.Future[None] | None = None
        self.is_throwaway = False
        self.rollouts = 0

    @property
    def is_healthy(self) -> bool:
        return self._is_open and self.worker.death is None

    def settle_on(self, worker: WorkerProcess, number: int) -> None:
        """Takes the copy that a move has built there in place of its own, which the caller then closes."""
        self.worker, self.number = worker, number
        worker.add_shard(self)

    @property
    def needs_check(self) -> bool:
        return bool(self.row[NEEDS_CHECK])

    def last_direct_use(self) -> float:
        if self.worker.is_running_direct(self.number):
            return time.monotonic()
        return self.row[LAST_DIRECT_USE] / 1e9

    def hand_over(self, connected: socket.socket, key: bytes, epoch: int) -> None:
        """Passes a client's socket to the worker. Raises `Unavailable` or `AtCapacity` if that cannot take it."""
        if not self.is_healthy or self.moving is not None:
            raise Unavailable("the shard's worker is being replaced")
        self._workers.check_room_to_connect(self.worker)
        self.worker.hand_over(connected, Handoff(self.number, key, epoch, self.row[GRANT]))

    async def open(self) -> bytes:
        """Builds the environments, and gives their encoded description."""
        crashes = failed_starts = 0
        for attempt in range(_MAX_ATTEMPTS):
            self._find_worker()
            answer = await self.worker.submit(Verb.OPEN, self.number, (self.plan, self.index), attempt > 0)
            if isinstance(answer, Outcome):
                self._is_open = not (answer.refusal or self.is_closed)
                description: bytes = body_of(answer)
                self.is_concurrent = Description.FromString(description).concurrent
                return description
            if answer.guilty:
                crashes += 1
                if self._is_at_fault(answer, crashes):
                    slot = answer.slot if answer.slot in self.plan.slots else self.plan.slots.start
                    failure = blame.failure(slot, answer, "while it was being built, ")
                    record_construction(
                        self.plan, self._workers.worker_settings, self._workers.signer, failure
                    )
                    self._report_crash("build", answer)
                    raise slot_error([failure])
            elif self.worker.ready.result():
                failed_starts += 1
                if failed_starts == _MAX_FAILED_STARTS:
                    break
        assert isinstance(answer, Death)
        raise Unavailable(f"no worker stayed up: {answer.cause}")

    async def _open_patiently(self) -> None:
        """Goes on trying for `step_timeout`. The log must not be given up over a fault that passes."""
        deadline, pause = time.monotonic() + self._workers.step_timeout, _FIRST_PAUSE_SECONDS
        while True:
            try:
                await self.open()
                return
            except GymwireError as error:
                ends_workers = isinstance(error, EnvError) and error.type in (CRASHED, TIMED_OUT)
                if self.is_closed or ends_workers or time.monotonic() > deadline:
                    raise
                if pause == _FIRST_PAUSE_SECONDS:
                    log.warning("slots of %s cannot be rebuilt just now: %s", self.plan.spec.id, error)
            await asyncio.sleep(pause)
            pause = min(2 * pause, _MAX_PAUSE_SECONDS)

    def _find_worker(self) -> None:
        """Makes sure of a live worker that holds nothing of this shard."""
        self._check_not_closed()
        if self.worker.death is None:
            if self.number:
                self.worker.submit(Verb.CLOSE, self.number, argument=False)
        else:
            try:
                is_alone = self._is_alone or self._workers.is_suspect(self.plan.spec)
                self.worker = self._workers.private() if is_alone else self._workers.shared()[0]
            except (AtCapacity, Unavailable):
                if self.plan.has_own_process:
                    raise
                self.worker = self._workers.shared()[0]
            self.worker.add_shard(self)
        self.number = new_shard_number()

    def _check_not_closed(self) -> None:
        if self.is_closed:
            raise UnknownPool("the pool is closed")

    def _is_at_fault(self, death: Death, crashes: int) -> bool:
        """Notes that the shard's own job ended its worker. True if that was no accident."""
        if self.is_concurrent and death.timed_out:
            # Such slots time out without harm to others nearly always, so their pools go on sharing workers.
            return True
        self._is_alone = self._is_alone or self._workers.has_room()
        if death.timed_out or crashes >= (_KILLS_FOR_BLAME if death.was_killed else _CRASHES_FOR_BLAME):
            self._workers.suspect(self.plan.spec)
            return True
        return False

    def _report_crash(self, operation: str, death: Death) -> None:
        slot = self.plan.slots.start if len(self.plan.slots) == 1 else death.slot
        self._workers.events.add_crash(self.plan, operation, blame.failure(slot, death))

    def begin(self, verb: Verb, task: Task) -> asyncio.Future[Answer] | None:
        """Starts a task at once, if the shard is in good health. Pass the result to `finish`."""
        refuse_if_backlogged()
        if self.is_healthy and self._fatal_request is None and not self._recovering.locked():
            return self.worker.submit(verb, self.number, tuple(task))
        return None

    async def finish(self, begun: asyncio.Future[Answer] | None, verb: Verb, task: Task) -> Outcome:
        answer = await begun if begun is not None else None
        if type(answer) is Outcome:
            return answer
        try:
            return await self._retry(verb, task, answer)  # type: ignore[arg-type]
        except GymwireError as error:
            return Outcome(refusal=encode_error(self._abandon(error)).SerializeToString())

    async def _retry(self, verb: Verb, task: Task, death: Death | None) -> Outcome:
        fatal = self.worker.take_fatal_request(self.number)
        if fatal is not None and self._is_known_culprit(fatal.death, was_careful=False):
            self._fatal_request = fatal
            self._is_at_fault(fatal.death, crashes=1)
        if verb is Verb.RUN:
            death = self._take_earlier_death(task) or death
        crashes, is_careful = 0, False
        reported_slots = set()
        for attempt in range(_MAX_ATTEMPTS):
            death = death or self.worker.death or Death("its worker died")
            cause, is_guilty = death.cause, self._is_known_culprit(death, is_careful)
            # One death is most likely an accident, and running slot by slot takes long.
            is_careful = attempt > 0
            if is_guilty:
                crashes += 1
                if death.slot >= 0:
                    cause = f"in slot {death.slot}, {cause}"
                is_at_fault = self._is_at_fault(death, crashes)
                # Report each slot's crash once. A single SIGKILL is not reported: it may have come from outside.
                if death.slot not in reported_slots and (is_at_fault or not death.was_killed):
                    reported_slots.add(death.slot)
                    self._report_crash(blame.operation_of(task), death)
                if is_at_fault:
                    task, is_careful = task._replace(skip=blame.culprits(self.plan, task, death)), False
            # A concurrent shard may have many tasks here, of which the first rebuilds it.
            async with self._recovering:
                if not self.is_healthy:
                    await self._recover(cause)
            answer = await self.worker.submit(verb, self.number, tuple(task), is_careful)
            if isinstance(answer, Outcome):
                return answer
            death = answer
        raise Unavailable(f"no worker stayed up: {cause}")

    def _is_known_culprit(self, death: Death, was_careful: bool) -> bool:
        """While the slots of a concurrent shard run together, any of them may have caused a crash."""
        return death.guilty and (was_careful or death.timed_out or not self.is_concurrent)

    def _take_earlier_death(self, task: Task) -> Death | None:
        """The death that this request caused when it first came, on the direct path."""
        fatal = self._fatal_request
        if fatal is None:
            return None
        epoch, sequence = blame.order_of(task)
        if epoch == fatal.epoch and 0 < sequence < fatal.sequence:
            return None
        self._fatal_request = None
        is_repeat = sequence > 0 and (epoch, sequence) == (fatal.epoch, fatal.sequence)
        return fatal.death if is_repeat else None

    def _abandon(self, error: GymwireError) -> GymwireError:
        """The request has run on the other shards, so this one must never come back a step behind."""
        if self.is_closed:
            return error
        self._lose(f"it could not be rebuilt: {error}")
        return slot_error([SlotFailure(slot, LOST, self.plan.lost) for slot in self.plan.slots])

    def _lose(self, cause: str) -> None:
        self._workers.events.warn(self.plan.label, f"slots of {self.plan.spec.id} are lost: {cause}")
        self._workers.episode_table.forget(self.row[EPISODE_ENTRIES], len(self.plan.slots))
        self.plan = dataclasses.replace(self.plan, lost=cause)
        self.log.clear()
        self._is_open = False
        self.losses += 1
        self.row[HAS_CHANGED], self.row[NEEDS_CHECK] = 0, 1
        self._workers.metrics.recoveries.labels("lost").inc()

    def obstacle_to_replay(self, shard_log: Log[Checkpoint, Task]) -> str:
        """Why the log does not lead to the slots' state; or an empty string."""
        if not self.row[HAS_CHANGED]:
            return ""
        if not self.plan.recovery:
            return "recovery is off"
        return "" if shard_log.checkpoint is None else shard_log.checkpoint.unrecoverable

    async def _recover(self, cause: str) -> None:
        """Rebuilds the slots exactly if it can, and else as lost."""
        self._check_not_closed()
        self._is_open = False
        shard_log = self.log.read()
        problem, salvage = self.obstacle_to_replay(shard_log), None
        if not problem:
            problem = await self._rebuild(shard_log)
        elif shard_log.checkpoint is not None:
            salvage = shard_log.checkpoint.snapshot
        self._check_not_closed()
        if not problem:
            self._is_open = True
            log.info("rebuilt %d slots of %s exactly", len(self.plan.slots), self.plan.spec.id)
            self._workers.metrics.recoveries.labels("exact").inc()
            return
        self._lose(f"{cause}, and {problem}")
        await self._open_patiently()
        if salvage:
            await self._load_salvage(Checkpoint(salvage))

    async def _rebuild(self, shard_log: Log[Checkpoint, Task]) -> str:
        """Says what went wrong, if anything did."""
        crashes, problem = 0, ""
        for attempt in range(_MAX_ATTEMPTS):
            await self._open_patiently()
            self._is_open = False
            run_again = functools.partial(self._run_again, is_careful=attempt > 1)
            try:
                await shard_log.replay(self._load, run_again, REPLAY_BATCH)
            except GymwireError as error:
                return str(error)
            except _WorkerDied as died:
                problem = f"replaying it failed: {died.death.cause}"
                if died.death.guilty:
                    # A replay gets one more try than a request does, since giving up loses the slots.
                    if self._is_at_fault(died.death, crashes):
                        break
                    crashes += 1
            else:
                return ""
        return problem

    async def _load_salvage(self, salvage: Checkpoint) -> None:
        """Gives lost slots their wrappers' statistics, generators and assigned attributes."""
        self._is_open = False
        try:
            await self._load(salvage)
        except (GymwireError, _WorkerDied):
            await self.open()
            return
        if not self.is_closed:
            self.log.restart(salvage)
            self._is_open = True

    async def _load(self, checkpoint: Checkpoint) -> None:
        if checkpoint.snapshot or checkpoint.replies:
            await self._ask(Verb.LOAD, checkpoint)

    async def _run_again(self, tasks: Sequence[Task], is_careful: bool) -> Sequence[int]:
        digests: list[int] = await self._ask(Verb.REPLAY, tasks, is_careful)
        return digests

    async def _ask(self, verb: Verb, argument: Any = None, is_careful: bool = False) -> Any:
        answer = await self.worker.submit(verb, self.number, argument, is_careful)
        if isinstance(answer, Death):
            raise _WorkerDied(answer)
        return body_of(answer)

    async def describe_after_reset(self) -> bytes:
        self.is_throwaway = True
        try:
            description: bytes = await self._ask(Verb.DESCRIBE)
        except _WorkerDied as died:
            if died.death.guilty:
                self._is_at_fault(died.death, crashes=1)
                self._report_crash("reset", died.death)
            raise slot_error([blame.failure(0, died.death, "in its first reset, ")]) from None
        return description

    async def close(self) -> None:
        if self.is_closed:
            return
        self.is_closed, self._is_open = True, False
        # The row will soon be another shard's.
        shared_row, self.row = self.row, memoryview(bytearray(self.row)).cast("Q")
        shared_row[GRANT] = 0
        try:
            if self.moving is not None:
                # The copy on the other worker writes to the row too.
                await asyncio.shield(self.moving)
            answer = await self.worker.submit(Verb.CLOSE, self.number, argument=True)
            if isinstance(answer, Death) and answer.guilty:
                self._workers.suspect(self.plan.spec)
                self._report_crash("close", answer)
        finally:
            self.worker.read_lines()
            self.release()

    def release(self) -> None:
        """Gives back its worker and its shared memory. For a shard that has been opened, use `close`."""
        self._workers.episode_table.free(self.row[EPISODE_ENTRIES], len(self.plan.slots))
        self._workers.release(self.worker, self)
        self.log.clear()
        self._workers.table.free(self.index)


def body_of(outcome: Outcome) -> Any:
    """Raises if the job was refused."""
    if outcome.refusal:
        raise decode_error(Error.FromString(outcome.refusal))
    return outcome.body
