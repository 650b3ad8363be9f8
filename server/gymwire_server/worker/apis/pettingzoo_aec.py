"""PettingZoo's `AECEnv`: agents take turns."""

from __future__ import annotations

import dataclasses
from typing import Any

import gymnasium
import numpy as np
import pettingzoo

from gymwire.errors import InvalidRequest
from gymwire.v1 import environments_pb2 as pb
from gymwire.wire.actions import check_action
from gymwire.wire.batches import Columns, encode_agents
from gymwire.wire.spaces import AnySpace
from gymwire.wire.tensors import encode_tensor
from gymwire.wire.timesteps import Game, Timestep
from gymwire_server.worker.apis.games import GameApi, GameDriver, GameWriter
from gymwire_server.worker.apis.gymnasium_env import NO_OBSERVATION, feed_columns, write_timesteps
from gymwire_server.worker.apis.rewards import stack_rewards
from gymwire_server.worker.bridges.base import Bridge
from gymwire_server.worker.digest import Hasher, feed
from gymwire_server.worker_protocol import ApiTraits

# Its samples are listed, and not stacked.
_ANY_SPACE: AnySpace = gymnasium.Space()


class AecDriver(GameDriver):
    def reset(self, env: Any, seed: Any, options: Any) -> Game:
        env.reset(seed=seed, options=options)
        return self._read(env)

    def step(self, env: Any, action: Any) -> Game:
        env.step(action)
        return self._read(env)

    def refreshed(self, env: Any, last: Game) -> Game:
        """A turn-based result is read from the game's attributes, which the call may have changed."""
        return self._read(env)

    def _read(self, env: Any) -> Game:
        live, turn = list(env.agents), env.agent_selection
        rewards, terminations, truncations = env.rewards, env.terminations, env.truncations
        infos, cumulative_rewards = env.infos, env._cumulative_rewards
        return Game(
            live=live,
            observations={turn: env.observe(turn)} if turn in live else {},
            rewards=dict(rewards),
            terminations=dict(terminations),
            truncations=dict(truncations),
            infos=dict(infos),
            cumulative_rewards=dict(cumulative_rewards),
            turn=turn,
        )

    def must_pass(self, result: Game) -> bool:
        return bool(result.terminations.get(result.turn) or result.truncations.get(result.turn))

    def check(self, env: Any, last: Game | None, action: Any, name: str) -> None:
        if last is None and action is not None:
            _check_for_anyone(env, action, f"the action{name}")
        if last is None or not last.live:
            return
        subject = f"the action of agent {last.turn!r}{name}"
        if not self.must_pass(last):
            if action is None:
                raise InvalidRequest(f"{subject} is None, but the agent is alive")
            check_action(env.action_space(last.turn), action, subject)
        elif action is not None:
            raise InvalidRequest(f"{subject} must be None, for the agent has finished")

    def random_action(self, env: Any, last: Game, generator: np.random.Generator) -> Any:
        return self.sample_for(last.turn, env, last, generator)

    def view(self, result: Game, infos: bool = True) -> Game:
        return result

    def as_step(self, fresh: Game, lost: bool = False) -> Game:
        return dataclasses.replace(super().as_step(fresh, lost), turn=fresh.turn)

    def get(self, env: Any, name: str) -> Any:
        bridge = _bridge_answering_for(env, name)
        return super().get(env, name) if bridge is None else bridge.get_wrapper_attr(name)

    def set(self, env: Any, name: str, value: Any) -> None:
        if (bridge := _bridge_answering_for(env, name)) is None:
            super().set(env, name, value)
        else:
            bridge.set_wrapper_attr(name, value)


def _bridge_answering_for(env: Any, name: str) -> Bridge | None:
    """The game's bridge, if it has one and the attribute does not belong to a wrapper around that."""
    core = getattr(env, "unwrapped", None)
    if not isinstance(core, Bridge) or (env is not core and name in vars(env)):
        return None
    return core if name not in core.interface_names and core.has_wrapper_attr(name) else None


def _check_for_anyone(env: Any, action: Any, name: str) -> None:
    """Refuses a move that is malformed whoever is in turn."""
    refusals = []
    for agent in getattr(env, "possible_agents", []):
        try:
            return check_action(env.action_space(agent), action, name)
        except InvalidRequest as error:
            refusals.append(error)
    if refusals:
        raise refusals[0]


class AecWriter(GameWriter):
    _compared_spaces: dict[Any, AnySpace] | None = None
    _has_one_space = False

    def write_batch(self, message: pb.Batch, results: Any, hasher: Hasher, may_pack: bool) -> None:
        games = [game or Game([]) for game in results]
        first_space, *other_spaces = self._spaces.values()
        if self._compared_spaces is not self._spaces:
            self._compared_spaces = self._spaces
            self._has_one_space = all(space == first_space for space in other_spaces)
        space = first_space if self._has_one_space else _ANY_SPACE
        write_timesteps(message.columns, space, [_last(game) for game in games], self._encoder, hasher)

        positions = {agent: position for position, agent in enumerate(self._spaces)}
        turns = np.array([positions[game.turn] if game.turn in game.live else -1 for game in games], np.int32)
        encode_tensor(message.turns, turns)
        feed(hasher, turns)
        agents = {agent: _columns_of(agent, games) for agent in self._spaces}
        encode_agents(message, agents, self._encoder)
        for columns in agents.values():
            feed_columns(hasher, columns)


def _last(game: Game) -> Timestep:
    """What `AECEnv.last` gives. A game that no agent is left in counts as terminated."""
    agent = game.turn
    if agent not in game.live:
        return Timestep(NO_OBSERVATION, 0.0, True, False, {})
    return Timestep(
        game.observations[agent],
        game.cumulative_rewards.get(agent, 0.0),
        game.terminations[agent],
        game.truncations[agent],
        game.infos.get(agent, {}),
    )


def _columns_of(agent: Any, games: list[Game]) -> Columns:
    return Columns(
        observations=[],
        rewards=stack_rewards([game.rewards.get(agent, 0.0) for game in games], None),
        terminated=np.array([game.terminations.get(agent, False) for game in games], bool),
        truncated=np.array([game.truncations.get(agent, False) for game in games], bool),
        alive=np.array([agent in game.live for game in games]),
    )


class AecApi(GameApi):
    """Actions always travel slot by slot."""

    kind = pb.KIND_TURN_BASED
    label = "a turn-based game (make_aec)"
    registry = pettingzoo.aec_registry
    traits = ApiTraits(has_agents=True, takes_turns=True)
    driver = AecDriver()
    can_run_batched = False
    env_type = "aec"
    writer_class = AecWriter
    wrong_classes = (pettingzoo.ParallelEnv, gymnasium.Env)
