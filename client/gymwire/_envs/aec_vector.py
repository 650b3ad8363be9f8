"""Pools of many turn-based games."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import Space

from gymwire._envs.base import PoolSpec, Slots
from gymwire._envs.games import Roster, agents_by_game
from gymwire._envs.sending import Sending
from gymwire._envs.vector import as_tuple, take_results
from gymwire._remote.pool import RemotePool
from gymwire.errors import InvalidRequest
from gymwire.v1 import environments_pb2 as env_pb
from gymwire.v1 import service_pb2 as pb
from gymwire.wire.actions import check_action
from gymwire.wire.batches import join_agents, join_columns, join_tensors, slots_of
from gymwire.wire.spaces import AnySpace
from gymwire.wire.values import ENCODER


class AsyncAECVectorEnv(Sending, Roster):
    """Many turn-based games, stepped at once. Get one from `make_aec_vec`.

    A step makes one move in each game, and returns what `last()` then would, as a batch. The actions are a
    list or an array, with one for each game. As in PettingZoo, the action of an agent that has finished is
    None. No game is reset automatically.

    Attributes:
        agent_selection: For each game, the agent whose turn it is, or None once no agent is left.
        rewards: For each agent, its reward for the last move in each game.
        terminations: For each agent, a mask of the games that have ended for it.
        truncations: For each agent, a mask of the games that were cut short for it.
        alive: For each agent, a mask of the games in which it has a turn to come. That includes the last
            turn, in which it passes None.
        active_agents: For each game, a list of the agents that have not finished it.
        possible_agents: Every agent that can take part.
        delivery: Who hears a message, if the game declares messages: "broadcast" or a list of agents. Either
            has the method `reaches(sender, receiver)`.
    """

    def __init__(self, pool: RemotePool, pool_spec: PoolSpec) -> None:
        super().__init__(pool, pool_spec)
        self.agent_selection = np.full(self.num_envs, None, object)
        self.rewards = self._zeros(np.float64)
        self.terminations, self.truncations, self.alive = (self._zeros(np.bool_) for _ in range(3))

    def _zeros(self, dtype: type) -> dict[Any, Any]:
        return {agent: np.zeros(self.num_envs, dtype) for agent in self.possible_agents}

    @property
    def active_agents(self) -> list[list[Any]]:
        """For each game, the agents that have not finished it, in the order of `possible_agents`."""
        playing = {
            agent: alive & ~self.terminations[agent] & ~self.truncations[agent]
            for agent, alive in self.alive.items()
        }
        return agents_by_game(playing, self.num_envs)

    def single_observation_space(self, agent: Any) -> AnySpace:
        """Looks up the space of an agent's observations in one game.

        Args:
            agent: The agent to ask about.

        Returns:
            The space.

        Raises:
            InvalidRequest: The game has no such agent.
        """
        return self.observation_spaces[self._known(agent)]

    def single_action_space(self, agent: Any) -> AnySpace:
        """Looks up the space of an agent's actions in one game.

        Args:
            agent: The agent to ask about.

        Returns:
            The space.

        Raises:
            InvalidRequest: The game has no such agent.
        """
        return self.action_spaces[self._known(agent)]

    def _count_rows(self, actions: Any) -> int | None:
        is_batch = isinstance(actions, list | tuple) or (isinstance(actions, np.ndarray) and actions.ndim)
        return len(actions) if is_batch else None

    def _check_form(self, actions: Any, count: int) -> None:
        if self._count_rows(actions) != count:
            raise InvalidRequest(
                f"expected a list of {count} actions, one for each game, but got {actions!r:.100}"
            )

    def _check_actions(self, actions: Any, slots: Sequence[int]) -> None:
        self._check_form(actions, len(slots))
        for slot, action in zip(slots, actions, strict=True):
            if (agent := self.agent_selection[slot]) is None:
                continue
            subject = f"the action of agent {agent!r} in slot {slot}"
            if not (self.terminations[agent][slot] or self.truncations[agent][slot]):
                check_action(self.action_spaces[agent], action, subject)
            elif action is not None:
                raise InvalidRequest(f"{subject} must be None, for the agent has finished")

    def _take_actions(self, actions: Any, rows: Any) -> Any:
        return actions[rows] if isinstance(rows, slice) else [actions[row] for row in rows]

    def _take_observations(self, observations: Any, rows: Any) -> Any:
        first, *others = self.observation_spaces.values()
        is_stacked = all(space == first for space in others)
        return take_results(first if is_stacked else Space(), observations, rows)

    def _write_actions(self, message: pb.StepRequest, actions: Any, count: int) -> None:
        self._check_form(actions, count)
        for action in actions:
            ENCODER.value(message.slot_actions.add().action, action)

    def _read(self, batches: list[env_pb.Batch]) -> tuple[Any, ...]:
        agents, rows = join_agents(batches), slots_of(batches)
        # The last entry is for the turn -1.
        names = np.fromiter([*agents, None], object)
        turns = join_tensors([batch.turns for batch in batches])
        self.agent_selection = _updated(self.agent_selection, rows, names[turns])
        self.rewards = {a: _updated(self.rewards[a], rows, own.rewards) for a, own in agents.items()}
        self.terminations = {
            a: _updated(self.terminations[a], rows, own.terminated) for a, own in agents.items()
        }
        self.truncations = {
            a: _updated(self.truncations[a], rows, own.truncated) for a, own in agents.items()
        }
        self.alive = {a: _updated(self.alive[a], rows, own.alive) for a, own in agents.items()}
        counts = [batch.count for batch in batches]
        return as_tuple(join_columns([batch.columns for batch in batches], counts))

    def _started(self, messages: list[Any], slots: Slots) -> tuple[Any, ...]:
        observations, *_, infos = super()._started(messages, slots)
        return observations, infos

    def _finished(self, results: tuple[Any, ...], slots: Sequence[int]) -> Any:
        return [self.agent_selection[slot] is None for slot in slots]


def _updated(earlier: Any, rows: list[int], values: Any) -> Any:
    """A new array, for users keep those of earlier steps."""
    updated = earlier.copy()
    updated[rows] = values
    return updated
