"""Finds an id in `gymnasium` or in `gym`, and builds its environment."""

from __future__ import annotations

import functools
import importlib
import inspect
import math
import sys
from typing import Any

from gymwire_guest import chance


class NotInstalled(ValueError):
    pass


def import_module(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        raise NotInstalled(f"the package {error.name!r} is not installed for {sys.executable}") from error


def _libraries(preferred: str) -> list[Any]:
    """Those that are installed. An id that both have is Gymnasium's, unless it is written "gym:Name"."""
    found = []
    for name in ("gym", "gymnasium") if preferred == "gym" else ("gymnasium", "gym"):
        try:
            found.append(importlib.import_module(name))
        except ModuleNotFoundError as error:
            if error.name != name:
                raise
    if not found:
        raise NotInstalled(f"neither 'gym' nor 'gymnasium' is installed for {sys.executable}")
    return found


class Maker:
    """Imports all that an id needs."""

    def __init__(self, env_id: str) -> None:
        module_name, _, self._name = env_id.rpartition(":")
        if module_name.endswith(".py"):
            raise ValueError(f"name the module {module_name!r} without its '.py'")
        libraries = _libraries(preferred=module_name)
        module = import_module(module_name) if module_name else None
        self.library, self.spec, self._creator = _find(libraries, module, self._name)
        major, minor = map(int, self.library.__version__.split(".")[:2])
        self._is_old_library = (major, minor) < (0, 26)
        for library in libraries:
            chance.take_over_seeds_of(library)

    def is_old(self, env: Any) -> bool:
        """Whether it, or its class, has the interface of `gym` before 0.26: a reset gives only the observation."""
        reset = getattr(env, "reset", None)
        has_old_reset = reset is not None and not parameters_of(reset) & {"seed", "kwargs"}
        # The wrappers of a later `make` could not run an old class, but one that is not registered gets none.
        return self._is_old_library or (self.spec is None and has_old_reset)

    def make(self, arguments: dict[str, Any]) -> Any:
        arguments, parameters = dict(arguments), parameters_of(self._creator)
        limit = arguments.pop("max_episode_steps", None)
        # An old environment is told its mode in each call of `render`.
        may_be_old = self.is_old(self._creator) or (self.spec is None and "kwargs" not in parameters)
        if may_be_old and "render_mode" not in parameters:
            arguments.pop("render_mode", None)
        make = self._creator if self.spec is None else functools.partial(self.library.make, self._name)
        env = make(**arguments)
        return env if limit is None else self._with_limit(env, limit)

    def _with_limit(self, env: Any, limit: int) -> Any:
        """The `make` of old versions takes no limit."""
        time_limit = import_module(f"{self.library.__name__}.wrappers").TimeLimit
        for layer in layers_of(env):
            if isinstance(layer, time_limit):
                layer._max_episode_steps = math.inf if limit == -1 else limit
                return env
        return env if limit == -1 else time_limit(env, limit)


def _find(libraries: list[Any], module: Any, name: str) -> tuple[Any, Any, Any]:
    """The library, the registration if there is one, and the class or function that builds the environment."""
    problems = []
    for library in libraries:
        try:
            spec = library.spec(name)
        except library.error.Error as error:
            problems.append(f"{library.__name__} {library.__version__} says: {error}")
            continue
        creator = spec.entry_point
        if isinstance(creator, str):
            module_name, _, attribute = creator.partition(":")
            creator = getattr(import_module(module_name), attribute)
        return library, spec, creator
    creator = getattr(module, name, None)
    if not callable(creator):
        hint = '. An id that a package registers is written "package:Name"'
        if module is not None:
            problems.insert(0, f"the module {module.__name__!r} has no class or function {name!r}")
            hint = ""
        raise ValueError(f"unknown environment in {sys.executable}. {'; '.join(problems)}{hint}")
    is_class = isinstance(creator, type)
    own = [library for library in libraries if is_class and issubclass(creator, library.Env)]
    return (own or libraries)[0], None, creator


def layers_of(env: Any) -> list[Any]:
    """The wrappers from the outside in, and then the environment."""
    layers = [env]
    while layers[-1] is not env.unwrapped and "env" in vars(layers[-1]):
        layers.append(layers[-1].env)
    return layers


def parameters_of(function: Any) -> set[str]:
    try:
        return set(inspect.signature(function).parameters)
    except (TypeError, ValueError):
        return set()
