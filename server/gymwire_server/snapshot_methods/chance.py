"""Finds whether an environment's code can draw from the generators that gymwire keeps for its slot.

Those are the global `random` and `np.random`, and the entropy of generators that are made with no seed.
Every slot has its own, so two slots are in the same state only if these cannot matter, or are equal too.
Whatever might lead to them counts as if it did.
"""

from typing import Any

from gymwire_server.snapshot_methods import inspection
from gymwire_server.snapshot_methods.classes import module_of
from gymwire_server.snapshot_methods.layers import all_layers, is_environment, simulator_of, wrappers_of
from gymwire_server.snapshot_methods.libraries import may_draw
from gymwire_server.snapshot_methods.reach import Reach, is_global_generator

# Ways to sample or to seed a space, and to run code that cannot be followed.
_NAMES_THAT_MAY_DRAW = frozenset(
    {"sample", "seed", "seeding", "eval", "exec", "__import__", "modules", "globals"}
)
_PLAIN_WRAPPERS = ("gymnasium.wrappers.common", "pettingzoo.utils", "gymwire_server.worker.bridges")


class Chance:
    """What one look at an instance, and at its code, has shown."""

    def __init__(self, env: Any) -> None:
        objects = inspection.all_objects(env)
        reach, layers = Reach(objects, watches=False), set(map(id, all_layers(env)))
        self._may_draw = (
            bool(reach.doubt)
            or reach.has_unloaded_import
            or any(map(may_draw, reach.modules))
            # As in `xp = np`, and later `xp.random.rand()`.
            or ("numpy" in reach.whole_modules and "random" in reach.names)
            # These make environments and maps, which have generators of their own.
            or any(module.startswith("gymnasium.envs") for module in reach.function_modules)
            or any(is_environment(type(each)) and id(each) not in layers for each in objects)
            or any(map(is_global_generator, objects))
            or not _NAMES_THAT_MAY_DRAW.isdisjoint(reach.names)
        )
        is_inherited = any(
            module_of(cls).startswith("gymnasium.envs") for cls in type(simulator_of(env)).__mro__
        )
        has_wrappers = any(
            not module_of(type(layer)).startswith(_PLAIN_WRAPPERS) for layer in wrappers_of(env)
        )
        self._uses_np_random = "np_random" in reach.names or is_inherited or has_wrappers

    def matters_to(self, simulator: Any) -> bool:
        """Gymnasium makes `np_random` from entropy when it is first used, unless a reset has seeded it."""
        return self._may_draw or (self._uses_np_random and vars(simulator).get("_np_random") is None)
