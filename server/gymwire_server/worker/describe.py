"""Describes an environment to its clients."""

from __future__ import annotations

import enum
from typing import Any

from gymnasium import Space

from gymwire.errors import InvalidRequest
from gymwire.v1 import environments_pb2 as pb
from gymwire.wire.spaces import SpaceCodec
from gymwire.wire.values import ENCODER
from gymwire_server.worker.factory import METHODS
from gymwire_server.worker.host import Host


def describe(host: Host) -> pb.Description:
    spec, env = host.plan.spec, host.env(0)
    assessment, notes = host.assess()
    description = pb.Description(
        id=spec.id,
        kind=spec.kind,  # type: ignore[arg-type]
        snapshot_method=METHODS["none" if assessment.is_random else assessment.method],
        snapshot_reason=_printable(assessment.reason),
        snapshot_basis=assessment.basis,
        snapshot_notes=map(_printable, notes),
        versions=host.factory.origin.versions,
        indivisible=spec.native_vector,
        render_mode=str(getattr(env, "render_mode", None) or ""),
    )
    metadata = dict(getattr(env, "metadata", {}))
    ENCODER.info(
        description.metadata, {k: v.value if isinstance(v, enum.Enum) else v for k, v in metadata.items()}
    )
    if spec.kind != pb.KIND_SINGLE_AGENT:
        _describe_game(description, env)
    else:
        prefix = "single_" * spec.native_vector
        for name in ("observation_space", "action_space"):
            SpaceCodec.encode(getattr(description, name), getattr(env, prefix + name), ENCODER)
        ENCODER.info(description.registration, _registration(host))
    for row in range(1, len(host.plan.slot_arguments)):
        if _spaces(host, row) != _spaces(host, 0):
            raise InvalidRequest(
                f"slot {host.plan.slots[row]} has other spaces than slot {host.plan.slots[0]}"
            )
    return description


def _printable(text: str) -> str:
    """A path may hold bytes that are not UTF-8, which protobuf refuses."""
    return text.encode(errors="replace").decode()


def _spaces(host: Host, row: int) -> list[Any]:
    env = host.env(row)
    if host.plan.spec.kind == pb.KIND_SINGLE_AGENT:
        return [env.observation_space, env.action_space]
    agents = getattr(env, "possible_agents", [])
    return [(agent, env.observation_space(agent), env.action_space(agent)) for agent in agents]


def _registration(host: Host) -> dict[str, Any]:
    registration, arguments = host.factory.registration, dict(host.factory.arguments)
    limit = arguments.pop("max_episode_steps", None) or registration.max_episode_steps
    arguments.pop("disable_env_checker", None)
    return {
        "max_episode_steps": None if limit == -1 else limit,
        "reward_threshold": registration.reward_threshold,
        "nondeterministic": registration.nondeterministic,
        "kwargs": registration.kwargs | arguments,
    }


def _describe_game(description: pb.Description, env: Any) -> None:
    description.open_roster = not hasattr(env, "possible_agents")
    for agent in getattr(env, "possible_agents", []):
        describe_agent(description.agents.add(), env, agent)
    if isinstance(state_space := getattr(env, "state_space", None), Space):
        SpaceCodec.encode(description.state_space, state_space, ENCODER)
    if _communicates(env):
        delivery = env.unwrapped.delivery
        description.delivery.broadcast = delivery == "broadcast"
        if not description.delivery.broadcast:
            ENCODER.values(description.delivery.targets, delivery)


def describe_agent(spec: pb.AgentSpec, env: Any, agent: Any) -> None:
    ENCODER.value(spec.agent, agent)
    SpaceCodec.encode(spec.observation_space, env.observation_space(agent), ENCODER)
    SpaceCodec.encode(spec.action_space, env.action_space(agent), ENCODER)
    if _communicates(env):
        game = env.unwrapped
        spec.messages.task_sizes.extend(game.task_sizes(agent))
        spec.messages.vocabulary_sizes.extend(game.message_vocab(agent))
        spec.messages.received_size = game.message_obs_size(agent)


def _communicates(env: Any) -> bool:
    return all(
        hasattr(env.unwrapped, name)
        for name in ("task_sizes", "message_vocab", "message_obs_size", "delivery")
    )
