"""Separates rendering resources, which stay with their instance, from state, which is copied.

A *viewer* is a window, a renderer, a font or a clock, and is never copied. A *canvas* is a pygame Surface.
It may be state, as when observations are cut from it, so its pixels are copied. The exception is the
packages that gymwire tests, which are known to redraw every frame from scratch.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from gymwire_server.snapshot_methods.classes import ancestry, module_of, package_of, per_class
from gymwire_server.snapshot_methods.layers import (
    CONSTRUCTION_RECORDS,
    MADE_BY_RENDER,
    READY_TO_DRAW,
    all_layers,
)
from gymwire_server.snapshot_methods.libraries import is_tested
from gymwire_server.snapshot_methods.objects import ATOMS, walk

_VIEWER_PACKAGES = frozenset({"matplotlib", "pyglet", "glfw", "OpenGL"})
_VIEWER_CLASSES = frozenset(
    {
        "gymnasium.envs.mujoco.mujoco_rendering.MujocoRenderer",
        "mujoco.renderer.Renderer",
        "mujoco.rendering.classic.renderer.Renderer",
        "mujoco.viewer.Handle",
        "pygame.time.Clock",
    }
)


def _is_pygame(cls: type, *names: str) -> bool:
    return any(package_of(base) == "pygame" and base.__name__ in names for base in cls.__mro__)


@per_class
def _is_viewer_class(cls: type) -> bool:
    return (
        package_of(cls) in _VIEWER_PACKAGES
        or not _VIEWER_CLASSES.isdisjoint(ancestry(cls))
        or _is_pygame(cls, "Font", "Window")
    )


@per_class
def is_canvas_class(cls: type) -> bool:
    return _is_pygame(cls, "Surface")


@per_class
def _redraws_every_frame(cls: type) -> bool:
    return is_tested(module_of(cls))


def is_viewer(value: Any) -> bool:
    """Whether `value` is a window, a renderer, a font or a clock."""
    if is_canvas_class(type(value)):
        return value is sys.modules["pygame"].display.get_surface()
    return _is_viewer_class(type(value))


def _holds_only_resources(value: Any, canvases: bool, depth: int = 3) -> bool:
    """Whether `value` is a viewer, or a container of nothing else. With `canvases`, those count too."""
    if type(value) is dict:
        value = value.values()
    elif type(value) not in (list, tuple):
        return is_viewer(value) or (canvases and is_canvas_class(type(value)))
    if not depth or not value or type(next(iter(value))) in ATOMS:
        return False
    return all(_holds_only_resources(item, canvases, depth - 1) for item in value)


def _drawing_names(layer: Any, canvases: bool) -> set[str]:
    attributes = vars(layer)
    names = {
        name
        for name, value in attributes.items()
        if type(value) not in ATOMS
        and name not in CONSTRUCTION_RECORDS
        and _holds_only_resources(value, canvases)
    }
    for name, holds_viewer in attributes.get(MADE_BY_RENDER, {}).items():
        if holds_viewer and attributes.get(name) is not None:
            names.add(name)
    return names


def handle_names(layer: Any) -> set[str]:
    """The attributes of `layer` that a copy leaves out, because they hold only rendering resources."""
    return _drawing_names(layer, canvases=_redraws_every_frame(type(layer)))


@contextmanager
def rendering(env: Any) -> Iterator[None]:
    """Record the attributes that render() creates in the block.

    The environment ran without them until now, so they are for drawing and not part of its state.
    """
    layers = all_layers(env)
    before = [{name for name, value in vars(layer).items() if value is not None} for layer in layers]
    yield
    others = {id(layer) for layer in layers}
    for layer, known in zip(layers, before, strict=True):
        for name, value in list(vars(layer).items()):
            if name not in known and type(value) not in ATOMS:
                inside = walk([((), value)], lambda part: id(part) not in others)
                holds_viewer = any(is_viewer(part) for _, part in inside)
                vars(layer).setdefault(MADE_BY_RENDER, {})[name] = holds_viewer


def prepare_to_draw(layer: Any, source_handles: set[str], source_mode: str | None) -> None:
    """Make `layer` open the rendering resources that a snapshot does not hold. Restore it next.

    An environment opens them in reset() or render(), and after a restore it may believe that it already has.

    Args:
        layer: The layer that is about to be restored. It may be reset and rendered.
        source_handles: The `handle_names` of the layer that was saved.
        source_mode: The render mode of the layer that was saved.
    """
    own = vars(layer)
    if own.get("render_mode") in (None, "human"):
        return
    missing = source_handles - handle_names(layer)
    first_from_another_mode = own["render_mode"] != source_mode and not own.get(READY_TO_DRAW)
    if not (missing or first_from_another_mode):
        return
    own[READY_TO_DRAW] = True
    # A failure to draw must not fail the restore. The user will see it when they call render().
    with suppress(Exception):
        layer.reset()
        if missing - handle_names(layer):
            with rendering(layer):
                layer.render()


def names_kept_for_drawing(
    layer: Any, incoming: dict[str, Any], source_handles: set[str], source_mode: str | None
) -> set[str]:
    """The rendering attributes that `layer` keeps when a restore gives it the `incoming` attributes."""
    own, kept = vars(layer), set(source_handles)
    other_mode = own.get("render_mode") != source_mode
    if other_mode or _redraws_every_frame(type(layer)):
        # render() can recreate what it made. Other resources were made for this instance's render mode by
        # its constructor or a reset, and would be lost for good.
        came_with_mode = own.keys() - own.get(MADE_BY_RENDER, {}).keys()
        drawing = _drawing_names(layer, canvases=True) & came_with_mode
        kept |= {name for name in drawing if incoming.get(name) is None}
        if other_mode and drawing:
            kept |= came_with_mode - incoming.keys()
    return kept
