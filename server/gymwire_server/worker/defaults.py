"""Finds the arguments that only spell out a default, and so make no other environment."""

from __future__ import annotations

import inspect
import pkgutil
import sys
from typing import Any

from gymwire_server.snapshot_methods.libraries import is_tested

_NUMBERS = (int, float)


def without_defaults(code: Any, arguments: dict[str, Any]) -> dict[str, Any]:
    """`code` is a class or a function, or its import path. What its signature does not show is no default."""
    defaults = _defaults_of(code) if arguments else {}
    return {
        name: value
        for name, value in arguments.items()
        if name not in defaults or not _is_same(value, defaults[name])
    }


def _defaults_of(code: Any) -> dict[str, Any]:
    try:
        code = pkgutil.resolve_name(code) if isinstance(code, str) else code
        # PettingZoo's own functions pass their arguments on, unchanged, to the `raw_env` beside them.
        if inspect.isfunction(code) and is_tested(code.__module__):
            code = getattr(sys.modules[code.__module__], "raw_env", code)
        parameters = inspect.signature(code).parameters.values()
    except Exception:
        return {}
    return {each.name: each.default for each in parameters if each.default is not each.empty}


def _is_same(given: Any, default: Any) -> bool:
    if type(given) in _NUMBERS and type(default) in _NUMBERS:
        return bool(given == default)
    if type(given) in (list, tuple) and type(default) in (list, tuple):
        return len(given) == len(default) and all(map(_is_same, given, default))
    if type(given) is dict and type(default) is dict:
        return given.keys() == default.keys() and all(_is_same(given[key], default[key]) for key in given)
    return type(given) is type(default) and type(given) in (str, bytes, bool, type(None)) and given == default
