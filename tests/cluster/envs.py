"""Environments that show whether an operation ran twice, or not at all."""

import os
import time

import gymnasium
import numpy as np
from gymnasium import spaces


class Tally(gymnasium.Env):
    """Observes its step count, the sum of its actions and a random number. Action 9 raises."""

    action_space = spaces.Discrete(10)

    def __init__(self, nap=0.0, width=3, ballast=0):
        self.observation_space = spaces.Box(-np.inf, np.inf, (width,), np.float64)
        self.nap, self.steps, self.total, self.resets = nap, 0, 0, 0
        self.ballast = np.random.default_rng(0).bytes(ballast)

    def _observe(self):
        return np.resize([self.steps, self.total, self.np_random.random()], self.observation_space.shape)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.resets += 1
        return self._observe(), {"resets": self.resets}

    def step(self, action):
        if action == 9:
            raise ZeroDivisionError("action 9 is cursed")
        time.sleep(self.nap)
        self.steps, self.total = self.steps + 1, self.total + int(action)
        return self._observe(), float(action), bool(self.np_random.random() < 0.1), False, {}

    def add(self, amount):
        self.total += amount
        return self.total

    def swallow(self, data):
        self.total += len(data)
        return data


class Restless(Tally):
    """No replay of it comes out the same."""

    def _observe(self):
        return np.array([self.steps, self.total, int.from_bytes(os.urandom(6), "big")], float)


for kind in (Tally, Restless):
    gymnasium.register(f"cluster/{kind.__name__}-v0", kind, disable_env_checker=True)
