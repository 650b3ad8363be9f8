"""Seeds as users give them, checked and written into requests."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from gymwire.errors import InvalidRequest
from gymwire.wire.values import ENCODER


def is_seed_list(seed: Any) -> bool:
    return isinstance(seed, list | tuple | range) or (isinstance(seed, np.ndarray) and seed.ndim > 0)


def checked_seeds(seeds: Any) -> list[int | None]:
    try:
        checked = [None if seed is None else operator.index(seed) for seed in seeds]
    except TypeError:
        checked = [-1]
    if any(seed is not None and seed < 0 for seed in checked):
        raise InvalidRequest(
            f"a seed must be None or an integer that is not negative, but got {seeds!r:.100}"
        )
    return checked


def fill_seeds(message: Any, seed: Any, slots: Sequence[int] | None, size: int, positions: slice) -> None:
    """An integer gives slot i seed + i; a list has one for each of the addressed slots."""
    if seed is None:
        return
    addressed = range(size) if slots is None else slots
    if is_seed_list(seed):
        if len(seed) != len(addressed):
            raise InvalidRequest(f"expected {len(addressed)} seeds, one for each slot, but got {len(seed)}")
        ENCODER.values(message.seeds, checked_seeds(seed)[positions])
        return
    first = checked_seeds([seed])[0]
    assert first is not None
    if first < 2**64:
        message.seed = first
    else:
        ENCODER.values(message.seeds, [first + slot for slot in addressed[positions]])
