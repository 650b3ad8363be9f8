"""Environments that only tests need. Test servers import this module."""

import random
import threading

import gymnasium
import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv, register


class Echo(gymnasium.Env):
    """Gives back, in its info, whatever it was given. Action 3 of the default space raises."""

    def __init__(self, action_space=None, observation_space=None, **arguments):
        self.action_space = action_space or spaces.Discrete(4)
        self.observation_space = observation_space or spaces.Discrete(2)
        self.arguments = arguments
        self.steps = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(seed)
        return self.observation_space.sample(), {"options": options}

    def step(self, action):
        if isinstance(action, int | np.integer) and action == 3:
            raise ZeroDivisionError("action 3 is cursed")
        self.steps += 1
        return self.observation_space.sample(), 0.0, False, False, {"action": action}

    def add(self, first, second=0):
        return first + second + self.steps


class Moody(gymnasium.Env):
    """Its infos change keys and types from step to step, and it writes into one observation buffer."""

    observation_space = spaces.Box(-9, 9, (2,), np.float32)
    action_space = spaces.Discrete(2)

    def __init__(self, unsendable=False):
        self.unsendable = unsendable
        self.buffer = np.zeros(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.normal(size=2), {"fresh": True}

    def step(self, action):
        draw = self.np_random.random
        self.buffer[:] = draw(2)
        choices = {
            "number": [1, 0.5, np.float32(0.25), True][int(draw() * 4)],
            "flag": np.bool_(draw() < 0.5),
            "text": ["é", None, (1, [2.0])][int(draw() * 3)],
            "array": draw((2, 2)).astype(np.float16),
            "nested": {"deep": {"count": int(draw() * 9)}} if draw() < 0.5 else {"other": draw()},
            7: b"seven",
        }
        info = {key: value for key, value in choices.items() if draw() < 0.7}
        if self.unsendable:
            info |= {"lock": threading.Lock(), "fine": 1}
        over = np.bool_(draw() < 0.2)
        return self.buffer.copy() if over else self.buffer, np.float32(action), over, False, info


class GlobalDice(gymnasium.Env):
    """Draws from the process's global generators."""

    observation_space = spaces.Box(0, 1, (2,), np.float64)
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            random.seed(seed)
            np.random.seed(seed)
        return self.step(0)[0], {}

    def step(self, action):
        return np.array([random.random(), np.random.random()]), 0.0, False, False, {}


class Comings(ParallelEnv):
    """Agents with ids of several types and their own spaces, which join and finish at different times."""

    metadata = {"name": "comings", "render_modes": []}  # noqa: RUF012
    render_mode = None
    LIVES = {0: range(3), ("late", 1): range(2, 6), "steady": range(5)}  # noqa: RUF012

    def __init__(self, roster=True):
        if roster:
            self.possible_agents = list(self.LIVES)
        self._spaces = {agent: spaces.Discrete(10 + index) for index, agent in enumerate(self.LIVES)}

    def observation_space(self, agent):
        return self._spaces[agent]

    action_space = observation_space

    def _alive(self):
        return [agent for agent, life in self.LIVES.items() if self.time in life]

    def reset(self, seed=None, options=None):
        self.time = (seed or 0) % 2
        self.agents = self._alive()
        return dict.fromkeys(self.agents, self.time), {agent: {} for agent in self.agents}

    def step(self, actions):
        self.time += 1
        seen = list(dict.fromkeys([*self.agents, *self._alive()]))
        self.agents = self._alive()
        return (
            dict.fromkeys(seen, self.time),
            {agent: int(actions.get(agent, 0)) for agent in seen},
            {agent: agent not in self.agents for agent in seen},
            dict.fromkeys(seen, False),
            {agent: {"secret": str(agent)} for agent in seen},
        )


for kind in (Echo, Moody, GlobalDice):
    gymnasium.register(f"test/{kind.__name__}-v0", kind, disable_env_checker=True)
register("parallel", "test/Comings-v0", Comings)
