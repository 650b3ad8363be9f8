"""Follows a name such as "obs_rms.mean" into an environment."""

from __future__ import annotations

import io
import os
import socket
import subprocess
import types
from collections.abc import Callable
from typing import Any

from gymnasium.envs.registration import EnvSpec

from gymwire.errors import Denied, UnknownAttribute

# Their members reach files, processes or code that are not the environment's state.
_CLOSED = (
    type,
    types.ModuleType,
    types.FunctionType,
    types.BuiltinFunctionType,
    types.MethodType,
    types.FrameType,
    types.GeneratorType,
    types.CoroutineType,
    types.AsyncGeneratorType,
    types.TracebackType,
    io.IOBase,
    os.PathLike,
    socket.socket,
    subprocess.Popen,
)
_CLOSED_MODULES = (
    "ctypes",
    "_ctypes",
    "cffi",
    "_cffi_backend",
    "numpy.core._internal",
    "numpy._core._internal",
)


def find(get: Callable[[str], Any], name: str) -> Any:
    """The value that `name` leads to. `get` reads an attribute of the environment itself."""
    return follow(get, name)[-1]


def follow(get: Callable[[str], Any], name: str) -> list[Any]:
    """The value of each part of `name` in turn."""
    first, *rest = name.split(".")
    try:
        found = [get(first)]
        for part in rest:
            check_open(found[-1], name)
            found.append(getattr(found[-1], part))
    except AttributeError as error:
        raise UnknownAttribute(f"the environment has no attribute {name!r}: {error}") from None
    return found


def check_open(holder: Any, name: str) -> None:
    if isinstance(holder, _CLOSED) or type(holder).__module__ in _CLOSED_MODULES:
        raise Denied(f"{name!r} reaches inside a {type(holder).__name__}, which no client may do")


def check_own(holders: list[Any], layers: list[Any], name: str) -> None:
    """Refuses to change, or to call into, an object that other pools share."""
    classes = {cls for owner in (*layers, *holders) for cls in type(owner).__mro__}
    shared = {id(value) for cls in classes for value in vars(cls).values()}
    for holder in holders:
        is_constant = isinstance(holder, str | int | float)
        if isinstance(holder, EnvSpec) or (id(holder) in shared and not is_constant):
            raise Denied(f"{name!r} reaches into an object that all instances share, so it can only be read")
