"""One way to drive all three kinds of environment, local or remote, with random legal actions."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import Discrete

from gymwire.v1 import environments_pb2 as env_pb

# What a reset or a step gave, by the name of each field.
Outcome = dict[str, Any]
_STEP_FIELDS = ("observation", "reward", "terminated", "truncated", "info")
_RESET_FIELDS = ("observation", "info")


class Move(NamedTuple):
    """A step with its action, or a reset with its seed."""

    is_step: bool
    value: Any


class Player(ABC):
    def __init__(self, env: Any, seed: int = 0) -> None:
        self.env, self._seed = env, seed
        self._spaces: dict[Any, Any] = {}
        self._last: Outcome = {}

    def play(self, move: Move) -> Outcome:
        self._last = self._step(move.value) if move.is_step else self._reset(move.value)
        return self._last

    def next_move(self) -> Move:
        """A random legal action, or after an episode a reset with no seed."""
        if self.is_over():
            return Move(is_step=False, value=None)
        return Move(is_step=True, value=self._choose())

    def restore(self, snapshot: Any) -> Outcome:
        """Restores `snapshot`, and returns the fields that the restore reports."""
        return self._started(self.env.restore(snapshot))

    def _reset(self, seed: int | None) -> Outcome:
        return self._started(self.env.reset(seed=seed))

    @abstractmethod
    def is_over(self) -> bool: ...

    @abstractmethod
    def _started(self, result: Any) -> Outcome: ...

    @abstractmethod
    def _step(self, action: Any) -> Outcome: ...

    @abstractmethod
    def _choose(self) -> Any: ...

    def _sample(self, agent: Any, space: Any, suffix: str = "") -> Any:
        """Samples an action for `agent`, from those that its last `action_mask` allows if it has one."""
        if agent not in self._spaces:
            self._spaces[agent] = copy.deepcopy(space)
            self._spaces[agent].seed(self._seed + len(self._spaces))
        for holder in (self._last.get(f"observation{suffix}"), self._last.get(f"info{suffix}")):
            mask = holder.get("action_mask") if isinstance(holder, Mapping) else None
            if isinstance(space, Discrete) and np.shape(mask) == (space.n,):  # type: ignore[arg-type]
                return self._spaces[agent].sample(np.not_equal(mask, 0).astype(np.int8))  # type: ignore[arg-type]
        return self._spaces[agent].sample()


class _SingleAgentPlayer(Player):
    def is_over(self) -> bool:
        return bool(self._last.get("terminated") or self._last.get("truncated"))

    def _started(self, result: Any) -> Outcome:
        return dict(zip(_RESET_FIELDS, result, strict=True))

    def _step(self, action: Any) -> Outcome:
        return dict(zip(_STEP_FIELDS, self.env.step(action), strict=True))

    def _choose(self) -> Any:
        return self._sample(None, self.env.action_space)


class _MultiAgentPlayer(Player):
    def is_over(self) -> bool:
        return not self.env.agents

    def _by_agent(self, names: tuple[str, ...], parts: Any) -> Outcome:
        outcome = {
            f"{name}[{agent!r}]": value
            for name, part in zip(names, parts, strict=True)
            for agent, value in part.items()
        }
        return outcome | {"agents": list(self.env.agents)}

    def _sample_for(self, agent: Any) -> Any:
        return self._sample(agent, self.env.action_space(agent), f"[{agent!r}]")


class _ParallelPlayer(_MultiAgentPlayer):
    def _started(self, result: Any) -> Outcome:
        return self._by_agent(_RESET_FIELDS, result)

    def _step(self, action: Any) -> Outcome:
        return self._by_agent(_STEP_FIELDS, self.env.step(action))

    def _choose(self) -> Any:
        return {agent: self._sample_for(agent) for agent in self.env.agents}


class _TurnBasedPlayer(_MultiAgentPlayer):
    def _started(self, result: Any) -> Outcome:
        if self.is_over():
            return {"agents": []}
        turn = self.env.agent_selection
        own = self._by_agent(_STEP_FIELDS, ({turn: value} for value in self.env.last()))
        return {"agent_selection": turn, **own}

    def _step(self, action: Any) -> Outcome:
        return self._started(self.env.step(action))

    def _choose(self) -> Any:
        turn = self.env.agent_selection
        return None if self.env.terminations[turn] or self.env.truncations[turn] else self._sample_for(turn)


PLAYERS: dict[int, type[Player]] = {
    env_pb.KIND_SINGLE_AGENT: _SingleAgentPlayer,
    env_pb.KIND_PARALLEL: _ParallelPlayer,
    env_pb.KIND_TURN_BASED: _TurnBasedPlayer,
}
