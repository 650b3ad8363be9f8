"""Tells rendering handles, which stay with their instance, from state, which is copied."""

from typing import Any

from gymwire_server.state.bytecode import attribute_use
from gymwire_server.state.classes import ancestry, package_of, per_class
from gymwire_server.state.layers import CONSTRUCTION_RECORDS

_NEVER_HANDLES = frozenset({type(None), bool, int, float, str})
_CANVAS_NAMES = frozenset({"Surface", "Font", "Window"})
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
# These open their canvas in reset(), and never read it back.
_WRITE_ONLY_MODULES = ("pettingzoo.classic.",)


@per_class
def _is_viewer(cls: type) -> bool:
    return package_of(cls) in _VIEWER_PACKAGES or not _VIEWER_CLASSES.isdisjoint(ancestry(cls))


@per_class
def _is_canvas(cls: type) -> bool:
    return any(package_of(base) == "pygame" and base.__name__ in _CANVAS_NAMES for base in cls.__mro__)


def _holds_only_canvases(value: Any, depth: int = 3) -> bool:
    if type(value) is dict:
        value = value.values()
    elif type(value) not in (list, tuple):
        return _is_canvas(type(value))
    return depth > 0 and len(value) > 0 and all(_holds_only_canvases(item, depth - 1) for item in value)


def handle_names(layer: Any) -> set[str]:
    """The attributes of `layer` that hold nothing but means of drawing.

    A canvas that the game itself uses may be state, as when observations are cut from it. It is
    not listed, so a copy meets it and refuses.
    """
    names = set()
    for name, value in vars(layer).items():
        cls: type = type(value)
        if cls in _NEVER_HANDLES or name in CONSTRUCTION_RECORDS:
            continue
        if _is_viewer(cls) or (_holds_only_canvases(value) and not _game_reads(type(layer), name)):
            names.add(name)
    return names


def _game_reads(cls: type, name: str) -> bool:
    return name in attribute_use(cls).game and not cls.__module__.startswith(_WRITE_ONLY_MODULES)


def open_canvas(layer: Any) -> None:
    """Reset a game whose render() needs a canvas that only its reset() makes. Restore it next."""
    own = vars(layer)
    cls = type(layer)
    wants_canvas = own.get("render_mode") is not None and own.get("screen", False) is None
    if (
        wants_canvas
        and cls.__module__.startswith(_WRITE_ONLY_MODULES)
        and "screen" in attribute_use(cls).game
    ):
        layer.reset()


def drawing_companions(layer: Any, incoming: dict[str, Any]) -> set[str]:
    """What `layer` must keep along with its handles, when `incoming` comes with other handles.

    That is the flags that say whether a window is open, and layout that the source never computed.
    """
    use = attribute_use(type(layer))
    own = vars(layer)
    flags = {
        name
        for name in use.set_by_drawing & incoming.keys()
        if incoming[name] is None or type(incoming[name]) is bool
    }
    return flags | {name for name in use.drawing_only if name in own and name not in incoming}
