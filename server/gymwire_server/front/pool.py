"""A pool: deals each request out to its shards, and joins what they answer."""

from __future__ import annotations

import asyncio
import bisect
import dataclasses
import secrets
from collections.abc import Sequence
from time import perf_counter
from typing import TYPE_CHECKING, Any

from gymwire.errors import GymwireError, InvalidRequest, SlotFailure, SnapshotError, UnknownPool
from gymwire.v1 import environments_pb2 as env_pb
from gymwire.v1 import service_pb2 as pb
from gymwire.v1.errors_pb2 import Error
from gymwire.wire import snapshots
from gymwire.wire.batches import merge_batches
from gymwire.wire.status import decode_error, decode_failures, encode_error, slot_error
from gymwire.wire.tensors import to_plain_numbers
from gymwire_server.front.ledger import Ledger
from gymwire_server.front.shard import Shard, body_of
from gymwire_server.front.store import Lease, States, Store, off_loop
from gymwire_server.front.workers import Workers
from gymwire_server.worker_protocol import Outcome, Task

if TYPE_CHECKING:
    from gymwire_server.front.seats import Table

_UINT64 = 2**64 - 1


class Turn:
    """A place in the queue of some shards, taken when it is made. Requests keep their order of arrival."""

    __slots__ = ("_ahead", "_done")

    def __init__(self, shards: Sequence[Shard]) -> None:
        self._done: asyncio.Future[None] = asyncio.Future()
        self._ahead = [shard.turn for shard in shards if shard.turn is not None and not shard.turn.done()]
        for shard in shards:
            shard.turn = self._done

    async def __aenter__(self) -> None:
        for ahead in self._ahead:
            await ahead

    async def __aexit__(self, *_: object) -> None:
        if not self._done.done():
            self._done.set_result(None)


