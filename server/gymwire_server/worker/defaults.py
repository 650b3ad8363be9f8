"""Finds the arguments that only spell out a default, and so make no other environment."""

from __future__ import annotations

import inspect
import pkgutil
import sys
from typing import Any

import numpy as np

from gymwire_server.snapshot_methods.libraries import is_tested
from gymwire_server.worker.origins import encoded


def without_defaults(code: Any, arguments: dict[str, Any], any_number_type: bool) -> dict[str, Any]:
    """Gives the arguments that differ from their defaults. Only defaults in the signature count.

    Args:
        code: A class or a function, or its import path.
        any_number_type: Take 9, 9.0 and `np.int64(9)` for the same, and a list for the same as a tuple.
    """
    defaults = _defaults_of(code) if arguments else {}
    if any_number_type:
        arguments, defaults = _loosened(arguments), _loosened(defaults)
    return {
        name: value
        for name, value in arguments.items()
        if not (name in defaults and _is_plain(defaults[name]) and encoded(value) == encoded(defaults[name]))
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


def _is_plain(value: Any) -> bool:
    """Whether its encoding says all of it. That of a function, say, is only its type."""
    if type(value) in (list, tuple):
        return all(map(_is_plain, value))
    if type(value) is dict:
        return all(map(_is_plain, value.items()))
    return type(value) in (str, bytes, bool, int, float, type(None))


def _loosened(value: Any) -> Any:
    if type(value) in (list, tuple):
        return [_loosened(item) for item in value]
    if type(value) is dict:
        return {key: _loosened(item) for key, item in value.items()}
    if isinstance(value, np.integer | np.floating):
        value = value.item()
    return int(value) if type(value) is float and value.is_integer() else value
