import gymnasium
import numpy as np

from tests.snapshots.envs import Walk


class Noisy(Walk):
    """Its state is mostly noise, which only another state with the same `noise_seed` can compress."""

    def __init__(self, size):
        super().__init__()
        self.size, self.noise = size, b""

    def reset(self, *, seed=None, options=None):
        self.noise = np.random.default_rng((options or {}).get("noise_seed", 0)).bytes(self.size)
        return super().reset(seed=seed)


gymnasium.register("archived/Noisy-v0", Noisy, disable_env_checker=True)
