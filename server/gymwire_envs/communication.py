"""Discrete messages between the agents of a PettingZoo environment.

An action is one integer vector: the entries for the task, then the tokens of the message.
"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium.spaces import MultiDiscrete
from pettingzoo import AECEnv

from gymwire_envs import _checks
from gymwire_envs._dynamics import Array
from gymwire_envs.delivery import BROADCAST, Broadcast, Targeted, check_agent, make_delivery


@dataclass(frozen=True)
class AgentLayout:
    """What one agent does, says and hears.

    Attributes:
        task_sizes: The number of choices in each task entry of the action.
        message_vocab: The number of tokens that each message entry can hold.
        message_obs_size: How many entries of the observation hold received tokens.

    Raises:
        ValueError: A size is not a positive integer, or `message_obs_size` is negative.
    """

    task_sizes: Sequence[int] = ()
    message_vocab: Sequence[int] = ()
    message_obs_size: int = 0

    def __post_init__(self) -> None:
        for name in ("task_sizes", "message_vocab"):
            sizes = getattr(self, name)
            if not isinstance(sizes, Sequence | np.ndarray):
                raise ValueError(f"{name} must be a list of sizes, got {_checks.shown(sizes)}")
            checked = tuple(_checks.integer(f"each of {name}", size, 1) for size in sizes)
            object.__setattr__(self, name, checked)
        obs_size = _checks.integer("message_obs_size", self.message_obs_size, 0)
        object.__setattr__(self, "message_obs_size", obs_size)

    def action_space(self) -> MultiDiscrete:
        """Builds the space of this agent's actions.

        Returns:
            A space with the task entries first, and then the message entries.
        """
        return MultiDiscrete([*self.task_sizes, *self.message_vocab])


class Communicating:
    """A mixin for environments whose agents talk. Call `declare_communication` in `__init__`."""

    def declare_communication(
        self, layouts: Mapping[Any, AgentLayout], delivery: str | Sequence[Hashable] = BROADCAST
    ) -> None:
        """Declare what the agents can say, and who hears it.

        Args:
            layouts: The layout of each agent.
            delivery: "broadcast" sends each message to every other agent. A list sends it to those agents.

        Raises:
            ValueError: `delivery` is another string, or names an unknown agent.
        """
        if isinstance(delivery, str):
            if delivery != BROADCAST:
                raise ValueError(f'delivery must be "{BROADCAST}" or a list of agents, got {delivery!r}')
            targets = None
        else:
            targets = list(delivery)
            for agent in targets:
                if agent not in layouts:
                    raise ValueError(f"delivery names the unknown agent {agent!r}")
        self._layouts: dict[Any, AgentLayout] = dict(layouts)
        self._targets = targets

    @property
    def delivery(self) -> Broadcast | Targeted:
        """Who hears a message: "broadcast" or a list of agents. Either has `reaches(sender, receiver)`."""
        return make_delivery(self._layouts, self._targets)

    @property
    def active_agents(self) -> list[Any]:
        """The agents that are still playing, in the order of `agents`. It is empty before the first reset.

        A turn-based game keeps a finished agent in `agents` until its last step, with None. This list drops
        it at once. An environment that assigns its own `active_agents` gets that value back instead.
        """
        if "active_agents" in vars(self):
            own: list[Any] = vars(self)["active_agents"]
            return own
        agents = list(getattr(self, "agents", []))
        if not isinstance(self, AECEnv):
            return agents
        return [agent for agent in agents if not (self.terminations[agent] or self.truncations[agent])]

    @active_agents.setter
    def active_agents(self, agents: list[Any]) -> None:
        vars(self)["active_agents"] = agents

    def task_sizes(self, agent: Hashable) -> list[int]:
        """Describes the part of an agent's action that is for its task.

        Args:
            agent: The agent to ask about.

        Returns:
            The number of choices in each task entry.

        Raises:
            ValueError: There is no such agent.
        """
        return list(self._layout(agent).task_sizes)

    def message_vocab(self, agent: Hashable) -> list[int]:
        """Describes the part of an agent's action that is its message.

        Args:
            agent: The agent to ask about.

        Returns:
            The vocabulary size of each message entry. The list is empty for an agent that does not speak.

        Raises:
            ValueError: There is no such agent.
        """
        return list(self._layout(agent).message_vocab)

    def message_obs_size(self, agent: Hashable) -> int:
        """Describes the part of an agent's observation that holds what it has heard.

        Args:
            agent: The agent to ask about.

        Returns:
            The number of entries that hold received tokens.

        Raises:
            ValueError: There is no such agent.
        """
        return self._layout(agent).message_obs_size

    def recipients(self, sender: Hashable) -> list[Any]:
        """Lists the agents that hear a message.

        Args:
            sender: The agent that speaks.

        Returns:
            For a broadcast, every other agent. Otherwise the list of targets as it was given, even if it has
            the sender.

        Raises:
            ValueError: There is no such agent.
        """
        self._layout(sender)  # Raises for an unknown agent.
        if self._targets is None:
            return [agent for agent in self._layouts if agent != sender]
        return list(self._targets)

    def split_action(self, agent: Hashable, action: Any) -> tuple[Array, Array]:
        """Splits an agent's action into its task entries and its message tokens.

        Args:
            agent: The agent that acts.
            action: An integer vector, or a batch of them along leading axes.

        Returns:
            The task entries and the tokens, as int64 arrays.

        Raises:
            ValueError: There is no such agent, or the action does not fit its layout. The message names the
                agent.
        """
        layout = self._layout(agent)
        try:
            return split_action(action, layout)
        except ValueError as error:
            raise ValueError(f"agent {agent!r}: {error}") from None

    def _layout(self, agent: Hashable) -> AgentLayout:
        check_agent(agent, self._layouts)
        return self._layouts[agent]


def split_action(action: Any, layout: AgentLayout) -> tuple[Array, Array]:
    """Split an action into its task entries and its message tokens.

    Args:
        action: An integer vector, or a batch of them along leading axes.
        layout: The layout of the agent that acts.

    Returns:
        The task entries and the tokens, as int64 arrays.

    Raises:
        ValueError: The action has the wrong length or dtype, or an entry is out of range.
    """
    entries = np.asarray(action)
    sizes = [*layout.task_sizes, *layout.message_vocab]
    tasks = len(layout.task_sizes)
    if entries.shape[-1:] != (len(sizes),) or (entries.size and entries.dtype.kind not in "iu"):
        raise ValueError(
            f"an action must be an integer vector of length {len(sizes)}, got {_checks.shown(action)}"
        )
    outside = np.argwhere((entries < 0) | (entries >= sizes))
    if len(outside):
        entry = outside[0][-1]
        name = f"task entry {entry}" if entry < tasks else f"token {entry - tasks}"
        raise ValueError(f"{name} must be from 0 to {sizes[entry] - 1}, got {entries[tuple(outside[0])]}")
    return entries[..., :tasks].astype(np.int64), entries[..., tasks:].astype(np.int64)


def place_message(observation: Array, tokens: Any, offset: int = 0) -> Array:
    """Write message tokens into an observation, in place.

    Args:
        observation: A vector, or a batch of them along leading axes.
        tokens: The tokens, which are written as numbers.
        offset: The index of the first entry to write.

    Returns:
        `observation`.

    Raises:
        ValueError: The tokens do not fit.
    """
    values = np.atleast_1d(np.asarray(tokens, np.float32))
    end = _checks.integer("offset", offset, 0) + values.shape[-1]
    if end > observation.shape[-1]:
        raise ValueError(
            f"tokens from offset {offset} to {end} overrun an observation of {observation.shape[-1]}"
        )
    observation[..., offset:end] = values
    return observation
