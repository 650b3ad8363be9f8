"""An environment that forks, or raises something unusual, at a moment that a test chooses."""

import asyncio
import builtins
import ctypes
import multiprocessing
import os
import sys
import time
from pathlib import Path

import gymnasium
from gymnasium import spaces

UNRULY, FORKER = "faults/Unruly-v0", "faults/Forker-v0"


class Unreadable(BaseException):
    def __str__(self):
        raise KeyboardInterrupt


ERRORS = {
    "CancelledError": asyncio.CancelledError,
    "KeyboardInterrupt": KeyboardInterrupt,
    "GeneratorExit": GeneratorExit,
    "StopIteration": StopIteration,
    "SystemExit": SystemExit,
    "Unreadable": Unreadable,
}
if sys.version_info >= (3, 11):
    ERRORS["BaseExceptionGroup"] = lambda: builtins.BaseExceptionGroup("several", [KeyboardInterrupt()])
# How a forked child ends, and the status that its parent must see.
ENDINGS = {"exit": 7, "exit with text": 1, "raise": 1, "return": 0}


def fork_and_wait(ending):
    """Gives the child's exit status. A child that returns gives None."""
    child = ctypes.PyDLL(None).fork() if ending == "native" else os.fork()
    if child:
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if ending == "exit":
        sys.exit(7)
    if ending == "exit with text":
        sys.exit("the child gives up")
    if ending == "raise":
        raise ValueError("the child fails")
    return None


class Orders:
    """What the environment is to do at one moment. It lies in a folder, which no snapshot covers."""

    def __init__(self, folder):
        self.folder = Path(folder)

    def give(self, moment, deed):
        (self.folder / moment).write_text(deed)

    def withdraw(self, moment):
        (self.folder / moment).unlink()

    def statuses(self):
        log = self.folder / "statuses"
        return set(map(int, log.read_text().split())) if log.exists() else set()

    def follow(self, moment):
        if not (self.folder / moment).exists():
            return
        deed = (self.folder / moment).read_text()
        if deed in ERRORS:
            raise ERRORS[deed]()
        if (status := fork_and_wait(deed)) is not None:
            with (self.folder / "statuses").open("a") as log:
                print(status, file=log)


class Unruly(gymnasium.Env):
    """Counts its steps. Only the action 1 follows the orders for a step."""

    gymwire_snapshot = True
    observation_space = spaces.Discrete(10**6)
    metadata = {"render_modes": ["ansi"], "render_fps": 1}  # noqa: RUF012

    def __init__(self, fuses=None, render_mode="ansi"):
        self.fuses, self.render_mode, self.count = fuses, render_mode, 0
        self._action_space = spaces.Discrete(2)
        self._follow("build")

    def _follow(self, moment):
        if self.fuses:
            Orders(self.fuses).follow(moment)

    @property
    def action_space(self):
        self._follow("space")
        return self._action_space

    def reset(self, *, seed=None, options=None):
        self._follow("reset")
        self.count = 0
        return 0, {}

    def step(self, action):
        if action == 1:
            self._follow("step")
        self.count += 1
        return self.count, 0.0, False, False, {"pid": os.getpid()}

    def render(self):
        self._follow("render")
        return "picture"

    def method(self):
        self._follow("method")

    def clone_state(self):
        self._follow("save")
        return self.count

    def restore_state(self, state):
        self._follow("load")
        self.count = state

    def close(self):
        self._follow("close")

    def squares(self, count):
        with multiprocessing.get_context("fork").Pool(2) as pool:
            return pool.starmap(pow, [(number, 2) for number in range(count)])

    def leave_a_child(self):
        if (child := os.fork()) == 0:
            time.sleep(60)
        return child


class Forker(gymnasium.Env):
    """Declares nothing, so it gets a trial. Its observation is the exit status of a child."""

    observation_space, action_space = spaces.Discrete(256), spaces.Discrete(2)

    def __init__(self):
        self.status = fork_and_wait("exit")

    def reset(self, *, seed=None, options=None):
        return self.status, {}

    def step(self, action):
        return self.status, 0.0, False, False, {}


gymnasium.register(UNRULY, Unruly, disable_env_checker=True)
gymnasium.register(FORKER, Forker, disable_env_checker=True)
