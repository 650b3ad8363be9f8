"""The console's client: of the user's servers, or of an embedded one that is started again if it dies."""

from __future__ import annotations

import threading
from contextlib import ExitStack

import gymwire
from gymwire._embedded import treat_as_remote
from gymwire._remote.access import Access
from gymwire_server.cli.connection import connected, start_embedded
from gymwire_server.cli.options import Servers


class Backend:
    def __init__(self, servers: Servers) -> None:
        self._servers = servers
        self._lock = threading.Lock()
        self._stack = ExitStack()
        self._embedded: gymwire.Server | None = None
        self.is_embedded = not servers.addresses
        self.client = self._connect()

    @property
    def access(self) -> Access:
        return self.client._inner._access

    def _connect(self) -> gymwire.Client:
        servers = self._servers
        if not self.is_embedded:
            return self._stack.enter_context(connected(servers))
        # A snapshot file names an environment and its arguments, and may come from anyone. So unlike the
        # other commands' servers, this one checks requests as it would a stranger's.
        self._embedded = self._stack.enter_context(start_embedded(servers, workers=2))
        treat_as_remote(self._embedded)
        address = self._embedded.address
        client = gymwire.Client(address, tls=False, timeout=servers.timeout, transport=servers.transport)
        return self._stack.enter_context(client)

    def restart_if_dead(self) -> None:
        with self._lock:
            if self._embedded is not None and self._embedded._process.poll() is not None:
                self._stack.close()
                self.client = self._connect()

    def close(self) -> None:
        with self._lock:
            self._embedded = None
            self._stack.close()
