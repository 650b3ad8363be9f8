"""The echo environment as one would write it for gymwire: a Gymnasium class that takes and gives text."""

from typing import Any

import gymnasium

import gymwire
from benchmarks.agents import ECHO, PLAIN_CLASS


class PlainEcho(gymnasium.Env[str, str]):
    def __init__(self) -> None:
        self.observation_space = gymwire.Json({"type": "string"})
        self.action_space = gymwire.Json({"type": "string"})
        self._steps = 0

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        super().reset(seed=seed)
        self._steps = 0
        return "ready", {"message_length": 0}

    def step(self, action: str) -> Any:
        self._steps += 1
        length = len(action)
        return action, 0.1 * length, False, False, {"message_length": length}


gymnasium.register(ECHO.format(PLAIN_CLASS), PlainEcho)
