"""Describes the spaces of `gym` and of any `gymnasium` as plain data."""

from __future__ import annotations

import re
from typing import Any


def describe_space(space: Any) -> dict[str, Any]:
    standard = (
        cls.__name__ for cls in type(space).__mro__ if cls.__module__.startswith(("gym.", "gymnasium."))
    )
    kind = next(standard, "")
    facts: dict[str, Any]
    if kind == "Box":
        bounded = [space.bounded_below, space.bounded_above]
        facts = {"low": space.low, "high": space.high, "dtype": space.dtype.str, "bounded": bounded}
    elif kind == "Discrete":
        facts = {"n": int(space.n), "start": int(getattr(space, "start", 0)), "dtype": space.dtype.str}
    elif kind == "MultiDiscrete":
        facts = {"nvec": space.nvec, "start": getattr(space, "start", None)}
    elif kind == "MultiBinary":
        facts = {"n": space.n}
    elif kind == "Text":
        characters = getattr(space, "character_list", None) or sorted(space.charset)
        facts = {"lengths": [space.min_length, space.max_length], "characters": "".join(characters)}
    elif kind == "Dict":
        facts = {"parts": {key: describe_space(part) for key, part in space.spaces.items()}}
    elif kind == "Tuple":
        facts = {"parts": [describe_space(part) for part in space.spaces]}
    else:
        kind = "other"
        facts = {"name": type(space).__name__, "text": re.sub(r" at 0x[0-9a-f]+", "", repr(space))}
    return {"kind": kind, **facts}
