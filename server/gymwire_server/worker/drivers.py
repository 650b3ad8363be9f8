"""What differs between the kinds of environment: one small driver for each."""

from __future__ import annotations

import copy
import dataclasses
from typing import Any, Generic, TypeVar

import numpy as np
from gymnasium import spaces

from gymwire.errors import InvalidRequest
from gymwire.v1 import environments_pb2 as pb
from gymwire.wire.actions import check_action
from gymwire.wire.spaces import AnySpace
from gymwire.wire.timesteps import Game, Timestep
from gymwire_server.worker_protocol import ResolvedSpec

Result = Timestep | Game
R = TypeVar("R", Timestep, Game)


class Driver(Generic[R]):
    """Drives one environment, and reads its results."""

    def reset(self, env: Any, seed: Any, options: Any) -> R:
        raise NotImplementedError

    def step(self, env: Any, action: Any) -> R:
        raise NotImplementedError

    def check(self, env: Any, last: R | None, action: Any, name: str) -> None:
        """Refuses a malformed action. With no `last`, checks only what holds in any state."""
        raise NotImplementedError

    def random_action(self, env: Any, last: R, generator: np.random.Generator) -> Any:
        raise NotImplementedError

    def is_over(self, result: R) -> bool:
        raise NotImplementedError

    def essence(self, result: R) -> Any:
        """What a digest covers. Infos may hold the clock, so they are left out."""
        raise NotImplementedError

    def view(self, result: R, infos: bool = True) -> R:
        """The result as a reset would report it."""
        raise NotImplementedError

    def as_step(self, fresh: R, lost: bool = False) -> R:
        """A reset's result as a step's: an autoreset, or the truncation that stands for a loss."""
        raise NotImplementedError

    def with_final(self, final: R, fresh: R) -> R:
        """An episode's last step, and the reset that follows it within the same step."""
        raise NotImplementedError

    def refreshed(self, env: Any, last: R) -> R:
        """The last result, after a method or a setter has run."""
        return last

    def to_data(self, result: R) -> list[Any]:
        raise NotImplementedError

    def from_data(self, data: Any) -> R:
        """Raises TypeError or ValueError for data that `to_data` cannot have given."""
        raise NotImplementedError

    def get(self, env: Any, name: str) -> Any:
        try:
            return getattr(env, name)
        except AttributeError:
            return getattr(env.unwrapped, name)

    def set(self, env: Any, name: str, value: Any) -> None:
        setattr(env if name in vars(env) else env.unwrapped, name, value)


class SingleAgentDriver(Driver[Timestep]):
    def reset(self, env: Any, seed: Any, options: Any) -> Timestep:
        observation, info = env.reset(seed=seed, options=options)
        return Timestep(observation, None, None, None, info)

    def step(self, env: Any, action: Any) -> Timestep:
        result = env.step(action)
        # `_make` names the fault in a result of another length, and is slower.
        is_whole = type(result) is tuple and len(result) == 5
        return tuple.__new__(Timestep, result) if is_whole else Timestep._make(result)

    def check(self, env: Any, last: Timestep | None, action: Any, name: str) -> None:
        check_action(env.action_space, action, f"the action{name}")

    def random_action(self, env: Any, last: Timestep, generator: np.random.Generator) -> Any:
        return _sample(env.action_space, last.observation, last.info, generator)

    def is_over(self, result: Timestep) -> bool:
        return bool(result.terminated or result.truncated)

    def essence(self, result: Timestep) -> Any:
        return result[:4]

    def view(self, result: Timestep, infos: bool = True) -> Timestep:
        return Timestep(result.observation, None, None, None, result.info if infos else {})

    def as_step(self, fresh: Timestep, lost: bool = False) -> Timestep:
        return Timestep(fresh.observation, 0.0, False, lost, {"env_lost": True} if lost else fresh.info)

    def with_final(self, final: Timestep, fresh: Timestep) -> Timestep:
        info = {"final_obs": final.observation, "final_info": final.info, **fresh.info}
        return final._replace(observation=fresh.observation, info=info)

    def to_data(self, result: Timestep) -> list[Any]:
        return [result.observation, result.info]

    def from_data(self, data: Any) -> Timestep:
        observation, info = data
        return Timestep(observation, None, None, None, dict(info))

    def get(self, env: Any, name: str) -> Any:
        return env.get_wrapper_attr(name)

    def set(self, env: Any, name: str, value: Any) -> None:
        env.set_wrapper_attr(name, value)


class NativeVectorDriver(SingleAgentDriver):
    """A third party's vector class, driven as one environment that resets itself."""

    def is_over(self, result: Timestep) -> bool:
        return False

    def as_step(self, fresh: Timestep, lost: bool = False) -> Timestep:
        leaf = fresh.observation
        while not isinstance(leaf, np.ndarray):
            leaf = next(iter(leaf.values() if isinstance(leaf, dict) else leaf))
        flags = np.full(len(leaf), lost)
        info = {"env_lost": flags, "_env_lost": flags} if lost else fresh.info
        return Timestep(fresh.observation, np.zeros(len(leaf)), np.zeros(len(leaf), bool), flags, info)

    get = Driver.get
    set = Driver.set


