"""Pools of many parallel games."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium.vector.utils import batch_space

from gymwire._envs.base import PoolSpec
from gymwire._envs.games import Roster, agents_by_game, write_agent_actions
from gymwire._envs.sending import Sending
from gymwire._envs.vector import as_tuple, count_rows, take_results
from gymwire._remote.call import Addressed
from gymwire._remote.pool import RemotePool
from gymwire.errors import InvalidRequest
from gymwire.v1 import environments_pb2 as env_pb
from gymwire.v1 import service_pb2 as pb
from gymwire.wire.actions import check_batch, take_rows, to_numpy
from gymwire.wire.batches import join_agents, slots_of
from gymwire.wire.spaces import AnySpace


class AsyncParallelVectorEnv(Sending, Roster):
    """Many parallel games, stepped at once. Get one from `make_parallel_vec`.

    Actions and results map each agent to a batch, with one row for each game.

    Attributes:
        alive: For each agent, a mask of the games in which it acts next. Its other rows are ignored in
            actions, and are zero in results unless it has just finished.
        active_agents: For each game, a list of the agents that are still playing in it.
        possible_agents: Every agent that can take part.
        delivery: Who hears a message, if the game declares messages: "broadcast" or a list of agents. Either
            has the method `reaches(sender, receiver)`.
    """

    def __init__(self, pool: RemotePool, pool_spec: PoolSpec) -> None:
        super().__init__(pool, pool_spec)
        self.alive = {agent: np.zeros(self.num_envs, bool) for agent in self.possible_agents}
        self._batched_observations: dict[Any, AnySpace] = {}
        self._batched_actions: dict[Any, AnySpace] = {}
        self._batch_new_spaces({}, {})

    def _take_up_spaces(self, new: env_pb.SlotSpaces, old: env_pb.SlotSpaces) -> None:
        earlier = dict(self.observation_spaces), dict(self.action_spaces)
        super()._take_up_spaces(new, old)
        self._batch_new_spaces(*earlier)

    def _batch_new_spaces(
        self, earlier_observations: dict[Any, Any], earlier_actions: dict[Any, Any]
    ) -> None:
        """A space that has not changed keeps its batched form, which the user may have seeded."""
        for agent, space in self.observation_spaces.items():
            if space is not earlier_observations.get(agent):
                self._batched_observations[agent] = batch_space(space, self.num_envs)
        for agent, space in self.action_spaces.items():
            if space is not earlier_actions.get(agent):
                self._batched_actions[agent] = batch_space(space, self.num_envs)

    @property
    def active_agents(self) -> list[list[Any]]:
        """For each game, the agents that are still playing in it, in the order of `possible_agents`."""
        return agents_by_game(self.alive, self.num_envs)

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

    def observation_space(self, agent: Any) -> AnySpace:
        """Looks up the space of an agent's observations in the whole pool.

        Args:
            agent: The agent to ask about.

        Returns:
            The space of a batch, with one row for each game.

        Raises:
            InvalidRequest: The game has no such agent.
        """
        return self._batched_observations[self._known(agent)]

    def action_space(self, agent: Any) -> AnySpace:
        """Looks up the space of an agent's actions in the whole pool.

        Args:
            agent: The agent to ask about.

        Returns:
            The space of a batch, with one row for each game.

        Raises:
            InvalidRequest: The game has no such agent.
        """
        return self._batched_actions[self._known(agent)]

    def _check_form(self, actions: Any, count: int) -> None:
        _require_mapping(actions)
        for agent, batch in actions.items():
            check_batch(self.action_spaces[self._known(agent)], batch, count, str, values=False)

    def _count_rows(self, actions: Any) -> int | None:
        _require_mapping(actions)
        for agent, batch in actions.items():
            return count_rows(self.action_spaces[self._known(agent)], batch)
        return None

    def _check_actions(self, actions: Any, slots: Sequence[int]) -> None:
        _require_mapping(actions)
        for agent in dict.fromkeys([*map(self._known, actions), *self.alive]):
            self._check_agent(agent, actions, slots)

    def _fits_live_agents(self, actions: Any) -> bool:
        part = self._pool.parts[0]
        # Otherwise the server checks them anyway, before any shard steps.
        if not self._knows_live_agents or part.link.direct is None or len(part.pool.shard_sizes) == 1:
            return False
        try:
            self._check_actions(to_numpy(actions), range(self.num_envs))
        except InvalidRequest:
            return False
        return True

    async def _run(self, calls: list[Addressed]) -> list[Any]:
        if calls[0][1].name in ("step", "reset", "restore", "observe"):
            self._knows_live_agents = False
        return await super()._run(calls)

    def _check_agent(self, agent: Any, actions: Mapping[Any, Any], slots: Sequence[int]) -> None:
        space, rows = self.action_spaces[agent], np.flatnonzero(self.alive[agent][slots])
        if agent in actions:
            check_batch(space, actions[agent], len(slots), str, values=False)
            own = take_rows(space, actions[agent], rows)
            check_batch(
                space, own, len(rows), lambda row: f"the action of {agent!r} in slot {slots[rows[row]]}"
            )
        elif len(rows):
            raise InvalidRequest(f"no action for agent {agent!r}, which is alive in slot {slots[rows[0]]}")

    def _take_actions(self, actions: Any, rows: Any) -> Any:
        return {agent: take_rows(self.action_spaces[agent], batch, rows) for agent, batch in actions.items()}

    def _take_observations(self, observations: Any, rows: Any) -> Any:
        spaces = self.observation_spaces
        return {agent: take_results(spaces[agent], batch, rows) for agent, batch in observations.items()}

    def _write_actions(self, message: pb.StepRequest, actions: Any, count: int) -> None:
        write_agent_actions(message.agent_actions, actions)

    def _read(self, batches: list[env_pb.Batch]) -> tuple[Any, ...]:
        agents = join_agents(batches)
        is_whole = sum(batch.count for batch in batches) == self.num_envs
        self._knows_live_agents |= is_whole
        rows: Any = slice(None) if is_whole else slots_of(batches)
        # New arrays, for users keep the masks of earlier steps.
        self.alive = {agent: mask.copy() for agent, mask in self.alive.items()}
        for agent, columns in agents.items():
            self.alive[agent][rows] = columns.alive
        parts = zip(*map(as_tuple, agents.values()), strict=True)
        return tuple(dict(zip(agents, part, strict=True)) for part in parts)

    def _finished(self, results: tuple[Any, ...], slots: Sequence[int]) -> Any:
        return ~np.any([mask[slots] for mask in self.alive.values()], axis=0)


def _require_mapping(actions: Any) -> None:
    if not isinstance(actions, Mapping):
        raise InvalidRequest(
            f"the actions must be a dict from agent to batch, but are a {type(actions).__name__}"
        )
