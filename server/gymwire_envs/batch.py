"""Environments as batches whose slots can be stepped, reset, saved and restored in any subset."""

import copy
import dataclasses
from typing import Any

import gymnasium
import pettingzoo
from gymnasium.envs.registration import EnvSpec, load_env_creator
from gymnasium.vector import AutoresetMode

from gymwire_envs import _checks
from gymwire_envs._engine import Batch
from gymwire_envs._registry import BATCHED_ENVS, BATCHED_GAME
from gymwire_envs.custom import CustomEnv

__all__ = ["Batch", "is_batched", "make_batch", "runs_batched"]


def is_batched(env_id: str) -> bool:
    """Whether `make_batch` knows this id."""
    return env_id == BATCHED_GAME or (env_id in gymnasium.registry and runs_batched(gymnasium.spec(env_id)))


def runs_batched(registration: Any) -> bool:
    """Whether `make_batch` takes this entry of Gymnasium's or PettingZoo's registry."""
    is_custom = getattr(registration.entry_point, "func", None) is CustomEnv
    return is_custom or registration.id in BATCHED_ENVS or registration.id == BATCHED_GAME


def make_batch(
    env_id: str | EnvSpec,
    num_slots: int,
    *,
    autoreset_mode: AutoresetMode | None,
    max_episode_steps: int | None = None,
    **env_kwargs: Any,
) -> Batch:
    """Make a batch whose slots each behave as `gymnasium.make(env_id, max_episode_steps, **env_kwargs)` does.

    Args:
        env_id: An id for which `is_batched` is true, or its registration.
        num_slots: The number of environments.
        autoreset_mode: As for a vector environment, or None to reset slots only on request.
        max_episode_steps: The step limit. None means the registered one, and -1 means no limit.
        **env_kwargs: Constructor arguments. Unlike the others, `seed=s` differs by slot: slot i gets s + i.

    Raises:
        ValueError: The id or an argument is invalid.
    """
    if not hasattr(env_id, "entry_point"):
        _checks.one_of("env_id", env_id, [BATCHED_GAME, *filter(is_batched, gymnasium.registry)])
    prototype: Any
    if getattr(env_id, "id", env_id) == BATCHED_GAME:
        prototype = pettingzoo.make("parallel", BATCHED_GAME, **env_kwargs)
    else:
        spec = gymnasium.spec(env_id) if isinstance(env_id, str) else env_id
        creator = spec.entry_point if callable(spec.entry_point) else load_env_creator(str(spec.entry_point))
        env_kwargs = copy.deepcopy(spec.kwargs) | env_kwargs
        prototype = creator(**env_kwargs)
        prototype.spec = dataclasses.replace(
            spec, kwargs=env_kwargs, max_episode_steps=None, order_enforce=False, disable_env_checker=True
        )
        if max_episode_steps is None:
            max_episode_steps = spec.max_episode_steps
    batch: Batch = prototype._batch_class(
        prototype,
        num_slots,
        autoreset_mode=autoreset_mode,
        max_episode_steps=None if max_episode_steps == -1 else max_episode_steps,
        seed=env_kwargs.get("seed"),
    )
    return batch
