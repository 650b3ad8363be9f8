"""Finds which of many blocks is most like a new one, by MinHash. A poor choice costs only space."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

SKETCH_LENGTH, SKETCH_DTYPE = 64, np.dtype("<u2")
SKETCH_BYTES = SKETCH_LENGTH * SKETCH_DTYPE.itemsize
_WINDOW_BYTES = 8
_ODD_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_HASH_EVERY_WINDOW_BELOW = 4096


def sketch_of(data: bytes) -> NDArray[np.uint16]:
    """Sixteen bits of each of the highest distinct hashes of eight bytes in a row, padded with zeros."""
    data = data.ljust(_WINDOW_BYTES)
    windows: NDArray[np.uint64] = np.ndarray(len(data) - _WINDOW_BYTES + 1, "<u8", data, strides=(1,))
    if len(windows) >= _HASH_EVERY_WINDOW_BELOW:
        windows = windows[_sampled_starts(data)]
    ordered = np.sort(windows * _ODD_MULTIPLIER)
    highest = np.append(ordered[:-1][ordered[:-1] != ordered[1:]], ordered[-1:])[-SKETCH_LENGTH:]
    sketch = np.zeros(SKETCH_LENGTH, SKETCH_DTYPE)
    sketch[: len(highest)] = (highest >> np.uint64(32)).astype(np.uint16)
    return sketch


def _sampled_starts(data: bytes) -> NDArray[np.intp]:
    """Picks one window in 32 by its content, so that moving the content does not change what is picked.

    It goes by differences of bytes that are three apart, and so picks none in a run of one byte or one colour.
    """
    values = np.frombuffer(data, np.uint8)
    differences = values[3:] - values[:-3]
    return np.flatnonzero(differences[:-4] * np.uint8(167) + differences[4:] * np.uint8(59) >= 248)


def most_alike(sketch: NDArray[np.uint16], others: NDArray[np.uint16]) -> tuple[int, float]:
    """Gives the row of `others` that shares most with `sketch`, and the share, from 0 to 1."""
    own = sketch[sketch != 0]
    is_own = np.zeros(1 << 16, bool)
    is_own[own] = True
    shared = is_own.take(others).sum(axis=1)
    best = int(shared.argmax())
    return best, int(shared[best]) / len(own) if len(own) else 1.0
