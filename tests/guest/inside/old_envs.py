"""Environments for a guest, in the style of whichever Gym it has."""

import enum
import os
import random
import signal
import sys
import time

import numpy as np

try:
    import gymnasium as gym
except ImportError:
    import gym


class Engine:
    def __init__(self):
        self.turns = 0


ENGINE = Engine()


class Mode(str, enum.Enum):
    EASY = "easy"


class Odd(gym.Space):
    def sample(self):
        return "odd"

    def contains(self, x):
        return x == "odd"


class Old(gym.Env):
    """Has the interface of gym 0.21. Its action says what to do."""

    metadata = {"render.modes": ["ansi"], "video.frames_per_second": 7}  # noqa: RUF012
    steps_of_all = 0
    mode = Mode.EASY

    def __init__(self, draws=False, may_hang=False):
        self.draws, self.may_hang, self.notes = draws, may_hang, []
        self.random = np.random.RandomState(np.random.SeedSequence().generate_state(1))
        self.action_space = gym.spaces.Discrete(11)
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (2,), np.float64)

    def seed(self, seed=None):
        self.random = np.random.RandomState(seed)

    def reset(self):
        return np.zeros(2)

    def step(self, action):
        if action == 1:
            print("noise")
            sys.stdout.flush()
            os.write(1, b"\0\xff" * 100)
        elif action == 2:
            raise KeyError("cursed")
        elif action == 3 and self.may_hang:
            time.sleep(600)
        elif action == 4:
            os.kill(os.getpid(), signal.SIGSEGV)
        elif action == 5:
            Old.steps_of_all += 1
        elif action == 6:
            with open("saved.txt", "a") as file:
                file.write(".")
        elif action == 7:
            child = os.fork()
            if child:
                os.waitpid(child, 0)
        elif action == 8:
            self.action_space = gym.spaces.Discrete(12)
        elif action == 9:
            ENGINE.turns += 1
        elif action == 10:
            time.sleep(0.2)
        drawn = np.random.normal() + random.gauss(0, 1) if self.draws else 0.0
        return np.array([self.random.rand(), drawn]), 1, False, {"helper": self.random, "level": np.int32(3)}

    def render(self, mode="human"):
        return mode

    def pid(self):
        return os.getpid()


class ManySpaces(Old):
    def __init__(self):
        super().__init__()
        parts = [gym.spaces.MultiDiscrete([2, 3]), gym.spaces.MultiBinary(4), Odd()]
        self.action_space = gym.spaces.Tuple(parts)
        self.observation_space = gym.spaces.Dict({"picture": gym.spaces.Box(0, 255, (2, 2), np.uint8)})


def make_old():
    return Old()


class Clocked(gym.Env):
    """What it has read from the clock first shows in a step."""

    observation_space, action_space = gym.spaces.Discrete(1), gym.spaces.Discrete(1)

    def __init__(self):
        self.reward = float(time.time_ns() % 1_000_003)

    def reset(self):
        return 0

    def step(self, action):
        return 0, self.reward, False, {}
