"""The front's side of a shard: its journal, and its recovery when its worker dies."""

from __future__ import annotations

import asyncio
import dataclasses
import itertools
import logging
from collections.abc import Sequence
from typing import Any

from gymwire.errors import AtCapacity, GymwireError, SlotFailure, Unavailable, UnknownPool
from gymwire.v1.errors_pb2 import Error
from gymwire.v1.service_pb2 import StreamRequest
from gymwire.wire.status import CRASHED, LOST, TIMED_OUT, decode_error, encode_error, slot_error
from gymwire_server.front.ledger import refuse_if_backlogged
from gymwire_server.front.process import Answer, Death, WorkerProcess
from gymwire_server.front.workers import Workers
from gymwire_server.worker_protocol import Outcome, ShardPlan, Task

log = logging.getLogger("gymwire")
_numbers = itertools.count(1)
# Deaths that another pool caused do not count against a shard, but even those must end.
_MAX_ATTEMPTS = 12
# Past this many culprits in one request, the rest are not tried one crash at a time.
_MAX_CULPRITS = 2


class Shard:
    def __init__(self, workers: Workers, plan: ShardPlan, worker: WorkerProcess | None) -> None:
        """With no `worker`, the shard gets a process of its own."""
        self._workers = workers
        self.plan = plan
        self._alone = worker is None
        self._worker = worker or workers.private()
        self._worker.slots += len(plan.slots)
        self._number = 0
        self._is_open = self._closed = self._touched = False
        self._checkpoint = b""
        self._journal: list[tuple[tuple[Any, ...], int]] | None = [] if plan.recovery else None
        self._unrecoverable = "" if plan.recovery else "recovery is off"
        """Why there is no journal. The checkpoint is then only what lost slots keep."""
        self.needs_check = True
        self.turn: asyncio.Future[None] | None = None
        """Done when the last request in this shard's queue is."""

    async def open(self) -> bytes:
        """Builds the environments, and gives their encoded description."""
        crashes = 0
        for _ in range(_MAX_ATTEMPTS):
            self._move()
            answer = await self._worker.submit("open", self._number, self.plan)
            if isinstance(answer, Outcome):
                self._is_open = not (answer.refusal or self._closed)
                return body_of(answer)  # type: ignore[no-any-return]
            if answer.guilty:
                crashes += 1
                if self._blame(answer, crashes):
                    slot = answer.slot if answer.slot in self.plan.slots else self.plan.slots.start
                    raise slot_error([_failure(slot, answer, "while it was being built, ")])
            elif self._worker.ready.result():
                break
        assert isinstance(answer, Death)
        raise Unavailable(f"no worker stayed up: {answer.cause}")

    def _move(self) -> None:
        """Makes sure of a live worker that holds nothing of this shard."""
        if self._closed:
            raise UnknownPool("the pool is closed")
        if self._worker.death is None:
            if self._number:
                self._worker.submit("close", self._number)
        else:
            try:
                alone = self._alone or self._workers.is_suspect(self.plan.spec)
                self._worker = self._workers.private() if alone else self._workers.shared()[0]
            except AtCapacity:
                if self._alone:
                    raise
                self._worker = self._workers.shared()[0]
            self._worker.slots += len(self.plan.slots)
        self._number = next(_numbers)

    def _blame(self, death: Death, crashes: int) -> bool:
        """True if the environment is now held to be at fault. One crash may have been a kill from outside."""
        self._alone = self._alone or self._workers.has_room()
        if death.timed_out or crashes > 1:
            self._workers.suspect(self.plan.spec)
            return True
        return False

    def begin(self, verb: str, task: Task) -> asyncio.Future[Answer] | None:
        """Starts a task at once, if the shard is in good health. Pass the result to `finish`."""
        refuse_if_backlogged()
        if self._is_open and self._worker.death is None:
            return self._worker.submit(verb, self._number, tuple(task))
        return None

    async def finish(
        self, begun: asyncio.Future[Answer] | None, verb: str, task: Task, journaled: bool
    ) -> Outcome:
        answer = await begun if begun is not None else None
        if type(answer) is not Outcome:
            try:
                task, answer = await self._retry(verb, task, answer)  # type: ignore[arg-type]
            except GymwireError as error:
                return Outcome(refusal=encode_error(self._abandon(error)).SerializeToString())
        if verb == "run" and not answer.refusal:
            self.needs_check = answer.needs_check
            self._touched |= journaled
            if answer.checkpoint is not None:
                self._checkpoint, self._unrecoverable = answer.checkpoint, answer.unrecoverable
                self._journal = None if answer.unrecoverable else []
            elif journaled and self._journal is not None:
                self._journal.append((tuple(task), answer.digest))
        return answer

    def _abandon(self, error: GymwireError) -> GymwireError:
        """The request has run on the other shards, so this one must never come back a step behind."""
        if self._closed:
            return error
        self._lose(f"it could not be rebuilt: {error}")
        return slot_error([SlotFailure(slot, LOST, self.plan.lost) for slot in self.plan.slots])

    def _lose(self, cause: str) -> None:
        log.warning("slots of %s are lost: %s", self.plan.spec.id, cause)
        self.plan = dataclasses.replace(self.plan, lost=cause)
        self._checkpoint, self._journal = b"", [] if self.plan.recovery else None
        self._is_open = self._touched = False
        self._workers.metrics.recoveries.labels("lost").inc()

    async def _retry(self, verb: str, task: Task, death: Death | None) -> tuple[Task, Outcome]:
        crashes = 0
        for _ in range(_MAX_ATTEMPTS):
            death = death or self._worker.death or Death("its worker died")
            cause = death.cause
            if death.guilty:
                crashes += 1
                cause = f"in slot {death.slot}, {cause}" if death.slot >= 0 else cause
                if self._blame(death, crashes):
                    task = task._replace(skip=self._culprits(task, death))
            await self._recover(cause)
            if isinstance(answer := await self._worker.submit(verb, self._number, tuple(task)), Outcome):
                return task, answer
            death = answer
        raise Unavailable(f"no worker stayed up: {cause}")

    def _culprits(self, task: Task, death: Death) -> tuple[SlotFailure, ...]:
        envelope = StreamRequest.FromString(task.request)
        asked: Sequence[int] = getattr(getattr(envelope, envelope.WhichOneof("request")), "slots", ())
        own = [slot for slot in asked if slot in self.plan.slots] or self.plan.slots
        whole = self.plan.spec.batched or self.plan.spec.native_vector
        if len(own) == 1 and not task.skip:
            return (_failure(own[0], death),)
        if death.slot in own and len(task.skip) < _MAX_CULPRITS and not whole:
            return (*task.skip, _failure(death.slot, death))
        known = {failure.slot for failure in task.skip}
        return (
            *task.skip,
            *(_failure(slot, death, "it or a neighbour failed: ") for slot in own if slot not in known),
        )

    async def _recover(self, cause: str) -> None:
        """Rebuilds the slots exactly if it can, and else as lost."""
        self._is_open, self.needs_check = False, True
        problem, salvage = "", b""
        if self._journal is None and self._touched:
            problem, salvage = self._unrecoverable, self._checkpoint
        crashes = 0
        for _ in range(_MAX_ATTEMPTS * (not problem)):
            await self.open()
            self._is_open = False
            if not isinstance(verdict := await self._replay(), Death):
                problem = verdict
                break
            crashes += verdict.guilty
            problem = f"replaying it failed: {verdict.cause}"
            if verdict.guilty and self._blame(verdict, crashes - 1):
                break
        if self._closed:
            raise UnknownPool("the pool is closed")
        if problem:
            self._lose(f"{cause}, and {problem}")
            await self.open()
            if salvage:
                await self._load_salvage(salvage)
        else:
            self._is_open = True
            log.info("rebuilt %d slots of %s exactly", len(self.plan.slots), self.plan.spec.id)
            self._workers.metrics.recoveries.labels("exact").inc()

    async def _load_salvage(self, salvage: bytes) -> None:
        """Gives lost slots their wrappers' statistics, generators and assigned attributes."""
        self._is_open, self._checkpoint = False, salvage
        if await self._replay():
            self._checkpoint = b""
            await self.open()
        self._is_open = not self._closed

    async def _replay(self) -> str | Death:
        """Says what went wrong, if anything did."""
        jobs: list[tuple[str, Any]] = [("load", self._checkpoint), ("replay", self._journal)]
        for verb, argument in jobs:
            if not argument:
                continue
            if isinstance(answer := await self._worker.submit(verb, self._number, argument), Death):
                return answer
            if answer.refusal:
                return Error.FromString(answer.refusal).message
            if answer.body is False:
                return "replaying its journal gave other results, so the environment is not deterministic"
        return ""

    async def describe_after_reset(self) -> bytes:
        if isinstance(answer := await self._worker.submit("describe", self._number), Outcome):
            return body_of(answer)  # type: ignore[no-any-return]
        if answer.guilty:
            self._blame(answer, 1)
        raise slot_error([_failure(0, answer, "in its first reset, ")])

    async def close(self) -> None:
        if self._closed:
            return
        self._closed, self._is_open = True, False
        self._checkpoint, self._journal = b"", None
        try:
            answer = await self._worker.submit("close", self._number)
            if isinstance(answer, Death) and answer.guilty:
                self._workers.suspect(self.plan.spec)
        finally:
            self._workers.release(self._worker, len(self.plan.slots))


def body_of(outcome: Outcome) -> Any:
    if outcome.refusal:
        raise decode_error(Error.FromString(outcome.refusal))
    return outcome.body


def _failure(slot: int, death: Death, context: str = "") -> SlotFailure:
    return SlotFailure(slot, TIMED_OUT if death.timed_out else CRASHED, context + death.cause)
