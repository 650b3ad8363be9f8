"""Environments that do what only some do. The servers of these tests import this module."""

import os
import types
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv
from pettingzoo import register as register_game
from pettingzoo.classic.tictactoe.tictactoe import raw_env as TicTacToe


class Levels(gymnasium.Env):
    """The option "size" chooses both spaces. Action 0 ends the episode, and action 1 adds an action."""

    gymwire_snapshot = "copy"

    def __init__(self, in_place=False):
        self.in_place = in_place
        self.observation_space, self.action_space = spaces.Box(0, 9, (2,)), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        size = (options or {}).get("size", seed or 2)
        self.observation_space, self.action_space = spaces.Box(0, 9, (size,)), spaces.Discrete(size)
        return np.zeros(size, np.float32), {}

    def step(self, action):
        if action == 1 and self.in_place:
            self.action_space.n += 1
        elif action == 1:
            self.action_space = spaces.Discrete(self.action_space.n + 1)
        return np.full(self.observation_space.shape, action, np.float32), 0.0, bool(action == 0), False, {}


class Tools(gymnasium.Env):
    """The options of a reset are the keys of its actions, and their sizes."""

    gymwire_snapshot = "copy"
    observation_space = spaces.Discrete(9)

    def __init__(self):
        self.action_space = spaces.Dict(move=spaces.Discrete(5))

    def reset(self, *, seed=None, options=None):
        if options:
            self.action_space = spaces.Dict({name: spaces.Discrete(size) for name, size in options.items()})
        return 0, {}

    def step(self, action):
        return len(action), 0.0, False, False, {}


class Countdown(gymnasium.Env):
    """An episode takes one step more than its seed. Rewards are as the constructor is told."""

    gymwire_snapshot = "copy"
    observation_space, action_space = spaces.Discrete(99), spaces.Discrete(2)

    def __init__(self, goals=0, reward=None):
        self.left, self.length, self.goals, self.reward = 0, 1, goals, reward
        if goals:
            self.reward_space = spaces.Box(-9, 9, (goals,))

    def reset(self, *, seed=None, options=None):
        self.left = self.length = self.length if seed is None else seed + 1
        return self.left, {}

    def step(self, action):
        self.left -= 1
        reward = np.arange(self.goals, dtype=np.float32) + action if self.goals else float(action)
        return self.left, reward if self.reward is None else self.reward, self.left == 0, False, {}


class Unsampled(gymnasium.Space):
    def contains(self, x):
        return True


class Mistaken(gymnasium.Env):
    gymwire_snapshot = "copy"
    observation_space, action_space = spaces.Discrete(2), spaces.Discrete(2)

    def __init__(self, mistake):
        self.mistake = mistake
        if mistake == "space":
            self.action_space = Unsampled()

    def reset(self, *, seed=None, options=None):
        return {"no reset": None, "old reset": 0}.get(self.mistake, (0, {}))

    def step(self, action):
        return (0, 0.0, False, {}) if self.mistake == "old step" else (0, 0.0, False, False, {})


CONFIG = {"level": 1}


class Nested(Countdown):
    gymwire_shared = ("dataset",)
    table = {"shared": 1}  # noqa: RUF012

    def __init__(self):
        super().__init__()
        self.inner = types.SimpleNamespace(numbers=[1], _secret=7, folder=Path("."), path=None)
        self.config, self.dataset, self.note, self.weights = CONFIG, np.ones(2), "{0._shape}", np.ones(2)

    @property
    def library(self):
        return os


class GrowingGame(ParallelEnv):
    metadata = {"name": "growing"}  # noqa: RUF012
    possible_agents = ["a", "b"]  # noqa: RUF012
    size = 2

    def __init__(self, grows_actions=True):
        self.grows_actions = grows_actions

    def observation_space(self, agent):
        return spaces.Box(0, 1, (self.size,))

    def action_space(self, agent):
        return spaces.Discrete(self.size if self.grows_actions else 2)

    def reset(self, seed=None, options=None):
        self.size, self.agents = (options or {}).get("size", 2), list(self.possible_agents)
        return {agent: np.zeros(self.size, np.float32) for agent in self.agents}, {
            agent: {} for agent in self.agents
        }


for kind in (Levels, Tools, Countdown, Nested):
    gymnasium.register(f"like/{kind.__name__}-v0", kind, disable_env_checker=True)
gymnasium.register("like/Mistaken-v0", Mistaken)
register_game("parallel", "like/Growing-v0", GrowingGame)
register_game("aec", "like/TicTacToe-v0", TicTacToe)
