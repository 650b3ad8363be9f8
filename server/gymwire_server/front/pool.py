"""A pool's operations, as gRPC clients ask for them. Each is dealt out to shards, and their replies joined."""

from __future__ import annotations

import asyncio
import secrets
from collections.abc import Sequence
from time import perf_counter
from typing import Any, NamedTuple

from gymwire.errors import AtCapacity, GymwireError, InvalidRequest, SnapshotError, UnknownPool
from gymwire.v1 import environments_pb2 as env_pb
from gymwire.v1 import service_pb2 as pb
from gymwire.v1.errors_pb2 import Error
from gymwire.v1.snapshots_pb2 import Block
from gymwire.wire import fanout
from gymwire.wire.batches import merge_batches
from gymwire.wire.contents import Content, split_names
from gymwire.wire.descriptions import is_saved_by_slot
from gymwire.wire.spaces import AnySpace, SpaceCodec
from gymwire.wire.status import decode_error, encode_error
from gymwire.wire.tensors import to_plain_numbers
from gymwire.wire.values import DECODER
from gymwire_server.blocks import EncodedBlock
from gymwire_server.front.direct_grant import DirectGrant
from gymwire_server.front.dispatch import Turn, new_task, raise_refusals, run_all
from gymwire_server.front.lease import Lease
from gymwire_server.front.ledger import Ledger
from gymwire_server.front.shard_handle import ShardHandle, body_of
from gymwire_server.front.snapshot_files import write_file
from gymwire_server.front.states import States
from gymwire_server.front.store import Store
from gymwire_server.front.takeover import finish_last_step
from gymwire_server.front.workers import Workers
from gymwire_server.settings import Settings
from gymwire_server.shared_memory.shard_table import LAST_STEP_WAS_DIRECT, STEPS
from gymwire_server.worker_protocol import Outcome, Task, Verb, request_budget


class Saved(NamedTuple):
    states: States
    warnings: bytes
    """An encoded `StreamResponse`."""


