"""What an environment carries from one episode into the next, as far as Python can see."""

from contextlib import suppress
from typing import Any

import numpy as np

from gymwire_server.awaiting import resolved
from gymwire_server.snapshot_methods.adapters import call_hook
from gymwire_server.snapshot_methods.base import State, StateError, refusing
from gymwire_server.snapshot_methods.classes import native_base, short_name, slots_of
from gymwire_server.snapshot_methods.generators import Search
from gymwire_server.snapshot_methods.layers import (
    CONSTRUCTION_RECORDS,
    REBUILT_INSTANCE,
    all_layers,
    simulator_of,
    wrappers_of,
)
from gymwire_server.snapshot_methods.own_generators import OwnGenerators, np_random_names
from gymwire_server.snapshot_methods.plain import (
    GENERATOR_TYPES,
    adopt,
    algorithm_of,
    copy_plain,
    fields,
    generator_data,
    new_generator,
)
from gymwire_server.snapshot_methods.wrapper_state import (
    capture_wrappers,
    share_attributes,
    shared_attributes,
    stage_wrappers,
)

_MAX_ITEMS = 1000


def capture_between_episodes(env: Any, search: bool = True) -> State:
    """Capture the wrappers of `env` and its simulator's generators, or raise StateError.

    With `search`, this also finds the generators that are nested inside other objects.
    """
    with refusing("capture the wrappers and generators"):
        wrappers = capture_wrappers(env)
        return State({"wrappers": wrappers.data, **_generators(simulator_of(env), search)}, wrappers.opaque)


def load_between_episodes(env: Any, state: State) -> None:
    """Load the result of `capture_between_episodes` into a new instance. Reset it next."""
    with refusing("load the wrappers and generators"):
        wrapper_data, own, nested = fields(state.data, "wrappers", "own", "nested")
        commit_wrappers, _ = stage_wrappers(env, State(wrapper_data, state.opaque))
        _load_generators(simulator_of(env), own, nested)
        commit_wrappers()


def plain_attributes(env: Any, names: set[str] | None) -> dict[str, Any]:
    """Copy the simulator's attributes that are plain data: those in `names` or, for None, all small ones."""
    attributes = vars(simulator_of(env))
    if names is None:
        chosen = [name for name in attributes.keys() - CONSTRUCTION_RECORDS if _is_small(attributes[name])]
    else:
        chosen = list(attributes.keys() & names)
    copies = {}
    for name in chosen:
        with suppress(StateError, RecursionError):
            copies[name] = copy_plain(attributes[name], name)
    return copies


def _is_small(value: Any) -> bool:
    if type(value) is np.ndarray:
        return bool(value.size <= _MAX_ITEMS)
    return type(value) not in (list, tuple, dict) or len(value) <= _MAX_ITEMS


def lands_on_simulator(env: Any, name: str) -> bool:
    """Whether setting `name` changes the simulator, so that it must be set again after a rebuild."""
    wrappers = wrappers_of(env)
    if any(name in vars(wrapper) or hasattr(type(wrapper), name) for wrapper in wrappers):
        return False
    # A new name goes to the outermost layer.
    return not wrappers or hasattr(simulator_of(env), name)


def rebuild_simulator(env: Any, fresh: Any) -> None:
    """Close the simulator of `env` and put that of `fresh` in its place. Reset `env` next.

    `env` keeps its wrappers and generators. `fresh` is used up: drop it without closing it.

    Raises:
        StateError: The simulator has state or generators that a rebuild would lose.
    """
    old, new = simulator_of(env), simulator_of(fresh)
    cls: type = type(old)
    if type(new) is not cls or new is old:
        raise StateError(f"Expected another instance of {short_name(cls)}, got {short_name(type(new))}.")
    if native_base(cls) is not object or slots_of(cls):
        raise StateError(f"{short_name(cls)} keeps state outside its __dict__, so it cannot be rebuilt.")
    wrappers = wrappers_of(env)
    if any(call_hook(layer, "generator_state") for layer in all_layers(old)):
        raise StateError(f"{short_name(cls)} has a native generator, which a rebuild would lose.")
    with refusing("rebuild the simulator"):
        if not _load_generators(new, **_generators(old)):
            raise StateError(
                f"{short_name(cls)} makes generators inside other objects as it runs, "
                "so a new instance has no place for them. Turn rebuilding off."
            )
        shared = shared_attributes(wrappers, old)
        if hasattr(old, "close"):
            resolved(old.close())
    # Wrappers point at the old object and callbacks at the new one, so the two must share one __dict__.
    # It has to be a new dict: Python 3.13.0's collector clears a dict that one object lends to another.
    old.__dict__ = new.__dict__ = dict(vars(new))
    # Keep the new object alive, or its __del__ could close the simulator.
    vars(old)[REBUILT_INSTANCE] = new
    share_attributes(wrappers, old, shared)


def _generators(simulator: Any, search: bool = True) -> dict[str, Any]:
    names = [name for name, value in vars(simulator).items() if isinstance(value, GENERATOR_TYPES)]
    return {
        "own": OwnGenerators(simulator, names).capture(),
        "nested": list(map(generator_data, _nested_generators(simulator))) if search else [],
    }


def _load_generators(simulator: Any, own: Any, nested: Any) -> bool:
    """Load saved generators. Return False if the nested ones did not match, and were skipped."""
    states, _ = fields(own, "states", "seed")
    names = [name for name in (*vars(simulator), *states) if _may_hold_generator(simulator, name, states)]
    generators = OwnGenerators(simulator, [*np_random_names(simulator), *names])
    parsed = generators.parse(own)
    incoming, current = [new_generator(data) for data in nested], _nested_generators(simulator)
    generators.load(*parsed)
    if list(map(algorithm_of, incoming)) != list(map(algorithm_of, current)):
        return False
    for generator, source in zip(current, incoming, strict=True):
        adopt(generator, source)
    return True


def _may_hold_generator(simulator: Any, name: Any, saved: dict[str, Any]) -> bool:
    """Whether a snapshot may put a generator in this attribute: it holds one now, or is still unset."""
    value = vars(simulator).get(name)
    if isinstance(value, GENERATOR_TYPES):
        return True
    is_free = value is None and str(name).isidentifier() and getattr(type(simulator), name, None) is None
    return is_free and name in saved


def _nested_generators(simulator: Any) -> list[Any]:
    own = {id(value) for value in vars(simulator).values()}
    return [generator for generator in Search(all_layers(simulator)).generators if id(generator) not in own]
