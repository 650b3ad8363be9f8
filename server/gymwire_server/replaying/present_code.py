"""Puts the code of the user's imported modules in the place of the code that a failure file has pickled."""

from __future__ import annotations

import dataclasses
import functools
import os
import pickle
from collections.abc import Sequence
from types import FunctionType, MethodType, ModuleType
from typing import Any

import gymnasium
import pettingzoo
from gymnasium.envs.registration import EnvSpec
from pettingzoo.env_registry.spec import EnvSpec as GameSpec

from gymwire.errors import InvalidRequest
from gymwire_server.snapshot_methods.definitions import is_importable
from gymwire_server.snapshot_methods.libraries import is_library

_ENVIRONMENT_CLASSES = (gymnasium.Env, pettingzoo.AECEnv, pettingzoo.ParallelEnv)
_loaded: list[Any] = []


class PresentCode:
    """Looks for classes and functions in the modules that the user has had imported."""

    def __init__(self, modules: Sequence[ModuleType]) -> None:
        self._modules = modules

    def environment_class(self, name: str) -> Any:
        """For a name from any file. Only an environment or a wrapper will do, or it could name any function."""
        for module in self._modules:
            found = vars(module).get(name)
            if isinstance(found, type) and issubclass(found, _ENVIRONMENT_CLASSES):
                return found
        return None

    def named_by_user(self, name: str) -> Any:
        if (found := self._find(name)) is None:
            raise InvalidRequest(
                f"--maker {name}: no module given with --import has such a function or class"
            )
        return found

    def updated(self, definition: Any, old: list[Any]) -> Any:
        """A definition from a signed file, with present code wherever that is found. The rest goes into `old`."""
        if isinstance(definition, EnvSpec | GameSpec):
            names = [field.name for field in dataclasses.fields(definition) if field.init]
            fields = {name: self.updated(getattr(definition, name), old) for name in names}
            return dataclasses.replace(definition, **fields)
        if type(definition) is functools.partial:
            function, *arguments = self.updated([definition.func, *definition.args], old)
            return functools.partial(function, *arguments, **self.updated(definition.keywords, old))
        if type(definition) is dict:
            return {key: self.updated(value, old) for key, value in definition.items()}
        if type(definition) in (list, tuple):
            return type(definition)(self.updated(value, old) for value in definition)
        if isinstance(definition, MethodType):
            owner = self.updated(definition.__self__, old)
            return getattr(owner, definition.__name__, definition)
        is_code = isinstance(definition, type | FunctionType)
        code = definition if is_code else type(definition)
        if is_importable(code) or is_library(code.__module__ or ""):
            return definition
        # An instance has the attributes that its old class gave it, so it keeps that class.
        if is_code and (found := self._find(code.__qualname__)) is not None:
            return found
        old.append(code)
        return definition

    def _find(self, qualified_name: str) -> Any:
        for module in self._modules:
            found: Any = module
            for part in qualified_name.split("."):
                found = getattr(found, part, None)
            if callable(found):
                return found
        return None


def as_definition(value: Any) -> bytes:
    """What `load_definition` opens as this very object. A replay has one process, so it need not be copied."""
    _loaded.append(value)
    return pickle.dumps(([], os.getcwd(), pickle.dumps(_Reference(len(_loaded) - 1))))


class _Reference:
    def __init__(self, index: int) -> None:
        self._index = index

    def __reduce__(self) -> Any:
        return _referred_to, (self._index,)


def _referred_to(index: int) -> Any:
    return _loaded[index]
