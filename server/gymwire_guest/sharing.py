"""Notices state that a second instance of an environment would share with the first."""

from __future__ import annotations

import os
import random
import sys
from typing import Any

import numpy as np

from gymwire_guest.channel import pack
from gymwire_guest.hosted import state_of

_WRITING = os.O_WRONLY | os.O_RDWR
_LIBRARIES = ("gym", "gymnasium", "builtins", "typing", "abc")
_DATA = (bool, int, float, str, list, dict, set, np.ndarray, np.generic, type(None))
_GENERATORS = (np.random.RandomState, np.random.Generator, random.Random)


class OutsideUse:
    """Hears which files are written and which services are called. Python 3.7 cannot tell it."""

    def __init__(self) -> None:
        self.found = ""
        self._temporary: list[str] = []
        if hasattr(sys, "addaudithook"):
            sys.addaudithook(self._hear)

    def _hear(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event in ("tempfile.mkstemp", "tempfile.mkdtemp"):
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
    """The plain data in the environment's own classes and their modules, by name."""
    classes = {cls for layer in layers for cls in type(layer).__mro__}
    own = [cls for cls in classes if cls.__module__.partition(".")[0] not in _LIBRARIES]
    holders: list[Any] = [
        *own,
        *{sys.modules[cls.__module__] for cls in own if cls.__module__ in sys.modules},
    ]
    found = {}
    for holder in holders:
        for name, value in vars(holder).items():
            if name.startswith("__"):
                continue
            if isinstance(value, _GENERATORS):
                found[f"{holder.__name__}.{name}"] = pack(state_of(value))
            elif isinstance(value, _DATA):
                found[f"{holder.__name__}.{name}"] = set(value) if isinstance(value, set) else pack(value)
    return found


def changed_variable(earlier: dict[str, Any], layers: list[Any]) -> str:
    """The name of one that has changed, or an empty string."""
    now = read_variables(layers)
    # Comparing text makes NaN equal to itself.
    changed = [
        name for name in now if now[name] != earlier.get(name) and repr(now[name]) != repr(earlier.get(name))
    ]
    return min(changed, default="")
