"""A rate limit."""

from __future__ import annotations

import time


class Allowance:
    """Allows `most` things in each period of `seconds`. A period begins with its first thing."""

    def __init__(self, most: int, seconds: float) -> None:
        self._most, self._seconds = most, seconds
        self._used, self._period_end = 0, 0.0

    def take(self) -> bool:
        now = time.monotonic()
        if now >= self._period_end:
            self._used, self._period_end = 0, now + self._seconds
        self._used += 1
        return self._used <= self._most
