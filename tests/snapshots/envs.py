"""Small environments, one for each way of being saved. Test servers import this module."""

import os
import random
import threading
import time
import zlib

import gymnasium
import numpy as np
from gymnasium import spaces

from gymwire_server import register_adapter


class Walk(gymnasium.Env):
    """A random walk in whole numbers, so that it goes the same way on every machine."""

    metadata = {"render_modes": ["ansi"], "render_fps": 1}  # noqa: RUF012

    def __init__(self, length=12, render_mode=None):
        self.observation_space = spaces.Box(-(2**40), 2**40, (2,), np.int64)
        self.action_space = spaces.Discrete(3)
        self.length, self.render_mode = length, render_mode
        self.stride, self.position, self.time = 1, 0, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.time = self.draw(), 0
        return self.observe(), {"time": 0}

    def step(self, action):
        if self.stride == 13:
            raise ArithmeticError("an unlucky stride")
        self.position += self.stride * int(action) + self.draw()
        self.time += 1
        return self.observe(), float(self.position % 7), self.time >= self.length, False, {"time": self.time}

    def draw(self):
        return self.np_random.bit_generator.random_raw() % 1000

    def observe(self):
        return np.array([self.position, self.time])

    def jump(self, distance):
        self.position += distance + self.draw()

    def render(self):
        return f"at {self.position}"


class Cloning(Walk):
    gymwire_snapshot = True

    def clone_state(self):
        return {"position": self.position, "time": self.time}

    def restore_state(self, state):
        self.position, self.time = int(state["position"]), int(state["time"])


class Engine:
    """The lock stands for a native handle."""

    def __init__(self):
        self.lock, self.turns = threading.Lock(), 0


class Locked(Walk):
    """Its engine outlives a reset, as a Box2D world does."""

    def __init__(self, **arguments):
        super().__init__(**arguments)
        self.engine = Engine()

    def draw(self):
        self.engine.turns += 1
        return super().draw() + self.engine.turns


class Adapted(Locked):
    pass


class EngineAdapter:
    attributes = ("engine",)

    def capture(self, env):
        return env.engine.turns

    def stage(self, env, saved):
        return lambda: setattr(env.engine, "turns", saved)


class Clocked(Locked):
    def draw(self):
        return time.time_ns() % 2**31


class Entropic(Locked):
    def draw(self):
        return int.from_bytes(os.urandom(4), "big")


class Dice(Walk):
    """Draws from the global generators, and not before its third step."""

    def draw(self):
        return random.randrange(10**6) + int(np.random.randint(10**6)) if self.time >= 2 else 0


class LockedDice(Dice):
    def __init__(self, **arguments):
        super().__init__(**arguments)
        self.engine = Engine()


class RareDice(Walk):
    """Draws from them too late for the server to notice, and so declares it."""

    gymwire_global_random = True

    def draw(self):
        return random.randrange(10**6) if self.time >= 140 else 0


class Bulky(Walk):
    def __init__(self, size):
        super().__init__()
        self.noise = np.random.default_rng(0).bytes(size)


class Slow(Cloning):
    def __init__(self):
        super().__init__(length=10**9)

    def step(self, action):
        time.sleep(0.02)
        return super().step(action)


class Arrays(Walk):
    """Its observations depend on every byte of some large values, in several layouts."""

    def __init__(self, size):
        super().__init__()
        rng = np.random.default_rng(0)
        self.parts = {
            "noise": rng.integers(256, size=size, dtype=np.uint8),
            "nested": [(np.asfortranarray(rng.random((90, 70))), rng.bytes(40_000))],
            "even": np.full(30_000, 7, np.int16),
        }

    def draw(self):
        noise, ((grid, text),), even = self.parts.values()
        noise[-self.time] += 1
        grid[self.time] += 1
        return zlib.crc32(b"".join((noise, grid.tobytes(), text, even)))


class CloningArrays(Arrays):
    gymwire_snapshot = True

    def clone_state(self):
        return self.position, self.time, self.parts

    def restore_state(self, state):
        self.position, self.time, self.parts = state


register_adapter(Adapted, EngineAdapter())
for kind in (
    Walk,
    Cloning,
    Locked,
    Adapted,
    Clocked,
    Entropic,
    Dice,
    LockedDice,
    RareDice,
    Bulky,
    Slow,
    Arrays,
    CloningArrays,
):
    gymnasium.register(f"saved/{kind.__name__}-v0", kind, disable_env_checker=True)

BY_METHOD = {
    "clone_state": "saved/Cloning-v0",
    "adapter": "saved/Adapted-v0",
    "copy": "saved/Walk-v0",
    "replay": "saved/Locked-v0",
}
