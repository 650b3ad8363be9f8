"""Turns an observation or a rendering into what the page can show: a picture, a plot or text."""

from __future__ import annotations

import base64
import io
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from PIL import Image

from gymwire.wire.status import printable
from gymwire_server.cli.terminal import COLOUR_CODE

Display = dict[str, Any]
Array = np.ndarray[Any, Any]

_MAX_TEXT = 20_000
_MAX_BARS = 512
_MAX_PARTS = 64
_MAX_DEPTH = 4
_MAX_PLANES = 128
_MAX_SIDE = 1024
# Bytes below this are codes, such as MiniGrid's object types, and would look black as colours.
_DARK = 32


def display(value: Any, depth: int = 0) -> Display:
    """Chooses by the value's shape. A dict or a tuple becomes a group with a display for each part."""
    if isinstance(value, str):
        return text_display(value)
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf" and value.size > 1:
        return _array_display(value)
    if depth < _MAX_DEPTH and isinstance(value, Mapping | tuple) and 0 < len(value) <= _MAX_PARTS:
        named = value.items() if isinstance(value, Mapping) else enumerate(value)
        parts = [{"name": printable(str(name), 200), **display(part, depth + 1)} for name, part in named]
        return {"kind": "group", "parts": parts}
    return text_display(as_text(value))


def frame_display(frame: Any) -> Display:
    """What `render` gave. Its colours are meant as they are, even if all are dark."""
    if isinstance(frame, np.ndarray) and frame.dtype == np.uint8 and _is_colour_image(frame):
        return {"kind": "picture", "url": _png_url(frame), "caption": "", "text": ""}
    return display(frame)


def text_display(text: str) -> Display:
    return {"kind": "text", "text": shown_text(text)}


def shown_text(text: str) -> str:
    """Drops colour codes, and spells out other control characters."""
    return printable(COLOUR_CODE.sub("", text[: 2 * _MAX_TEXT]).replace("\r\n", "\n").expandtabs(), _MAX_TEXT)


def as_text(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return np.array2string(value, separator=", ", threshold=200, max_line_width=100)
    if isinstance(value, str | np.generic):
        return str(value)
    return repr(value)


def _array_display(array: Array) -> Display:
    caption = f"{array.dtype}, shape {array.shape}"
    text = as_text(array)
    array = array.squeeze()
    if array.ndim == 1:
        if array.size > _MAX_BARS:
            caption += f"; the first {_MAX_BARS} are plotted"
        bars = [
            number if math.isfinite(number) else None for number in array[:_MAX_BARS].astype(float).tolist()
        ]
        return {"kind": "plot", "values": bars, "caption": caption, "text": text}
    planes = _planes(array)
    if not planes:
        return text_display(text)
    if len(planes) > 1:
        caption += f"; {len(planes)} planes side by side"
    stack = np.stack(planes)
    if stack.dtype != np.uint8 or stack.max() < _DARK:
        stack, low, high = _stretched(stack)
        caption += f"; dark is {low:.4g} and bright is {high:.4g}"
    return {"kind": "picture", "url": _png_url(_tiled(stack)), "caption": caption, "text": text}


def _is_colour_image(array: Array) -> bool:
    return array.ndim == 3 and array.shape[2] == 3 and array.size > 0


def _planes(array: Array) -> list[Array]:
    """The grey or coloured images that an array is made of; none if it is not made of images."""
    if array.ndim == 2 or _is_colour_image(array):
        return [array]
    if array.ndim == 3:
        # A stack of frames has its short axis first, and the planes of a board game have it last.
        is_stack = array.shape[0] < min(array.shape[1:])
        planes = list(array if is_stack else np.moveaxis(array, 2, 0))
    elif array.ndim == 4 and _is_colour_image(array[0]):
        planes = list(array)
    else:
        return []
    return planes if len(planes) <= _MAX_PLANES else []


def _stretched(array: Array) -> tuple[Array, float, float]:
    """Maps the lowest finite value to 0 and the highest to 255. Also gives those two values."""
    numbers = array.astype(float)
    is_finite = np.isfinite(numbers)
    if not is_finite.any():
        return np.zeros(array.shape, np.uint8), math.nan, math.nan
    low, high = float(numbers[is_finite].min()), float(numbers[is_finite].max())
    # Halving keeps the differences finite for the largest floats.
    share = (np.where(is_finite, numbers, low) / 2 - low / 2) / (high / 2 - low / 2 or 1)
    return (share * 255).round().astype(np.uint8), low, high


def _tiled(stack: Array) -> Array:
    """Lays the images out in rows, with a grey line between them."""
    count, height, width = stack.shape[:3]
    columns = count if count <= 4 else math.ceil(math.sqrt(count))
    rows = math.ceil(count / columns)
    sheet = np.full((rows * (height + 1) - 1, columns * (width + 1) - 1, *stack.shape[3:]), 128, np.uint8)
    for index, image in enumerate(stack):
        top, left = index // columns * (height + 1), index % columns * (width + 1)
        sheet[top : top + height, left : left + width] = image
    return sheet


def _png_url(pixels: Array) -> str:
    image = Image.fromarray(np.ascontiguousarray(pixels))
    image.thumbnail((_MAX_SIDE, _MAX_SIDE))
    file = io.BytesIO()
    image.save(file, "PNG", compress_level=3)
    return "data:image/png;base64," + base64.b64encode(file.getvalue()).decode()
