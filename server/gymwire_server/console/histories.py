"""What the console remembers of a server and its pools, from the replies to its questions."""

from __future__ import annotations

import time
from collections import deque
from typing import NamedTuple

from gymwire.v1 import monitoring_pb2
from gymwire.v1 import service_pb2 as pb
from gymwire_server.cli.survey import Row, own_slots, state_of
from gymwire_server.console.displays import shown_text

_MAX_POINTS = 600
_MAX_LINES = 300
_MAX_ERRORS = 50
_MAX_CLOSED_POOLS = 20


class Rate:
    """How fast a total grew between its last two readings; None until there are two."""

    def __init__(self) -> None:
        self.per_second: float | None = None
        self._last: tuple[float, float] | None = None

    def read(self, total: float) -> None:
        now = time.monotonic()
        if self._last is not None and now > self._last[0]:
            self.per_second = max(total - self._last[1], 0) / (now - self._last[0])
        self._last = now, total


class Point(NamedTuple):
    """The means over the episodes that ended since the point before."""

    time: float
    mean_return: float
    mean_length: float


class PoolHistory:
    """`is_new` says that the pool was made while the console watched, so that all its episodes are recent."""

    def __init__(self, label: str, environment_id: str, is_new: bool) -> None:
        self._has_baseline = is_new
        self.last_seen = time.monotonic()
        self.entry = pb.ListPoolsResponse.Entry(label=label, environment_id=environment_id)
        self.is_closed = True
        self.lines: deque[Row] = deque(maxlen=_MAX_LINES)
        self.errors_seen = 0
        self._rate = Rate()
        self._rates: deque[tuple[float, float]] = deque(maxlen=_MAX_POINTS)
        self._points: deque[Point] = deque(maxlen=_MAX_POINTS)

    def update(self, entry: pb.ListPoolsResponse.Entry) -> None:
        new, old = entry.episodes, self.entry.episodes
        if (count := new.count - old.count) > 0 and self._has_baseline:
            means = (new.returns - old.returns) / count, (new.steps - old.steps) / count
            self._points.append(Point(time.time(), *means))
        self._rate.read(entry.steps)
        if self._rate.per_second is not None:
            self._rates.append((time.time(), self._rate.per_second))
        self.entry, self.is_closed = entry, False
        self._has_baseline, self.last_seen = True, time.monotonic()

    def row(self) -> Row:
        entry = self.entry
        latest = self._points[-1] if self._points else None
        return {
            "label": entry.label,
            "environment": shown_text(entry.environment_id),
            "closed": self.is_closed,
            "slots": entry.num_slots,
            "first_slot": entry.first_slot,
            "steps": entry.steps,
            "steps_per_second": None if self.is_closed else self._rate.per_second,
            "episodes": entry.episodes.count,
            "mean_return": latest.mean_return if latest else None,
            "mean_length": latest.mean_length if latest else None,
            # The last errors of a pool that has closed may have come after its last entry.
            "errors": max(entry.errors, self.errors_seen),
        }

    def details(self) -> Row:
        return {
            **self.row(),
            "rates": list(self._rates),
            "returns": [(point.time, point.mean_return) for point in self._points],
            "lengths": [(point.time, point.mean_length) for point in self._points],
            "lines": list(self.lines),
        }


class ServerHistory:
    """One run of one server. A server that starts again has a new id, and so a new history."""

    def __init__(self, address: str, info: pb.GetServerInfoResponse) -> None:
        self.address, self.info = address, info
        self.problem = ""
        self.pools: dict[str, PoolHistory] = {}
        self.errors: deque[Row] = deque(maxlen=_MAX_ERRORS)
        self.last_event = 0
        self._has_listed = False
        self._rate = Rate()
        self._workers: list[monitoring_pb2.WorkerStatus] = []
        self._cpu: dict[int, Rate] = {}

    @property
    def has_monitoring(self) -> bool:
        return "monitoring" in self.info.capabilities

    def update(
        self,
        info: pb.GetServerInfoResponse,
        listing: pb.ListPoolsResponse,
        events: list[monitoring_pb2.Event],
    ) -> None:
        self.info, self.problem = info, ""
        self._rate.read(info.steps)
        self._workers = list(listing.workers)
        self._cpu = {worker.number: self._cpu.get(worker.number, Rate()) for worker in listing.workers}
        for worker in listing.workers:
            if worker.HasField("cpu_seconds"):
                self._cpu[worker.number].read(worker.cpu_seconds)
        for event in events:
            self._add_event(event)
        for pool in self.pools.values():
            pool.is_closed = True
        for entry in listing.pools:
            self._pool(entry.label, entry.environment_id).update(entry)
        self._forget_closed_pools()
        self._has_listed = True

    def _forget_closed_pools(self) -> None:
        """Keeps those that closed last. Pools with errors are counted apart, so the others cannot push them out."""
        closed = sorted(
            (pool for pool in self.pools.values() if pool.is_closed), key=lambda pool: pool.last_seen
        )
        failed = [pool for pool in closed if pool.errors_seen]
        others = [pool for pool in closed if not pool.errors_seen]
        for pool in failed[:-_MAX_CLOSED_POOLS] + others[:-_MAX_CLOSED_POOLS]:
            del self.pools[pool.entry.label]

    def _pool(self, label: str, environment_id: str) -> PoolHistory:
        if label not in self.pools:
            self.pools[label] = PoolHistory(label, environment_id, is_new=self._has_listed)
        return self.pools[label]

    def _add_event(self, event: monitoring_pb2.Event) -> None:
        self.last_event = max(self.last_event, event.number)
        row = {
            "key": f"{self.info.server_id}/{event.number}",
            "time": event.time,
            "pool": event.pool_label,
            "environment": shown_text(event.environment_id),
            "slot": event.slot if event.HasField("slot") else None,
            "source": event.source,
            "type": shown_text(event.type),
            "text": shown_text(event.text),
            "traceback": shown_text(event.traceback),
        }
        pool = self._pool(event.pool_label, event.environment_id)
        if event.source == "error":
            pool.errors_seen += 1
            self.errors.append(row)
        pool.lines.append({**row, "traceback": ""})

    def row(self) -> Row:
        info = self.info
        row: Row = {"id": info.server_id, "address": self.address, "version": info.version}
        pools = [pool.row() for pool in self.pools.values()]
        if self.problem:
            pools = [{**pool, "steps_per_second": None} for pool in pools]
            return {**row, "state": "lost", "problem": self.problem, "pools": pools, "workers": []}
        return {
            **row,
            "state": state_of(info),
            "has_monitoring": self.has_monitoring,
            "used_slots": own_slots(info),
            "free_slots": info.free_slots,
            "steps_per_second": self._rate.per_second,
            "pools": pools,
            "workers": [self._worker_row(worker) for worker in self._workers],
        }

    def _worker_row(self, worker: monitoring_pb2.WorkerStatus) -> Row:
        return {
            "number": worker.number,
            "slots": worker.slots,
            "pools": list(worker.pool_labels),
            "memory_bytes": worker.memory_bytes if worker.HasField("memory_bytes") else None,
            "cores": self._cpu[worker.number].per_second,
        }
