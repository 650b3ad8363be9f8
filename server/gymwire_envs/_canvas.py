"""Anti-aliased shapes and text, in the colours that all the pictures share."""

import functools
import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from gymwire_envs._dynamics import Array

Point: TypeAlias = tuple[float, float]

# The accents are Okabe and Ito's, which colour-blind readers can tell apart.
BLUE, GREEN, RED, AMBER = "#0072b2", "#009e73", "#d55e00", "#e69f00"
PALE_BLUE, PALE_GREEN, PALE_RED, PALE_AMBER = "#dcecf7", "#cfeee2", "#fadfcd", "#fdf0cf"
INK, SLATE, GREY, RULE, FLOOR, WHITE = "#1d2530", "#46505e", "#69737f", "#c3c9d1", "#f5f6f8", "#ffffff"

_MAX_DRAWN_PIXELS = 6_000_000


class Canvas:
    """Draws at a multiple of the final size and scales down, since Pillow's shapes have hard edges."""

    def __init__(self, width: int, height: int) -> None:
        from PIL import Image, ImageDraw

        # Video encoders refuse odd sizes.
        self.width, self.height = width + width % 2, height + height % 2
        self._scale = 3 if 9 * width * height <= _MAX_DRAWN_PIXELS else 2
        self._image = Image.new("RGB", (self.width * self._scale, self.height * self._scale), WHITE)
        self._draw = ImageDraw.Draw(self._image)

    def box(
        self,
        centre: Point,
        width: float,
        height: float,
        fill: str | None,
        outline: str | None = None,
        *,
        radius: float = 0,
        stroke: float = 1.4,
    ) -> None:
        x, y = centre
        corners = self._scaled([(x - width / 2, y - height / 2), (x + width / 2, y + height / 2)])
        self._draw.rounded_rectangle(
            corners,
            radius=round(radius * self._scale),
            fill=fill,
            outline=outline,
            width=self._stroke(stroke),
        )

    def disc(
        self,
        centre: Point,
        radius: float,
        fill: str | None,
        outline: str | None = None,
        *,
        stroke: float = 1.4,
    ) -> None:
        x, y = centre
        corners = self._scaled([(x - radius, y - radius), (x + radius, y + radius)])
        self._draw.ellipse(corners, fill=fill, outline=outline, width=self._stroke(stroke))

    def line(self, start: Point, end: Point, colour: str, stroke: float = 1.4) -> None:
        self._draw.line(self._scaled([start, end]), colour, self._stroke(stroke))

    def arrow(self, start: Point, end: Point, colour: str, stroke: float = 2.5) -> None:
        length = math.dist(start, end)
        dx, dy = (end[0] - start[0]) / length, (end[1] - start[1]) / length
        head = min(4 * stroke, 0.7 * length)
        x, y = end[0] - dx * head, end[1] - dy * head
        wing = 0.55 * head
        self.line(start, (x + dx, y + dy), colour, stroke)
        self._draw.polygon(
            self._scaled([end, (x - dy * wing, y + dx * wing), (x + dy * wing, y - dx * wing)]), colour
        )

    def text(
        self,
        at: Point,
        text: str,
        size: float,
        colour: str = INK,
        *,
        align: str = "m",
        fit: float | None = None,
    ) -> None:
        """Write one line. `align` is l, m or r, and the font shrinks until it is no wider than `fit`."""
        if fit is not None:
            width = self.text_width(text, size)
            if width > fit:
                size *= fit / width
        font = _font(max(1, round(size * self._scale)))
        self._draw.text(self._scaled([at])[0], text, colour, font, anchor=f"{align}m")

    def text_width(self, text: str, size: float) -> float:
        return float(_font(round(size * self._scale)).getlength(text)) / self._scale

    def heading(self, title: str, note: str = "") -> None:
        self.text((28, 32), title, 22, align="l")
        room = self.width - 76 - self.text_width(title, 22)
        self.text((self.width - 28, 33), note, 16, GREY, align="r", fit=max(room, 1))

    def agent(self, centre: Point, radius: float) -> None:
        self.disc(centre, radius * 1.18, WHITE)
        self.disc(centre, radius, BLUE)

    def pixels(self) -> Array:
        return np.array(self._image.reduce(self._scale))

    def _scaled(self, points: Sequence[Point]) -> list[tuple[int, int]]:
        return [(round(x * self._scale), round(y * self._scale)) for x, y in points]

    def _stroke(self, stroke: float) -> int:
        return max(1, round(stroke * self._scale))


@functools.lru_cache(maxsize=64)
def _font(size: int) -> Any:
    from PIL import ImageFont

    # Pillow's own font, so that a picture doesn't depend on what the machine has installed.
    return ImageFont.load_default(size)
