"""Where servers are, and how to prove who is who."""

from __future__ import annotations

import os
import socket
import ssl
from dataclasses import dataclass
from typing import Any, NamedTuple

from gymwire._portable import UNIX_FAMILY
from gymwire._transport.addresses import ip_version, read_address
from gymwire._transport.lookups import look_up
from gymwire.errors import InvalidRequest

FilePath = str | os.PathLike[str]


@dataclass(frozen=True)
class Tls:
    """How to connect over TLS.

    Attributes:
        ca: The PEM file of the authority that signed the server's certificate; by default the system's.
        cert: The client's certificate, for a server that asks for one.
        key: That certificate's private key.
        server_name: The name that the server's certificate must have, if not the address's host.
    """

    ca: FilePath | None = None
    cert: FilePath | None = None
    key: FilePath | None = None
    server_name: str | None = None

    @classmethod
    def _from_environment(cls) -> Tls | None:
        parts = [
            os.environ.get(f"GYMWIRE_TLS_{name}") or None
            for name in ("CA", "CLIENT_CERT", "CLIENT_KEY", "SERVER_NAME")
        ]
        return cls(*parts) if any(parts) else None

    def _context(self) -> ssl.SSLContext:
        try:
            context = ssl.create_default_context(cafile=self.ca)
            if self.cert is not None:
                context.load_cert_chain(self.cert, self.key)
        except OSError as error:
            raise InvalidRequest(f"cannot load the TLS files of {self}: {error}") from None
        # Python 3.13 turns this on, and then refuses an authority made by a plain `openssl req -x509`,
        # which gRPC's own clients accept. The chain, the dates and the name are checked all the same.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        context.set_alpn_protocols(["h2"])
        return context


class Endpoint(NamedTuple):
    """One place to connect to: a Unix socket, or one address of a name."""

    name: str
    family: int
    target: Any

    def new_socket(self) -> socket.socket:
        created = socket.socket(self.family)
        if self.family != UNIX_FAMILY:
            created.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return created

    def authority(self, name: str) -> str:
        """The `:authority` of a request for `name` here, by which a proxy chooses its route."""
        if ip_version(name) == 6:
            name = f"[{name.partition('%')[0]}]"
        elif not name.isascii():
            name = name.encode("idna").decode()
        return name if self.family == UNIX_FAMILY else f"{name}:{self.target[1]}"

    def __str__(self) -> str:
        if self.family == UNIX_FAMILY:
            return f"unix:{self.target}"
        return (
            f"[{self.target[0]}]:{self.target[1]}"
            if self.family == socket.AF_INET6
            else "{}:{}".format(*self.target)
        )


def resolve(address: str) -> list[Endpoint]:
    """Asks DNS anew, so that new replicas are found.

    Raises:
        StillResolving: DNS needs more than a moment. Ask again.
        OSError: It does not know the name.
    """
    if address.startswith("unix:"):
        if UNIX_FAMILY is None:
            raise InvalidRequest(f"this system has no Unix sockets, so {address!r} must be HOST:PORT")
        return [Endpoint("localhost", UNIX_FAMILY, address.removeprefix("unix:").removeprefix("//"))]
    return [endpoint for host, port in read_address(address) for endpoint in _resolve_host(host, port)]


def _resolve_host(host: str, port: int) -> list[Endpoint]:
    try:
        records = look_up(host, port)
    except UnicodeError:
        raise InvalidRequest(f"{host!r} is not a host name") from None
    return sorted({Endpoint(host, int(family), target) for family, _, _, _, target in records})
