"""Finds every random generator in an environment, to hash or to reseed them."""

import enum
import logging
import pickle
import random
import types
from collections import deque
from functools import partial
from typing import Any

import numpy as np
import xxhash

from gymwire_server.snapshot_methods.adapters import adapter_for, call_hook
from gymwire_server.snapshot_methods.base import StateError, refusing
from gymwire_server.snapshot_methods.classes import (
    ancestry,
    native_base,
    package_of,
    per_class,
    read_attributes,
    short_name,
)
from gymwire_server.snapshot_methods.declarations import shared_names
from gymwire_server.snapshot_methods.drawing import handle_names
from gymwire_server.snapshot_methods.graph import GLOBAL_GENERATORS
from gymwire_server.snapshot_methods.layers import (
    CONSTRUCTION_RECORDS,
    all_layers,
    innermost,
    opts_in,
    simulator_of,
)
from gymwire_server.snapshot_methods.plain import GENERATOR_TYPES, generator_data

# Libraries whose objects are known to hold no generator.
_WITHOUT_GENERATORS = frozenset(
    {"Box2D", "pymunk", "pygame", "mujoco", "numpy", "pandas"}
    | {"builtins", "_thread", "_io", "_queue", "array", "datetime", "decimal", "operator", "re", "weakref"}
)


class _Discard:
    def write(self, data: Any) -> None:
        """Drop the output: the pickler is used only to visit objects."""


class Search(pickle.Pickler):
    """Finds the generators in some layers. It is a pickler only to walk large containers at C speed.

    Attributes:
        generators: Those found, in an order that is the same in every process.
        unreachable: The layer, attribute and class of each native object that may hide a generator.
    """

    def __init__(self, layers: list[Any]) -> None:
        super().__init__(_Discard(), protocol=5)
        self.generators: list[Any] = []
        self.unreachable: list[tuple[Any, str, type]] = []
        self._skipped = {id(item) for item in (*layers, *GLOBAL_GENERATORS.values())}
        self._place: tuple[Any, str] = (None, "")
        for layer in layers:
            adapter = adapter_for(type(layer))
            native = list(adapter.attributes) if adapter and hasattr(adapter, "reseed") else []
            attributes, shared = read_attributes(layer), shared_names(type(layer))
            self._skipped.update(id(attributes.get(name)) for name in (*native, *shared))
            for name in sorted(attributes.keys() - CONSTRUCTION_RECORDS - handle_names(layer) - shared):
                if not isinstance(attributes[name], int | float | str | None):
                    self._place = (layer, name)
                    self.dump(attributes[name])

    def reducer_override(self, obj: Any) -> Any:
        if obj is tuple:
            return NotImplemented
        # The result is never loaded, so any callable will do. Passing the contents as its state makes the
        # pickler visit them.
        return tuple, (), self._contents(obj)

    def _contents(self, obj: Any) -> Any:
        if id(obj) in self._skipped or _needs_no_search(type(obj)):
            return None
        if isinstance(obj, np.ndarray):
            return obj.tolist() if obj.dtype.hasobject else None
        if isinstance(obj, GENERATOR_TYPES) and not isinstance(obj, random.SystemRandom):
            self.generators.append(obj)
            return None
        if isinstance(obj, types.FunctionType):
            return obj.__closure__, obj.__defaults__
        if isinstance(obj, types.CellType):
            is_empty = obj == types.CellType()
            return None if is_empty else (obj.cell_contents,)
        if isinstance(obj, types.MethodType | types.BuiltinFunctionType):
            return obj.__self__, getattr(obj, "__func__", None)
        if isinstance(obj, partial):
            return obj.func, obj.args, obj.keywords
        if isinstance(obj, dict):
            return list(dict.values(obj)), read_attributes(obj)
        if isinstance(obj, list | tuple | deque):
            return list(obj), read_attributes(obj)
        base = native_base(type(obj))
        if base in (object, types.SimpleNamespace):
            return read_attributes(obj)
        if isinstance(obj, types.GeneratorType) or package_of(base) not in _WITHOUT_GENERATORS:
            self.unreachable.append((*self._place, type(obj)))
        return None


