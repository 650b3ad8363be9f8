"""Follows a name such as "obs_rms.mean" into an environment. Workers and guests do it alike."""

from __future__ import annotations

import io
import os
import socket
import subprocess
import types
from typing import Any, Callable

Reader = Callable[[str], Any]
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


class Missing(Exception):
    """The name leads nowhere."""


class Forbidden(Exception):
    """No client may go where the name leads."""


def find(read: Reader, name: str) -> Any:
    """The value that `name` leads to. `read` gives an attribute of the environment itself."""
    return _follow(read, name)[-1]


def find_to_call(read: Reader, layers: list[Any], name: str) -> Any:
    *holders, found = _follow(read, name)
    if holders and callable(found):
        _check_unshared(holders, layers, name)
    return found


def set_inside(read: Reader, layers: list[Any], name: str, value: Any) -> None:
    """`name` has at least two parts."""
    path, _, last = name.rpartition(".")
    holders = _follow(read, path)
    _check_open(holders[-1], name)
    _check_unshared(holders, layers, name)
    setattr(holders[-1], last, value)


def _follow(read: Reader, name: str) -> list[Any]:
    first, *rest = name.split(".")
    try:
        found = [read(first)]
        for part in rest:
            _check_open(found[-1], name)
            found.append(getattr(found[-1], part))
    except AttributeError as error:
        raise Missing(f"the environment has no attribute {name!r}: {error}") from None
    return found


def _check_open(holder: Any, name: str) -> None:
    if isinstance(holder, _CLOSED) or type(holder).__module__ in _CLOSED_MODULES:
        raise Forbidden(f"{name!r} reaches inside a {type(holder).__name__}, which no client may do")


def _check_unshared(holders: list[Any], layers: list[Any], name: str) -> None:
    """A change to a class variable, or to a registration, would reach other clients' pools."""
    classes = {cls for owner in (*layers, *holders) for cls in type(owner).__mro__}
    shared = {id(value) for cls in classes for value in vars(cls).values()}
    for holder in holders:
        is_constant = isinstance(holder, (str, int, float))
        if type(holder).__name__ == "EnvSpec" or (id(holder) in shared and not is_constant):
            raise Forbidden(
                f"{name!r} reaches into an object that all instances share, so it can only be read"
            )
