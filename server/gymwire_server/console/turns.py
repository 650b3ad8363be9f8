"""One way to play all three kinds of environment by hand: each move leads to a `Turn`."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from gymwire import Snapshot
from gymwire.v1 import environments_pb2 as env_pb


class Actor(NamedTuple):
    """An agent that is to act. In an environment for one agent, `agent` is None."""

    agent: Any
    action_space: Any
    observation: Any
    info: Any


@dataclass(frozen=True)
class Turn:
    """What a reset, a restore or a move has led to.

    Attributes:
        actors: Those who act next; or, if the episode is over, those who saw it end.
        rewards: What the move paid, by the name of the agent. The only agent's name is empty.
        ending: How the episode ended, or an empty string if it goes on.
    """

    actors: list[Actor]
    rewards: dict[str, float] = field(default_factory=dict)
    ending: str = ""


class Driver(ABC):
    def __init__(self, env: Any) -> None:
        self.env = env

    def reset(self, seed: int | None) -> Turn:
        return self._first_turn(self.env.reset(seed=seed))

    def restore(self, snapshot: Snapshot) -> Turn:
        return self._first_turn(self.env.restore(snapshot))

    @abstractmethod
    def _first_turn(self, result: Any) -> Turn: ...

    @abstractmethod
    def step(self, actions: dict[Any, Any]) -> Turn:
        """Takes an action for each actor of the last turn."""


class _SingleAgentDriver(Driver):
    def _first_turn(self, result: Any) -> Turn:
        observation, info = result
        return Turn([Actor(None, self.env.action_space, observation, info)])

    def step(self, actions: dict[Any, Any]) -> Turn:
        observation, reward, terminated, truncated, info = self.env.step(actions[None])
        actor = Actor(None, self.env.action_space, observation, info)
        return Turn([actor], _rewards({"": reward}), _ending(terminated, truncated))


class _ParallelDriver(Driver):
    def _first_turn(self, result: Any) -> Turn:
        observations, infos = result
        return Turn(self._actors(observations, infos), ending="" if self.env.agents else "ended")

    def step(self, actions: dict[Any, Any]) -> Turn:
        observations, rewards, terminations, truncations, infos = self.env.step(actions)
        ending = ""
        if not self.env.agents:
            ending = _ending(any(terminations.values()), any(truncations.values())) or "ended"
        return Turn(self._actors(observations, infos), _rewards(rewards), ending)

    def _actors(self, observations: dict[Any, Any], infos: dict[Any, Any]) -> list[Actor]:
        return [
            Actor(agent, self.env.action_space(agent), observations.get(agent), infos.get(agent))
            for agent in self.env.agents or observations
        ]


class _TurnBasedDriver(Driver):
    def _first_turn(self, result: Any) -> Turn:
        return self._next_turn({})

    def step(self, actions: dict[Any, Any]) -> Turn:
        self.env.step(actions[self.env.agent_selection])
        return self._next_turn(_rewards(self.env.rewards))

    def _next_turn(self, rewards: dict[str, float]) -> Turn:
        env = self.env
        # PettingZoo has a finished agent leave by a step with None. A person need not make those.
        while not self._is_over() and self._is_finished(env.agent_selection):
            env.step(None)
        if not env.agents:
            return Turn([], rewards, "ended")
        observation, _, terminated, truncated, info = env.last()
        actor = Actor(env.agent_selection, env.action_space(env.agent_selection), observation, info)
        return Turn([actor], rewards, _ending(terminated, truncated))

    def _is_finished(self, agent: Any) -> bool:
        return bool(self.env.terminations[agent] or self.env.truncations[agent])

    def _is_over(self) -> bool:
        return all(map(self._is_finished, self.env.agents))


DRIVERS: dict[int, type[Driver]] = {
    env_pb.KIND_SINGLE_AGENT: _SingleAgentDriver,
    env_pb.KIND_PARALLEL: _ParallelDriver,
    env_pb.KIND_TURN_BASED: _TurnBasedDriver,
}


def _ending(terminated: Any, truncated: Any) -> str:
    if terminated:
        return "terminated"
    return "truncated" if truncated else ""


def _rewards(by_agent: dict[Any, Any]) -> dict[str, float]:
    """A reward with several objectives gets an entry for each. One that is not a number gets none."""
    rewards = {}
    for agent, reward in by_agent.items():
        numbers = np.ravel(reward)
        if numbers.dtype.kind not in "biuf":
            continue
        for index, number in enumerate(numbers):
            name = str(agent) if len(numbers) == 1 else f"{agent}[{index}]"
            rewards[name] = float(number)
    return rewards
