"""Environments for the console to play and to watch."""

from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces

MARKUP = "<img src=x onerror=\"document.title='run'\"><b>bold</b>"


class Talker(gymnasium.Env):
    """Pays 2 for each of 5 steps, and prints as it resets. Action 2 raises. All its text is HTML."""

    metadata = {"render_modes": ["ansi"], "play_keys": {MARKUP: 1}, "play_attributes": ["motto"]}  # noqa: RUF012
    observation_space = spaces.Dict({MARKUP: spaces.Text(100, charset=MARKUP), "steps": spaces.Discrete(6)})
    action_space = spaces.Discrete(3)
    motto = MARKUP

    def __init__(self, render_mode=None):
        self.render_mode = render_mode

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        print(f"starting {MARKUP}")
        return self._observe(), {}

    def step(self, action):
        if action == 2:
            raise ZeroDivisionError(MARKUP)
        self.steps += 1
        return self._observe(), 2.0, self.steps == 5, False, {}

    def _observe(self):
        return {MARKUP: MARKUP, "steps": self.steps}

    def render(self):
        return f"\x1b[31m{MARKUP}\x1b[0m\x07"


class Dials(gymnasium.Env):
    """Observes the sum of its actions so far, and has a reward for each of two objectives."""

    observation_space = spaces.Box(-1e6, 1e6, (2,), np.int64)
    action_space = spaces.MultiDiscrete([3, 1000], start=[-1, 0])

    def reset(self, *, seed=None, options=None):
        self.total = np.zeros(2, np.int64)
        return self.total.copy(), {}

    def step(self, action):
        self.total += action
        return self.total.copy(), action.astype(float), False, False, {}


class Unsaveable(Talker):
    gymwire_snapshot = "none"


class Undrawable(Talker):
    def render(self):
        raise RuntimeError("no screen")


class Scribe(Dials):
    def __init__(self, log_file):
        Path(log_file).write_text("started")


for kind in (Talker, Dials, Scribe, Unsaveable, Undrawable):
    gymnasium.register(f"console/{kind.__name__}-v0", kind, disable_env_checker=True)
gymnasium.register(
    "console/PixelCartPole-v0",
    lambda: gymnasium.wrappers.AddRenderObservation(gymnasium.make("CartPole-v1", render_mode="rgb_array")),
)
