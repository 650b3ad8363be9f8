"""Plain data, and random generators written as plain data. What is read here is untrusted.

Plain data is None, bool, int, float, str, bytes, numeric NumPy values, and lists, tuples and dicts of those.
"""

import random
from typing import Any

import numpy as np

from gymwire_server.snapshot_methods.base import StateError
from gymwire_server.snapshot_methods.classes import short_name

GENERATOR_TYPES = (np.random.Generator, np.random.RandomState, np.random.BitGenerator, random.Random)

_ATOMS = frozenset({type(None), bool, int, float, str, bytes})
BIT_GENERATORS = {
    cls.__name__: cls
    for cls in (np.random.PCG64, np.random.PCG64DXSM, np.random.MT19937, np.random.Philox, np.random.SFC64)
}


class _NoSeed(np.random.SeedSequence):
    """Skips the cost of hashing a seed, for a generator whose state is about to be replaced."""

    def generate_state(self, n_words: int, dtype: Any = np.uint32) -> Any:
        return np.zeros(n_words, dtype)


NO_SEED = _NoSeed(0)
_ANY_SEED = np.random.SeedSequence(0)


def copy_plain(tree: Any, where: str) -> Any:
    """Copy plain data, or raise StateError for anything else. `where` names the data in the error."""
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
    """Return the values of `data` for `names`. Raise StateError unless those are exactly its keys."""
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
    """Build the generator that `generator_data` described, or raise StateError if `data` is malformed."""
    kind, state = fields(data, "kind", "state")
    generator: Any
    try:
        if kind == "Random":
            generator = random.Random(0)
        else:
            bits = BIT_GENERATORS[state["bit_generator"]](_ANY_SEED)
            # NumPy does not check these positions, and would read outside its buffers.
            if not (0 <= state["state"].get("pos", 0) <= 624 and 0 <= state.get("buffer_pos", 0) <= 4):
                raise ValueError("position out of range")
            wrap: Any = {"Generator": np.random.Generator, "RandomState": np.random.RandomState}
            generator = bits if kind == "BitGenerator" else wrap[kind](bits)
        set_generator_state(generator, state)
    except (TypeError, ValueError, LookupError, OverflowError, AttributeError) as error:
        raise StateError(f"The snapshot holds a malformed generator state: {error!r}.") from error
    return generator


def set_generator_state(generator: Any, state: Any) -> None:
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
    """Return a generator in the state of `incoming`.

    Where possible this is `current`, updated in place, because other objects may refer to it.
    """
    if incoming is None or algorithm_of(current) != algorithm_of(incoming):
        return incoming
    set_generator_state(current, generator_data(incoming)["state"])
    return current
