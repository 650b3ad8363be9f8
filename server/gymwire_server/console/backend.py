"""The console's client: of the user's servers, or of an embedded one that is started again if it dies."""

from __future__ import annotations

import threading
from contextlib import ExitStack

import gymwire
from gymwire._embedded import local_server
from gymwire._remote.access import Access
from gymwire_server.cli.connection import connected
from gymwire_server.cli.options import Servers


class Backend:
    def __init__(self, servers: Servers) -> None:
        self._servers = servers
        self._lock = threading.Lock()
        self._stack = ExitStack()
        self._is_closed = False
        self.is_embedded = not servers.addresses
        self.client = self._connect()

    @property
    def access(self) -> Access:
        return self.client._inner._access

    def _connect(self) -> gymwire.Client:
        return self._stack.enter_context(connected(self._servers, workers=2))

    def restart_if_dead(self) -> None:
        with self._lock:
            if not self.is_embedded or self._is_closed:
                return
            server = local_server(self.access.addresses[0])
            if server is None or server._process.poll() is not None:
                self._stack.close()
                self.client = self._connect()

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            self._stack.close()
