"""Environments for the ecosystem's tests. Their server imports this module."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Doors(gymnasium.Env):
    """One door of five pays, and another is locked: trying that one raises."""

    action_space = spaces.Discrete(5)

    def __init__(self, layout="dict", prize=1.0):
        parts = {"paying": spaces.Discrete(5), "noise": spaces.Box(0, 1, (2,), np.float32)}
        self.observation_space = spaces.Dict(parts) if layout == "dict" else spaces.Tuple(parts.values())
        self.layout, self.prize, self.knocks = layout, prize, 0

    def _draw(self):
        self.paying, self.locked = self.np_random.choice(5, 2, replace=False).tolist()
        parts = {"paying": self.paying, "noise": self.np_random.random(2, np.float32)}
        return parts if self.layout == "dict" else tuple(parts.values())

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self._draw(), {"options": options}

    def step(self, action):
        if action == self.locked:
            raise PermissionError("that door is locked")
        found = bool(action == self.paying)
        return self._draw(), self.prize * found, found, False, {"is_success": found}

    def action_masks(self):
        return np.arange(5) != self.locked

    def knock(self, times=1):
        self.knocks += times
        return self.knocks


class Tagged(gymnasium.Wrapper):
    """A wrapper that the server offers by name."""


gymnasium.register("test/Doors-v0", Doors, max_episode_steps=4, disable_env_checker=True)
