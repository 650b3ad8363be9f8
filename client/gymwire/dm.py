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
    """Takes the arguments of `gymwire.make`. `seed` is for the first episode."""
    env = gymwire.make(env_id, **kwargs)
    try:
        return Environment(env, seed=seed)
    except BaseException:
        env.close()
        raise


class Snapshot(NamedTuple):
    """A snapshot of the remote environment, and what `Environment` keeps beside it."""

    remote: Any
    needs_reset: bool
    seed: int | None
    info: dict[str, Any]


class Environment(dm_env.Environment):
    """A termination has the discount 0, and a truncation 1. A step after the last one starts a new episode.

    Args:
        env: From `gymwire.make` or `Client.make`. It may be inside wrappers.
        seed: For the first episode.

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
        observation, self.info = self.env.reset(seed=self._seed)
        self._seed, self._needs_reset = None, False
        return dm_env.restart(_as_arrays(self.env.observation_space, observation))

    def step(self, action: Any) -> dm_env.TimeStep:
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
        """Takes the arguments of `RemoteEnv.snapshot`."""
        remote = self.env.unwrapped.snapshot(**options)
        return Snapshot(remote, self._needs_reset, self._seed, self.info)

    def restore(self, snapshot: Snapshot) -> None:
        self.env.unwrapped.restore(snapshot.remote)
        self._needs_reset, self._seed, self.info = snapshot.needs_reset, snapshot.seed, snapshot.info

    def observation_spec(self) -> Any:
        return _spec_of(self.env.observation_space, "observation")

    def action_spec(self) -> Any:
        return _spec_of(self.env.action_space, "action")

    def reward_spec(self) -> Any:
        if self._reward_space is None:
            return specs.Array((), np.float64, "reward")
        return specs.Array(self._reward_space.shape, self._reward_space.dtype, "reward")

    def close(self) -> None:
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
