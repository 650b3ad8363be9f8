"""Gives freed memory back to the system while many slots are saved or restored."""

from __future__ import annotations

import ctypes

_BYTES_BETWEEN_TRIMS = 16 << 20
# Only glibc has it.
_MALLOC_TRIM = getattr(ctypes.CDLL(None), "malloc_trim", None)


class Trimmer:
    """Each slot's temporary buffer leaves a hole in the heap, which is just too small for the next one's."""

    def __init__(self) -> None:
        self._bytes = 0

    def begin(self) -> None:
        """A request with little state never trims, so the memory that steps reuse stays."""
        self._bytes = 0

    def note(self, size: int) -> None:
        self._bytes += size
        if self._bytes >= _BYTES_BETWEEN_TRIMS and _MALLOC_TRIM is not None:
            self._bytes = 0
            _MALLOC_TRIM(0)
