"""Asks the servers about their pools once a second, with a thread for each address."""

from __future__ import annotations

import dataclasses
import threading
import time
from collections import deque
from typing import Any

from gymwire import Denied, GymwireError, InvalidRequest
from gymwire._remote import cluster
from gymwire._remote.link import Link
from gymwire._transport.blocking import BLOCKING
from gymwire._transport.io import finish
from gymwire._transport.stream import Broken
from gymwire.v1 import monitoring_pb2
from gymwire.v1 import service_pb2 as pb
from gymwire.wire.values import decode
from gymwire_server.cli.survey import Row
from gymwire_server.console.backend import Backend
from gymwire_server.console.displays import Display, display, shown_text
from gymwire_server.console.histories import ServerHistory

_INTERVAL_SECONDS = 1.0
# A name may lead to several replicas, and to new ones later.
_SEARCH_SECONDS = 10.0
# How long a lost server stays listed once others answer at its address.
_LOST_SECONDS = 60.0
_MAX_TIMEOUT_SECONDS = 4.0
_MAX_ERRORS = 50


class _Server:
    """A connection to one server, and what has come over it."""

    def __init__(self, link: Link) -> None:
        self.history = ServerHistory(str(link.endpoint), link.info)
        self.link: Link | None = link
        self.answered = time.monotonic()
        self._link_lock = threading.Lock()

    def ask(self, name: str, request: Any) -> Any:
        with self._link_lock:
            if self.link is None:
                raise Broken(self.history.problem)
            return finish(self.link.ask(name, request))

    def hang_up(self) -> None:
        with self._link_lock:
            if self.link is not None:
                self.link.close()
                self.link = None


class _Address:
    """Follows the servers behind one of the user's addresses."""

    def __init__(self, backend: Backend, index: int, lock: threading.Lock) -> None:
        self._backend, self._index, self._lock = backend, index, lock
        self._searched = 0.0
        self.servers: dict[str, _Server] = {}
        self.state, self.problem = "connecting", ""
        # The errors of servers that are gone, kept because they may explain why those ended.
        self.earlier_errors: deque[Row] = deque(maxlen=_MAX_ERRORS)

    @property
    def name(self) -> str:
        return self._backend.access.addresses[self._index]

    def follow(self, stop: threading.Event) -> None:
        while not stop.is_set():
            started = time.monotonic()
            links = [server.link for server in self.servers.values()]
            if not any(links) or started - self._searched > _SEARCH_SECONDS:
                self._search()
            for server in self.servers.values():
                if server.link is not None:
                    self._read(server)
            self._forget_replaced()
            stop.wait(max(started + _INTERVAL_SECONDS - time.monotonic(), 0.1))
        for server in self.servers.values():
            server.hang_up()

    def _search(self) -> None:
        self._searched = time.monotonic()
        try:
            self._backend.restart_if_dead()
            access = self._backend.access
            timeout = min(access.timeout, _MAX_TIMEOUT_SECONDS)
            alone = dataclasses.replace(access, addresses=(self.name,), timeout=timeout)
            links = finish(cluster.survey(BLOCKING, alone, alone.silence))
        except (Broken, GymwireError) as error:
            self.state = "denied" if isinstance(error, Denied) else "unreachable"
            self.problem = shown_text(str(error))
            return
        self.state, self.problem = "connecting", ""
        with self._lock:
            for link in links:
                known = self.servers.get(link.info.server_id)
                if known is None:
                    self.servers[link.info.server_id] = _Server(link)
                elif known.link is None:
                    known.link = link
                else:
                    link.close()

    def _read(self, server: _Server) -> None:
        history = server.history
        try:
            info = server.ask("get_server_info", pb.GetServerInfoRequest())
            listing = server.ask("list_pools", pb.ListPoolsRequest())
            events = []
            if history.has_monitoring:
                request = monitoring_pb2.ListEventsRequest(after=history.last_event)
                events = list(server.ask("list_events", request).events)
        except (Broken, GymwireError) as error:
            history.problem = shown_text(str(error)) or "it does not answer"
            server.hang_up()
            return
        server.answered = time.monotonic()
        with self._lock:
            history.update(info, listing, events)

    def _forget_replaced(self) -> None:
        """Drops lost servers that have started again under a new id, and replicas that are long gone."""
        live = {server.history.address for server in self.servers.values() if server.link is not None}
        if not live:
            return
        with self._lock:
            for server_id, server in list(self.servers.items()):
                is_replaced = server.history.address in live or self._backend.is_embedded
                is_long_gone = time.monotonic() - server.answered > _LOST_SECONDS
                if server.link is None and (is_replaced or is_long_gone):
                    self.earlier_errors.extend(server.history.errors)
                    del self.servers[server_id]


class Monitor:
    def __init__(self, backend: Backend) -> None:
        # Guards the histories. It is never held while a server is being asked.
        self._lock = threading.Lock()
        self._stop = threading.Event()
        self._backend = backend
        self._addresses = [
            _Address(backend, index, self._lock) for index in range(len(backend.access.addresses))
        ]
        for address in self._addresses:
            threading.Thread(target=address.follow, args=(self._stop,), daemon=True).start()

    def close(self) -> None:
        self._stop.set()

    def _servers(self) -> dict[str, _Server]:
        """By id, since two addresses may lead to one server."""
        return {key: server for address in self._addresses for key, server in address.servers.items()}

    def overview(self) -> Row:
        with self._lock:
            histories = [server.history for server in self._servers().values()]
            rows = [history.row() for history in histories]
            errors = [error for history in histories for error in history.errors]
            for address in self._addresses:
                errors += address.earlier_errors
                if not address.servers:
                    row = {"id": address.name, "address": address.name, "pools": [], "workers": []}
                    rows.append({**row, "state": address.state, "problem": address.problem})
        errors.sort(key=lambda error: error["time"])
        return {"embedded": self._backend.is_embedded, "servers": rows, "errors": errors[-_MAX_ERRORS:]}

    def pool(self, server_id: str, label: str) -> Row:
        with self._lock:
            history = self._server_with(server_id, label).history
            return {**history.pools[label].details(), "has_monitoring": history.has_monitoring}

    def observation(self, server_id: str, label: str, slot: int) -> Display:
        """`slot` is numbered as the pool's client numbers it."""
        with self._lock:
            server = self._server_with(server_id, label)
            pool = server.history.pools[label]
        first, count = pool.entry.first_slot, pool.entry.num_slots
        if not server.history.has_monitoring:
            return _no_observation("this server is too old to show observations")
        if pool.is_closed:
            return _no_observation("the pool is closed")
        if not first <= slot < first + count:
            return _no_observation(f"this server has the pool's slots {first} to {first + count - 1}")
        try:
            reply = server.ask("peek", monitoring_pb2.PeekRequest(pool_label=label, slot=slot - first))
            return _no_observation(reply.problem) if reply.problem else display(decode(reply.observation))
        except (Broken, GymwireError) as error:
            return _no_observation(str(error))

    def _server_with(self, server_id: str, label: str) -> _Server:
        server = self._servers().get(server_id)
        if server is None or label not in server.history.pools:
            raise InvalidRequest("this pool is gone: it was closed, or its server has started again")
        return server


def _no_observation(problem: str) -> Display:
    return {"kind": "problem", "text": shown_text(problem)}
