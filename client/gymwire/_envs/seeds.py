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
    """Returns `seeds` as plain integers and Nones, or raises `InvalidRequest`."""
    try:
        checked = [None if seed is None else operator.index(seed) for seed in seeds]
        is_valid = all(seed is None or seed >= 0 for seed in checked)
    except TypeError:
        is_valid = False
    if not is_valid:
        raise InvalidRequest(
            f"a seed must be None or an integer that is not negative, but got {seeds!r:.100}"
        )
    return checked


def fill_seeds(message: Any, seed: Any, slots: Sequence[int] | None, size: int, positions: slice) -> None:
    """Writes the seeds for one server's part of a pool into its request.

    Args:
        message: The request.
        seed: None, an integer that gives slot i `seed + i`, or a list with a seed for each addressed slot.
        slots: The addressed slots, or None for all.
        size: The number of slots in the pool.
        positions: Which of the addressed slots this request covers.

    Raises:
        InvalidRequest: A seed is invalid, or the list has the wrong length.
    """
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
        # The `seed` field has 64 bits, so a larger seed is sent as a list of values.
        ENCODER.values(message.seeds, [first + slot for slot in addressed[positions]])
