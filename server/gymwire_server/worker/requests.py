"""Reads a shard's own part of a request, which may also address the slots of other shards."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from gymwire.errors import InvalidRequest
from gymwire.v1 import service_pb2 as pb
from gymwire.wire.fanout import positions_in
from gymwire.wire.values import Decoder
from gymwire_server.worker.host import Actions, Host, Rows, Stacked, pick_actions
from gymwire_server.worker_protocol import ShardPlan


class Share(NamedTuple):
    """The part of a request that falls to one shard."""

    rows: Rows
    positions: slice
    """Where those rows are among the slots that the request addresses."""
    addressed: Sequence[int]
    """All the slots that it addresses, on any shard."""


def share_of(plan: ShardPlan, slots: Sequence[int]) -> Share:
    """`slots` are those that the request lists, in ascending order. An empty list means the whole pool."""
    own = plan.slots
    if plan.spec.traits.is_indivisible:
        return Share(range(1), slice(None), own)
    if not slots:
        start = own.start - plan.pool_slots.start
        return Share(range(len(own)), slice(start, start + len(own)), plan.pool_slots)
    # Slicing turns protobuf's container into a list, which is faster to index.
    slots = slots[:]
    found = positions_in(slots, own)
    positions = slice(found.start, found.stop)
    return Share([slot - own.start for slot in slots[positions]], positions, slots)


def rows_used_by(plan: ShardPlan, request: Any) -> Rows:
    """The rows that a request of any kind acts on."""
    return share_of(plan, getattr(request, "slots", ())).rows


def read_options(request: pb.ResetRequest, plan: ShardPlan, share: Share, decoder: Decoder) -> list[Any]:
    """The options of all slots that it addresses, on any shard; or one value that is for all."""
    given = [decoder.value(request.options)]
    if request.slot_options:
        if request.HasField("options") or plan.spec.traits.is_indivisible:
            raise InvalidRequest(
                "options for each slot cannot go with options for all, or to a native vector environment"
            )
        given = decoder.values(request.slot_options)
        if len(given) != len(share.addressed):
            raise InvalidRequest(
                f"expected options for each of {len(share.addressed)} slots, but got {len(given)}"
            )
    for options in given:
        if not isinstance(options, dict | None):
            raise InvalidRequest(f"options must be a dict or None, but is a {type(options).__name__}")
    return given


def read_seeds(
    request: pb.ResetRequest | pb.RestoreRequest, plan: ShardPlan, share: Share, decoder: Decoder
) -> list[Any]:
    """One seed for each row. An instance that holds all slots gets one seed, or the list of them all."""
    is_indivisible = plan.spec.traits.is_indivisible
    if request.HasField("seed"):
        if request.seeds:
            raise InvalidRequest("give seed or seeds, not both")
        first = request.seed if is_indivisible else request.seed + plan.slots.start
        return [first + row for row in share.rows]
    if not request.seeds:
        return [None] * len(share.rows)
    seeds = checked_seeds(decoder.values(request.seeds))
    if is_indivisible and len(seeds) == 1:
        return seeds
    if len(seeds) != len(share.addressed):
        raise InvalidRequest(
            f"expected {len(share.addressed)} seeds, one for each slot, but got {len(seeds)}"
        )
    return [seeds] if is_indivisible else seeds[share.positions]


def checked_seeds(seeds: list[Any]) -> list[Any]:
    for seed in seeds:
        if seed is not None and (type(seed) is not int or seed < 0):
            raise InvalidRequest(
                f"a seed must be an integer that is not negative, or None, but is {seed!r:.80}"
            )
    return seeds


def read_actions(request: pb.StepRequest, host: Host, share: Share, decoder: Decoder) -> Actions:
    """The actions of the shard's rows. A batch is checked whole, so that all shards refuse it or none does."""
    api, count = host.factory.api, len(share.addressed)
    if api.has_batch(request):
        actions = Stacked(api.read_batch(request, host.as_built(), share.addressed, decoder))
        if len(share.rows) == count or api.traits.is_indivisible:
            return actions
        return pick_actions(host, actions, share.positions)
    if len(request.slot_actions) == count and not api.traits.is_indivisible:
        return api.read_slot_actions(request.slot_actions[share.positions], decoder)
    expected = f"{count} slot_actions"
    if api.batch_field:
        expected = f"{api.batch_field}, or {expected}"
    raise InvalidRequest(f"expected {expected}, but got {len(request.slot_actions)} of those")
