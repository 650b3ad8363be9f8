"""Decides how a new pool is cut into shards, and which worker gets each."""

from __future__ import annotations

import dataclasses

from gymwire.errors import Denied, InvalidRequest
from gymwire.v1 import environments_pb2 as env_pb
from gymwire.v1 import service_pb2 as pb
from gymwire.wire.fanout import consecutive_ranges, even_sizes
from gymwire.wire.snapshots import SNAPSHOT_METHODS
from gymwire_server.front.shard_handle import ShardHandle
from gymwire_server.front.workers import Workers
from gymwire_server.policy import matches
from gymwire_server.settings import Settings
from gymwire_server.worker_protocol import ResolvedSpec, ShardPlan

# With fewer slots than this for each, a second worker costs a built-in more time than it saves.
_BATCHED_SLOTS_A_SHARD = 16_384
_MAX_SHARDS = 1024


def split_evenly(whole: range, parts: int) -> list[range]:
    return consecutive_ranges(whole.start, even_sizes(len(whole), parts))


def place(
    request: pb.CreatePoolRequest,
    spec: ResolvedSpec,
    slot_arguments: list[dict[str, object]],
    settings: Settings,
    workers: Workers,
) -> list[ShardHandle]:
    """Also notes in `request` whether the settings give its slots their own processes."""
    names = (request.spec.id, spec.id)
    request.process_per_slot |= any(matches(name, settings.process_per_slot) for name in names)
    method = _snapshot_method(request.snapshot_method, names, settings)
    forbidden = request.no_recovery or any(matches(name, settings.no_recovery) for name in names)
    recovery = not forbidden and method != "none"
    # A batch of built-ins has one way of being saved, so any other needs separate instances.
    batched = spec.batched and method in ("", "clone_state", "copy")
    spec = dataclasses.replace(spec, snapshot_method=method, may_run_again=recovery, batched=batched)
    spec = _with_threads(spec, request.thread_per_slot, names, settings)
    slots = range(request.first_slot, request.first_slot + request.num_slots)
    global_seed = request.global_seed if request.HasField("global_seed") else None
    if global_seed is not None and global_seed + slots[-1] >= 2**32:
        raise InvalidRequest(
            "global_seed plus the number of the last slot must be below 2**32, as NumPy requires"
        )
    cuts = _cut(request, spec, slots, workers.count)
    alone = request.process_per_slot or workers.is_suspect(spec)
    if alone:
        workers.check_room(len(cuts))
    turn_based = spec.traits.takes_turns
    per_slot = request.encoding.per_slot or (turn_based and not request.encoding.batched_turns)
    label = workers.events.new_label()
    plans = [
        ShardPlan(
            spec,
            own,
            slots,
            env_pb.AUTORESET_NONE if turn_based else request.autoreset or env_pb.AUTORESET_NEXT_STEP,
            slot_arguments[own.start - slots.start : own.stop - slots.start],
            per_slot=per_slot and not spec.traits.is_indivisible,
            zstd=request.encoding.zstd,
            recovery=recovery,
            truncate_lost=request.truncate_lost,
            lost="its server went away, and it could not be rebuilt exactly" if request.lost else "",
            has_own_process=request.process_per_slot,
            global_seed=global_seed,
            checkpoints_in_replies=request.checkpoints_in_replies and recovery,
            failure_records=request.failure_records,
            core=None if alone else workers.core_of(index, len(cuts)),
            label=label,
        )
        for index, own in enumerate(cuts)
    ]
    homes = [None] * len(plans) if alone else workers.shared(len(plans))
    workers.table.check_room(len(plans))
    shards: list[ShardHandle] = []
    try:
        for plan, home in zip(plans, homes, strict=True):
            shards.append(ShardHandle(workers, plan, home))
    except BaseException:
        # Some may have started processes of their own.
        for shard in shards:
            shard.release()
        raise
    return shards


def _with_threads(
    spec: ResolvedSpec, asked: bool, names: tuple[str, str], settings: Settings
) -> ResolvedSpec:
    if asked:
        spec = dataclasses.replace(spec, batched=False)
        if not spec.can_be_concurrent:
            raise InvalidRequest(
                "thread_per_slot cannot be used with a native vector environment, or with another interpreter"
            )
    is_listed = any(matches(name, settings.thread_per_slot) for name in names)
    if asked or (is_listed and spec.can_be_concurrent):
        return dataclasses.replace(spec, concurrency="threads")
    return spec


def _snapshot_method(asked: str, names: tuple[str, str], settings: Settings) -> str:
    """The server's setting holds. A client can only be more cautious, and ask for no snapshots at all."""
    if asked and asked not in SNAPSHOT_METHODS:
        raise InvalidRequest(f"snapshot_method must be one of {list(SNAPSHOT_METHODS)}, but is {asked!r:.80}")
    for pattern, method in settings.snapshot_method.items():
        if any(matches(name, [pattern]) for name in names):
            if asked not in ("", "none", method):
                raise Denied(f"this server saves {names[0]} by {method!r} (see its setting snapshot_method)")
            return asked or method
    return asked


def _cut(request: pb.CreatePoolRequest, spec: ResolvedSpec, slots: range, workers: int) -> list[range]:
    if spec.traits.is_indivisible:
        return [slots]
    if request.process_per_slot:
        return split_evenly(slots, len(slots))
    if sizes := request.shard_sizes[: _MAX_SHARDS + 1]:
        if sum(sizes) != len(slots) or 0 in sizes or len(sizes) > _MAX_SHARDS:
            raise InvalidRequest(
                f"shard_sizes must be at most {_MAX_SHARDS} positive numbers that add up to {len(slots)}"
            )
        return consecutive_ranges(slots.start, sizes)
    worthwhile = len(slots) // _BATCHED_SLOTS_A_SHARD if spec.batched else len(slots)
    return split_evenly(slots, max(1, min(workers, worthwhile)))
