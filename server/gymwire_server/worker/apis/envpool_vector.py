"""EnvPool's environments, under the ids "envpool/ID"."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

PREFIX = "envpool/"
# With these, EnvPool answers for only some of its environments at a time, or in another form.
_FIXED_ARGUMENTS = ("batch_size", "env_type", "gym_reset_return_info")
_NO_LIMIT = 2**31 - 1


class EnvPoolVector(VectorEnv[Any, Any, Any]):
    """EnvPool takes a seed only when it is made, so a reset with a seed makes it anew."""

    gymwire_snapshot = "full_replay"

    def __init__(self, task: str, /, num_envs: int = 1, **arguments: Any) -> None:
        self.pool: Any = None
        for name in _FIXED_ARGUMENTS:
            if name in arguments:
                raise ValueError(f"{name} cannot be given: an EnvPool is served whole, in Gymnasium's form")
        if arguments.get("max_episode_steps") == -1:
            arguments["max_episode_steps"] = _NO_LIMIT
        self._task, self._arguments, self.num_envs = task, arguments, num_envs
        self.pool = self._make()
        self.metadata = {"render_modes": ["rgb_array"], "autoreset_mode": AutoresetMode.NEXT_STEP}
        self.render_mode = arguments.get("render_mode")
        self.single_observation_space = self.pool.observation_space
        self.single_action_space = self.pool.action_space
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)

    def _make(self, **overrides: Any) -> Any:
        import envpool

        return envpool.make_gymnasium(self._task, num_envs=self.num_envs, **self._arguments | overrides)

    def reset(self, *, seed: int | Sequence[int] | None = None, options: dict[str, Any] | None = None) -> Any:
        if options:
            raise ValueError("an EnvPool is reset whole, and takes no options")
        if seed is not None:
            old, self.pool = self.pool, self._make(seed=seed)
            old.close()
        return self.pool.reset()

    def step(self, actions: Any) -> Any:
        return self.pool.step(np.asarray(actions) if isinstance(actions, list | tuple) else actions)

    def render(self) -> Any:
        return tuple(self.pool.render(env_ids=list(range(self.num_envs))))

    def close_extras(self, **kwargs: Any) -> None:
        if self.pool is not None:
            self.pool.close()


def register_all() -> None:
    """Raises ImportError if EnvPool is not installed."""
    from envpool.registration import registry

    for task, (*_, defaults) in registry.specs.items():
        gymnasium.register(
            # Gymnasium allows one slash in an id.
            PREFIX + task.replace("/", "."),
            vector_entry_point=functools.partial(EnvPoolVector, task),
            max_episode_steps=defaults.get("max_episode_steps"),
            reward_threshold=defaults.get("reward_threshold"),
        )
