"""Builds Gymnasium's spaces from a guest's descriptions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces

from gymwire.wire.spaces import AnySpace, CustomSpace, SpacePath

# Runs "sample" with a seed, or "contains" with a value, on the space at a path.
UseSpace = Callable[[SpacePath, str, Any], Any]


def build_space(facts: dict[str, Any], path: SpacePath, use: UseSpace) -> AnySpace:
    match facts["kind"]:
        case "Box":
            low = np.asarray(facts["low"])
            box = spaces.Box(low, np.asarray(facts["high"]), low.shape, np.dtype(facts["dtype"]).type)
            box.bounded_below, box.bounded_above = map(np.asarray, facts["bounded"])
            return box
        case "Discrete":
            discrete = spaces.Discrete(facts["n"], start=facts["start"])
            # Older versions of Gymnasium take no dtype in the constructor.
            discrete.dtype = np.dtype(facts["dtype"])
            discrete.n, discrete.start = discrete.dtype.type(discrete.n), discrete.dtype.type(discrete.start)
            return discrete
        case "MultiDiscrete":
            return spaces.MultiDiscrete(facts["nvec"], facts["nvec"].dtype, start=facts["start"])
        case "MultiBinary":
            return spaces.MultiBinary(facts["n"])
        case "Text":
            shortest, longest = facts["lengths"]
            return spaces.Text(longest, min_length=shortest, charset=facts["characters"])
        case "Dict":
            return spaces.Dict(
                [(key, build_space(part, (*path, key), use)) for key, part in facts["parts"].items()]
            )
        case "Tuple":
            return spaces.Tuple(
                [build_space(part, (*path, index), use) for index, part in enumerate(facts["parts"])]
            )

    def call(own: SpacePath, name: str, arguments: tuple[Any, ...], _: dict[str, Any]) -> Any:
        (given,) = arguments
        if name == "contains":
            return use(own, name, given)
        return use(own, name, int(given.integers(2**31))), given

    return CustomSpace(facts["name"], facts["text"], path, call)
