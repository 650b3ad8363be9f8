"""Rewards as arrays. An environment with a `reward_space`, as in MO-Gymnasium, may give vectors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from gymwire.wire.tensors import Array


def reward_space_of(env: Any) -> spaces.Box | None:
    try:
        space = env.get_wrapper_attr("reward_space")
    except AttributeError:
        return None
    return space if isinstance(space, spaces.Box) else None


def no_reward_like(reward: Any) -> Any:
    """The reward of a step that only resets, in an environment whose last reward was this."""
    if isinstance(reward, np.ndarray | list | tuple) and np.size(reward) > 1:
        return np.zeros_like(reward)
    return 0.0


def stack_rewards(rewards: Sequence[Any], space: spaces.Box | None) -> Array:
    """One row for each reward: float64 numbers, or vectors in the dtype of `space`."""
    # A wrapper may turn vectors into numbers, and leave the reward_space as it is.
    if space is None or (space.shape != (1,) and not any(map(np.ndim, rewards))):
        return _stack_numbers(rewards)
    stacked = np.zeros((len(rewards), *space.shape), space.dtype)
    for row, reward in enumerate(rewards):
        fits_as_number = np.ndim(reward) == 0 and (reward == 0 or space.shape == (1,))
        if np.shape(reward) != space.shape and not fits_as_number:
            raise ValueError(
                f"expected a reward of shape {space.shape}, as in reward_space, but got {_describe(reward)}"
            )
        stacked[row] = reward
    return stacked


def _stack_numbers(rewards: Sequence[Any]) -> Array:
    try:
        return np.fromiter(rewards, np.float64, len(rewards))
    except (TypeError, ValueError):
        return np.array([_as_number(reward) for reward in rewards], np.float64)


def _as_number(reward: Any) -> float:
    array = np.asarray(reward)
    if array.size == 1 and array.dtype.kind in "biuf":
        return float(array.item())
    advice = ". For vector rewards, give the environment a reward_space" if array.size > 1 else ""
    raise ValueError(f"expected a reward that is one number, but got {_describe(reward)}{advice}")


def _describe(reward: Any) -> str:
    return f"one of shape {np.shape(reward)}" if np.ndim(reward) else f"{reward!r:.80}"
