"""Batches behind Gymnasium's `VectorEnv` interface, as `gymnasium.make_vec` gives them."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from gymwire_envs import _checks, _random
from gymwire_envs._dynamics import Array
from gymwire_envs._engine import Infos, consecutive_seeds
from gymwire_envs.batch import make_batch


class BatchVectorEnv(VectorEnv[Any, Any, Any]):
    """Gives the results of a `SyncVectorEnv`, with no loop over environments."""

    env_id: ClassVar[str]

    def __init__(
        self, num_envs: int = 1, *, autoreset_mode: AutoresetMode = AutoresetMode.NEXT_STEP, **env_kwargs: Any
    ) -> None:
        self.num_envs = _checks.integer("num_envs", num_envs, 1)
        self.batch = make_batch(self.env_id, num_envs, autoreset_mode=autoreset_mode, **env_kwargs)
        if self.batch.autoreset_mode is None:
            raise ValueError("autoreset_mode must be an AutoresetMode, got None")
        single = self.batch.view(0)
        self.metadata = {**single.metadata, "autoreset_mode": self.batch.autoreset_mode}
        self.render_mode = single.render_mode
        self.single_observation_space = single.observation_space
        self.single_action_space = single.action_space
        self.observation_space = batch_space(single.observation_space, num_envs)
        self.action_space = batch_space(single.action_space, num_envs)

    def reset(
        self, *, seed: int | Sequence[int | None] | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, Infos]:
        seeds = seed if seed is None or isinstance(seed, Sequence) else consecutive_seeds(seed, self.num_envs)
        if not isinstance(options, dict) or "reset_mask" not in options:
            return self.batch.reset_slots(None, seeds, options)

        mask = options["reset_mask"]
        if not isinstance(mask, np.ndarray) or mask.dtype != np.bool_ or mask.shape != (self.num_envs,):
            raise ValueError(
                f"reset_mask must be an array of {self.num_envs} bools, got {_checks.shown(mask)}"
            )
        if not mask.any():
            raise ValueError("reset_mask must choose at least one environment")
        slots = mask.nonzero()[0]
        if seeds is not None:
            every_seed = _random.checked_seeds(seeds, self.num_envs)
            seeds = [every_seed[slot] for slot in slots]
        self.batch.reset_slots(slots, seeds, options)
        observations, infos = self.batch.observe_slots(None)
        for values in infos.values():
            values[~mask] = 0
        return observations, infos

    def step(self, actions: Any) -> tuple[Any, Array, Array, Array, Infos]:
        self.batch.check_actions(None, actions)
        observations, rewards, terminated, truncated, infos = self.batch.step_slots(None, actions)
        if "final_obs" in infos:
            # The batch gives a dense array. SyncVectorEnv gives objects, with None where no episode ended.
            ended = infos["_final_obs"]
            rows = infos["final_obs"][ended]
            infos["final_obs"] = np.full(self.num_envs, None, object)
            infos["final_obs"][ended] = np.fromiter(
                rows.tolist() if rows.ndim == 1 else rows, object, len(rows)
            )
        return observations, rewards, terminated, truncated, infos

    def observe(self) -> Any:
        """The current observations, without a step."""
        return self.batch.observe_slots(None)[0]

    def render(self) -> tuple[Any, ...]:
        return self.call("render")

    def call(self, name: str, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Call a method of each environment, or read an attribute of each."""
        found = (getattr(self.batch.view(slot), name) for slot in range(self.num_envs))
        return tuple(member(*args, **kwargs) if callable(member) else member for member in found)

    def get_attr(self, name: str) -> tuple[Any, ...]:
        return self.call(name)

    def set_attr(self, name: str, values: Any) -> None:
        """Set an attribute of every environment. A list or tuple must have one value for each."""
        if not isinstance(values, list | tuple):
            values = [values] * self.num_envs
        if len(values) != self.num_envs:
            raise ValueError(f"expected {self.num_envs} values for {name}, got {len(values)}")
        for slot, value in enumerate(values):
            setattr(self.batch.view(slot), name, value)


# A registry entry names its vector class by a string and passes it no id, so each family needs a class.


class TMazeVector(BatchVectorEnv):
    env_id = "gymwire/TMaze-v0"


class GridMazeVector(BatchVectorEnv):
    env_id = "gymwire/GridMaze-v0"


class GoRightVector(BatchVectorEnv):
    env_id = "gymwire/GoRight-v0"


class DoubleGoRightVector(BatchVectorEnv):
    env_id = "gymwire/DoubleGoRight-v0"


class SignalingSoloVector(BatchVectorEnv):
    env_id = "gymwire/SignalingSolo-v0"
