"""Reads a shard's own part of a request. Every shard gets the whole request, so the front need not split it."""

from __future__ import annotations

import bisect
from collections.abc import Sequence
from typing import Any, NamedTuple

from gymwire.errors import InvalidRequest
from gymwire.v1 import environments_pb2 as env_pb
from gymwire.v1 import service_pb2 as pb
from gymwire.wire.actions import check_batch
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
    own = plan.slots
    if plan.spec.native_vector:
        return Share(range(1), slice(None), own)
    if not slots:
        start = own.start - plan.pool_slots.start
        return Share(range(len(own)), slice(start, start + len(own)), plan.pool_slots)
    slots = slots[:]
    positions = slice(bisect.bisect_left(slots, own.start), bisect.bisect_left(slots, own.stop))
    return Share([slot - own.start for slot in slots[positions]], positions, slots)


def read_seeds(
    request: pb.ResetRequest | pb.RestoreRequest, plan: ShardPlan, share: Share, decoder: Decoder
) -> list[Any]:
    native = plan.spec.native_vector
    if request.HasField("seed"):
        if request.seeds:
            raise InvalidRequest("give seed or seeds, not both")
        first = request.seed + (0 if native else plan.slots.start)
        return [first + row for row in share.rows]
    if not request.seeds:
        return [None] * len(share.rows)
    seeds = checked_seeds(decoder.values(request.seeds))
    if native and len(seeds) == 1:
        return seeds
    if len(seeds) != len(share.addressed):
        raise InvalidRequest(
            f"expected {len(share.addressed)} seeds, one for each slot, but got {len(seeds)}"
        )
    return [seeds] if native else seeds[share.positions]


def checked_seeds(seeds: list[Any]) -> list[Any]:
    for seed in seeds:
        if seed is not None and (type(seed) is not int or seed < 0):
            raise InvalidRequest(
                f"a seed must be an integer that is not negative, or None, but is {seed!r:.80}"
            )
    return seeds


def read_actions(request: pb.StepRequest, host: Host, share: Share, decoder: Decoder) -> Actions:
    """A batch is checked whole, so that all shards refuse it or none does."""
    spec, addressed = host.plan.spec, share.addressed
    count, whole = len(addressed), len(share.rows) == len(addressed) or spec.native_vector
    if request.HasField("actions") and spec.kind == env_pb.KIND_SINGLE_AGENT:
        env, batch = host.env(0), decoder.value(request.actions)
        space = env.single_action_space if spec.native_vector else env.action_space
        check_batch(space, batch, count, lambda row: f"the action of slot {addressed[row]}")
    elif request.agent_actions and spec.kind == env_pb.KIND_PARALLEL:
        batch = _read_agents(request.agent_actions, decoder)
        _check_agent_batches(host.env(0), batch, count)
    elif len(request.slot_actions) == count and not spec.native_vector:
        own = request.slot_actions[share.positions]
        if spec.kind != env_pb.KIND_PARALLEL:
            return [decoder.value(slot.action) for slot in own]
        return [_read_agents(slot.agents, decoder) for slot in own]
    else:
        forms = {
            env_pb.KIND_SINGLE_AGENT: "a batch in actions, or ",
            env_pb.KIND_PARALLEL: "agent_actions, or ",
        }
        form = forms.get(spec.kind, "")  # type: ignore[call-overload]
        raise InvalidRequest(
            f"expected {form}{count} slot_actions, but got {len(request.slot_actions)} of those"
        )
    return Stacked(batch) if whole else pick_actions(host, Stacked(batch), share.positions)


def _read_agents(entries: Sequence[env_pb.AgentAction], decoder: Decoder) -> dict[Any, Any]:
    decoder.expect(2 * len(entries))
    actions = {decoder.key(entry.agent): decoder.value(entry.action) for entry in entries}
    if len(actions) != len(entries):
        raise InvalidRequest("an agent has two actions")
    return actions


def _check_agent_batches(env: Any, batches: dict[Any, Any], count: int) -> None:
    """Only sizes can be checked here, for each game knows which of its agents are alive."""
    known = list(getattr(env, "possible_agents", []))
    for agent, batch in batches.items():
        if agent not in known:
            raise InvalidRequest(f"unknown agent {agent!r:.80}; the agents are {known}")
        try:
            check_batch(env.action_space(agent), batch, count, str, values=False)
        except InvalidRequest as error:
            raise InvalidRequest(f"agent {agent!r}: {error}") from None
