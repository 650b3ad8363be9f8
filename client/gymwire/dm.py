"""A remote environment as a `dm_env.Environment`. It needs the extra `dm`."""

from __future__ import annotations

from typing import Any, NamedTuple

import dm_env
import numpy as np
from dm_env import specs
from gymnasium import spaces

import gymwire
from gymwire.wire.spaces import AnySpace

__all__ = ["Environment", "Snapshot", "make"]


def make(env_id: Any, *, seed: int | None = None, **kwargs: Any) -> Environment:
    """Makes one environment on a server, with the interface of `dm_env`.

    Args:
        env_id: An id that the server has. An embedded server also takes a class.
        seed: The seed of the first episode.
        **kwargs: The other arguments of `gymwire.make`, including those for the environment's constructor.

    Returns:
        The environment.

    Raises:
        InvalidRequest: The id or an argument is invalid, or a space has no counterpart among dm_env's specs.
        GymwireError: Any other error of `gymwire.make`.
    """
    env = gymwire.make(env_id, **kwargs)
    try:
        return Environment(env, seed=seed)
    except BaseException:
        env.close()
        raise


class Snapshot(NamedTuple):
    """What `Environment.snapshot` saves.

    Attributes:
        remote: The `gymwire.Snapshot` of the remote environment.
        needs_reset: Whether the next step starts a new episode.
        seed: The seed of the first episode, if that had not started yet.
        info: The info of the latest time step.
    """

    remote: Any
    needs_reset: bool
    seed: int | None
    info: dict[str, Any]


class Environment(dm_env.Environment):
    """A remote Gymnasium environment behind the interface of `dm_env`.

    A termination has the discount 0, and a truncation has the discount 1. A step after the last one starts a
    new episode.

    Args:
        env: An environment from `gymwire.make` or `Client.make`. It may be inside wrappers.
        seed: The seed of the first episode.

    Attributes:
        env: The Gymnasium environment, with its attributes.
        info: The info of the latest time step, for which dm_env has no place.

    Raises:
        InvalidRequest: One of its spaces has no counterpart among dm_env's specs.
    """

    def __init__(self, env: Any, *, seed: int | None = None) -> None:
        self.env, self._seed = env, seed
        self.info: dict[str, Any] = {}
        self._needs_reset = True
        try:
            self._reward_space = env.get_wrapper_attr("reward_space")
        except AttributeError:
            self._reward_space = None
        self.observation_spec()
        self.action_spec()

    def reset(self) -> dm_env.TimeStep:
        """Starts a new episode.

        Returns:
            The first time step, which has no reward and no discount.

        Raises:
            GymwireError: Any error of `RemoteEnv.reset`.
        """
        observation, self.info = self.env.reset(seed=self._seed)
        self._seed, self._needs_reset = None, False
        return dm_env.restart(_as_arrays(self.env.observation_space, observation))

    def step(self, action: Any) -> dm_env.TimeStep:
        """Takes one step. If no episode is under way, it starts one and ignores the action.

        Args:
            action: An action that fits `action_spec()`.

        Returns:
            The next time step.

        Raises:
            GymwireError: Any error of `RemoteEnv.step`.
        """
        if self._needs_reset:
            return self.reset()
        observation, reward, terminated, truncated, self.info = self.env.step(
            _as_action(self.env.action_space, action)
        )
        self._needs_reset = bool(terminated or truncated)
        return dm_env.TimeStep(
            step_type=dm_env.StepType.LAST if self._needs_reset else dm_env.StepType.MID,
            reward=np.asarray(reward, self.reward_spec().dtype)[()],
            discount=0.0 if terminated else 1.0,
            observation=_as_arrays(self.env.observation_space, observation),
        )

    def snapshot(self, **options: Any) -> Snapshot:
        """Saves the exact state of the remote environment. Wrappers on this machine are not saved.

        Args:
            **options: The arguments of `RemoteEnv.snapshot`, such as `keep="server"`.

        Returns:
            The state, for `restore`.

        Raises:
            SnapshotError: The state cannot be saved exactly.
        """
        remote = self.env.unwrapped.snapshot(**options)
        return Snapshot(remote, self._needs_reset, self._seed, self.info)

    def restore(self, snapshot: Snapshot) -> None:
        """Goes back to a saved state.

        Args:
            snapshot: What `snapshot` returned.

        Raises:
            SnapshotError: It does not fit this environment, or cannot be restored exactly.
        """
        self.env.unwrapped.restore(snapshot.remote)
        self._needs_reset, self._seed, self.info = snapshot.needs_reset, snapshot.seed, snapshot.info

    def observation_spec(self) -> Any:
        """Describes the observations.

        Returns:
            An array spec, or nested dicts and tuples of them.
        """
        return _spec_of(self.env.observation_space, "observation")

    def action_spec(self) -> Any:
        """Describes the actions.

        Returns:
            An array spec, or nested dicts and tuples of them.
        """
        return _spec_of(self.env.action_space, "action")

    def reward_spec(self) -> Any:
        """Describes the rewards.

        Returns:
            The spec of one float64; or, if the environment has a `reward_space`, of an array with its shape
            and dtype.
        """
        if self._reward_space is None:
            return specs.Array((), np.float64, "reward")
        return specs.Array(self._reward_space.shape, self._reward_space.dtype, "reward")

    def close(self) -> None:
        """Frees the environment on the server."""
        self.env.close()


def _spec_of(space: AnySpace, name: str) -> Any:
    if isinstance(space, spaces.Box):
        return specs.BoundedArray(space.shape, space.dtype, space.low, space.high, name)
    if isinstance(space, spaces.Discrete):
        if space.start == 0:
            return specs.DiscreteArray(int(space.n), space.dtype, name)
        return specs.BoundedArray((), space.dtype, space.start, space.start + space.n - 1, name)
    if isinstance(space, spaces.MultiDiscrete):
        return specs.BoundedArray(space.shape, space.dtype, space.start, space.start + space.nvec - 1, name)
    if isinstance(space, spaces.MultiBinary):
        return specs.BoundedArray(space.shape, space.dtype, 0, 1, name)
    if isinstance(space, spaces.Text):
        return specs.StringArray((), name=name)
    if isinstance(space, spaces.Dict):
        return {key: _spec_of(part, f"{name}/{key}") for key, part in space.spaces.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_spec_of(part, f"{name}/{index}") for index, part in enumerate(space.spaces))
    raise gymwire.InvalidRequest(f"dm_env has no spec for the {name} space {space}")


def _as_arrays(space: AnySpace, value: Any) -> Any:
    """dm_env wants exactly its specs' dtypes and structure."""
    if isinstance(space, spaces.Dict):
        return {key: _as_arrays(part, value[key]) for key, part in space.spaces.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_as_arrays(part, item) for part, item in zip(space.spaces, value, strict=True))
    return np.asarray(value, object if isinstance(space, spaces.Text) else space.dtype)


def _as_action(space: AnySpace, action: Any) -> Any:
    """Environments use a discrete action as a key, which an array of no axes cannot be."""
    if isinstance(space, spaces.Dict) and isinstance(action, dict):
        return {key: _as_action(space.spaces.get(key, space), item) for key, item in action.items()}
    if isinstance(space, spaces.Tuple) and isinstance(action, tuple | list) and len(action) == len(space):
        return tuple(map(_as_action, space.spaces, action))
    if isinstance(space, spaces.Discrete | spaces.Text) and isinstance(action, np.ndarray):
        return action[()]
    return action
