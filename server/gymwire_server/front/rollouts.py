"""Spreads a rollout's sequences over the workers, and joins what they gave."""

from __future__ import annotations

import asyncio
import dataclasses
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from gymwire.errors import AtCapacity, InvalidRequest, UnknownPool
from gymwire.v1 import environments_pb2 as env_pb
from gymwire.v1 import service_pb2 as pb
from gymwire.v1.values_pb2 import Value
from gymwire.wire.batches import join_rewards
from gymwire.wire.tensors import Array, decode_tensor, encode_tensor
from gymwire_server.front.dispatch import Turn, new_task, run_all
from gymwire_server.front.placement import split_evenly
from gymwire_server.front.pool import Pool
from gymwire_server.front.shard_handle import ShardHandle, body_of
from gymwire_server.front.states import States
from gymwire_server.settings import Settings

# How many sequences of an environment that waits are played at a time.
_CONCURRENT_SEQUENCES = 64


async def roll_out(pool: Pool, request: pb.RolloutRequest, settings: Settings) -> bytes:
    count, horizon = _size_of(request)
    if count * max(horizon, 1) > settings.max_rollout_steps:
        raise AtCapacity(
            f"{count} sequences of {horizon} steps pass max_rollout_steps ({settings.max_rollout_steps})",
            "max_rollout_steps",
        )
    if pool.plan.spec.traits.is_indivisible:
        raise InvalidRequest("a native vector environment cannot roll out: make an ordinary pool for that")
    if len(request.seeds) not in (0, count):
        raise InvalidRequest(f"expected {count} seeds, one for each sequence, but got {len(request.seeds)}")
    states = await pool.store.gather(pool.lease.account, request.sources, count)
    del request.sources[:]
    raw = pb.StreamRequest(rollout=request).SerializeToString()
    width = max(_CONCURRENT_SEQUENCES, pool.workers.count) if _shares_workers(pool) else pool.workers.count
    shares = split_evenly(range(count), min(count, width))
    new = [_add_shard(pool) for _ in range(len(shares) - len(pool.rollout_shards))]
    shards = pool.rollout_shards[: len(shares)]
    with _counted(shards):
        async with Turn(shards):
            # One that fails to open is tried again, and reported, when it is given its task.
            await asyncio.gather(*(shard.open() for shard in new), return_exceptions=True)
            outcomes = await run_all(shards, [new_task(raw, states.part(share), share) for share in shares])
    parts = [pb.StreamResponse.FromString(body_of(outcome)) for outcome in outcomes]
    reply = _join(parts, horizon if request.HasField("actions") else 0)
    if request.end_states:
        ends = States.joined(outcome.states for outcome in outcomes)
        reply.rollout.snapshot_id, reply.rollout.digests = pool.store.keep(pool.lease, ends), ends.digests()
    steps = int(decode_tensor(reply.rollout.lengths).sum())
    pool.workers.metrics.counters.stepped(steps)
    pool.lease.account.steps += steps
    return pool.encode(reply)


def _shares_workers(pool: Pool) -> bool:
    """Whether many of its environments can play at the same time on one worker."""
    is_alone = pool.request.process_per_slot or pool.workers.is_suspect(pool.plan.spec)
    return pool.description.concurrent and not is_alone


@contextmanager
def _counted(shards: list[ShardHandle]) -> Iterator[None]:
    for shard in shards:
        shard.rollouts += 1
    try:
        yield
    finally:
        for shard in shards:
            shard.rollouts -= 1


def _add_shard(pool: Pool) -> ShardHandle:
    """One more environment like the pool's first, on the next worker."""
    if pool.is_closed:
        raise UnknownPool("the pool is closed")
    workers, index = pool.workers, len(pool.rollout_shards) % pool.workers.count
    is_alone = pool.request.process_per_slot or workers.is_suspect(pool.plan.spec)
    plan = dataclasses.replace(
        pool.plan,
        slots=range(1),
        pool_slots=range(1),
        slot_arguments=pool.plan.slot_arguments[:1],
        autoreset=env_pb.AUTORESET_NONE,
        per_slot=True,
        lost="",
        checkpoints_in_replies=False,
        is_for_rollouts=True,
        core=None if is_alone else workers.core_of(index, workers.count),
    )
    shard = ShardHandle(workers, plan, None if is_alone else workers.shared(workers.count)[index])
    pool.rollout_shards.append(shard)
    return shard


def _size_of(request: pb.RolloutRequest) -> tuple[int, int]:
    if not request.HasField("actions"):
        count, horizon = request.count, request.max_steps
    elif request.actions.HasField("tensor") and len(request.actions.tensor.shape) >= 2:
        count, horizon = request.actions.tensor.shape[:2]
    elif plans := request.actions.list.items or request.actions.tuple.items:
        count, horizon = len(plans), max(map(_length, plans))
    else:
        count = horizon = 0
    if not count:
        raise InvalidRequest(
            "a rollout needs actions[K][H] for at least one sequence, or a count of random ones"
        )
    return count, horizon


def _length(plan: Value) -> int:
    kind = plan.WhichOneof("kind")
    if kind == "tensor" and plan.tensor.shape:
        return plan.tensor.shape[0]
    if kind not in ("list", "tuple"):
        raise InvalidRequest("each of a rollout's sequences must be a list of actions")
    return len(getattr(plan, kind).items)


def _join(parts: list[pb.StreamResponse], horizon: int) -> pb.StreamResponse:
    reply = pb.StreamResponse(warnings=dict.fromkeys(warning for part in parts for warning in part.warnings))
    joined, rollouts = reply.rollout, [part.rollout for part in parts]
    horizon = max(horizon, *(rollout.rewards.shape[1] for rollout in rollouts))
    for name, join in (
        ("rewards", join_rewards),
        ("terminated", np.concatenate),
        ("truncated", np.concatenate),
    ):
        arrays = [_padded(decode_tensor(getattr(rollout, name)), horizon) for rollout in rollouts]
        encode_tensor(getattr(joined, name), join(arrays))
    encode_tensor(joined.lengths, np.concatenate([decode_tensor(rollout.lengths) for rollout in rollouts]))
    joined.agents.extend(rollouts[0].agents)
    for rollout in rollouts:
        for name in ("observations", "infos", "actions"):
            getattr(joined, name).extend(getattr(rollout, name))
    return reply


def _padded(array: Array, horizon: int) -> Array:
    """Lengthens the step axis with zeros."""
    padding = [(0, 0)] * array.ndim
    padding[1] = (0, horizon - array.shape[1])
    return np.pad(array, padding)
