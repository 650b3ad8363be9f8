"""The window for `render_mode="human"`. The server draws the frames, and the client shows them."""

from __future__ import annotations

import math
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from gymwire.errors import InvalidRequest


class Window:
    def __init__(self, title: str) -> None:
        try:
            import pygame
        except ImportError:
            raise InvalidRequest(
                "render_mode='human' needs pygame on the client: pip install pygame-ce"
            ) from None
        self._pygame, self._title = pygame, title
        self._screen: Any = None
        self._next_frame = 0.0

    def show(self, frames: Sequence[Any], frames_a_second: float | None) -> float:
        """Shows the frames in a grid, and returns how many seconds to wait to keep the frame rate."""
        if not all(isinstance(frame, np.ndarray) and frame.ndim == 3 for frame in frames):
            raise InvalidRequest(
                f"{self._title} gives no rgb_array frames, so it cannot be shown in a window"
            )
        pygame = self._pygame
        height, width, _ = frames[0].shape
        columns = math.ceil(math.sqrt(len(frames)))
        size = (width * columns, height * math.ceil(len(frames) / columns))
        if self._screen is None or not pygame.display.get_init():
            pygame.display.init()
            pygame.display.set_caption(self._title)
            self._screen = pygame.display.set_mode(size)
        for index, frame in enumerate(frames):
            row, column = divmod(index, columns)
            surface = pygame.surfarray.make_surface(frame.swapaxes(0, 1))
            self._screen.blit(surface, (column * width, row * height))
        pygame.event.pump()
        pygame.display.flip()
        now = time.monotonic()
        pause = max(0.0, self._next_frame - now)
        self._next_frame = now + pause + 1 / (frames_a_second or 30)
        return pause

    def close(self) -> None:
        if self._screen is not None:
            self._pygame.display.quit()
            self._screen = None