class Pool:
    """Each operation takes its request, parsed and as it came, and gives an encoded `StreamResponse`.

    Attributes:
        rollout_shards: Environments for rollouts, made when first needed.
    """

    def __init__(
        self,
        request: pb.CreatePoolRequest,
        shards: list[ShardHandle],
        lease: Lease,
        settings: Settings,
        store: Store,
        workers: Workers,
    ) -> None:
        self.label = shards[0].plan.label
        self.id = self.label + secrets.token_urlsafe(18)
        self.request, self.shards, self.lease = request, shards, lease
        self.store, self.workers, self._settings = store, workers, settings
        self.ledger = Ledger(settings.max_unread_bytes)
        self.direct = DirectGrant(shards)
        self.plan = shards[0].plan
        self.slots = self.plan.pool_slots
        self.description = env_pb.Description()
        self.rollout_shards: list[ShardHandle] = []
        self.has_seats = self.is_closed = False
        self._shard_slots = [shard.plan.slots for shard in shards]
        self._action_space: AnySpace | None = None
        self._last_contents: dict[bytes, Content] = {}
        """The file contents of its last snapshot, which its workers need not send again."""
        lease.last_direct_use = lambda: max(shard.last_direct_use() for shard in shards)

    def set_description(self, description: env_pb.Description) -> None:
        self.description = description
        self.ledger.in_any_order = description.concurrent
        if len(self.shards) > 1 and description.HasField("action_space") and not self.plan.spec.batched:
            self._action_space = SpaceCodec(DECODER).decode(description.action_space)

    @property
    def steps(self) -> int:
        return sum(shard.row[STEPS] for shard in self.shards)

    @property
    def is_stepped_directly(self) -> bool:
        return any(shard.row[LAST_STEP_WAS_DIRECT] for shard in self.shards)

    @property
    def needs_check(self) -> bool:
        return len(self.shards) > 1 and any(shard.needs_check for shard in self.shards)

    @property
    def losses(self) -> int:
        return sum(shard.losses for shard in self.shards)

    def message(self, direct_port: int | None = None) -> pb.Pool:
        message = pb.Pool(
            id=self.id,
            description=self.description,
            num_slots=len(self.slots),
            shard_sizes=map(len, self._shard_slots),
            autoreset=self.plan.autoreset,  # type: ignore[arg-type]
            recovery=self.plan.recovery,
            epoch=self.ledger.epoch,
            checkpoints_in_replies=self.plan.checkpoints_in_replies and is_saved_by_slot(self.description),
        )
        if direct_port is not None and not self.has_seats:
            message.direct.CopyFrom(self.direct.message(direct_port))
        if self.request.encoding.plain_numbers:
            to_plain_numbers(message)
        return message

    async def take_over(self, key: str) -> None:
        epoch = self.ledger.epoch
        self.ledger.take_over(key)
        if self.ledger.epoch != epoch:
            self.direct.renew(self.ledger.epoch)
        may_be_uneven = len(self.shards) > 1 and any(shard.last_direct_use() for shard in self.shards)
        # In a concurrent pool this also waits out the last holder's steps, whose numbers mean nothing now.
        if may_be_uneven or self.description.concurrent:
            await finish_last_step(self.shards)

    def set_seated(self, has_seats: bool) -> None:
        self.has_seats = has_seats
        self.direct.set_suspended(has_seats)

    def _check_not_seated(self) -> None:
        if self.has_seats:
            raise InvalidRequest("this game has seats, and only they can move it")

    def _addressed(self, slots: Sequence[int], everyone: bool = False) -> list[ShardHandle]:
        if not slots:
            return self.shards
        fanout.check_slots(slots, self.slots, self.plan.spec.traits.is_indivisible)
        if everyone:
            return self.shards
        slots = slots[:]
        return [shard for shard in self.shards if fanout.positions_in(slots, shard.plan.slots)]

    async def step(self, request: pb.StepRequest, raw: bytes) -> bytes:
        self._check_not_seated()
        return await self.advance(request, raw)

    async def advance(self, request: pb.StepRequest, raw: bytes) -> bytes:
        """A step, which may also be a seat's move."""
        if request.own_rows:
            raise InvalidRequest("own_rows is for the direct path: over gRPC, send the actions of all slots")
        arrived, shards, extra = perf_counter(), self._addressed(request.slots), None
        tasks = [] if request.restore_first else self._step_tasks(request, raw, len(shards))
        async with Turn(shards, request.slots):
            if request.restore_first:
                tasks = await self._tasks_from_states(request, shards)
            if len(shards) > 1 and self._may_disagree(request, shards):
                outcomes = await run_all(shards, tasks, Verb.CHECK)
                # If a shard has already run it, on the direct path, it is too late for the others to refuse.
                if not any(outcome.has_run for outcome in outcomes):
                    raise_refusals(outcomes)
            outcomes = await run_all(shards, tasks)
            if all(outcome.refusal for outcome in outcomes):
                raise_refusals(outcomes)
            if request.snapshot_after and not any(own.refusal or own.has_failures for own in outcomes):
                extra = await self._snapshot_after(request, shards, outcomes)
        if self.workers.metrics.exported:
            self.workers.metrics.counters.queued(max(outcomes[0].started - arrived, 0.0))
        return self._join(outcomes, shards, request.packed_results, extra)

    def _step_tasks(self, request: pb.StepRequest, raw: bytes, count: int) -> list[Task]:
        if self._action_space is not None and len(raw) >= fanout.MIN_BYTES_TO_SPLIT:
            budget = request_budget(self._settings.for_workers())
            if pieces := fanout.split_step(request, self._action_space, self._shard_slots, budget):
                return [new_task(piece) for piece in pieces]
        return [new_task(raw)] * count

    async def _tasks_from_states(self, request: pb.StepRequest, shards: list[ShardHandle]) -> list[Task]:
        slots: Sequence[int] = request.slots[:] or self.slots
        states = await self.store.gather(self.lease.account, request.restore_first, len(slots))
        envelope = pb.StreamRequest(step=request)
        del envelope.step.restore_first[:]
        raw = envelope.SerializeToString()
        return [new_task(raw, states.part(fanout.positions_in(slots, own.plan.slots))) for own in shards]

    def _may_disagree(self, request: pb.StepRequest, shards: list[ShardHandle]) -> bool:
        """Whether one shard might refuse this step while another takes it. `DirectPath` has the same test."""
        # Which actions a game accepts depends on its state, and each shard reads only its own slot_actions.
        if self.plan.spec.traits.has_agents or request.slot_actions or request.restore_first:
            return True
        return any(shard.needs_check for shard in shards)

    async def _snapshot_after(
        self, request: pb.StepRequest, shards: list[ShardHandle], outcomes: list[Outcome]
    ) -> pb.StreamResponse:
        """The step has happened, so its results must go out even if the snapshot is refused."""
        reply = pb.StreamResponse()
        try:
            if all(outcome.states for outcome in outcomes):
                states = States.joined(outcome.states for outcome in outcomes)
            else:
                states, warnings = await self._save(pb.TakeSnapshotRequest(slots=request.slots), shards)
                reply.MergeFromString(warnings)
            reply.step.snapshot_id = self.store.keep(self.lease, states)
            reply.step.digests = states.digests()
        except GymwireError as error:
            reply.error.CopyFrom(encode_error(SnapshotError(f"the step happened, but {error}")))
            if isinstance(error, AtCapacity):
                reply.error.setting = error.setting
        return reply

    async def reset(self, request: pb.ResetRequest, raw: bytes) -> bytes:
        self._check_not_seated()
        shards = self._addressed(request.slots, everyone=request.report_all)
        return await self.forward(raw, shards, () if request.report_all else request.slots)

    async def observe(self, request: pb.ObserveRequest, raw: bytes) -> bytes:
        return await self.forward(raw, self._addressed(request.slots), request.slots)

    async def render(self, request: pb.RenderRequest, raw: bytes) -> bytes:
        return await self.forward(raw, self._addressed(request.slots), request.slots)

    async def call(self, request: pb.CallRequest, raw: bytes) -> bytes:
        if request.space_path:
            return await self.forward(raw, self.shards[:1])
        return await self.forward(raw, self._addressed(request.slots), request.slots)

    async def forward(self, raw: bytes, shards: list[ShardHandle], slots: Sequence[int] = ()) -> bytes:
        """For a request that every shard can be given as it is, and that uses these slots or all."""
        async with Turn(shards, slots):
            return self._join(await run_all(shards, [new_task(raw)] * len(shards)), shards)

    async def restore(self, request: pb.RestoreRequest) -> bytes:
        self._check_not_seated()
        shards = self._addressed(request.slots, everyone=request.report_all)
        async with Turn(shards, () if request.report_all else request.slots):
            return self._join(await self._restore(request, shards), shards)

    async def fill(self, states: States) -> None:
        async with Turn(self.shards):
            await self._restore(pb.RestoreRequest(), self.shards, states)

    async def _restore(
        self, request: pb.RestoreRequest, shards: list[ShardHandle], states: States | None = None
    ) -> list[Outcome]:
        slots: Sequence[int] = request.slots[:] or self.slots
        if states is None:
            states = await self.store.gather(self.lease.account, request.sources, len(slots))
        del request.sources[:]
        raw = pb.StreamRequest(restore=request).SerializeToString()
        tasks = []
        for shard in shards:
            positions = fanout.positions_in(slots, shard.plan.slots)
            tasks.append(new_task(raw, states.part(positions) if positions else ()))
        if len(shards) > 1:
            raise_refusals(await run_all(shards, tasks, Verb.CHECK))
        outcomes = await run_all(shards, tasks)
        raise_refusals(outcomes[:1])
        return outcomes

    async def take_snapshot(self, request: pb.TakeSnapshotRequest) -> bytes:
        saved, response = await self.save(request), pb.TakeSnapshotResponse()
        # States seldom compress a thousandfold, so larger ones are kept without trying to pack them.
        if saved.states.size < request.inline_bytes * 1000:
            file = await write_file(saved.states)
            if len(file) <= request.inline_bytes:
                response.file = bytes(file)
        if not response.file:
            response.snapshot_id = self.store.keep(self.lease, saved.states)
            response.digests = saved.states.digests()
        return saved.warnings + pb.StreamResponse(take_snapshot=response).SerializeToString()

    async def save(self, request: pb.TakeSnapshotRequest) -> Saved:
        shards = self._addressed(request.slots)
        async with Turn(shards, request.slots):
            return await self._save(request, shards)

    async def _save(self, request: pb.TakeSnapshotRequest, shards: list[ShardHandle]) -> Saved:
        task = new_task(pb.StreamRequest(take_snapshot=request).SerializeToString())
        held = self._last_contents
        outcomes = await run_all(shards, [task._replace(held_contents=frozenset(held))] * len(shards))
        warnings = b"".join(map(body_of, outcomes))
        blocks = [block for outcome in outcomes for block in outcome.states]
        if self.description.has_directories:
            blocks = [_with_all_contents(block, held) for block in blocks]
            self._last_contents = {content.name: content for block in blocks for content in block.contents}
        return Saved(States(blocks), warnings)

    def _join(
        self,
        outcomes: list[Outcome],
        shards: list[ShardHandle],
        keep_shards: bool = False,
        extra: pb.StreamResponse | None = None,
    ) -> bytes:
        if len(self.shards) == 1 and extra is None and not self.request.encoding.plain_numbers:
            body: bytes = body_of(outcomes[0])
            return body
        if self.is_closed and any(outcome.refusal for outcome in outcomes):
            # Some shards may have been quick enough, but a client must move the whole pool, not reset slots.
            raise UnknownPool("the pool is closed")
        joined = fanout.join_responses(list(map(_response_of, outcomes)), [own.plan.slots for own in shards])
        if fanout.is_refusal(joined):
            raise decode_error(joined.error)
        # The service sets it for the whole pool.
        joined.needs_check = False
        if extra is not None:
            joined.MergeFrom(extra)
        return self.encode(joined, keep_shards)

    def encode(self, response: pb.StreamResponse, keep_shards: bool = False) -> bytes:
        """Encodes a reply in the form that the pool's client asked for."""
        encoding = self.request.encoding
        if not (encoding.shards or keep_shards) or encoding.plain_numbers:
            content: Any = getattr(response, response.WhichOneof("response") or "error")
            if hasattr(content, "results") and not (encoding.shards or keep_shards):
                merge_batches(content.results)
            if encoding.plain_numbers:
                to_plain_numbers(content)
        return response.SerializeToString()

    def shut(self) -> None:
        """Ends all use of the pool at once. `close` then closes its environments."""
        self.is_closed = True
        self.direct.set_suspended(True)
        self.lease.last_direct_use = None
        self.lease.renew()

    async def close(self) -> None:
        try:
            await asyncio.gather(*(shard.close() for shard in [*self.shards, *self.rollout_shards]))
        finally:
            self.workers.events.close(self.label)


def _with_all_contents(block: EncodedBlock, held: dict[bytes, Content]) -> EncodedBlock:
    sent = {content.name: content for content in block.contents}
    names = split_names(Block.FromString(block.message).content_names)
    return block._replace(contents=tuple(sent.get(name) or held[name] for name in names))


def _response_of(outcome: Outcome) -> pb.StreamResponse:
    if outcome.refusal:
        return pb.StreamResponse(error=Error.FromString(outcome.refusal))
    return pb.StreamResponse.FromString(outcome.body)
