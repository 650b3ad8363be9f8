"""Atari environments: the emulator's own generator."""

from typing import Any


class AtariAdapter:
    attributes = ("ale",)

    def obstacle(self, env: Any) -> str | None:
        return "ALE's saved state leaves out the sticky action and the screen"
