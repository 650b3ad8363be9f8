"""Environments that print, log and fail when they are told to. The servers of these tests import this module."""

import asyncio
import ctypes
import io
import logging
import multiprocessing
import os
import resource
import sys
import threading
import time
import warnings
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv

import tests.support.envs  # noqa: F401

TALKER, ASYNC_TALKER = "watch/Talker-v0", "watch/AsyncTalker-v0"
MEDDLER, DIRECTOR = "watch/Meddler-v0", "watch/Director-v0"
QUIET, SPEAK, RAISE, CRASH, HANG, WAIT = range(6)
REWARDS = {
    "float32": np.float32(0.5),
    "vector": np.array([1.0, 2.0]),
    "nan": float("nan"),
    "infinite": float("inf"),
    "none": None,
}


class Talker(gymnasium.Env):
    """Its observation counts its steps, and each episode has four."""

    observation_space = spaces.Box(0, np.inf, (1,), np.float64)
    action_space = spaces.Discrete(6)

    def __init__(self, on_build=QUIET, reward=None, gate=None, keeps_stdout=False, harmless=False):
        self.steps, self.reward, self.gate = 0, reward, gate
        if harmless:
            # Trials take random actions.
            self.action_space = spaces.Discrete(2)
        if keeps_stdout:
            self.out = sys.stdout
        self.act(on_build)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        self.act((options or {}).get("act", QUIET))
        return np.zeros(1), {}

    def step(self, action):
        self.steps += 1
        self.act(action)
        reward = 1.0 if self.reward is None else REWARDS[self.reward]
        return np.full(1, float(self.steps)), reward, self.steps >= 4, False, {}

    def act(self, action):
        if action == SPEAK:
            print("at step", self.steps, file=getattr(self, "out", None))
        elif action == RAISE:
            raise KeyError("cursed")
        elif action == CRASH:
            print("last words")
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            ctypes.string_at(0)
        elif action == HANG:
            time.sleep(60)
        elif action == WAIT:
            print("waiting")
            deadline = time.monotonic() + 20
            while not Path(self.gate).exists() and time.monotonic() < deadline:
                time.sleep(0.01)

    def say(self, *pieces):
        for piece in pieces:
            if piece is None:
                sys.stdout.flush()
            else:
                (sys.stdout.buffer if isinstance(piece, bytes) else sys.stdout).write(piece)

    def speak_in_every_way(self):
        print("to stderr", file=sys.stderr)
        logging.getLogger("talker").error("%d records", 1)
        warnings.warn(f"a warning from {id(self)}", stacklevel=1)
        os.write(sys.stdout.fileno(), b"straight to the descriptor\n")

    def speak_from_elsewhere(self):
        fork = multiprocessing.get_context("fork").Process(target=print, args=("from a child",))
        for other in (fork, threading.Thread(target=print, args=("from a thread",))):
            other.start()
            other.join()
        return fork.exitcode

    def flood(self, count):
        for number in range(count):
            print("flood", number)

    def leak(self, size):
        vars(ctypes)["leaked"] = b"x" * size

    def pid(self):
        return os.getpid()


class AsyncTalker(Talker):
    async def step(self, action):
        await asyncio.sleep(0)
        return super().step(action)


class Meddler(Talker):
    """Does to `sys.stdout` what scripts often do, in its constructor or in its reset."""

    def __init__(self, how, when):
        self.how, self.when = how, when
        if when == "build":
            self.meddle()
        super().__init__()

    def reset(self, *, seed=None, options=None):
        if self.when == "reset":
            self.meddle()
        return super().reset(seed=seed)

    def meddle(self):
        if self.how == "wrap":
            sys.stdout = io.TextIOWrapper(sys.stdout.buffer, encoding="utf-8")
        elif self.how == "detach":
            sys.stdout = io.TextIOWrapper(sys.stdout.detach(), encoding="utf-8")
        elif self.how == "put back":
            sys.stdout = sys.__stdout__
        else:
            sys.stdout.close()


class Director(Talker):
    """Records an environment of its own in a forked process, as a vector of processes does."""

    def film(self, folder):
        child = multiprocessing.get_context("fork").Process(target=_film, args=(folder,))
        child.start()
        child.join()
        return child.exitcode


def _film(folder):
    with gymnasium.wrappers.RecordVideo(
        gymnasium.make("CartPole-v1", render_mode="rgb_array"), folder
    ) as env:
        env.reset()
        env.step(0)


def same_step_vector(num_envs):
    return SyncVectorEnv([lambda: gymnasium.make("CartPole-v1")] * num_envs, autoreset_mode="SameStep")


gymnasium.register(TALKER, f"{__name__}:Talker", disable_env_checker=True)
gymnasium.register(ASYNC_TALKER, AsyncTalker, disable_env_checker=True, order_enforce=False)
gymnasium.register(MEDDLER, f"{__name__}:Meddler", disable_env_checker=True)
gymnasium.register(DIRECTOR, f"{__name__}:Director", disable_env_checker=True)
gymnasium.register("watch/SameStepVector-v0", vector_entry_point=same_step_vector)
