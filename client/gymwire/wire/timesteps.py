"""The result of one slot, with every value in the type that the environment gave it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from gymwire.v1 import environments_pb2 as pb
from gymwire.wire.values import Encoder, decode


class Timestep(NamedTuple):
    """What one agent gets. After a reset the reward and the flags are None."""

    observation: Any
    reward: Any
    terminated: Any
    truncated: Any
    info: Any


@dataclass(slots=True)
class Game:
    """What the agents of a game get, each field keyed by agent."""

    live: list[Any]
    observations: dict[Any, Any] = field(default_factory=dict)
    rewards: dict[Any, Any] = field(default_factory=dict)
    terminations: dict[Any, Any] = field(default_factory=dict)
    truncations: dict[Any, Any] = field(default_factory=dict)
    infos: dict[Any, Any] = field(default_factory=dict)
    cumulative_rewards: dict[Any, Any] = field(default_factory=dict)
    turn: Any = None


def encode_timestep(message: pb.Timestep, timestep: Timestep, encoder: Encoder) -> None:
    observation, reward, terminated, truncated, info = timestep
    encoder.value(message.observation, observation)
    if type(reward) is float and type(terminated) is bool and type(truncated) is bool:
        message.reward, message.terminated, message.truncated = reward, terminated, truncated
    elif terminated is not None:
        _set_typed(message, "reward", reward, float, encoder)
        _set_typed(message, "terminated", terminated, bool, encoder)
        _set_typed(message, "truncated", truncated, bool, encoder)
    encoder.info(message.info, info)


def decode_timestep(message: pb.Timestep) -> Timestep:
    has = message.HasField
    return Timestep(
        decode(message.observation),
        decode(message.typed_reward) if has("typed_reward") else message.reward,
        decode(message.typed_terminated) if has("typed_terminated") else message.terminated,
        decode(message.typed_truncated) if has("typed_truncated") else message.truncated,
        decode(message.info),
    )


def encode_game(message: pb.Game, game: Game, encoder: Encoder) -> None:
    message.SetInParent()
    encoder.values(message.live, game.live)
    if game.turn is not None:
        encoder.value(message.turn, game.turn)
    # In a turn-based game only one agent has an observation, so the rewards give the order.
    ordering = game.rewards if game.turn is not None else game.observations
    tables = (
        ordering,
        game.rewards,
        game.terminations,
        game.truncations,
        game.infos,
        game.cumulative_rewards,
    )
    for agent in dict.fromkeys(agent for table in (*tables, game.observations) for agent in table):
        entry = message.agents.add()
        encoder.value(entry.agent, agent)
        timestep = entry.timestep
        if agent in game.observations:
            encoder.value(timestep.observation, game.observations[agent])
        if agent in game.infos:
            encoder.info(timestep.info, game.infos[agent])
        for target, name, table, plain in _scalar_fields(entry, game):
            if agent in table:
                _set_typed(target, name, table[agent], plain, encoder)


def decode_game(message: pb.Game) -> Game:
    game = Game([decode(agent) for agent in message.live], turn=decode(message.turn))
    for entry in message.agents:
        agent, timestep = decode(entry.agent), entry.timestep
        if timestep.HasField("observation"):
            game.observations[agent] = decode(timestep.observation)
        if timestep.HasField("info"):
            game.infos[agent] = decode(timestep.info)
        for source, name, table, _ in _scalar_fields(entry, game):
            if source.HasField(f"typed_{name}"):
                table[agent] = decode(getattr(source, f"typed_{name}"))
            elif source.HasField(name):
                table[agent] = getattr(source, name)
    return game


def _scalar_fields(entry: pb.Game.Agent, game: Game) -> tuple[tuple[Any, str, dict[Any, Any], type], ...]:
    timestep = entry.timestep
    return (
        (timestep, "reward", game.rewards, float),
        (timestep, "terminated", game.terminations, bool),
        (timestep, "truncated", game.truncations, bool),
        (entry, "cumulative_reward", game.cumulative_rewards, float),
    )


def _set_typed(message: Any, name: str, value: Any, plain: type, encoder: Encoder) -> None:
    """Sets the plain field that other languages read, and the typed one if that alone would lose the type."""
    if type(value) is not plain:
        encoder.value(getattr(message, f"typed_{name}"), value)
        if isinstance(value, np.ndarray) and value.size == 1:
            value = value.item()
        if not isinstance(value, int | float | np.integer | np.floating | np.bool_):
            return
    setattr(message, name, plain(value))
