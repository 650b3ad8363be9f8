"""Tells the means of drawing, which stay with their instance, from state, which is copied.

A canvas may be state, as when observations are cut from it, so its pixels are copied. Only the
packages that gymwire tests are known to draw every frame afresh, and their canvases are left out.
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
def _draws_afresh(cls: type) -> bool:
    return is_tested(module_of(cls))


def is_viewer(value: Any) -> bool:
    """Whether `value` is a window, a renderer, a font or a clock."""
    if is_canvas_class(type(value)):
        return value is sys.modules["pygame"].display.get_surface()
    return _is_viewer_class(type(value))


def _holds_only(value: Any, canvases: bool, depth: int = 3) -> bool:
    if type(value) is dict:
        value = value.values()
    elif type(value) not in (list, tuple):
        return is_viewer(value) or (canvases and is_canvas_class(type(value)))
    return depth > 0 and len(value) > 0 and all(_holds_only(item, canvases, depth - 1) for item in value)


def _drawing_names(layer: Any, canvases: bool) -> set[str]:
    attributes = vars(layer)
    names = {
        name
        for name, value in attributes.items()
        if type(value) not in ATOMS and name not in CONSTRUCTION_RECORDS and _holds_only(value, canvases)
    }
    for name, holds_viewer in attributes.get(MADE_BY_RENDER, {}).items():
        if holds_viewer and attributes.get(name) is not None:
            names.add(name)
    return names


def handle_names(layer: Any) -> set[str]:
    """The attributes of `layer` that a copy leaves out, since they hold only means of drawing."""
    return _drawing_names(layer, canvases=_draws_afresh(type(layer)))


@contextmanager
def rendering(env: Any) -> Iterator[None]:
    """Notes the attributes that a call of render() sets up. The game has been running without them."""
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
    """Has `layer` open the means of drawing that a snapshot cannot bring. Restore it next.

    An environment may open them in reset() or in render(), and the snapshot may say that it has.
    """
    own = vars(layer)
    if own.get("render_mode") in (None, "human"):
        return
    missing = source_handles - handle_names(layer)
    first_from_another_mode = own["render_mode"] != source_mode and not own.get(READY_TO_DRAW)
    if not (missing or first_from_another_mode):
        return
    own[READY_TO_DRAW] = True
    # If it cannot draw, the user hears why from their own call of render().
    with suppress(Exception):
        layer.reset()
        if missing - handle_names(layer):
            with rendering(layer):
                layer.render()


def names_kept_for_drawing(
    layer: Any, incoming: dict[str, Any], source_handles: set[str], source_mode: str | None
) -> set[str]:
    """The attributes that stay as `layer` has them when it takes the `incoming` ones."""
    own, kept = vars(layer), set(source_handles)
    other_mode = own.get("render_mode") != source_mode
    if other_mode or _draws_afresh(type(layer)):
        # What render() set up, it will set up again. The rest came with this instance's render mode.
        came_with_mode = own.keys() - own.get(MADE_BY_RENDER, {}).keys()
        drawing = _drawing_names(layer, canvases=True) & came_with_mode
        kept |= {name for name in drawing if incoming.get(name) is None}
        if other_mode and drawing:
            kept |= came_with_mode - incoming.keys()
    return kept
