"""Environments for the protocol's tests."""

import threading

import gymnasium
import numpy as np
from gymnasium import spaces

import tests.support.envs  # noqa: F401


class Loud(gymnasium.Env):
    """Action 1 raises an error far longer than gRPC's trailers may be."""

    observation_space = action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        if action:
            raise ValueError("first " + "é😀%" * 20_000 + " last")
        return 1, 0.0, False, False, {}


class Sparse(gymnasium.Env):
    """Nested observations, and infos whose keys come and go but keep their types."""

    observation_space = spaces.Dict(
        pair=spaces.Tuple((spaces.Discrete(9), spaces.Box(0, 1, (2,), np.float32))), word=spaces.Text(4)
    )
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self._observe(), {"fresh": True}

    def _observe(self):
        draw = self.np_random
        pair = (int(draw.integers(9)), draw.random(2, np.float32))
        return {"pair": pair, "word": "w" + str(draw.integers(99))}

    def step(self, action):
        draw = self.np_random.random
        choices = {
            "lives": int(draw() * 5),
            "grid": draw((2, 2)).astype(np.float16),
            "note": f"{draw():.2f}",
            "deep": {"left": draw()} if draw() < 0.5 else {"right": {"flag": draw() < 0.5}},
        }
        info = {key: value for key, value in choices.items() if draw() < 0.5}
        return self._observe(), draw() + action, draw() < 0.2, draw() < 0.1, info


class Heavy(gymnasium.Env):
    """Its state does not compress, and takes three chunks."""

    observation_space = spaces.Discrete(256)
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.noise, self.place = np.frombuffer(self.np_random.bytes(2_500_000), np.uint8).copy(), 0
        return int(self.noise[0]), {}

    def step(self, action):
        self.place += 600_000
        return int(self.noise[self.place]), 0.0, False, False, {"lock": threading.Lock()}


for kind in (Loud, Sparse, Heavy):
    gymnasium.register(f"protocol/{kind.__name__}-v0", kind, disable_env_checker=True)
