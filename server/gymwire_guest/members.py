"""Follows a name such as "obs_rms.mean" into an environment. Workers and guests do it alike."""

from __future__ import annotations

import io
import os
import socket
import subprocess
import sys
import types
from typing import Any, Callable

import numpy as np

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
# NumPy offers raw memory under these names.
_CLOSED_NAMES = ("ctypes", "cffi")
_CLOSED_ARRAY_METHODS = ("resize", "setflags", "setfield", "dump", "tofile")


class Missing(Exception):
    """The name leads nowhere."""


class Forbidden(Exception):
    """No client may go where the name leads."""


# An error keeps the first of these as its base class in the worker.
KNOWN_ERRORS = (Missing, Forbidden, NotImplementedError, TypeError, ValueError, AssertionError)


def find(read: Reader, name: str) -> Any:
    """The value that `name` leads to. `read` gives an attribute of the environment itself."""
    return _follow(read, name)[-1]


def find_to_call(read: Reader, layers: list[Any], name: str) -> Any:
    *holders, found = _follow(read, name)
    if holders and callable(found):
        _check_callable(holders[-1], found, name)
        _check_unshared(holders, layers, name)
    return found


def set_inside(read: Reader, layers: list[Any], name: str, value: Any) -> None:
    """`name` has at least two parts."""
    path, _, last = name.rpartition(".")
    holders = _follow(read, path)
    _check_open(holders[-1], last, name)
    _check_unshared(holders, layers, name)
    setattr(holders[-1], last, value)


def _follow(read: Reader, name: str) -> list[Any]:
    first, *rest = name.split(".")
    try:
        found = [read(first)]
        for part in rest:
            _check_open(found[-1], part, name)
            found.append(getattr(found[-1], part))
    except AttributeError as error:
        raise Missing(f"the environment has no attribute {name!r}: {error}") from None
    return found


def _check_open(holder: Any, part: str, name: str) -> None:
    if isinstance(holder, _CLOSED) or _is_raw_memory(holder) or part in _CLOSED_NAMES:
        raise Forbidden(f"{name!r} reaches inside a {type(holder).__name__}, which no client may do")


def _is_raw_memory(value: Any) -> bool:
    return any(cls.__module__ in _CLOSED_MODULES for cls in type(value).__mro__)


def _check_callable(holder: Any, method: Any, name: str) -> None:
    is_array_method = isinstance(holder, (np.ndarray, np.generic))
    # A text's `format` follows any names that the text holds.
    if (
        isinstance(holder, str)
        or _is_raw_memory(method)
        or (is_array_method and name.rpartition(".")[2] in _CLOSED_ARRAY_METHODS)
    ):
        raise Forbidden(f"no client may call {name!r}, which can reach beyond the environment's state")


def _check_unshared(holders: list[Any], layers: list[Any], name: str) -> None:
    """A change to a class or module variable, or to a registration, would reach other clients' pools."""
    classes = {cls for owner in (*layers, *holders) for cls in type(owner).__mro__}
    modules = {sys.modules[cls.__module__] for cls in classes if cls.__module__ in sys.modules}
    shared = {id(value) for owner in (*classes, *modules) for value in vars(owner).values()}
    for holder in holders:
        is_constant = isinstance(holder, (str, int, float))
        if type(holder).__name__ == "EnvSpec" or (id(holder) in shared and not is_constant):
            raise Forbidden(
                f"{name!r} reaches into an object that all instances share, so it can only be read"
            )
