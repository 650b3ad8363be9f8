"""Prometheus metrics. Every label has a few fixed values, none of them chosen by a client."""

from __future__ import annotations

from collections.abc import Callable

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    disable_created_metrics,
)

_SECONDS = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5, 30)


class Metrics:
    def __init__(self, exported: bool) -> None:
        """Unless they are `exported`, the measurements of each request are not taken."""
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.exported = exported
        self.registry = registry = CollectorRegistry()
        self.steps = 0
        ProcessCollector(registry=registry)
        self._steps = Counter("gymwire_steps", "Environment steps, over all slots.", registry=registry)
        self._errors = Counter("gymwire_errors", "Requests that failed.", ["reason"], registry=registry)
        self._latency = Histogram(
            "gymwire_request_seconds",
            "From a request's arrival to its reply.",
            ["operation"],
            buckets=_SECONDS,
            registry=registry,
        )
        self._queue = Histogram(
            "gymwire_queue_seconds",
            "From a step's arrival until a worker takes it up.",
            buckets=_SECONDS,
            registry=registry,
        )
        self.restarts = Counter(
            "gymwire_worker_restarts", "Workers that died or were killed.", ["cause"], registry=registry
        )
        self.recoveries = Counter(
            "gymwire_recoveries", "Shards rebuilt after a worker's death.", ["outcome"], registry=registry
        )
        for cause, outcome in (("crash", "exact"), ("timeout", "lost")):
            self.restarts.labels(cause)
            self.recoveries.labels(outcome)
        self._latency.labels("step")
        self._errors.labels("environment_failed")

    def gauge(self, name: str, text: str, read: Callable[[], float]) -> None:
        Gauge(f"gymwire_{name}", text, registry=self.registry).set_function(read)

    def stepped(self, count: int, queued: float | None = None) -> None:
        self.steps += count
        if self.exported:
            self._steps.inc(count)
            if queued is not None:
                self._queue.observe(max(queued, 0.0))

    def answered(self, operation: str, seconds: float) -> None:
        self._latency.labels(operation).observe(seconds)

    def failed(self, reason: str) -> None:
        self._errors.labels(reason.removeprefix("REASON_").lower()).inc()
