"""Pickles a script's own classes and functions, so that they behave in a worker as they do here."""

from __future__ import annotations

import functools
import importlib
import inspect
import io
import operator
import random
import re
import types
from typing import Any

import cloudpickle
import numpy as np

_CACHED_FUNCTION = type(functools.cache(print))


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO, with_file_names: bool) -> None:
        super().__init__(file)
        self._with_file_names = with_file_names
        self.action_globals: list[tuple[Any, dict[str, Any]]] = []
        """For each step method of an OpenEnv class, the globals that the annotation of its action names."""

    def reducer_override(self, obj: Any) -> Any:
        # `isinstance` would make a module that loads on first use do so now.
        cls = type(obj)
        if issubclass(cls, type) and _is_pickled_by_value(obj.__module__) and _is_openenv_class(obj):
            self.action_globals += _action_globals(obj)
        # cloudpickle drops the name of a function's file, without which tracebacks and debuggers show no source.
        if cls is types.CodeType and self._with_file_names:
            return _code_in_file, (*self.dispatch_table[cls](obj), obj.co_filename)
        # `from random import choice` binds a method of the global generator. A copy of that would give
        # every slot the same numbers.
        if obj is vars(random)["_inst"]:
            return operator.attrgetter("_inst"), (random,)
        if obj is vars(np.random.mtrand)["_rand"]:
            return operator.attrgetter("_rand"), (np.random.mtrand,)
        # A cached function is normally pickled by name, and a worker cannot import a script's names.
        if cls is _CACHED_FUNCTION and _is_pickled_by_value(obj.__module__):
            return _with_cache, (obj.__wrapped__, obj.cache_parameters())
        # Before Python 3.12 it holds a lock.
        if cls is functools.cached_property:
            return functools.cached_property, (obj.func,), {"attrname": obj.attrname}
        # A module that loads on first use, such as pygame.surfarray, has a class of its own until then.
        if issubclass(cls, types.ModuleType) and cls is not types.ModuleType:
            return importlib.import_module, (obj.__name__,)
        return super().reducer_override(obj)


def _is_pickled_by_value(module_name: str) -> bool:
    return module_name == "__main__" or module_name in cloudpickle.list_registry_pickle_by_value()


def _code_in_file(make: Any, arguments: tuple[Any, ...], file_name: str) -> Any:
    return make(*arguments).replace(co_filename=file_name)


def _with_cache(function: Any, parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def _is_openenv_class(cls: type) -> bool:
    return any(base.__module__ == "openenv.core.env_server.interfaces" for base in cls.__mro__)


def _action_globals(cls: type) -> list[tuple[Any, dict[str, Any]]]:
    """The server finds the Action class by its annotation. If that is text, cloudpickle leaves the class behind."""
    found = []
    for name in ("step", "step_async", "_step_impl"):
        method = inspect.unwrap(vars(cls).get(name))  # type: ignore[arg-type]
        if inspect.isfunction(method) and method.__code__.co_argcount > 1:
            annotation = method.__annotations__.get(method.__code__.co_varnames[1])
            words = re.findall(r"\w+", annotation) if isinstance(annotation, str) else []
            if named := {word: method.__globals__[word] for word in words if word in method.__globals__}:
                found.append((method, named))
    return found


class _WithGlobals:
    """Is loaded as `definition`, once each function has been given its further globals."""

    def __init__(self, definition: Any, additions: list[tuple[Any, dict[str, Any]]]) -> None:
        self._arguments = definition, additions

    def __reduce__(self) -> Any:
        return _add_globals, self._arguments


def _add_globals(definition: Any, additions: list[tuple[Any, dict[str, Any]]]) -> Any:
    for function, named in additions:
        function.__globals__.update(named)
    return definition


def pickle_definition(definition: Any, with_file_names: bool = True) -> bytes:
    """Without file names, the pickle stays the same when the script is moved."""
    pickler = _Pickler(file := io.BytesIO(), with_file_names)
    pickler.dump(definition)
    if pickler.action_globals:
        _Pickler(file := io.BytesIO(), with_file_names).dump(_WithGlobals(definition, pickler.action_globals))
    return file.getvalue()
