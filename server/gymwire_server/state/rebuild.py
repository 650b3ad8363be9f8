"""Swaps a simulator for a new one between episodes, so that a replay need go back only one."""

import re
from typing import Any

from gymwire_server.state.adapters import call_hook
from gymwire_server.state.base import State, StateError, refusing
from gymwire_server.state.bytecode import attribute_use
from gymwire_server.state.classes import native_base, short_name, slots_of
from gymwire_server.state.generators import Search
from gymwire_server.state.layers import TWIN, all_layers, simulator_of, wrappers_of
from gymwire_server.state.plain import (
    GENERATOR_TYPES,
    OwnGenerators,
    adopt,
    algorithm_of,
    fields,
    generator_data,
    new_generator,
    np_random_names,
)
from gymwire_server.state.wrapper_state import (
    capture_wrappers,
    share_attributes,
    shared_attributes,
    stage_wrappers,
)

_GENERATOR_NAME = re.compile("rng|rand|gen", re.IGNORECASE)


def capture_between_episodes(env: Any) -> State:
    """All that `rebuild_simulator` carries over: the wrappers, and the simulator's generators."""
    with refusing("capture the wrappers and generators"):
        wrappers = capture_wrappers(env)
        return State({"wrappers": wrappers.data, **_generators(simulator_of(env))}, wrappers.opaque)


def lands_on_simulator(env: Any, name: str) -> bool:
    """Whether setting `name` changes the simulator, so that it must be set again after a rebuild."""
    wrappers = wrappers_of(env)
    if any(name in vars(wrapper) or hasattr(type(wrapper), name) for wrapper in wrappers):
        return False
    # A new name goes to the outermost layer.
    return not wrappers or hasattr(simulator_of(env), name)


def rebuild_simulator(env: Any, fresh: Any, state: State | None = None) -> None:
    """Close the simulator of `env` and put that of `fresh` in its place. Reset `env` next.

    `env` keeps its wrappers and generators, or takes them from `state`. `fresh` is used up: drop it
    without closing it.
    """
    old, new = simulator_of(env), simulator_of(fresh)
    cls: type = type(old)
    if type(new) is not cls or new is old:
        raise StateError(f"Expected another instance of {short_name(cls)}, got {short_name(type(new))}.")
    if native_base(cls) is not object or slots_of(cls):
        raise StateError(f"{short_name(cls)} keeps state outside its __dict__, so it cannot be rebuilt.")
    wrappers = wrappers_of(env)
    with refusing("rebuild the simulator"):
        commit_wrappers = None
        if state is None:
            own, nested = _generators(old).values()
        else:
            wrapper_data, own, nested = fields(state.data, "wrappers", "own", "nested")
            commit_wrappers, _ = stage_wrappers(env, State(wrapper_data, state.opaque))
        generators = OwnGenerators(new, _generator_names(new))
        parsed = generators.parse(own)
        incoming, current = [new_generator(data) for data in nested], _nested_generators(new)
        if list(map(algorithm_of, incoming)) != list(map(algorithm_of, current)):
            raise StateError(
                f"{short_name(cls)} makes generators inside other objects as it runs, "
                "so a new instance has no place for them. Turn rebuilding off."
            )
        shared = shared_attributes(wrappers, old)
        old.close()
    generators.load(*parsed)
    for generator, source in zip(current, incoming, strict=True):
        adopt(generator, source)
    # The two objects now share one __dict__: wrappers point at the old, callbacks at the new. Holding
    # the new one stops a __del__ from closing it.
    # It is a new dict, for Python 3.13.0's collector clears one that an object lends to another.
    old.__dict__ = new.__dict__ = dict(vars(new))
    vars(old)[TWIN] = new
    share_attributes(wrappers, old, shared)
    if commit_wrappers is not None:
        commit_wrappers()


def _generators(simulator: Any) -> dict[str, Any]:
    if any(call_hook(layer, "generator_state") for layer in all_layers(simulator)):
        raise StateError(f"{short_name(type(simulator))} has a native generator, which a rebuild would lose.")
    names = [name for name, value in vars(simulator).items() if isinstance(value, GENERATOR_TYPES)]
    return {
        "own": OwnGenerators(simulator, names).capture(),
        "nested": [generator_data(generator) for generator in _nested_generators(simulator)],
    }


def _generator_names(simulator: Any) -> list[str]:
    """Where data may put a generator: where there is one, or where a reset is yet to make one."""
    attributes = vars(simulator)
    unset = {
        name
        for name in attribute_use(type(simulator)).reassigned
        if _GENERATOR_NAME.search(name)
        and attributes.get(name) is None
        and not hasattr(type(simulator), name)
    }
    held = {name for name, value in attributes.items() if isinstance(value, GENERATOR_TYPES)}
    return sorted({*np_random_names(simulator), *held, *unset})


def _nested_generators(simulator: Any) -> list[Any]:
    own = {id(value) for value in vars(simulator).values()}
    return [generator for generator in Search(all_layers(simulator)).generators if id(generator) not in own]
