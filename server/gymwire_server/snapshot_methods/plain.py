"""Plain trees, and generators written as plain trees. What is read here is untrusted."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from gymwire_server.snapshot_methods.base import StateError
from gymwire_server.snapshot_methods.classes import short_name
from gymwire_server.snapshot_methods.layers import SpacePath, is_space, spaces_of

GENERATOR_TYPES = (np.random.Generator, np.random.RandomState, np.random.BitGenerator, random.Random)

_ATOMS = frozenset({type(None), bool, int, float, str, bytes})
BIT_GENERATORS = {
    cls.__name__: cls
    for cls in (np.random.PCG64, np.random.PCG64DXSM, np.random.MT19937, np.random.Philox, np.random.SFC64)
}


class _NoSeed(np.random.SeedSequence):
    """Spares the hashing of a seed, for a generator whose state is about to be replaced."""

    def generate_state(self, n_words: int, dtype: Any = np.uint32) -> Any:
        return np.zeros(n_words, dtype)


NO_SEED = _NoSeed(0)
_ANY_SEED = np.random.SeedSequence(0)


def copy_plain(tree: Any, where: str) -> Any:
    """Copy a plain tree, and refuse anything else. `where` names it in the error."""
    cls = type(tree)
    if cls in _ATOMS or isinstance(tree, np.number | np.bool_):
        return tree
    if cls is np.ndarray and tree.dtype.kind in "biufc":
        return tree.copy()
    if cls is dict:
        return {
            copy_plain(key, where): value if type(value) in _ATOMS else copy_plain(value, f"{where}[{key!r}]")
            for key, value in tree.items()
        }
    if cls in (list, tuple):
        return cls([item if type(item) in _ATOMS else copy_plain(item, where) for item in tree])
    raise StateError(
        f"{where} holds a {short_name(cls)}. Use only None, bool, int, float, str, bytes, "
        "numeric NumPy scalars and arrays, list, tuple and dict."
    )


def fields(data: Any, *names: str) -> list[Any]:
    """The values of a dict that must have exactly the keys `names`."""
    if type(data) is not dict or data.keys() != set(names):
        raise StateError(f"The snapshot's data is malformed: expected a dict of {', '.join(names)}.")
    return [data[name] for name in names]


def generator_data(generator: Any) -> dict[str, Any]:
    if isinstance(generator, random.Random):
        return {"kind": "Random", "state": generator.getstate()}
    if isinstance(generator, np.random.RandomState):
        return {"kind": "RandomState", "state": generator.get_state(legacy=False)}
    if isinstance(generator, np.random.BitGenerator):
        return {"kind": "BitGenerator", "state": generator.state}
    return {"kind": "Generator", "state": generator.bit_generator.state}


def new_generator(data: Any) -> Any:
    """Build the generator that `generator_data` described, or refuse."""
    kind, state = fields(data, "kind", "state")
    generator: Any
    try:
        if kind == "Random":
            generator = random.Random(0)
        else:
            bits = BIT_GENERATORS[state["bit_generator"]](_ANY_SEED)
            # NumPy takes these positions on trust, and would read outside its buffers.
            if not (0 <= state["state"].get("pos", 0) <= 624 and 0 <= state.get("buffer_pos", 0) <= 4):
                raise ValueError("position out of range")
            wrap: Any = {"Generator": np.random.Generator, "RandomState": np.random.RandomState}
            generator = bits if kind == "BitGenerator" else wrap[kind](bits)
        _set_state(generator, state)
    except (TypeError, ValueError, LookupError, OverflowError, AttributeError) as error:
        raise StateError(f"The snapshot holds a malformed generator state: {error!r}.") from error
    return generator


def _set_state(generator: Any, state: Any) -> None:
    if isinstance(generator, random.Random):
        generator.setstate(state)
    elif isinstance(generator, np.random.RandomState):
        generator.set_state(state)
    else:
        getattr(generator, "bit_generator", generator).state = state


def algorithm_of(generator: Any) -> tuple[type, type]:
    bits = getattr(generator, "bit_generator", None) or getattr(generator, "_bit_generator", None)
    return type(generator), type(bits)


def adopt(current: Any, incoming: Any) -> Any:
    """Return a generator in the state of `incoming`: `current` if it can be, since it may have aliases."""
    if incoming is None or algorithm_of(current) != algorithm_of(incoming):
        return incoming
    _set_state(current, generator_data(incoming)["state"])
    return current


def _samplers(layer: Any) -> Iterator[tuple[str, Any]]:
    for path, space in spaces_of(layer):
        yield from _with_subspaces(path, space)


def _with_subspaces(path: SpacePath, space: Any) -> Iterator[tuple[str, Any]]:
    yield repr(path), space
    for name in ("spaces", "feature_space", "node_space", "edge_space"):
        inner = vars(space).get(name)
        if is_space(inner):
            yield from _with_subspaces((*path, name), inner)
        elif inner is not None:
            for index, member in enumerate(inner.values() if isinstance(inner, dict) else inner):
                yield from _with_subspaces((*path, index), member)


class OwnGenerators:
    """The generators that an environment holds under given names, and those of its spaces."""

    def __init__(self, layer: Any, names: list[str]) -> None:
        self._layer = layer
        self._holders = {name: (vars(layer), name) for name in names}
        self._holders |= {path: (vars(space), "_np_random") for path, space in _samplers(layer)}

    def capture(self) -> dict[str, Any]:
        states = {
            key: generator_data(holder[name])
            for key, (holder, name) in self._holders.items()
            if isinstance(holder.get(name), GENERATOR_TYPES)
        }
        seed = vars(self._layer).get("_np_random_seed")
        return {"states": states, "seed": None if seed is None else int(seed)}

    def parse(self, data: Any) -> tuple[dict[str, Any], int | None]:
        states, seed = fields(data, "states", "seed")
        if type(states) is not dict or not (seed is None or type(seed) is int):
            raise StateError("The snapshot's generators are malformed.")
        unknown = states.keys() - self._holders.keys()
        if unknown:
            raise StateError(f"The snapshot has a generator, {unknown.pop()!r}, that this environment lacks.")
        return {key: new_generator(state) for key, state in states.items()}, seed

    @contextmanager
    def preserved(self) -> Iterator[None]:
        """Undo whatever the block does to the states of the generators that exist now."""
        held = (holder.get(name) for holder, name in self._holders.values())
        states = [
            (found, generator_data(found)["state"]) for found in held if isinstance(found, GENERATOR_TYPES)
        ]
        try:
            yield
        finally:
            for generator, state in states:
                _set_state(generator, state)

    def load(self, generators: dict[str, Any], seed: int | None) -> None:
        for key, (holder, name) in self._holders.items():
            if key in generators or isinstance(holder.get(name), GENERATOR_TYPES):
                holder[name] = adopt(holder.get(name), generators.get(key))
        if seed is not None or "_np_random_seed" in vars(self._layer):
            vars(self._layer)["_np_random_seed"] = seed


def np_random_names(layer: Any) -> list[str]:
    """Gymnasium keeps its generator behind a property; PettingZoo's habit is a plain attribute."""
    return ["_np_random" if hasattr(type(layer), "np_random") else "np_random"]
