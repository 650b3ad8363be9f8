"""Gives slots that run at the same time their own `random` and `np.random`.

Slots that take turns have their state copied into the process's generators. Slots that overlap cannot
share those. So the modules' functions are replaced by ones that draw from the generators of whichever slot
calls them. Outside a lane they do what they did before.
"""

from __future__ import annotations

import functools
import random
import sys
from collections.abc import Callable
from types import BuiltinMethodType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from gymwire_server.snapshot_methods.global_random import as_plain_data, generators_of
from gymwire_server.snapshot_methods.graph import GLOBAL_GENERATORS
from gymwire_server.snapshot_methods.running import running_in_lane


class RoutedRandom:
    """One slot's generators, with the same saved form as a `GlobalRandom`.

    Args:
        saved: A seed, or the result of `save`. Anything else raises StateError.
    """

    def __init__(self, saved: Any) -> None:
        _route_modules()
        self._seed = saved
        self._generators = None if type(saved) is int and saved >= 0 else list(generators_of(saved))

    def generators(self) -> list[Any]:
        """Python's and NumPy's. They are made at the first draw, since most environments never make one."""
        if self._generators is None:
            self._generators = list(generators_of(self._seed))
        return self._generators

    def save(self) -> Any:
        return self._seed if self._generators is None else as_plain_data(*self._generators)


_PYTHON, _NUMPY = 0, 1
_MODULES = [(random, GLOBAL_GENERATORS["random"], _PYTHON), (np.random, GLOBAL_GENERATORS["numpy"], _NUMPY)]


def _own_generators() -> list[Any] | None:
    running = running_in_lane.get()
    return None if running is None or running.random is None else running.random.generators()


def _routed(module: ModuleType, name: str, act: Callable[..., Any]) -> Callable[..., Any]:
    """A replacement for a function of `module`. In a lane it calls `act` with the slot's generators first."""
    original = getattr(module, name)

    def routed(*arguments: Any, **keywords: Any) -> Any:
        if (generators := _own_generators()) is None:
            return original(*arguments, **keywords)
        return act(generators, *arguments, **keywords)

    # Snapshots then save it by the name that it has in every process.
    routed.__module__, routed.__name__, routed.__qualname__ = module.__name__, name, name
    routed.__doc__ = original.__doc__
    return routed


def _calling(which: int, method: str) -> Callable[..., Any]:
    return lambda generators, /, *arguments, **keywords: getattr(generators[which], method)(
        *arguments, **keywords
    )


def _set_bit_generator(generators: list[Any], bits: Any) -> None:
    generators[_NUMPY] = np.random.RandomState(bits)


def _actions() -> dict[tuple[ModuleType, str], Callable[..., Any]]:
    actions: dict[tuple[ModuleType, str], Callable[..., Any]] = {
        (np.random, "ranf"): _calling(_NUMPY, "random_sample"),
        (np.random, "sample"): _calling(_NUMPY, "random_sample"),
        (np.random, "seed"): _calling(_NUMPY, "seed"),
        (np.random, "get_bit_generator"): lambda generators: generators[_NUMPY]._bit_generator,
        (np.random, "set_bit_generator"): _set_bit_generator,
    }
    for module, generator, which in _MODULES:
        for name, value in vars(module).items():
            if getattr(value, "__self__", None) is generator:
                actions[module, name] = _calling(which, name)
    return actions


@functools.cache
def _replacements() -> dict[int, tuple[Any, Any]]:
    """Each original function and its replacement, by the original's id."""
    return {
        id(getattr(module, name)): (getattr(module, name), _routed(module, name, act))
        for (module, name), act in _actions().items()
    }


@functools.cache
def _route_modules() -> None:
    """Also reaches the modules that have already run `from random import choice`."""
    for name, module in list(sys.modules.items()):
        if isinstance(module, ModuleType) and not name.startswith("gymwire_server."):
            # Reading an attribute in the usual way would make a lazy module import itself.
            _route_namespace(object.__getattribute__(module, "__dict__"))


def route_code(entry_point: Any) -> None:
    """For a class or a function that came from an embedding program, whose globals are in no module."""
    if isinstance(entry_point, type | FunctionType):
        _route_definition(entry_point)


@functools.lru_cache(maxsize=256)
def _route_definition(definition: Any) -> None:
    members = [member for base in getattr(definition, "__mro__", ()) for member in vars(base).values()]
    for function in (definition, *members):
        if isinstance(function, FunctionType) and not str(function.__module__).startswith("gymwire_server."):
            _route_namespace(function.__globals__)


def _route_namespace(namespace: dict[str, Any]) -> None:
    replacements = _replacements()
    for name, value in list(namespace.items()):
        if id(value) in replacements:
            namespace[name] = replacements[id(value)][1]
        elif type(value) in (MethodType, BuiltinMethodType):
            # Unpickling makes another object for the same method.
            for module, generator, _ in _MODULES:
                if value.__self__ is generator:
                    namespace[name] = getattr(module, value.__name__, value)
