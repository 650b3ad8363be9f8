"""Finds MuJoCo's models and data wherever they lie in an environment."""

import sys
from collections.abc import Iterable
from typing import Any, NamedTuple

from gymwire_server.snapshot_methods.classes import ancestry, per_class
from gymwire_server.snapshot_methods.drawing import handle_names, is_viewer
from gymwire_server.snapshot_methods.layers import is_environment, is_space
from gymwire_server.snapshot_methods.objects import Path, walk

# dm_control wraps the model and data in objects that hold locks and weak references to their arrays.
_PHYSICS = "dm_control.mujoco.engine.Physics"
_PHYSICS_PARTS = frozenset({"_data", "_named", "_contexts", "_contexts_lock", "_warnings"})


class Found(NamedTuple):
    natives: list[Any]
    """Each `MjModel` and `MjData`, nearest first."""
    holders: list[Any]
    """Objects on the way to them that must be refilled in place, such as an inner environment."""


@per_class
def fixed_parts(cls: type) -> frozenset[str]:
    """The attributes of a holder that only lead to its model and data, and so never change."""
    return _PHYSICS_PARTS if _PHYSICS in ancestry(cls) else frozenset()


def find_mujoco(layers: list[Any], attributes: Iterable[tuple[Path, Any]]) -> Found:
    """Finds the models and data that `attributes`, which belong to `layers`, lead to."""
    found = Found([], [])
    mujoco = sys.modules.get("mujoco")
    if mujoco is None:
        return found
    layer_ids = {id(layer) for layer in layers}
    by_path = {}

    def enters(obj: Any) -> bool:
        return id(obj) not in layer_ids and not is_viewer(obj) and not is_space(obj)

    for path, obj in walk(attributes, enters):
        by_path[path] = obj
        if type(obj) not in (mujoco.MjModel, mujoco.MjData):
            continue
        found.natives.append(obj)
        for length in range(1, len(path)):
            holder = by_path.get(path[:length])
            if _stays_in_place(holder) and not any(holder is other for other in found.holders):
                found.holders.append(holder)
    # An environment may hold only the data, and reach the model through it.
    for data in [native for native in found.natives if type(native) is mujoco.MjData]:
        if not any(data.model is native for native in found.natives):
            found.natives.append(data.model)
    return found


def _stays_in_place(holder: Any) -> bool:
    cls: type = type(holder)
    return bool(cls.__dictoffset__ and (is_environment(cls) or fixed_parts(cls) or handle_names(holder)))
