"""Environments that fail. The variable ENVS_MOOD, set for a replay, stands for a change in their code."""

import asyncio
import ctypes
import os
import tempfile
import time
from pathlib import Path

import gymnasium
import numpy as np
import pettingzoo
from gymnasium import spaces

from gymwire_envs import Dynamics, Field, register_batched

RAISE, CRASH, HANG, RAISE_OTHER = 2, 3, 4, 5


def mood():
    return os.environ.get("ENVS_MOOD", "")


class Walk(gymnasium.Env):
    """Its errors tell its position, which depends on its seed and on all that was done to it."""

    observation_space = spaces.Box(-np.inf, np.inf, (1,), np.float64)
    action_space = spaces.Discrete(6)

    def __init__(self, length=7, note="", in_constructor=0, render_mode=None):
        self.length, self.note, self.stride, self.position = length, note, 1.0, 0.0
        if in_constructor and mood() != "mended":
            self.position = np.random.random()
            self.misbehave(in_constructor)

    def misbehave(self, action):
        position = self.position
        if action == RAISE and mood() == "has a breakpoint":
            breakpoint()
        if action == RAISE and mood() != "mended":
            raise (OSError if mood() == "another error" else RuntimeError)(f"fell at {position!r}")
        if action == RAISE_OTHER:
            raise LookupError(f"lost at {position!r}")
        if action == CRASH:
            ctypes.string_at(0)
        if action == HANG:
            time.sleep(120)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.steps = self.np_random.random(), 0
        if mood() == "starts elsewhere":
            self.position += 1
        self.misbehave((options or {}).get("action"))
        return np.array([self.position]), {}

    def step(self, action):
        self.misbehave(action)
        self.steps += 1
        self.position += float(self.stride * action + self.np_random.random())
        if self.steps == 3 and mood() == "drifts":
            self.position += 1
        if self.steps == 3 and mood() == "raises early":
            raise ArithmeticError("too early")
        return np.array([self.position]), 1.0, self.steps >= self.length, False, {}

    def inspect(self, action):
        self.misbehave(action)
        return self.position


class PlainWalk(Walk):
    """Its state is data, which needs no key."""

    gymwire_snapshot = True

    def clone_state(self):
        names = ("position", "steps", "stride")
        return {name: getattr(self, name, 0) for name in names} | {
            "random": self.np_random.bit_generator.state
        }

    def restore_state(self, state):
        self.position, self.steps, self.stride = state["position"], state["steps"], state["stride"]
        self.np_random.bit_generator.state = state["random"]


class CopiedWalk(Walk):
    gymwire_snapshot = "copy"


class ReplayedWalk(Walk):
    gymwire_snapshot = "replay"


class UnsavedWalk(Walk):
    gymwire_snapshot = "none"


class UncopyableWalk(CopiedWalk):
    """No checkpoint of it can be taken."""

    def reset(self, **arguments):
        self.generator = (number for number in range(3))
        return super().reset(**arguments)


class InPlaceWalk(CopiedWalk):
    """It writes to its last observation before it raises."""

    def reset(self, **arguments):
        self.buffer, info = super().reset(**arguments)
        return self.buffer, info

    def step(self, action):
        self.buffer += 100
        self.buffer[:], *rest = super().step(action)
        return self.buffer, *rest


class LateWalk(CopiedWalk):
    """Its step returns, and the failure comes after that: from its result, or from the reset that follows."""

    is_doomed = False

    def reset(self, **arguments):
        if self.is_doomed:
            self.misbehave(RAISE)
        return super().reset(**arguments)

    def step(self, action):
        observation, reward, _, _, info = super().step(1)
        self.is_doomed = action == RAISE
        if action == RAISE_OTHER and mood() != "mended":
            observation = np.zeros(3)
        return observation, reward, self.is_doomed, False, info


class AsyncWalk(CopiedWalk):
    async def reset(self, **arguments):
        return super().reset(**arguments)

    async def step(self, action):
        await asyncio.sleep(120 if action == HANG else 0)
        return super().step(action)


