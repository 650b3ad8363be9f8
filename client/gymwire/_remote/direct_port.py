"""Greets a server's direct port, and remembers for the whole process which ports cannot be reached."""

from __future__ import annotations

import errno
import hmac
import logging
import socket
import time
from dataclasses import dataclass

from google.protobuf.message import DecodeError

from gymwire._portable import UNIX_FAMILY
from gymwire._transport.endpoints import Endpoint
from gymwire._transport.io import Io, describe_failure
from gymwire._transport.stream import Broken
from gymwire.v1.direct_pb2 import DirectAccess, Greeting, Welcome
from gymwire.v1.errors_pb2 import REASON_AT_CAPACITY
from gymwire.wire.frames import UNIX_SUFFIX, FrameTooLarge

log = logging.getLogger("gymwire")
# The longest that a call waits for a port that may never answer.
_FIRST_TRY_SECONDS = 0.4
_PROBE_SECONDS = 3.0
_FIRST_PAUSE_SECONDS, _MAX_PAUSE_SECONDS = 0.5, 600.0
_MAX_REMEMBERED = 4096


class Unreachable(Broken):
    """Nothing answered at the direct port, or something other than this server did."""


class Refused(Broken):
    """The server is there, but trying again is unlikely to help."""


@dataclass
class DirectPort:
    """
    Attributes:
        problem: Why it could not be reached, the last time that was tried; or empty.
        timeout: How long a call may wait for a connection.
    """

    endpoint: Endpoint
    probe_access: DirectAccess
    client_has_tls: bool
    problem: str = ""
    has_answered: bool = False
    timeout: float = _FIRST_TRY_SECONDS
    _next_probe: float = 0.0
    _pause: float = _FIRST_PAUSE_SECONDS

    async def greet(self, io: Io, access: DirectAccess, shard: int, timeout: float) -> socket.socket:
        """Gives a socket whose peer has shown that it is this server.

        Raises:
            Unreachable: It has not.
            Broken: The server cannot serve this shard just now.
        """
        if self.client_has_tls != self.probe_access.tls:
            raise self._unreachable("a proxy ends TLS, so the client and that port do not agree on it")
        greeting = Greeting(route=access.route, shard=shard).SerializeToString()
        try:
            connected, answer = await io.greet(self.endpoint, greeting, timeout)
        except OSError as error:
            if error.errno in (errno.EMFILE, errno.ENFILE):
                raise Broken(describe_failure(error)) from None
            raise self._unreachable(describe_failure(error)) from None
        except FrameTooLarge:
            raise self._unreachable("another program answers there") from None
        try:
            welcome = Welcome.FromString(answer)
        except DecodeError:
            welcome = Welcome()
        if hmac.compare_digest(welcome.proof, access.proof):
            self.problem, self.has_answered, self._pause = "", True, _FIRST_PAUSE_SECONDS
            return connected
        connected.close()
        if self.has_answered and welcome.HasField("error"):
            raise (Refused if welcome.error.reason == REASON_AT_CAPACITY else Broken)(welcome.error.message)
        raise self._unreachable("another program or server answers there")

    def _unreachable(self, problem: str) -> Unreachable:
        if not self.problem:
            log.info("cannot reach the direct port at %s: %s", self.endpoint, problem)
            self._next_probe = time.monotonic() + self._pause
        self.problem = problem
        return Unreachable(problem)

    def claim_probe(self) -> bool:
        """True for one caller whenever it is time to try an unreachable port again, in the background."""
        if not self.problem or time.monotonic() < self._next_probe:
            return False
        self._pause = min(2 * self._pause, _MAX_PAUSE_SECONDS)
        self._next_probe = time.monotonic() + self._pause
        return True

    async def probe(self, io: Io, timeout: float = _PROBE_SECONDS) -> bool:
        """Whether the port can be reached."""
        started = time.monotonic()
        try:
            (await self.greet(io, self.probe_access, 0, timeout)).close()
        except Broken as error:
            self._unreachable(str(error))
            return False
        # A distant server needs longer, and a TLS handshake takes as many round trips again.
        self.timeout = max(_FIRST_TRY_SECONDS, 3 * (time.monotonic() - started))
        return True


_ports: dict[tuple[Endpoint, bytes], DirectPort] = {}


def direct_port_of(endpoint: Endpoint, probe_access: DirectAccess, client_has_tls: bool) -> DirectPort:
    """Of the server at this gRPC endpoint. Each run of a server has a route of its own."""
    key = (endpoint, probe_access.route)
    if (port := _ports.get(key)) is None:
        if len(_ports) >= _MAX_REMEMBERED:
            _ports.clear()
        if endpoint.family == UNIX_FAMILY:
            target = endpoint.target + UNIX_SUFFIX
        else:
            target = (endpoint.target[0], probe_access.port, *endpoint.target[2:])
        port = _ports[key] = DirectPort(endpoint._replace(target=target), probe_access, client_has_tls)
    return port
