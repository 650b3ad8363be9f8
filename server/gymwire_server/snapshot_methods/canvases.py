"""Pickles a pygame canvas with its pixels."""

import importlib
import sys
from typing import Any

from gymwire_server.snapshot_methods.arrays import Reduction


def reduce_canvas(canvas: Any) -> Reduction | None:
    """Says how to rebuild `canvas`, or returns None if it shares its pixels with something else."""
    pygame = sys.modules["pygame"]
    shared = canvas.get_parent() is not None or canvas.get_flags() & pygame.PREALLOC or canvas.get_locked()
    if shared or type(canvas) is not pygame.Surface or canvas is pygame.display.get_surface():
        return None
    depth = canvas.get_bitsize()
    settings = {
        "size": canvas.get_size(),
        "flags": canvas.get_flags() & pygame.SRCALPHA,
        "depth": depth,
        "masks": canvas.get_masks(),
        "palette": [tuple(color) for color in canvas.get_palette()] if depth <= 8 else None,
        "colorkey": canvas.get_colorkey(),
        "alpha": canvas.get_alpha(),
        "clip": tuple(canvas.get_clip()),
        "pygame_started": pygame.get_init(),
    }
    return _canvas, (pixels_of(canvas), settings)


def pixels_of(canvas: Any) -> bytes:
    return bytes(canvas.get_buffer().raw) if all(canvas.get_size()) else b""


# Stored snapshots name this function: renaming it changes the format.
def _canvas(pixels: bytes, settings: dict[str, Any]) -> Any:
    pygame: Any = importlib.import_module("pygame")
    # An environment starts pygame when it makes its canvas. A restored one has a canvas, and so never would.
    if settings["pygame_started"] and not pygame.get_init():
        pygame.init()
    if settings["palette"] is None:
        flags = settings["flags"] if settings["masks"][3] else 0
        canvas = pygame.Surface(settings["size"], flags, settings["depth"], settings["masks"])
    else:
        canvas = pygame.Surface(settings["size"], 0, settings["depth"])
        canvas.set_palette(settings["palette"])
    if pixels:
        canvas.get_buffer().write(pixels)
    canvas.set_colorkey(settings["colorkey"])
    if settings["alpha"] != canvas.get_alpha():
        canvas.set_alpha(settings["alpha"])
    canvas.set_clip(settings["clip"])
    return canvas
