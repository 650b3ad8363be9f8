"""A worker's direct connections: takes them from the front, limits their number, and ends them."""

from __future__ import annotations

import logging
import pickle
import resource
import selectors
import socket
import ssl
import time
from collections.abc import Mapping
from contextlib import suppress

from gymwire.errors import Unauthenticated, Unavailable, UnknownPool
from gymwire_server.config_files import SettingsError
from gymwire_server.tls import server_context
from gymwire_server.worker.direct_connection import DirectConnection
from gymwire_server.worker.pulse import Pulse
from gymwire_server.worker.shard_server import ShardServer
from gymwire_server.worker.shortcuts import shortcut_for
from gymwire_server.worker_protocol import Handoff
from gymwire_server.worker_settings import WorkerSettings

log = logging.getLogger("gymwire")
# For one shard: the client's connection, and a few that have yet to show their credentials.
_MAX_CONNECTIONS_A_SHARD = 4
# The front bounds the connections, but cannot know how many files the environments have open.
_SPARE_DESCRIPTORS = 32


class DirectConnections:
    """
    Attributes:
        unproven: The connections that have yet to show their credentials, oldest first.
    """

    def __init__(
        self,
        handoffs: socket.socket,
        selector: selectors.BaseSelector,
        settings: WorkerSettings,
        pulse: Pulse,
    ) -> None:
        self._handoffs, self._selector, self._pulse = handoffs, selector, pulse
        self._max_message_bytes = settings.max_message_bytes
        self._by_shard: dict[int, list[DirectConnection]] = {}
        self.unproven: list[DirectConnection] = []
        self._tls: ssl.SSLContext | None = None
        self._is_usable = True
        try:
            self._tls = server_context(settings)
        except SettingsError as error:
            # The files were there when the front started, and gRPC goes on with what it read then.
            log.warning("this worker takes no direct connections: %s", error)
            self._is_usable = False
        handoffs.setblocking(False)
        selector.register(handoffs, selectors.EVENT_READ, self)

    def accept(self, shards: Mapping[int, ShardServer]) -> None:
        """Takes the sockets that the front has passed on."""
        while True:
            try:
                message, descriptors, _, _ = socket.recv_fds(self._handoffs, 1024, 1)
            except BlockingIOError:
                return
            # With no descriptor left, the system closes the socket in place of passing it.
            if not descriptors:
                self._pulse.connection_ended()
            for descriptor in descriptors:
                self._add(socket.socket(fileno=descriptor), pickle.loads(message), shards)

    def _add(self, connected: socket.socket, handoff: Handoff, shards: Mapping[int, ShardServer]) -> None:
        connected.set_inheritable(False)
        if handoff.shard not in shards or not self._is_usable or _is_among_the_last(connected.fileno()):
            connected.close()
            self._pulse.connection_ended()
            return
        try:
            connection = DirectConnection(connected, handoff, self._tls, self._max_message_bytes)
        except OSError:
            connected.close()
            self._pulse.connection_ended()
            return
        # This reads the environment's spaces. If that raises, the general path reports it at the first step.
        server = shards[handoff.shard]
        with suppress(BaseException):
            connection.shortcut = None if server.is_saved_by_slot else shortcut_for(server)
        if server.is_concurrent:
            # The spare ones are for requests that wait behind a slot's own.
            connection.max_running = 2 * len(server.plan.slots)
        self._selector.register(connection.socket, connection.events, connection)
        self.unproven.append(connection)
        siblings = self._by_shard.setdefault(handoff.shard, [])
        siblings.append(connection)
        if len(siblings) > _MAX_CONNECTIONS_A_SHARD:
            oldest = next(sibling for sibling in siblings if sibling.deadline is not None)
            oldest.hang_up(Unavailable("too many connections to this shard are being opened"))
            self.update(oldest)

    def check_credentials(self) -> None:
        """Ends connections that are late with theirs, and those that a newer one has replaced."""
        now = time.monotonic()
        for connection in list(self.unproven):
            if connection.deadline is None and not connection.is_closed:
                self.unproven.remove(connection)
                for older in list(self._by_shard[connection.handoff.shard]):
                    if older is not connection and older not in self.unproven:
                        older.hang_up(Unavailable("a newer connection has taken this one's place"))
                        self.update(older)
            elif connection.deadline is not None and now > connection.deadline:
                connection.hang_up(Unauthenticated("the credentials did not come in time"))
                self.update(connection)

    def update(self, connection: DirectConnection) -> None:
        """Call this after anything that may have ended a connection, or changed what it waits for."""
        events = 0 if connection.is_closed else connection.wanted_events()
        if events != connection.events:
            if connection.events:
                self._selector.unregister(connection.socket)
            if events:
                self._selector.register(connection.socket, events, connection)
            connection.events = events
        if connection.is_closed:
            self._forget(connection)

    def _forget(self, connection: DirectConnection) -> None:
        shard = connection.handoff.shard
        siblings = self._by_shard.get(shard, [])
        if connection not in siblings:
            return
        connection.close()
        self._pulse.connection_ended()
        siblings.remove(connection)
        if not siblings:
            del self._by_shard[shard]
        if connection in self.unproven:
            self.unproven.remove(connection)

    def close_shard(self, shard: int) -> None:
        for connection in list(self._by_shard.get(shard, ())):
            connection.hang_up(UnknownPool("the pool is closed"))
            self.update(connection)


def _is_among_the_last(descriptor: int) -> bool:
    """The system gives out the lowest free number, so all below this one are in use."""
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return limit != resource.RLIM_INFINITY and descriptor >= limit - _SPARE_DESCRIPTORS
