"""Pickles a script's own classes and functions, so that they behave in a worker as they do here."""

from __future__ import annotations

import functools
import importlib
import io
import operator
import random
import types
from typing import Any

import cloudpickle
import numpy as np

_CACHED_FUNCTION = type(functools.cache(print))


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, obj: Any) -> Any:
        # `from random import choice` binds a method of the global generator. A copy of that would give
        # every slot the same numbers.
        if obj is vars(random)["_inst"]:
            return operator.attrgetter("_inst"), (random,)
        if obj is vars(np.random.mtrand)["_rand"]:
            return operator.attrgetter("_rand"), (np.random.mtrand,)
        cls = type(obj)
        # A cached function is normally pickled by name, and a worker cannot import a script's names.
        if cls is _CACHED_FUNCTION and _is_pickled_by_value(obj.__module__):
            return _with_cache, (obj.__wrapped__, obj.cache_parameters())
        # A module that loads on first use, such as pygame.surfarray, has a class of its own until then.
        if issubclass(cls, types.ModuleType) and cls is not types.ModuleType:
            return importlib.import_module, (obj.__name__,)
        return super().reducer_override(obj)


def _is_pickled_by_value(module_name: str) -> bool:
    return module_name == "__main__" or module_name in cloudpickle.list_registry_pickle_by_value()


def _with_cache(function: Any, parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def pickle_definition(definition: Any) -> bytes:
    file = io.BytesIO()
    _Pickler(file).dump(definition)
    return file.getvalue()
