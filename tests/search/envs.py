"""Environments whose states can be reached in several ways. Test servers import this module."""

import asyncio
import os
import random
import zlib
from dataclasses import dataclass
from random import choice

import gymnasium
import numpy as np
import pettingzoo
from gymnasium import spaces
from gymnasium.envs.classic_control import CartPoleEnv
from gymnasium.envs.toy_text.frozen_lake import generate_random_map
from numpy.random import default_rng

from gymwire_server import register_adapter
from tests.snapshots.envs import Adapted, EngineAdapter


class Grid(gymnasium.Env):
    """Moves commute. Its place and its name are made anew at each, so no two paths share those objects."""

    def __init__(self, size=9, names=("here", "there")):
        self.observation_space, self.action_space = spaces.MultiDiscrete([size, size]), spaces.Discrete(4)
        self.size, self.names = size, names

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = self.home = (self.size // 2, self.size // 2)
        self.label = self.names[0]
        return np.array(self.place), {}

    def step(self, action):
        across, down = [(1, 0), (-1, 0), (0, 1), (0, -1)][action]
        self.place = ((self.place[0] + across) % self.size, (self.place[1] + down) % self.size)
        self.label = "".join(list(self.names[self.place != self.home]))
        return np.array(self.place), self.reward(), False, False, {}

    def reward(self):
        return float(self.place[0])


class WaitingGrid(Grid):
    async def step(self, action):
        await asyncio.sleep(0.001)
        return super().step(action)


class FragileGrid(Grid):
    """It raises in its last column, and ends its process in its first."""

    def reward(self):
        if self.place[0] == self.size - 1:
            raise ArithmeticError("the edge")
        if self.place[0] == 0:
            os._exit(1)
        return 0.0


class Narrowing(Grid):
    """Each move to the right takes one action away."""

    def step(self, action):
        if action == 0:
            self.action_space = spaces.Discrete(self.action_space.n - 1)
        return super().step(action)


class Aliased(Grid):
    """After one move it holds one list twice, and after any other two equal lists."""

    def reset(self, *, seed=None, options=None):
        self.first = self.second = None
        return super().reset(seed=seed)

    def step(self, action):
        if self.first is None:
            self.first = []
            self.second = self.first if action == 0 else []
        else:
            self.first.append(1)
        return np.array(self.place), float(len(self.second)), False, False, {}


class Stretching(Grid):
    """It holds a part of its space, and changes the space through that."""

    def __init__(self):
        super().__init__()
        self.sizes = self.observation_space.nvec

    def reward(self):
        self.sizes += 1
        return float(self.observation_space.nvec[0])


class Growing(Grid):
    """It changes its space in place."""

    def reward(self):
        self.observation_space.nvec[0] += 1
        return float(self.observation_space.nvec[0])


class Replacing(Grid):
    """It holds the table of its space, and replaces a part through that."""

    def __init__(self):
        super().__init__()
        self.observation_space = spaces.Dict({"place": spaces.Discrete(1)})
        self.subspaces = self.observation_space.spaces

    def reward(self):
        self.subspaces["place"] = spaces.Discrete(self.subspaces["place"].n + 1)
        return float(self.observation_space["place"].n)


class Picking(Grid):
    """It picks one of two equal cards, and later pays if that was the first."""

    def __init__(self, kind="tuple"):
        super().__init__()
        make = Door if kind == "door" else lambda rank: tuple([rank])  # noqa: C409
        self.cards, self.picked = [make(1), make(1)], None

    def step(self, action):
        reward = float(self.picked is self.cards[0])
        self.picked = self.cards[action]
        return np.array(self.place), reward, False, False, {}


@dataclass(frozen=True, eq=False)
class Door:
    rank: int


class OwnGenerator(Grid):
    def reward(self):
        return self.np_random.random()


class ViaModule(Grid):
    def reward(self):
        return random.random()


class ViaName(Grid):
    def reward(self):
        return float(choice(range(10**9)))


class ViaNumpy(Grid):
    def reward(self):
        return np.random.rand()


class ViaAlias(Grid):
    def reward(self):
        arrays = np
        return arrays.random.rand()


class ViaImport(Grid):
    def reward(self):
        import random as chance

        return chance.random()


class ViaAttribute(Grid):
    def __init__(self):
        super().__init__()
        self.draw = np.random.rand

    def reward(self):
        return self.draw()


class ViaSpace(Grid):
    def reward(self):
        return float(spaces.Discrete(10**9).sample())


class ViaMap(Grid):
    def reward(self):
        return float(zlib.crc32("".join(generate_random_map(8)).encode()))


class ViaInnerEnv(Grid):
    def __init__(self):
        super().__init__()
        self.inner = CartPoleEnv()

    def reward(self):
        return float(self.inner.reset()[0][0])


class ViaLaterReset(Grid):
    def reset(self, *, seed=None, options=None):
        self.luck = 0.0 if seed is not None else default_rng().random()
        return super().reset(seed=seed)

    def reward(self):
        return self.luck


class ViaUnseededGenerator(OwnGenerator):
    def reset(self, *, seed=None, options=None):
        return super().reset()


class Scaled(Adapted):
    """Its `scale` changes only how it is seen."""

    def __init__(self, scale=1):
        super().__init__()
        self.scale = scale

    def observe(self):
        return self.scale * super().observe()


class ScaledAdapter(EngineAdapter):
    neutral_arguments = {"scale": ("scale",)}  # noqa: RUF012

    def observe(self, env):
        return env.observe()


class Uneven(pettingzoo.AECEnv):
    """Its two agents see different things."""

    metadata = {"name": "uneven"}  # noqa: RUF012
    possible_agents = ("caller", "counter")

    def observation_space(self, agent):
        return spaces.Text(8) if agent == "caller" else spaces.Discrete(99)

    def action_space(self, agent):
        return spaces.Discrete(2 if agent == "caller" else 5)

    def reset(self, seed=None, options=None):
        self.agents, self.agent_selection, self.total = list(self.possible_agents), "caller", 0
        self.rewards, self._cumulative_rewards = dict.fromkeys(self.agents, 0), dict.fromkeys(self.agents, 0)
        self.terminations, self.truncations = (
            dict.fromkeys(self.agents, False),
            dict.fromkeys(self.agents, False),
        )
        self.infos = {agent: {} for agent in self.agents}

    def observe(self, agent):
        return f"at{self.total}" if agent == "caller" else self.total

    def step(self, action):
        self.total += int(action)
        self.agent_selection = "counter" if self.agent_selection == "caller" else "caller"


DRAWING = (ViaModule, ViaName, ViaNumpy, ViaAlias, ViaImport, ViaAttribute, ViaSpace, ViaLaterReset)
DRAWING += (ViaUnseededGenerator, ViaMap, ViaInnerEnv)
register_adapter(Scaled, ScaledAdapter())
for kind in (
    Grid,
    WaitingGrid,
    FragileGrid,
    Narrowing,
    Aliased,
    Stretching,
    Growing,
    Replacing,
    Picking,
    OwnGenerator,
    Scaled,
    *DRAWING,
):
    gymnasium.register(f"search/{kind.__name__}-v0", kind, disable_env_checker=True)
pettingzoo.register("aec", "search/uneven-v0", Uneven)
