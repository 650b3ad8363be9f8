"""Environments with the faults that `gymwire check` must find, and text that a terminal must not obey."""

import os
import threading
import time

import gymnasium
import numpy as np
import pettingzoo
from gymnasium import spaces

from tests.support.envs import Comings

HOSTILE = "[bold red]x[/] \x1b]0;title\x07\x1b[2J"


class Faulty(gymnasium.Env):
    """Counts its steps. Its fault first shows at step 5, or at a reset with no seed."""

    observation_space = spaces.Dict(place=spaces.Box(-np.inf, np.inf, (3,), np.float64))
    action_space = spaces.Discrete(2)

    def __init__(self, fault=None):
        self.fault, self.steps, self.total, self.offset = fault, 0, 0, 0.0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = self.total = 0
        if self.fault == "reset":
            self.offset = np.random.default_rng(seed).random()
        return {"place": np.array([0, self.offset, 0.0])}, {}

    def step(self, action):
        self.steps += 1
        self.total += 1 + int(action)
        fault = self.fault if self.steps >= 5 else None
        if fault == "raise":
            raise ZeroDivisionError(HOSTILE)
        place = np.array([self.steps, self.total, int(time.time()) if fault == "clock" else 0.0])
        reward = float(int.from_bytes(os.urandom(6), "big")) if fault == "entropy" else 1.0
        info = {"lock": threading.Lock()} if fault == "lock" else {}
        if fault == "timer":
            info["now"] = time.time()
        return {"place": place}, reward, False, False, info


class Forgetful(Faulty):
    """Its snapshots leave out the total."""

    gymwire_snapshot = True

    def clone_state(self):
        return {"steps": self.steps}

    def restore_state(self, state):
        self.steps = state["steps"]


class Lottery(Comings):
    def step(self, actions):
        observations, rewards, *rest = super().step(actions)
        if self.time == 2:
            rewards["steady"] = int.from_bytes(os.urandom(6), "big")
        return observations, rewards, *rest


class Loud(gymnasium.Env):
    """Twelve actions from 5 on, each of which pays its own value."""

    metadata = {"render_modes": ["ansi", HOSTILE], "render_fps": 1}  # noqa: RUF012
    observation_space = spaces.Discrete(2)
    action_space = spaces.Discrete(12, start=5)

    def __init__(self, render_mode=None, **arguments):
        self.render_mode = render_mode

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 1, float(action), False, False, {}

    def render(self):
        return f"\x1b[41mred\x1b[0m {HOSTILE}"


class Sleepy(Loud):
    def step(self, action):
        time.sleep(0.02)
        return super().step(action)


class Showy(Loud):
    """Names the attributes that a player is to see."""

    motto = HOSTILE

    def __init__(self, shown=(), render_mode=None):
        super().__init__(render_mode)
        self.metadata = {**self.metadata, "play_attributes": shown}


for kind in (Faulty, Forgetful, Loud, Sleepy, Showy):
    gymnasium.register(f"cli/{kind.__name__}-v0", kind, disable_env_checker=True)
pettingzoo.register("parallel", "cli/Lottery-v0", Lottery)


class TwoGoals(Faulty):
    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, np.array([1.0, 2.0]), *rest


gymnasium.register("cli/TwoGoals-v0", TwoGoals, disable_env_checker=True)
