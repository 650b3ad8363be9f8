"""Environments that take memory or time. The servers of these tests import this module."""

import fcntl
import os
import shutil
import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces

from gymwire_server.front.process import resident_bytes

HUNGRY, UNSAVABLE = "limits/Hungry-v0", "limits/Unsavable-v0"
MIB = 1 << 20
_leaked, _cache = [], []


class Hungry(gymnasium.Env):
    """A random walk whose state is small, whatever memory it holds.

    Args:
        needs: The MiB that an instance takes when it is built.
        caches: The MiB that its process grows to when `warm_up` is first called there.
        noisy: Its steps do not repeat.
    """

    gymwire_snapshot = True
    observation_space, action_space = spaces.Discrete(2**62), spaces.Discrete(3)

    def __init__(self, seconds=0.0, needs=0, caches=0, noisy=False):
        self.seconds, self.caches, self.noisy = seconds, caches, noisy
        self.position, self.memory = 0, b"x" * (needs * MIB)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = 0
        return 0, {}

    def step(self, action):
        time.sleep(self.seconds)
        self.position += int(action) + int(self.np_random.integers(1000))
        return self.position, float(time.time_ns() % 1000) if self.noisy else 0.0, False, False, {}

    def leak(self, megabytes, pid):
        """Only in this process, so that running it again elsewhere leaks nothing."""
        if pid == os.getpid():
            _leaked.append(b"x" * (megabytes * MIB))

    def warm_up(self, pid):
        if pid == os.getpid() and not _cache:
            _cache.append(b"x" * (self.caches * MIB - resident_bytes(os.getpid())))

    def pid(self):
        return os.getpid()

    def clone_state(self):
        return self.position

    def restore_state(self, state):
        self.position = state


class Unsavable(Hungry):
    gymwire_snapshot = "none"


gymnasium.register(HUNGRY, Hungry, disable_env_checker=True)
gymnasium.register(UNSAVABLE, Unsavable, disable_env_checker=True)


class Plain(gymnasium.Env):
    """It declares nothing, so it gets a trial. Its constructor draws what its reset shows."""

    observation_space, action_space = spaces.Discrete(2**62), spaces.Discrete(3)

    def __init__(self, seconds=0.0):
        self.seconds, self.goal, self.secrets = seconds, int(np.random.default_rng().integers(2**60)), ""

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.goal, {}

    def step(self, action):
        time.sleep(self.seconds)
        return 0, 0.0, False, False, {}

    def pid(self):
        return os.getpid()


class Secretive(Plain):
    """No digest of its results shows that a replay would give another state."""

    def step(self, action):
        self.secrets += os.urandom(2).hex()
        return super().step(action)


class Scratching(Hungry):
    def __init__(self, folder, **rest):
        super().__init__(**rest)
        self.folder = Path(folder)
        self.folder.mkdir(exist_ok=True)
        (self.folder / "log").write_text("")

    def step(self, action):
        with (self.folder / "log").open("a") as log:
            log.write(".")
        return super().step(action)

    def close(self):
        shutil.rmtree(self.folder)


class Licensed(Hungry):
    """A second instance waits for the first to end."""

    def __init__(self, **rest):
        super().__init__(**rest)
        self.licence = os.open(__file__, os.O_RDONLY)
        fcntl.flock(self.licence, fcntl.LOCK_EX)


class CrashesAtClose(Hungry):
    def close(self):
        os._exit(3)


class Dripping(Hungry):
    def step(self, action):
        _leaked.append(b"x" * MIB)
        return super().step(action)


for kind in (Plain, Secretive, Scratching, Licensed, CrashesAtClose, Dripping):
    gymnasium.register(f"limits/{kind.__name__}-v0", kind, disable_env_checker=True)
