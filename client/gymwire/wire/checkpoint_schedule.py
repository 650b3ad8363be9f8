"""When to take the next checkpoint. Workers and clients follow the same rule."""

from __future__ import annotations

# A checkpoint may cost this fraction of the work since the last one.
_SHARE = 0.01
# What keeping one log entry costs besides its request.
_ENTRY_BYTES = 200


class CheckpointSchedule:
    """A checkpoint is due once it is cheap enough and either minimum is reached, or the log is large.

    Attributes:
        total_bytes: The size of the log.
        total_seconds: How long replaying it would take.
    """

    def __init__(self, min_operations: int, min_seconds: float) -> None:
        self._min_operations, self._min_seconds = min_operations, min_seconds
        self.restart(0.0)

    def restart(self, cost: float) -> None:
        """A checkpoint was taken, in `cost` seconds."""
        self.total_bytes, self.total_seconds = 0, 0.0
        self.postpone(cost)

    def postpone(self, cost: float) -> None:
        """A checkpoint was tried and refused, so the log goes on growing."""
        self._operations = 0
        self._bytes_at_try, self._seconds_at_try = self.total_bytes, self.total_seconds
        self._affordable_seconds = cost / _SHARE

    def add(self, size: int, seconds: float) -> None:
        self._operations += 1
        self.total_bytes += size + _ENTRY_BYTES
        self.total_seconds += seconds

    def is_due(self, max_bytes: int) -> bool:
        """`max_bytes` of 0 sets no bound."""
        seconds = self.total_seconds - self._seconds_at_try
        is_affordable = seconds >= self._affordable_seconds
        if is_affordable and (self._operations >= self._min_operations or seconds >= self._min_seconds):
            return True
        return 0 < max_bytes < self.total_bytes - self._bytes_at_try
