"""Prometheus metrics. Every label has a few fixed values, none of them chosen by a client."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Callable, Iterator

from prometheus_client import CollectorRegistry, Counter, Gauge, ProcessCollector, disable_created_metrics
from prometheus_client.core import CounterMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from gymwire.v1.errors_pb2 import REASON_ENVIRONMENT_FAILED, Reason
from gymwire_server.shared_memory.counters import BUCKET_SECONDS, OPERATIONS, Counters

_BOUNDS = [floatToGoString(bound) for bound in (*BUCKET_SECONDS, float("inf"))]  # type: ignore[no-untyped-call]


class Metrics(Collector):
    """
    Attributes:
        exported: If not, requests are not timed.
        counters: What the front has counted, and what workers that have gone had.
    """

    def __init__(self, exported: bool) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.exported = exported
        self.counters = Counters()
        self._of_workers: list[Counters] = []
        # The exporter has its own thread, and must never see a worker's counts twice or not at all.
        self._lock = threading.Lock()
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        registry.register(self)
        self.restarts = Counter(
            "gymwire_worker_restarts", "Workers that died or were replaced.", ["cause"], registry=registry
        )
        self.recoveries = Counter(
            "gymwire_recoveries", "Shards rebuilt after a worker's death.", ["outcome"], registry=registry
        )
        self.moves = Counter(
            "gymwire_moves", "Shards moved from one live worker to another.", ["cause"], registry=registry
        )
        for cause in ("crash", "timeout", "memory"):
            self.restarts.labels(cause)
        for outcome in ("exact", "lost"):
            self.recoveries.labels(outcome)
        for cause in ("memory", "pace"):
            self.moves.labels(cause)

    def gauge(self, name: str, text: str, read: Callable[[], float]) -> None:
        Gauge(f"gymwire_{name}", text, registry=self.registry).set_function(read)

    def add_worker(self, counters: Counters) -> None:
        with self._lock:
            self._of_workers.append(counters)

    def remove_worker(self, counters: Counters) -> None:
        with self._lock:
            self._of_workers.remove(counters)
            self.counters.add(counters)

    @property
    def steps(self) -> int:
        return self.counters.steps + sum(counters.steps for counters in self._of_workers)

    def collect(self) -> Iterator[Metric]:
        with self._lock:
            total = Counters.total([self.counters, *self._of_workers])
        yield CounterMetricFamily("gymwire_steps", "Environment steps, over all slots.", total.steps)
        errors = CounterMetricFamily("gymwire_errors", "Requests that failed.", labels=["reason"])
        for name, reason in Reason.items():
            if total.errors(reason) or reason == REASON_ENVIRONMENT_FAILED:
                errors.add_metric([name.removeprefix("REASON_").lower()], total.errors(reason))
        yield errors
        latency = HistogramMetricFamily(
            "gymwire_request_seconds", "From a request's arrival to its reply.", labels=["operation"]
        )
        for operation in OPERATIONS:
            counts, seconds = total.histogram(operation)
            if any(counts) or operation == "step":
                latency.add_metric([operation], _buckets(counts), seconds)
        yield latency
        counts, seconds = total.histogram(None)
        yield HistogramMetricFamily(
            "gymwire_queue_seconds",
            "From a step's arrival until a worker takes it up.",
            _buckets(counts),
            seconds,
        )


def _buckets(counts: list[float]) -> list[tuple[str, float]]:
    return list(zip(_BOUNDS, itertools.accumulate(counts), strict=True))
