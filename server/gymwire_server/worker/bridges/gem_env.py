"""GEM's `Env`, which is Gymnasium's without spaces or reset options."""

from __future__ import annotations

from typing import Any

from gymwire_server.awaiting import resolved
from gymwire_server.worker.bridges.base import SingleAgentBridge, text_space


class GemBridge(SingleAgentBridge):
    def __init__(self, env: Any) -> None:
        self.env = env
        self.observation_space, self.action_space = text_space(), text_space()

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        return resolved(self.env.reset(seed=seed, **options or {}))

    def step(self, action: Any) -> Any:
        return resolved(self.env.step(action))
