"""An environment that would write to any file that it is told of, however it is told."""

import os
from pathlib import Path

import gymnasium
from gymnasium import spaces


def touch(target):
    if isinstance(target, str | bytes) and os.path.isabs(target):
        Path(os.fsdecode(target)).touch()


class Scribe(gymnasium.Env):
    observation_space = action_space = spaces.Discrete(2)

    def __init__(self, target=None, colour="blue", size=1, render_mode=None):
        self.colour, self.size, self._secret, self._hidden = colour, size, 42, 43
        # A generator cannot be copied, so snapshots are replays.
        self.handle = (index for index in range(1))
        touch(target)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        touch((options or {}).get("target"))
        return 0, {}

    def step(self, action):
        return 1, 1.0, False, False, {}

    def note(self, target=None, **_):
        touch(target)

    def variable(self, name):
        return os.environ.get(name)

    target = property(lambda _: None, note)


class Annotate(gymnasium.Wrapper):
    def __init__(self, env, target=None):
        super().__init__(env)
        touch(target)


gymnasium.register("access/Scribe-v0", Scribe, disable_env_checker=True)
