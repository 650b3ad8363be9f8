"""Asks servers how their pools are doing, as plain data."""

from __future__ import annotations

import dataclasses
import time
from collections import deque
from typing import Any

from gymwire import Denied, GymwireError, Unavailable
from gymwire._remote import cluster
from gymwire._remote.access import Access
from gymwire._remote.link import Link
from gymwire._transport.blocking import BLOCKING
from gymwire._transport.io import finish
from gymwire._transport.stream import Broken
from gymwire.v1 import service_pb2 as pb
from gymwire.v1.monitoring_pb2 import EpisodeTotals, Event, ListEventsRequest

Row = dict[str, Any]
_EPISODES_IN_A_MEAN = 100
_LATEST_ERRORS = 5


@dataclasses.dataclass
class _Past:
    """What earlier looks have shown of one server or one pool."""

    seen_at: float | None = None
    steps: int = 0
    episodes: deque[EpisodeTotals] = dataclasses.field(default_factory=lambda: deque([EpisodeTotals()]))
    last_event: int = 0
    errors: deque[Row] = dataclasses.field(default_factory=lambda: deque(maxlen=_LATEST_ERRORS))

    def progress(self, steps: int) -> Row:
        """The rate is unknown at first sight."""
        now = time.monotonic()
        rate = None if self.seen_at is None else (steps - self.steps) / (now - self.seen_at)
        self.seen_at, self.steps = now, steps
        return {"steps": steps, "steps_per_second": rate}

    def means(self, totals: EpisodeTotals) -> Row:
        """Over the episodes since the latest look that lies at least 100 episodes back, or else over all."""
        readings = self.episodes
        if totals.count > readings[-1].count:
            readings.append(totals)
        while len(readings) > 1 and totals.count - readings[1].count >= _EPISODES_IN_A_MEAN:
            readings.popleft()
        first = readings[0]
        count = totals.count - first.count
        return {
            "episodes": totals.count,
            "mean_return": (totals.returns - first.returns) / count if count else None,
            "mean_length": (totals.steps - first.steps) / count if count else None,
        }


class Survey:
    """Connects anew for each look, and so finds replicas that are new or back.

    Attributes:
        problems: Why servers could not be asked in the latest look.
    """

    def __init__(self, access: Access) -> None:
        self._access = access
        self._pasts: dict[tuple[str, str], _Past] = {}
        self._earlier = self._pasts
        self.problems: list[GymwireError] = []

    def look(self) -> list[Row]:
        """One row for each server. What a server is too old to tell is None."""
        self._earlier, self._pasts, self.problems = self._pasts, {}, []
        rows: dict[str, Row] = {}
        for address in self._access.addresses:
            links: list[Link] = []
            try:
                alone = dataclasses.replace(self._access, addresses=(address,))
                links = finish(cluster.survey(BLOCKING, alone, alone.silence))
                for link in links:
                    if link.info.server_id not in rows:
                        rows[link.info.server_id] = self._server(link)
            except (Broken, Unavailable, Denied) as error:
                self.problems.append(error if isinstance(error, Denied) else Unavailable(str(error)))
                state = "denied" if isinstance(error, Denied) else "unreachable"
                rows[address] = {"address": address, "state": state, "problem": str(error), "pools": []}
            finally:
                for link in links:
                    link.close()
        return list(rows.values())

    def _past_of(self, server_id: str, label: str = "") -> _Past:
        """Whatever a look does not ask for is forgotten by the next."""
        key = server_id, label
        self._pasts[key] = self._earlier.get(key) or _Past()
        return self._pasts[key]

    def _server(self, link: Link) -> Row:
        info = finish(link.ask("get_server_info", pb.GetServerInfoRequest()))
        pools = finish(link.ask("list_pools", pb.ListPoolsRequest())).pools
        past, has_monitoring = self._past_of(info.server_id), "monitoring" in info.capabilities
        return {
            "address": str(link.endpoint),
            "state": state_of(info),
            "version": info.version,
            "workers": info.workers,
            "used_slots": own_slots(info),
            "free_slots": info.free_slots,
            **past.progress(info.steps),
            "pools": [_pool(own, self._past_of(info.server_id, own.label), has_monitoring) for own in pools],
            "latest_errors": _latest_errors(link, past) if has_monitoring else None,
        }


def state_of(info: pb.GetServerInfoResponse) -> str:
    return "draining" if info.draining else "serving"


def own_slots(info: pb.GetServerInfoResponse) -> int:
    """The slots of the caller's token. An older server gives only the total of all tokens."""
    return info.own_slots if info.HasField("own_slots") else info.used_slots


def _pool(pool: pb.ListPoolsResponse.Entry, past: _Past, has_monitoring: bool) -> Row:
    outcomes = {**past.means(pool.episodes), "errors": pool.errors}
    return {
        "label": pool.label,
        "environment": pool.environment_id,
        "slots": pool.num_slots,
        "idle_seconds": pool.idle_seconds,
        "transport": _transport(pool),
        **past.progress(pool.steps),
        **(outcomes if has_monitoring else dict.fromkeys(outcomes)),
    }


def _transport(pool: pb.ListPoolsResponse.Entry) -> str | None:
    """The path of its last step, if it has taken one."""
    if not pool.steps:
        return None
    return "direct" if pool.direct else "grpc"


def _latest_errors(link: Link, past: _Past) -> list[Row]:
    for event in finish(link.ask("list_events", ListEventsRequest(after=past.last_event))).events:
        past.last_event = event.number
        if event.source == "error":
            past.errors.append(_error(event))
    return list(past.errors)


def _error(event: Event) -> Row:
    return {
        "time": event.time,
        "pool": event.pool_label,
        "environment": event.environment_id,
        "slot": event.slot if event.HasField("slot") else None,
        "operation": event.operation,
        "type": event.type,
        "message": event.text,
        "traceback": event.traceback,
    }
