"""An ordinary Gymnasium environment. Importing the module registers it."""

from typing import Any

import gymnasium
from gymnasium import spaces


class Corridor(gymnasium.Env[int, int]):
    """Walk to the right end. One move in five slips the other way."""

    def __init__(self, length: int = 8) -> None:
        self.observation_space = spaces.Discrete(length)
        self.action_space = spaces.Discrete(2)
        self.goal, self.position = length - 1, 0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        self.position = 0
        return self.position, {}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict[str, Any]]:
        slipped = self.np_random.random() < 0.2
        self.position = max(0, self.position + (1 if bool(action) != slipped else -1))
        arrived = self.position == self.goal
        return self.position, float(arrived), arrived, False, {}


gymnasium.register("my/Corridor-v0", "my_envs:Corridor", max_episode_steps=100)