class DiaryWalk(Walk):
    """Keeps its actions in a file."""

    gymwire_directories = ("folder",)

    def __init__(self, **arguments):
        super().__init__(**arguments)
        self.folder = tempfile.TemporaryDirectory()

    def reset(self, *, seed=None, options=None):
        Path(self.folder.name, "diary").write_text((options or {}).get("title", ""))
        return super().reset(seed=seed, options=options)

    def step(self, action):
        diary = Path(self.folder.name, "diary")
        if action == RAISE:
            raise RuntimeError(f"the diary says {diary.read_text()}")
        diary.write_text(f"{diary.read_text()}{action}")
        return super().step(action)


class FiledWalk(Walk):
    """Keeps state outside its process, in a file whose name is not UTF-8."""

    def __init__(self, folder):
        super().__init__()
        self.file = Path(folder, os.fsdecode(b"state\xff"))

    def reset(self, **arguments):
        self.file.write_text("0")
        return super().reset(**arguments)

    def step(self, action):
        self.file.write_text(f"{self.file.read_text()}{action}")
        return super().step(action)


class WordWalk(CopiedWalk):
    action_space = spaces.Dict(move=spaces.Discrete(6), word=spaces.Text(40))

    def step(self, action):
        self.position += len(action["word"])
        return super().step(action["move"])


class Race(pettingzoo.ParallelEnv):
    metadata = {"name": "race"}  # noqa: RUF012
    possible_agents = ("a", "b")

    def observation_space(self, agent):
        return Walk.observation_space

    def action_space(self, agent):
        return Walk.action_space

    def reset(self, seed=None, options=None):
        self.agents, self.total = list(self.possible_agents), np.random.default_rng(seed).random()
        return dict.fromkeys(self.agents, np.zeros(1)), {agent: {} for agent in self.agents}

    def step(self, actions):
        if RAISE in actions.values():
            raise RuntimeError(f"collided at {self.total!r}")
        self.total += float(actions["a"] + 2 * actions["b"])
        no = dict.fromkeys(self.agents, False)
        observations = {agent: np.array([self.total]) for agent in self.agents}
        return observations, dict.fromkeys(self.agents, 0.0), no, no, {agent: {} for agent in self.agents}

    def observe(self, agent):
        raise RuntimeError("nothing to see")


class BatchedWalk(Dynamics):
    observation_space, action_space = Walk.observation_space, Walk.action_space

    def __init__(self):
        self.fields = {"position": Field(np.float64), "steps": Field(np.int64)}

    def start(self, state):
        state["position"], state["steps"][:] = self.uniform(state)[:, 0], 0

    def advance(self, state, actions):
        # A batch is first checked with random actions, which go too far by then to fall.
        falls = (actions == RAISE) & (state["steps"] == 9) & (state["position"] < 9.5)
        if falls.any():
            raise RuntimeError(f"fell at {state['position'][falls]}")
        state["position"] += actions + self.uniform(state)[:, 0] / 100
        state["steps"] += 1
        return np.zeros(len(actions)), np.zeros(len(actions), bool)

    def observe(self, state):
        return state["position"][:, None]


def untouchable(**_):
    Path(os.environ["ENVS_MARK"]).touch()


for walk in (
    Walk,
    PlainWalk,
    CopiedWalk,
    ReplayedWalk,
    UnsavedWalk,
    UncopyableWalk,
    InPlaceWalk,
    LateWalk,
    AsyncWalk,
    DiaryWalk,
    FiledWalk,
    WordWalk,
):
    gymnasium.register(f"{walk.__name__}-v0", walk, disable_env_checker=True)
register_batched("BatchedWalk-v0", BatchedWalk)
pettingzoo.register("aec", "RawTicTacToe-v0", "pettingzoo.classic.tictactoe.tictactoe:raw_env")
pettingzoo.register("parallel", "Race-v0", Race)
