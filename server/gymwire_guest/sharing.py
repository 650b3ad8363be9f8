"""Notices state that a second instance of an environment would share with the first."""

from __future__ import annotations

import os
import random
import sys
import types
from typing import Any

import numpy as np

from gymwire_guest.channel import pack
from gymwire_guest.hosted import state_of

_WRITING = os.O_WRONLY | os.O_RDWR
_LIBRARIES = ("gym", "gymnasium", "builtins", "typing", "abc")
_DATA = (bool, int, float, str, list, dict, set, np.ndarray, np.generic, type(None))
_GENERATORS = (np.random.RandomState, np.random.Generator, random.Random)
_STANDARD_LIBRARY = os.path.dirname(os.__file__)
_MAX_DEPTH = 3
_PRUNE_EVERY = 256


class OutsideUse:
    """Records file writes and socket connections, through an audit hook. Python 3.7 has no such hooks."""

    def __init__(self) -> None:
        self.found = ""
        self._temporary: list[str] = []
        if hasattr(sys, "addaudithook"):
            sys.addaudithook(self._hear)

    def _hear(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event in ("tempfile.mkstemp", "tempfile.mkdtemp"):
            # Some environments make one at every step.
            if len(self._temporary) % _PRUNE_EVERY == 0:
                self._temporary = [path for path in self._temporary if os.path.lexists(path)]
            self._temporary.append(os.fsdecode(arguments[0]))
        elif event == "socket.connect" and "X11" not in str(arguments[1]):
            self.found = f"it talks to {arguments[1]}"
        elif event == "sqlite3.connect" or (event == "open" and arguments[2] & _WRITING):
            self._note_file(arguments[0])

    def _note_file(self, given: Any) -> None:
        if isinstance(given, int) or given in ("", ":memory:"):
            return
        path = os.path.abspath(os.fsdecode(given))
        is_own = path.startswith(("/dev/", *self._temporary)) or "__pycache__" in path
        # `tempfile` tries the temporary folder out, and opens unnamed files by their folder.
        if (
            not is_own
            and sys._getframe(2).f_globals.get("__name__") != "tempfile"
            and not os.path.isdir(path)
        ):
            self.found = f"it writes the file {path}"


def read_variables(layers: list[Any]) -> dict[str, Any]:
    """The data in the environment's own classes, and in its modules and those that they use, by name."""
    classes = {cls for layer in layers for cls in type(layer).__mro__}
    own = [cls for cls in classes if _package_of(cls.__module__) not in _LIBRARIES]
    modules = _modules_near({cls.__module__ for cls in own})
    found: dict[str, Any] = {}
    holders: list[Any] = [*own, *modules.values()]
    for holder in holders:
        _read_into(found, holder.__name__, holder, {*modules, "types"}, _MAX_DEPTH)
    return found


def _package_of(module_name: str) -> str:
    return module_name.partition(".")[0]


def _modules_near(names: set[str]) -> dict[str, Any]:
    """These, and all that they lead to in their own packages or outside the installed ones."""
    packages, waiting, found = set(map(_package_of, names)), set(names), {}
    while waiting:
        name = waiting.pop()
        module = sys.modules.get(name)
        file = getattr(module, "__file__", None)
        if name in found or not file or (_package_of(name) not in packages and _is_installed(file)):
            continue
        found[name] = module
        waiting.update(map(_origin_of, vars(module).values()))
    return found


def _is_installed(file: str) -> bool:
    return "-packages" in file or file.startswith(_STANDARD_LIBRARY)


def _origin_of(value: Any) -> str:
    if isinstance(value, types.ModuleType):
        return value.__name__
    is_definition = isinstance(value, (type, types.FunctionType))
    return str((value if is_definition else type(value)).__module__)


def _read_into(found: dict[str, Any], path: str, holder: Any, modules: set[str], depth: int) -> None:
    """Also looks inside objects whose classes come from `modules`."""
    for name, value in vars(holder).items():
        if name.startswith("__"):
            continue
        if isinstance(value, _GENERATORS):
            found[f"{path}.{name}"] = pack(state_of(value))
        elif isinstance(value, _DATA):
            found[f"{path}.{name}"] = set(value) if isinstance(value, set) else pack(value)
        elif depth and type(value).__module__ in modules and hasattr(value, "__dict__"):
            _read_into(found, f"{path}.{name}", value, modules, depth - 1)


def changed_variable(earlier: dict[str, Any], layers: list[Any]) -> str:
    """The name of one that has changed, or an empty string."""
    now = read_variables(layers)
    # Comparing text makes NaN equal to itself.
    changed = [
        name for name in now if now[name] != earlier.get(name) and repr(now[name]) != repr(earlier.get(name))
    ]
    return min(changed, default="")
