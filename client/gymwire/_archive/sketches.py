"""Finds which of many blocks is most like a new one, by MinHash. A poor choice costs only space."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

Sketch = NDArray[np.uint32]
SKETCH_LENGTH = 64
SKETCH_BYTES = 4 * SKETCH_LENGTH
_WINDOW_BYTES = 8
_ODD_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
# One hash in 64 is above this. Only those need sorting.
_HIGH = np.uint64(2**64 - 2**58)
_SORT_ALL_BELOW = 8192
_WINDOWS_AT_ONCE = 1 << 15


def sketch_of(data: bytes) -> Sketch:
    """The highest distinct hashes of all runs of eight bytes, padded with zeros."""
    data = data.ljust(_WINDOW_BYTES)
    windows: NDArray[np.uint64] = np.ndarray(len(data) - _WINDOW_BYTES + 1, "<u8", data, strides=(1,))
    kept = []
    for start in range(0, len(windows), _WINDOWS_AT_ONCE):
        hashes = windows[start : start + _WINDOWS_AT_ONCE] * _ODD_MULTIPLIER
        kept.append(hashes if len(windows) < _SORT_ALL_BELOW else hashes[hashes > _HIGH])
    ordered = np.sort(np.concatenate(kept))
    highest = np.append(ordered[:-1][ordered[:-1] != ordered[1:]], ordered[-1:])[-SKETCH_LENGTH:]
    sketch = np.zeros(SKETCH_LENGTH, "<u4")
    sketch[: len(highest)] = (highest >> np.uint64(24)).astype(np.uint32)
    return sketch


def most_alike(sketch: Sketch, others: NDArray[np.uint32]) -> tuple[int, float]:
    """Gives the row of `others` that shares most with `sketch`, and the share, from 0 to 1."""
    own = sketch[sketch != 0]
    shared = np.isin(others, own).sum(axis=1)
    best = int(shared.argmax())
    return best, int(shared[best]) / len(own) if len(own) else 1.0