class Pool:
    """Each operation takes its request, parsed and as it came, and gives an encoded `StreamResponse`."""

    def __init__(
        self,
        request: pb.CreatePoolRequest,
        shards: list[Shard],
        lease: Lease,
        ledger: Ledger,
        store: Store,
        workers: Workers,
    ) -> None:
        self.id = secrets.token_urlsafe(18)
        self.request, self.shards, self.lease, self.ledger = request, shards, lease, ledger
        self.store, self.workers = store, workers
        self.plan = shards[0].plan
        self.slots = self.plan.pool_slots
        self.description = env_pb.Description()
        self.scouts: list[Shard] = []
        """Environments for rollouts, made when first needed."""
        self.table: Table | None = None
        self.steps = 0
        self._closed = False
        self._shards_wanted, self._plain = request.encoding.shards, request.encoding.plain_numbers
        # Whether these accept an action depends on their state, which other shards cannot see.
        self._picky = self.plan.spec.batched or self.plan.spec.kind != env_pb.KIND_SINGLE_AGENT

    def message(self) -> pb.Pool:
        message = pb.Pool(
            id=self.id,
            description=self.description,
            num_slots=len(self.slots),
            shard_sizes=[len(shard.plan.slots) for shard in self.shards],
            autoreset=self.plan.autoreset,  # type: ignore[arg-type]
            recovery=self.plan.recovery,
            epoch=self.ledger.epoch,
        )
        if self._plain:
            to_plain_numbers(message)
        return message

    def addressed(self, slots: Sequence[int]) -> list[Shard]:
        if not slots:
            return self.shards
        slots = slots[: len(self.slots) + 1]
        if slots[0] < self.slots.start or slots[-1] >= self.slots.stop or slots != sorted(set(slots)):
            raise InvalidRequest(
                f"slots must be distinct, in ascending order, and from {self.slots[0]} to {self.slots[-1]}, "
                f"but are {slots[:20]}"
            )
        if self.plan.spec.native_vector and len(slots) != len(self.slots):
            raise InvalidRequest(
                "a native vector environment can only be used whole, not in some of its slots"
            )
        return [shard for shard in self.shards if _positions(shard, slots)]

    def _check_not_seated(self) -> None:
        if self.table is not None:
            raise InvalidRequest("this game has seats, and only they can move it")

    async def step(self, request: pb.StepRequest, raw: bytes) -> bytes:
        self._check_not_seated()
        return await self.advance(request, raw)

    async def advance(self, request: pb.StepRequest, raw: bytes) -> bytes:
        arrived, shards, extra = perf_counter(), self.addressed(request.slots), b""
        tasks = [Task(raw)] * len(shards)
        async with Turn(shards):
            if request.restore_first:
                await self.check_all(shards, tasks, "check_form")
                await self._restore(
                    pb.RestoreRequest(slots=request.slots, sources=request.restore_first), shards
                )
            if len(shards) > 1 and (
                self._picky or request.slot_actions or any(shard.needs_check for shard in shards)
            ):
                outcomes = await self.run(shards, tasks, False, "check")
                if any(outcome.refusal for outcome in outcomes):
                    _refuse_step(request, outcomes)
            outcomes = await self.run(shards, tasks, journaled=True)
            if outcomes[0].refusal and all(outcome.refusal for outcome in outcomes):
                _refuse_step(request, outcomes)
            if request.snapshot_after and not any(
                outcome.refusal or outcome.failures for outcome in outcomes
            ):
                extra = await self._snapshot_after(request, shards)
        reply = self.join(outcomes, extra)
        count = len(request.slots) or len(self.slots)
        self.steps += count
        self.workers.metrics.stepped(count, outcomes[0].started - arrived)
        return reply

    async def _snapshot_after(self, request: pb.StepRequest, shards: list[Shard]) -> bytes:
        """The step has happened, so its results must go out even if the snapshot is refused."""
        try:
            body, count, _ = await self._save(pb.TakeSnapshotRequest(slots=request.slots), shards)
            reply = pb.StreamResponse(
                step=pb.StepResponse(snapshot_id=self.store.keep(self.lease, body, count))
            )
        except GymwireError as error:
            reply = pb.StreamResponse(error=encode_error(SnapshotError(f"the step happened, but {error}")))
        return reply.SerializeToString()

    async def reset(self, request: pb.ResetRequest, raw: bytes) -> bytes:
        self._check_not_seated()
        return await self.simple(request, raw, journaled=True, everyone=request.report_all)

    async def observe(self, request: pb.ObserveRequest, raw: bytes) -> bytes:
        return await self.simple(request, raw, journaled=False)

    async def render(self, request: pb.RenderRequest, raw: bytes) -> bytes:
        return await self.simple(request, raw, journaled=True)

    async def call(self, request: pb.CallRequest, raw: bytes) -> bytes:
        if not request.space_path:
            return await self.simple(request, raw, journaled=True)
        async with Turn(self.shards[:1]):
            return self.join(await self.run(self.shards[:1], [Task(raw)], journaled=False))

    async def simple(self, request: Any, raw: bytes, journaled: bool, everyone: bool = False) -> bytes:
        shards = self.addressed(request.slots)
        shards = self.shards if everyone else shards
        async with Turn(shards):
            return self.join(await self.run(shards, [Task(raw)] * len(shards), journaled))

    async def restore(self, request: pb.RestoreRequest, raw: bytes) -> bytes:
        self._check_not_seated()
        shards = self.addressed(request.slots)
        shards = self.shards if request.report_all else shards
        async with Turn(shards):
            return self.join(await self._restore(request, shards))

    async def _restore(
        self, request: pb.RestoreRequest, shards: list[Shard], states: States | None = None
    ) -> list[Outcome]:
        slots: Sequence[int] = request.slots[:] or self.slots
        states = states or await self.store.gather(self.lease.account, request.sources, len(slots))
        del request.sources[:]
        raw = pb.StreamRequest(restore=request).SerializeToString()
        tasks = [
            Task(raw, states.part(own) if (own := _positions(shard, slots)) else b"") for shard in shards
        ]
        if len(shards) > 1:
            await self.check_all(shards, tasks)
        outcomes = await self.run(shards, tasks, journaled=True)
        body_of(outcomes[0])
        return outcomes

    async def fill(self, states: States) -> None:
        async with Turn(self.shards):
            await self._restore(pb.RestoreRequest(), self.shards, states)

    async def take_snapshot(self, request: pb.TakeSnapshotRequest, raw: bytes) -> bytes:
        body, count, warnings = await self.save(request)
        response = pb.TakeSnapshotResponse()
        # Nothing shrinks a thousandfold, so what is that much too large is not even packed.
        if len(body) < request.inline_bytes * 1000:
            file = await off_loop(len(body), snapshots.pack, body)
            response.file = file if len(file) <= request.inline_bytes else b""
        if not response.file:
            response.snapshot_id = self.store.keep(self.lease, body, count)
        return warnings + pb.StreamResponse(take_snapshot=response).SerializeToString()

    async def save(self, request: pb.TakeSnapshotRequest) -> tuple[bytes, int, bytes]:
        """An encoded `Snapshot`, its number of slots, and an encoded response with any warnings."""
        shards = self.addressed(request.slots)
        async with Turn(shards):
            return await self._save(request, shards)

    async def _save(self, request: pb.TakeSnapshotRequest, shards: list[Shard]) -> tuple[bytes, int, bytes]:
        task = Task(pb.StreamRequest(take_snapshot=request).SerializeToString())
        outcomes = await self.run(shards, [task] * len(shards), journaled=False)
        warnings = b"".join(map(body_of, outcomes))
        return (
            b"".join(outcome.states for outcome in outcomes),
            len(request.slots) or len(self.slots),
            warnings,
        )

    async def check_all(self, shards: list[Shard], tasks: list[Task], verb: str = "check") -> None:
        _raise_refusals(
            [outcome for outcome in await self.run(shards, tasks, False, verb) if outcome.refusal]
        )

    async def run(
        self, shards: list[Shard], tasks: list[Task], journaled: bool, verb: str = "run"
    ) -> list[Outcome]:
        if len(shards) == 1:
            shard, task = shards[0], tasks[0]
            return [await shard.finish(shard.begin(verb, task), verb, task, journaled)]
        begun = [(shard, task, shard.begin(verb, task)) for shard, task in zip(shards, tasks, strict=True)]
        return [await shard.finish(answer, verb, task, journaled) for shard, task, answer in begun]

    def join(self, outcomes: list[Outcome], extra: bytes = b"") -> bytes:
        """Encoded messages that are joined are merged, so shards reach the client untouched."""
        digest, seconds, failures = 0, 0.0, []
        for outcome in outcomes:
            digest += outcome.digest
            seconds = max(seconds, outcome.seconds)
            if outcome.refusal:
                failures += _failures_beside(outcome, outcomes)
            elif outcome.failures:
                failures += outcome.failures
        tail = pb.StreamResponse(digest=digest & _UINT64, environment_seconds=seconds)
        if failures:
            tail.error.CopyFrom(encode_error(slot_error(failures)))
        reply = b"".join([*(outcome.body for outcome in outcomes), extra, tail.SerializeToString()])
        if self._plain or not (self._shards_wanted or (len(outcomes) == 1 and not extra)):
            return self.finished(pb.StreamResponse.FromString(reply))
        return reply

    def finished(self, response: pb.StreamResponse) -> bytes:
        """Encodes a reply for a client that wants one batch, or plain numbers."""
        content = getattr(response, response.WhichOneof("response") or "error")
        if hasattr(content, "results") and not self._shards_wanted:
            merge_batches(content.results)
        if self._plain:
            to_plain_numbers(content)
        return response.SerializeToString()

    def add_scout(self, alone: bool) -> Shard:
        if self._closed:
            raise UnknownPool("the pool is closed")
        plan = dataclasses.replace(
            self.plan,
            slots=range(1),
            pool_slots=range(1),
            slot_arguments=self.plan.slot_arguments[:1],
            autoreset=env_pb.AUTORESET_NONE,
            per_slot=True,
            lost="",
            core=None if alone else self.workers.core_of(len(self.scouts), self.workers.count),
        )
        self.scouts.append(
            Shard(
                self.workers,
                plan,
                None if alone else self.workers.shared(self.workers.count)[len(self.scouts)],
            )
        )
        return self.scouts[-1]

    async def close(self) -> None:
        self._closed = True
        if self.table is not None:
            self.table.close()
        await asyncio.gather(*(shard.close() for shard in [*self.shards, *self.scouts]))


