"""When to take the next checkpoint. Workers and clients space theirs by the same rule."""

from __future__ import annotations

# A checkpoint may cost this fraction of the work since the last one.
_SHARE = 0.01
# What keeping one log entry costs besides its request.
_ENTRY_BYTES = 200


class Spacing:
    """A checkpoint is due once it is cheap enough and either minimum is reached, or the log is large."""

    def __init__(self, min_operations: int, min_seconds: float) -> None:
        self._min_operations, self._min_seconds = min_operations, min_seconds
        self.restart(0.0)
        self.has_tried = False

    def restart(self, cost: float) -> None:
        """A checkpoint was taken, in `cost` seconds."""
        self.total_bytes, self.total_seconds = 0, 0.0
        self.postpone(cost)

    def postpone(self, cost: float) -> None:
        """A checkpoint was tried and refused, so the log goes on growing."""
        self._cost, self._operations, self._bytes, self._seconds = cost, 0, 0, 0.0
        self.has_tried = True

    def add(self, size: int, seconds: float) -> None:
        self._operations += 1
        self._bytes += size + _ENTRY_BYTES
        self._seconds += seconds
        self.total_bytes += size + _ENTRY_BYTES
        self.total_seconds += seconds

    def is_due(self, max_bytes: int) -> bool:
        """`max_bytes` of 0 sets no bound."""
        worthwhile = self._operations >= self._min_operations or self._seconds >= self._min_seconds
        return (worthwhile and self._seconds * _SHARE >= self._cost) or 0 < max_bytes < self._bytes