@per_class
def _needs_no_search(cls: type) -> bool:
    if issubclass(cls, (type, types.ModuleType, enum.Enum, logging.Logger, np.generic, np.dtype)):
        return True
    return "gymnasium.spaces.space.Space" in ancestry(cls) or package_of(cls) in ("Box2D", "pymunk")


def generator_digest(env: Any) -> int:
    """A 64-bit hash of the generators' states, the same in every process. Spaces are left out."""
    layers = all_layers(env)
    digest = xxhash.xxh3_64()
    with refusing("read the environment's generators"):
        for generator in Search(layers).generators:
            _feed(digest, generator_data(generator))
        for layer in layers:
            digest.update(call_hook(layer, "generator_state") or b"")
    return digest.intdigest()


def _feed(digest: xxhash.xxh3_64, state: Any) -> None:
    if isinstance(state, dict):
        for value in state.values():
            _feed(digest, value)
    else:
        digest.update(state.tobytes() if isinstance(state, np.ndarray) else f"{state!r};".encode())


def check_reseed(env: Any) -> None:
    """Raise StateError if `reseed` would."""
    _reseedable_generators(env)


def reseed(env: Any, seed: int) -> None:
    """Seed every generator in `env` from `seed`, and leave the rest of its state as it is.

    Raises:
        StateError: The seed is not a non-negative integer, or a generator may be out of reach.
    """
    if isinstance(seed, bool) or not isinstance(seed, int | np.integer) or seed < 0:
        raise StateError(f"Expected a non-negative integer as the seed, got {seed!r}.")
    generators = _reseedable_generators(env)
    layers = all_layers(env)
    for index, generator in enumerate(generators):
        _seed_in_place(generator, np.random.SeedSequence(seed, spawn_key=(0, index)))
    simulators = [layer for layer in layers if innermost(layer) is layer]
    for index, layer in enumerate(simulators):
        sequence = np.random.SeedSequence(seed, spawn_key=(1, index))
        # Gymnasium creates `np_random` on first use, and would seed it from the system's entropy.
        if hasattr(type(layer), "_np_random") and layer._np_random is None:
            layer.np_random = np.random.default_rng(sequence.spawn(1)[0])
        call_hook(layer, "reseed", int(sequence.generate_state(1, np.uint64)[0]))
    if _reseeds_itself(simulator_of(env)):
        with refusing("reseed the environment"):
            simulator_of(env).reseed(int(seed))


def _reseeds_itself(simulator: Any) -> bool:
    return opts_in(simulator) and callable(getattr(simulator, "reseed", None))


def _reseedable_generators(env: Any) -> list[Any]:
    with refusing("find the environment's generators"):
        search = Search(all_layers(env))
    simulator = simulator_of(env)
    for layer, name, cls in search.unreachable:
        if not (layer is simulator and _reseeds_itself(simulator)):
            raise StateError(
                f"The {short_name(cls)} in `{name}` may have a generator of its own, which a seed cannot "
                "reach. Restore without a seed, or give the class or its adapter a reseed method."
            )
    return search.generators


def _seed_in_place(generator: Any, sequence: np.random.SeedSequence) -> None:
    if isinstance(generator, random.Random):
        generator.seed(int.from_bytes(sequence.generate_state(4).tobytes(), "little"))
    elif isinstance(generator, np.random.RandomState):
        bits = type(generator._bit_generator)(sequence)
        generator.set_state(np.random.RandomState(bits).get_state(legacy=False))
    else:
        bits = getattr(generator, "bit_generator", generator)
        # Unlike `state`, this also replaces the seed sequence that spawn() draws on.
        bits.__init__(sequence)
