"""Saves and restores the generators that a layer holds directly, such as `np_random`, and its spaces'."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from gymwire_server.snapshot_methods.base import StateError
from gymwire_server.snapshot_methods.layers import SpacePath, is_space, spaces_of
from gymwire_server.snapshot_methods.plain import (
    GENERATOR_TYPES,
    adopt,
    fields,
    generator_data,
    new_generator,
    set_generator_state,
)


def _all_spaces(layer: Any) -> Iterator[tuple[str, Any]]:
    """Every space and subspace of `layer`, each with a key that is the same in every instance."""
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
        self._holders |= {path: (vars(space), "_np_random") for path, space in _all_spaces(layer)}

    def capture(self) -> dict[str, Any]:
        states = {
            key: generator_data(holder[name])
            for key, (holder, name) in self._holders.items()
            if isinstance(holder.get(name), GENERATOR_TYPES)
        }
        seed = vars(self._layer).get("_np_random_seed")
        return {"states": states, "seed": None if seed is None else int(seed)}

    def parse(self, data: Any) -> tuple[dict[str, Any], int | None]:
        """Turn the result of `capture` into the arguments of `load`, or raise StateError."""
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
                set_generator_state(generator, state)

    def load(self, generators: dict[str, Any], seed: int | None) -> None:
        for key, (holder, name) in self._holders.items():
            if key in generators or isinstance(holder.get(name), GENERATOR_TYPES):
                holder[name] = adopt(holder.get(name), generators.get(key))
        if seed is not None or "_np_random_seed" in vars(self._layer):
            vars(self._layer)["_np_random_seed"] = seed


def np_random_names(layer: Any) -> list[str]:
    """The attribute that holds `np_random`. Gymnasium puts it behind a property, and PettingZoo does not."""
    return ["_np_random" if hasattr(type(layer), "np_random") else "np_random"]
