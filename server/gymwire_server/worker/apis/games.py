"""What PettingZoo's parallel and turn-based APIs have in common."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
import pettingzoo
from gymnasium import Space

from gymwire.errors import InvalidRequest
from gymwire.v1 import environments_pb2 as pb
from gymwire.wire.batches import encode_agents
from gymwire.wire.spaces import AnySpace, SpaceCodec
from gymwire.wire.tensors import encode_tensor
from gymwire.wire.timesteps import Game, Timestep, encode_game
from gymwire.wire.values import ENCODER, Encoder
from gymwire_server.worker.apis.base import Api, ResultWriter
from gymwire_server.worker.apis.driver import Driver, sample_action
from gymwire_server.worker.apis.gymnasium_env import NO_OBSERVATION, feed_columns, write_timesteps
from gymwire_server.worker.bridges.building import with_bridge
from gymwire_server.worker.digest import Hasher, feed
from gymwire_server.worker_protocol import ResolvedSpec, ShardPlan

# A game that has all of these lets its agents send messages to each other.
_COMMUNICATION_MEMBERS = ("task_sizes", "message_vocab", "message_obs_size", "delivery")


class GameDriver(Driver[Game]):
    def sample_for(self, agent: Any, env: Any, last: Game, generator: np.random.Generator) -> Any:
        return sample_action(
            env.action_space(agent), last.observations.get(agent), last.infos.get(agent), generator
        )

    def is_over(self, result: Game) -> bool:
        return not result.live

    def digest_fields(self, result: Game) -> Any:
        return (
            result.live,
            result.turn,
            result.observations,
            result.rewards,
            result.terminations,
            result.truncations,
        )

    def view(self, result: Game, infos: bool = True) -> Game:
        return Game(result.live, result.observations, infos=result.infos if infos else {})

    def as_step(self, fresh: Game, lost: bool = False) -> Game:
        agents = fresh.live
        return Game(
            live=[] if lost else agents,
            observations=fresh.observations,
            rewards=dict.fromkeys(agents, 0.0),
            terminations=dict.fromkeys(agents, False),
            truncations=dict.fromkeys(agents, lost),
            infos={agent: {"env_lost": True} for agent in agents} if lost else fresh.infos,
        )

    def with_final(self, final: Game, fresh: Game) -> Game:
        infos = dict(fresh.infos)
        for agent, observation in final.observations.items():
            last = {"final_obs": observation, "final_info": final.infos.get(agent, {})}
            infos[agent] = last | infos.get(agent, {})
        return dataclasses.replace(final, live=fresh.live, observations=fresh.observations, infos=infos)

    def with_observation(self, last: Game, observation: Any) -> Game:
        return dataclasses.replace(
            last, observations={agent: observation[agent] for agent in last.observations}
        )

    def to_data(self, result: Game) -> list[Any]:
        return [getattr(result, field.name) for field in dataclasses.fields(result)]

    def from_data(self, data: Any) -> Game:
        live, *tables, turn = data
        if len(tables) != 6:
            raise ValueError("a game has eight parts")
        observations, rewards, terminations, truncations, infos, cumulative_rewards = tables
        return Game(
            live=list(dict.fromkeys(live)),
            observations=dict(observations),
            rewards=dict(rewards),
            terminations=dict(terminations),
            truncations=dict(truncations),
            infos=dict(infos),
            cumulative_rewards=dict(cumulative_rewards),
            turn=turn,
        )


class GameWriter(ResultWriter):
    def __init__(
        self,
        driver: Driver[Game],
        spaces: dict[Any, AnySpace],
        env_of: Callable[[int], Any],
        encoder: Encoder,
    ) -> None:
        """`spaces` has the observation space of each possible agent."""
        self._driver = driver
        self._spaces = spaces
        self._env_of = env_of
        self._encoder = encoder

    def follow_spaces_of(self, env: Any) -> None:
        self._spaces = {agent: env.observation_space(agent) for agent in self._spaces}

    def write_slot(
        self, message: pb.SlotResult, row: int, result: Game, hasher: Hasher, may_pack: bool
    ) -> None:
        feed(hasher, self._driver.digest_fields(result))
        encode_game(message.game, result, self._encoder)
        for agent in result.live:
            if agent not in self._spaces:
                _describe_agent(message.game.newcomers.add(), self._env_of(row), agent)

    def write_batch(self, message: pb.Batch, results: Any, hasher: Hasher, may_pack: bool) -> None:
        if isinstance(results, dict):
            encode_agents(message, results, self._encoder)
            for columns in results.values():
                feed_columns(hasher, columns)
        else:
            self._write_games(message, [game or Game([]) for game in results], hasher)

    def _write_games(self, message: pb.Batch, games: list[Game], hasher: Hasher) -> None:
        # After a step, an absent agent gets a zero reward and false flags. After a reset nobody has either.
        is_step = any(game.terminations for game in games)
        no_reward = 0.0 if is_step else None
        no_flag = False if is_step else None
        for agent, space in self._spaces.items():
            timesteps = [
                Timestep(
                    game.observations.get(agent, NO_OBSERVATION),
                    game.rewards.get(agent, no_reward),
                    game.terminations.get(agent, no_flag),
                    game.truncations.get(agent, no_flag),
                    game.infos.get(agent, {}),
                )
                for game in games
            ]
            part = message.agents.add()
            self._encoder.value(part.agent, agent)
            encode_tensor(part.alive, np.array([agent in game.live for game in games]))
            write_timesteps(part.columns, space, timesteps, self._encoder, hasher)


class GameApi(Api):
    env_type: str
    """The name of this API in `pettingzoo.make`."""
    wrong_classes: tuple[type, ...]
    """The base classes of other APIs. A game need not derive from its own, so only these are refused."""
    writer_class = GameWriter
    # Some of PettingZoo's card games and particle worlds draw from the global generators.
    may_use_global_random = True

    def check_spec(self, spec: ResolvedSpec, registration: Any) -> None:
        if spec.native_vector or spec.rebuild_on_reset:
            raise InvalidRequest(
                "vector_entry_point and rebuild_on_reset are only for single-agent environments"
            )

    def build(self, registration: Any, arguments: dict[str, Any], count: int) -> Any:
        make: Any = pettingzoo.make
        game = make(self.env_type, with_bridge(registration, self.kind), **arguments)
        if isinstance(game, self.wrong_classes):
            raise TypeError(f"its class {type(game).__name__} is not {self.label}")
        return game

    def describe(
        self, message: pb.Description, env: Any, registration: Any, arguments: dict[str, Any]
    ) -> None:
        message.open_roster = not hasattr(env, "possible_agents")
        self.write_spaces(message, env)
        if isinstance(state_space := getattr(env, "state_space", None), Space):
            SpaceCodec.encode(message.state_space, state_space, ENCODER)
        if _communicates(env):
            delivery = env.unwrapped.delivery
            message.delivery.broadcast = delivery == "broadcast"
            if not message.delivery.broadcast:
                ENCODER.values(message.delivery.targets, delivery)

    def spaces(self, env: Any) -> list[Any]:
        agents = self.possible_agents(env)
        return [(agent, env.observation_space(agent), env.action_space(agent)) for agent in agents]

    def write_spaces(self, message: pb.Description | pb.SlotSpaces, env: Any) -> None:
        for agent in self.possible_agents(env):
            _describe_agent(message.agents.add(), env, agent)

    def action_spaces(self, env: Any) -> list[AnySpace]:
        return [env.action_space(agent) for agent in getattr(env, "agents", [])]

    def named_space(self, env: Any, name: str, path: list[Any]) -> Any:
        if name == "state_space":
            return env.state_space
        space_of_agent = getattr(env, name)
        return space_of_agent(path.pop(0))

    def possible_agents(self, env: Any) -> list[Any]:
        return list(getattr(env, "possible_agents", []))

    def writer(self, plan: ShardPlan, env_of: Callable[[int], Any], encoder: Encoder) -> ResultWriter:
        env = env_of(0)
        spaces = {agent: env.observation_space(agent) for agent in self.possible_agents(env)}
        if not spaces and not plan.per_slot:
            raise InvalidRequest(
                f"{plan.spec.id} has no possible_agents, so its games cannot be laid out as arrays"
            )
        return self.writer_class(self.driver, spaces, env_of, encoder)


def _describe_agent(message: pb.AgentSpec, env: Any, agent: Any) -> None:
    ENCODER.value(message.agent, agent)
    SpaceCodec.encode(message.observation_space, env.observation_space(agent), ENCODER)
    SpaceCodec.encode(message.action_space, env.action_space(agent), ENCODER)
    if _communicates(env):
        game = env.unwrapped
        message.messages.task_sizes.extend(game.task_sizes(agent))
        message.messages.vocabulary_sizes.extend(game.message_vocab(agent))
        message.messages.received_size = game.message_obs_size(agent)


def _communicates(env: Any) -> bool:
    return all(hasattr(env.unwrapped, name) for name in _COMMUNICATION_MEMBERS)
