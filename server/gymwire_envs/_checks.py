"""Argument checks. Each returns the value as a plain Python type, or raises a ValueError that names it."""

import inspect
import math
import reprlib
import warnings
from collections.abc import Collection
from typing import Any

import numpy as np


def shown(value: Any) -> str:
    """A repr short enough for an error message, whatever the caller sent."""
    try:
        return reprlib.repr(value.item() if isinstance(value, np.generic) else value)
    except ValueError:  # Python refuses to print an int of thousands of digits
        return "a huge number"


def warn(message: str) -> None:
    """Warns about an argument that has no effect, at the line outside this package that gave it."""
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_globals.get("__name__", "").startswith("gymwire_envs."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)


def is_integer(value: Any) -> bool:
    return isinstance(value, int | np.integer) and not isinstance(value, bool)


def integer(name: str, value: Any, low: int, high: int | None = None) -> int:
    if not is_integer(value) or int(value) < low or (high is not None and int(value) > high):
        wanted = f"of at least {low}" if high is None else f"from {low} to {high}"
        raise ValueError(f"{name} must be an integer {wanted}, got {shown(value)}")
    return int(value)


def number(name: str, value: Any) -> float:
    if is_integer(value) or isinstance(value, float | np.floating):
        try:
            if math.isfinite(value):
                return float(value)
        except OverflowError:
            pass
    raise ValueError(f"{name} must be a finite number, got {shown(value)}")


def probability(name: str, value: Any) -> float:
    chance = number(name, value)
    if not 0 <= chance <= 1:
        raise ValueError(f"{name} must be from 0 to 1, got {shown(value)}")
    return chance


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} must be True or False, got {shown(value)}")
    return bool(value)


def one_of(name: str, value: Any, choices: Collection[Any]) -> Any:
    """The choice that equals `value`. Choices are strings, integers or None."""
    if value is None or isinstance(value, str) or is_integer(value):
        for choice in choices:
            if choice == value:
                return choice
    raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, got {shown(value)}")


def record(
    name: str, value: Any, required: Collection[str], optional: Collection[str] = ()
) -> dict[str, Any]:
    """`value` as a dict that has every required key and no unknown one."""
    if not isinstance(value, dict):
        raise ValueError(f"{name} must be a dict, got {shown(value)}")
    for key in value:
        if key not in required and key not in optional:
            known = ", ".join([*required, *optional])
            raise ValueError(f"{name} has the unknown key {shown(key)}; its keys are {known}")
    for key in required:
        if key not in value:
            raise ValueError(f"{name} lacks the key {key!r}")
    return value
