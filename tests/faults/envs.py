"""Environments that crash or hang when a test tells them to. The servers of these tests import this module."""

import ctypes
import os
import resource
import signal
import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces

WALK = "faults/Walk-v0"
CURSED = 9
FAULTS = {
    "segfault": lambda: ctypes.string_at(0),
    "sigkill": lambda: os.kill(os.getpid(), signal.SIGKILL),
    "exit": lambda: os._exit(3),
    # Holds the GIL, as a stuck simulator does.
    "hang": lambda: ctypes.PyDLL(None).sleep(100),
    "raise": lambda: 1 / 0,
}


class Fuses:
    """Faults that wait in a folder, where no checkpoint or replay can undo their use."""

    def __init__(self, folder):
        self.folder = Path(folder)

    def arm(self, moment, fault, times=50):
        for index in range(times):
            (self.folder / f"{moment}.{index}.armed").write_text(fault)

    def disarm(self):
        for fuse in self.folder.glob("*.armed"):
            fuse.unlink(missing_ok=True)

    def blown(self):
        return len(list(self.folder.glob("*.blown")))

    def blow(self, moment):
        for fuse in self.folder.glob(f"{moment}.*.armed"):
            try:
                fault = fuse.rename(fuse.with_suffix(".blown")).read_text()
            except FileNotFoundError:
                continue
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            FAULTS[fault]()


class Walk(gymnasium.Env):
    """A random walk. With `opaque` it can only be replayed, and with `noisy` not even that."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float64)

    def __init__(self, fuses=None, opaque=False, noisy=False, seconds=0.0):
        self.fuses, self.noisy, self.seconds = fuses, noisy, seconds
        # Tests sample actions from a twin without fuses, which must not draw the cursed one.
        self.action_space = spaces.Discrete(CURSED + bool(fuses))
        self.position, self.gain = np.zeros(2), 1.0
        self.handle = (index for index in range(1)) if opaque else None
        self._moment("build")

    def _moment(self, moment):
        if self.fuses:
            Fuses(self.fuses).blow(moment)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._moment("reset")
        self.position = self.np_random.normal(size=2)
        return self.position.copy(), {}

    def step(self, action):
        # The state changes first, so that a step that ran twice would show.
        self.position += self.gain * action + self.np_random.normal(size=2)
        if self.noisy:
            self.position += np.random.default_rng().normal()
        self._moment("cursed" if action == CURSED else "step")
        time.sleep(self.seconds)
        return self.position.copy(), float(action), False, False, {}

    def push(self, distance):
        self.position += distance
        self._moment("push")
        return self.position.copy()

    def pid(self):
        return os.getpid()

    def close(self):
        self._moment("close")


gymnasium.register(WALK, Walk, disable_env_checker=True)
