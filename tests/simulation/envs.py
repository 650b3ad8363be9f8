"""Environments in which any step that is lost or repeated shows in all later results."""

import time

import gymnasium
import numpy as np
from gymnasium import spaces


class Copied(gymnasium.Env):
    # Declared, since a trial needs a real process.
    gymwire_snapshot = "copy"
    observation_space = spaces.Box(-np.inf, np.inf, (3,), np.float64)

    def __init__(self, seconds=0.0):
        self.action_space = spaces.Discrete(3)
        self.seconds, self.steps, self.total = seconds, 0, 0

    def _observe(self):
        return np.array([self.steps, self.total, self.np_random.random()])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self._observe(), {}

    def step(self, action):
        self.steps += 1
        # Simulated time. It brings checkpoints on, and the worker can die here, in the middle of the step.
        time.sleep(self.seconds)
        self.total += int(action)
        return self._observe(), float(action), bool(self.np_random.random() < 0.1), False, {}

    def add(self, amount):
        self.total += amount
        return self.total


class Replayed(Copied):
    gymwire_snapshot = "full_replay"


for kind in (Copied, Replayed):
    gymnasium.register(f"simulation/{kind.__name__}-v0", kind, disable_env_checker=True)