class ParallelDriver(Driver[Game]):
    def reset(self, env: Any, seed: Any, options: Any) -> Game:
        observations, infos = env.reset(seed=seed, options=options)
        return Game(list(env.agents), observations, infos=infos)

    def step(self, env: Any, action: Any) -> Game:
        observations, rewards, terminations, truncations, infos = env.step(action)
        return Game(list(env.agents), observations, rewards, terminations, truncations, infos)

    def check(self, env: Any, last: Game | None, action: Any, name: str) -> None:
        if not isinstance(action, dict):
            raise InvalidRequest(f"the actions{name} must be a dict from agent to action")
        live = last.live if last else getattr(env, "agents", [])
        known = [*getattr(env, "possible_agents", []), *live]
        for agent, own in action.items():
            if agent not in known:
                raise InvalidRequest(
                    f"unknown agent {agent!r}{name}; the agents are {list(dict.fromkeys(known))}"
                )
            if agent in live or last is None:
                check_action(env.action_space(agent), own, f"the action of agent {agent!r}{name}")
        if last and (missing := [agent for agent in live if agent not in action]):
            raise InvalidRequest(f"no action for agent {missing[0]!r}{name}, which is alive")

    def random_action(self, env: Any, last: Game, generator: np.random.Generator) -> Any:
        return {agent: self._sample_for(agent, env, last, generator) for agent in last.live}

    def _sample_for(self, agent: Any, env: Any, last: Game, generator: np.random.Generator) -> Any:
        return _sample(
            env.action_space(agent), last.observations.get(agent), last.infos.get(agent), generator
        )

    def is_over(self, result: Game) -> bool:
        return not result.live

    def essence(self, result: Game) -> Any:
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
            [] if lost else agents,
            fresh.observations,
            dict.fromkeys(agents, 0.0),
            dict.fromkeys(agents, False),
            dict.fromkeys(agents, lost),
            {agent: {"env_lost": True} for agent in agents} if lost else fresh.infos,
        )

    def with_final(self, final: Game, fresh: Game) -> Game:
        infos = dict(fresh.infos)
        for agent, observation in final.observations.items():
            last = {"final_obs": observation, "final_info": final.infos.get(agent, {})}
            infos[agent] = last | infos.get(agent, {})
        return dataclasses.replace(final, live=fresh.live, observations=fresh.observations, infos=infos)

    def to_data(self, result: Game) -> list[Any]:
        return [getattr(result, field.name) for field in dataclasses.fields(result)]

    def from_data(self, data: Any) -> Game:
        live, *tables, turn = data
        if len(tables) != 6:
            raise ValueError("a game has eight parts")
        return Game(list(dict.fromkeys(live)), *map(dict, tables), turn=turn)  # type: ignore[misc]


class TurnBasedDriver(ParallelDriver):
    def reset(self, env: Any, seed: Any, options: Any) -> Game:
        env.reset(seed=seed, options=options)
        return self._read(env)

    def step(self, env: Any, action: Any) -> Game:
        env.step(action)
        return self._read(env)

    def refreshed(self, env: Any, last: Game) -> Game:
        """Whose turn it is and what it sees are the game's present state, and no result of its last step."""
        return self._read(env)

    def _read(self, env: Any) -> Game:
        live, turn = list(env.agents), env.agent_selection
        tables = (env.rewards, env.terminations, env.truncations, env.infos, env._cumulative_rewards)
        return Game(live, {turn: env.observe(turn)} if turn in live else {}, *map(dict, tables), turn=turn)  # type: ignore[misc]

    def check(self, env: Any, last: Game | None, action: Any, name: str) -> None:
        if last is None and action is not None:
            _check_for_anyone(env, action, f"the action{name}")
        if last is None or not last.live:
            return
        subject = f"the action of agent {last.turn!r}{name}"
        if not has_finished(last):
            if action is None:
                raise InvalidRequest(f"{subject} is None, but the agent is alive")
            check_action(env.action_space(last.turn), action, subject)
        elif action is not None:
            raise InvalidRequest(f"{subject} must be None, for the agent has finished")

    def random_action(self, env: Any, last: Game, generator: np.random.Generator) -> Any:
        return self._sample_for(last.turn, env, last, generator)

    def view(self, result: Game, infos: bool = True) -> Game:
        return result

    def as_step(self, fresh: Game, lost: bool = False) -> Game:
        return dataclasses.replace(super().as_step(fresh, lost), turn=fresh.turn)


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


def has_finished(game: Game) -> bool:
    """Whether the agent in turn may only step with None."""
    return bool(game.terminations.get(game.turn) or game.truncations.get(game.turn))


def driver_for(spec: ResolvedSpec) -> Driver[Any]:
    if spec.kind == pb.KIND_SINGLE_AGENT:
        return NativeVectorDriver() if spec.native_vector else SingleAgentDriver()
    return ParallelDriver() if spec.kind == pb.KIND_PARALLEL else TurnBasedDriver()


def _sample(space: AnySpace, observation: Any, info: Any, generator: np.random.Generator) -> Any:
    """A random action, among the legal ones if the observation or the info has an action mask."""
    masks = [
        part["action_mask"]
        for part in (observation, info)
        if isinstance(part, dict) and "action_mask" in part
    ]
    if isinstance(space, spaces.Discrete):
        legal = np.flatnonzero(masks[0]) if masks and np.any(masks[0]) else range(int(space.n))
        return int(space.start) + int(legal[generator.integers(len(legal))])
    # Sampling from the space itself would move a generator that snapshots hold.
    if isinstance(space, spaces.Box):
        twin: AnySpace = copy.copy(space)
        twin._np_random = generator
    else:
        twin = copy.deepcopy(space)
        twin.seed(int(generator.integers(2**31)))
    return twin.sample(masks[0]) if masks and not isinstance(space, spaces.Box) else twin.sample()
