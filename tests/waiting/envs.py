"""Environments that wait. An action is a command, such as "meet 4 name" or "hang"."""

import asyncio
import os
import random
import signal
import sqlite3
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from random import randint

import gymnasium
import numpy as np
import pettingzoo
from pettingzoo import ParallelEnv

import gymwire

TEXT = {"type": "string"}
EXECUTOR = ThreadPoolExecutor(1)


def arrive(folder):
    """Leaves a mark that other slots, in any worker, can count."""
    os.system(f"mktemp -p {folder} >/dev/null")


class Blocking(gymnasium.Env):
    """Its observations depend on its task, on all its actions, and on all three kinds of generator."""

    # What it uses outside is only how the tests watch it.
    gymwire_snapshot = "copy"

    def __init__(self):
        self.observation_space, self.action_space = gymwire.Json(TEXT), gymwire.Json(TEXT)
        self.label = ""

    def begin(self, seed, options):
        gymnasium.Env.reset(self, seed=seed)
        if seed is not None:
            random.seed(seed)
            np.random.seed(seed)
        self.task, self.count = (options or {}).get("task", ""), 0
        return self.observe(), {"task": self.task}

    def observe(self):
        draws = randint(0, 999), random.random(), np.random.normal(), self.np_random.integers(999)
        return f"{self.label}{self.task} {self.count} {draws}"

    def finish(self, action):
        self.count += 1
        return self.observe(), float(self.count), action == "end", False, {}

    def is_held(self, action):
        """Whether the command must go on waiting: "after PATH", "meet COUNT FOLDER" or "hang"."""
        verb, *words = action.split(" ")
        if verb == "after":
            return not os.path.exists(words[0])
        if verb == "meet":
            return len(os.listdir(words[1])) < int(words[0])
        return verb == "hang"

    def act(self, action):
        verb, _, rest = action.partition(" ")
        if verb == "meet":
            arrive(rest.partition(" ")[2])
        elif verb == "count":
            arrive(rest)
        elif verb == "raise":
            raise KeyError("the tool is missing")
        elif verb == "crash":
            os.kill(os.getpid(), signal.SIGSEGV)
        elif verb == "block":
            time.sleep(float(rest or 1000))
        elif verb == "executor":
            EXECUTOR.submit(subprocess.run, rest, shell=True).result()
        elif verb == "thread":
            thread = threading.Thread(target=subprocess.run, args=[rest], kwargs={"shell": True})
            thread.start()
            thread.join()

    def reset(self, *, seed=None, options=None):
        time.sleep(0.001)
        return self.begin(seed, options)

    def step(self, action):
        self.act(action)
        if action.startswith("sh "):
            subprocess.run(action[3:], shell=True, capture_output=True, check=False)
        first = random.random()
        time.sleep(0.001)
        while self.is_held(action):
            time.sleep(0.01)
        self.count += first < 0.5
        return self.finish(action)

    def pid(self):
        return os.getpid()


class Threaded(Blocking):
    gymwire_thread_per_slot = True


class Awaited(Blocking):
    async def reset(self, *, seed=None, options=None):
        await asyncio.sleep(0.001)
        return self.begin(seed, options)

    async def step(self, action):
        self.act(action)
        if action.startswith("sh "):
            shell = await asyncio.create_subprocess_shell(action[3:], stdout=subprocess.PIPE)
            await shell.communicate()
        first = random.random()
        await asyncio.sleep(0.001)
        while self.is_held(action):
            await asyncio.sleep(0.01)
        self.count += first < 0.5
        return self.finish(action)

    async def grade(self, bonus):
        await asyncio.sleep(0.001)
        return self.count + bonus

    async def close(self):
        await asyncio.sleep(0.001)
        if self.label.startswith("close "):
            Path(self.label[6:]).touch()


class Replayed(Awaited):
    gymwire_snapshot = "replay"


class Undeclared(gymnasium.Env):
    """It says nothing of its snapshots, so it gets a trial."""

    observation_space, action_space = gymnasium.spaces.Discrete(1000), gymnasium.spaces.Discrete(3)

    async def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.total = 0
        return 0, {}

    async def step(self, action):
        await asyncio.sleep(0)
        self.total = (self.total + action + int(self.np_random.integers(9))) % 1000
        return self.total, 0.0, False, False, {}


class BoundToItsThread(gymnasium.Env):
    """SQLite refuses a connection's use on any thread but the one that opened it."""

    gymwire_snapshot = True
    observation_space, action_space = gymnasium.spaces.Discrete(1000), gymnasium.spaces.Discrete(9)

    def __init__(self):
        self.database = sqlite3.connect(":memory:")
        self.database.execute("create table moves (move)")

    def moves(self):
        return [move for (move,) in self.database.execute("select move from moves")]

    def thread(self):
        return os.getpid(), threading.get_ident()

    def clone_state(self):
        return self.moves()

    def restore_state(self, state):
        self.database.execute("delete from moves")
        self.database.executemany("insert into moves values (?)", [(move,) for move in state])

    def reset(self, *, seed=None, options=None):
        self.restore_state([])
        return 0, {}

    def step(self, action):
        self.database.execute("insert into moves values (?)", (int(action),))
        return sum(self.moves()), 0.0, False, False, {}

    def close(self):
        self.database.close()


class SlowToSave(BoundToItsThread):
    """It cannot be saved while the file that `obstacle` names exists."""

    gymwire_thread_per_slot = True
    obstacle = ""

    def clone_state(self):
        while os.path.exists(self.obstacle):
            time.sleep(0.01)
        return self.moves()

    def reset(self, *, seed=None, options=None):
        """It goes on with the moves that it has, so a new instance differs from an old one."""
        return sum(self.moves()), {}


class AwaitedGame(ParallelEnv):
    metadata = {"name": "awaited_game"}  # noqa: RUF012
    possible_agents = ("a", "b")
    space = gymnasium.spaces.Discrete(9)

    def observation_space(self, agent):
        return self.space

    action_space = observation_space

    async def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        return dict.fromkeys(self.agents, (options or {}).get("start", 0)), {
            agent: {} for agent in self.agents
        }

    async def step(self, actions):
        await asyncio.sleep(0.001)
        no = dict.fromkeys(self.agents, False)
        return {"a": actions["b"], "b": actions["a"]}, dict.fromkeys(no, 0.0), no, no, {"a": {}, "b": {}}


def made_by_a_function():
    return gymnasium.wrappers.TransformReward(Awaited(), lambda reward: -reward)


for made in (Blocking, Threaded, Awaited, Replayed, Undeclared, BoundToItsThread, SlowToSave):
    gymnasium.register(f"waiting/{made.__name__}-v0", made)
gymnasium.register("waiting/Made-v0", made_by_a_function, max_episode_steps=2)
pettingzoo.register("parallel", "waiting/Game-v0", AwaitedGame)