def _positions(shard: Shard, slots: Sequence[int]) -> range:
    """Where a shard's own slots are among those that a request addresses."""
    own = shard.plan.slots
    return range(bisect.bisect_left(slots, own.start), bisect.bisect_left(slots, own.stop))


def _raise_refusals(refused: list[Outcome]) -> None:
    errors = [Error.FromString(outcome.refusal) for outcome in refused]
    if errors and all(error.failures for error in errors):
        raise slot_error([failure for error in errors for failure in decode_failures(error)])
    if errors:
        raise decode_error(errors[0])


def _refuse_step(request: pb.StepRequest, outcomes: list[Outcome]) -> None:
    """Whether a step suits the restored state shows only once that is in place."""
    try:
        _raise_refusals([outcome for outcome in outcomes if outcome.refusal])
    except InvalidRequest as error:
        if request.restore_first:
            raise InvalidRequest(f"the restore happened, but the step did not: {error}") from None
        raise


def _failures_beside(refused: Outcome, outcomes: list[Outcome]) -> list[SlotFailure]:
    """Shards refuse alike, unless one was lost while the others did their work."""
    failures = decode_failures(Error.FromString(refused.refusal))
    if not failures or all(outcome.refusal for outcome in outcomes):
        _raise_refusals([outcome for outcome in outcomes if outcome.refusal])
    return failures
