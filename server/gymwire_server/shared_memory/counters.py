"""What one process has counted for the metrics. The front adds up its own and those of its workers."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable
from typing import Any

from gymwire.v1.errors_pb2 import Reason
from gymwire.v1.service_pb2 import StreamRequest

BUCKET_SECONDS = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5, 30)
OPERATIONS = (*(field.name for field in StreamRequest.DESCRIPTOR.oneofs_by_name["request"].fields), "unknown")

# A histogram has a cell for each bucket, one for longer times, and one for the sum of all times.
_HISTOGRAM_CELLS = len(BUCKET_SECONDS) + 2
_STEPS = 0
_ERRORS = 1
_QUEUE = _ERRORS + max(Reason.values()) + 1
_LATENCY = {name: _QUEUE + (1 + index) * _HISTOGRAM_CELLS for index, name in enumerate(OPERATIONS)}
COUNTER_BYTES = 8 * (_QUEUE + (1 + len(OPERATIONS)) * _HISTOGRAM_CELLS)


class Counters:
    def __init__(self, memory: Any = None) -> None:
        self._cells = memoryview(bytearray(COUNTER_BYTES) if memory is None else memory).cast("d")

    @classmethod
    def total(cls, parts: Iterable[Counters]) -> Counters:
        total = cls()
        for part in parts:
            total.add(part)
        return total

    def add(self, other: Counters) -> None:
        for index, value in enumerate(other._cells):
            self._cells[index] += value

    def stepped(self, count: int) -> None:
        self._cells[_STEPS] += count

    def failed(self, reason: int) -> None:
        self._cells[_ERRORS + reason] += 1

    def queued(self, seconds: float) -> None:
        self._observe(_QUEUE, seconds)

    def answered(self, operation: str, seconds: float) -> None:
        self._observe(_LATENCY[operation], seconds)

    def _observe(self, histogram: int, seconds: float) -> None:
        self._cells[histogram + bisect_left(BUCKET_SECONDS, seconds)] += 1
        self._cells[histogram + _HISTOGRAM_CELLS - 1] += seconds

    @property
    def steps(self) -> int:
        return int(self._cells[_STEPS])

    def errors(self, reason: int) -> float:
        return self._cells[_ERRORS + reason]

    def histogram(self, operation: str | None) -> tuple[list[float], float]:
        """The count in each bucket and the sum: of an operation's latency, or with None of the queue."""
        start = _QUEUE if operation is None else _LATENCY[operation]
        *counts, seconds = self._cells[start : start + _HISTOGRAM_CELLS]
        return counts, seconds
