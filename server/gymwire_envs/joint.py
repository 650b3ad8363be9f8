"""A parallel environment seen as one team."""

from collections.abc import Sequence
from typing import Any

from gymnasium import Space
from pettingzoo import ParallelEnv


class JointEnv:
    """Takes a list of actions and gives lists back, in the order of `agents`.

    An agent that is out of the game observes None and earns 0, and its action is ignored.
    Where the environment has no `possible_agents`, the lists grow as agents first appear.

    Args:
        env: A PettingZoo parallel environment, local or remote.

    Attributes:
        agents: The agents, in the order of every list.
        infos: Each agent's info from the last reset or step.
    """

    def __init__(self, env: ParallelEnv[Any, Any, Any]) -> None:
        self.env = env
        self.agents: list[Any] = list(getattr(env, "possible_agents", ()))
        self.infos: list[dict[str, Any]] = []

    @property
    def observation_spaces(self) -> list[Space[Any]]:
        """The observation space of each of `agents`."""
        return [self.env.observation_space(agent) for agent in self.agents]

    @property
    def action_spaces(self) -> list[Space[Any]]:
        """The action space of each of `agents`."""
        return [self.env.action_space(agent) for agent in self.agents]

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> list[Any]:
        """Starts a new episode.

        Args:
            seed: Passed to the environment's `reset`.
            options: Passed to the environment's `reset`.

        Returns:
            An observation for each of `agents`.
        """
        observations, infos = self.env.reset(seed=seed, options=options)
        self._update_agents_and_infos(infos)
        return [observations.get(agent) for agent in self.agents]

    def step(self, actions: Sequence[Any]) -> tuple[list[Any], list[float], bool]:
        """Takes one step.

        Args:
            actions: One action for each of `agents`.

        Returns:
            The observations, the rewards, and whether every agent has finished.

        Raises:
            ValueError: The number of actions is wrong.
        """
        if len(actions) != len(self.agents):
            raise ValueError(f"expected an action for each of {self.agents}, got {len(actions)}")
        live = set(self.env.agents)
        observations, rewards, _, _, infos = self.env.step(
            {agent: action for agent, action in zip(self.agents, actions, strict=True) if agent in live}
        )
        self._update_agents_and_infos(infos)
        return (
            [observations.get(agent) for agent in self.agents],
            [float(rewards.get(agent, 0.0)) for agent in self.agents],
            not self.env.agents,
        )

    def render(self) -> Any:
        """Draws the environment.

        Returns:
            What the environment's `render` returns.
        """
        return self.env.render()

    def close(self) -> None:
        """Closes the environment."""
        self.env.close()  # type: ignore[no-untyped-call]

    def _update_agents_and_infos(self, infos: dict[Any, dict[str, Any]]) -> None:
        self.agents = list(dict.fromkeys([*self.agents, *self.env.agents]))
        self.infos = [infos.get(agent, {}) for agent in self.agents]
