"""Where servers are, and how to prove who is who."""

from __future__ import annotations

import os
import socket
import ssl
from dataclasses import dataclass
from typing import Any, NamedTuple

from gymwire.errors import InvalidRequest

DEFAULT_PORT = 50051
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
        context.set_alpn_protocols(["h2"])
        return context


class Endpoint(NamedTuple):
    """One place to connect to: a Unix socket, or one address of a name."""

    name: str
    family: int
    target: Any

    def new_socket(self) -> socket.socket:
        created = socket.socket(self.family)
        if self.family != socket.AF_UNIX:
            created.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return created

    def __str__(self) -> str:
        if self.family == socket.AF_UNIX:
            return f"unix:{self.target}"
        return (
            f"[{self.target[0]}]:{self.target[1]}"
            if self.family == socket.AF_INET6
            else "{}:{}".format(*self.target)
        )


def split_address(address: str) -> tuple[str, int]:
    host, colon, port = address.removeprefix("dns:///").rpartition(":")
    if not colon or port.endswith("]"):
        host, port = host + colon + port, str(DEFAULT_PORT)
    if not host or "/" in host or not (port.isascii() and port.isdigit() and 0 < int(port) < 65536):
        raise InvalidRequest(f"an address is HOST:PORT or unix:PATH, but this one is {address!r}")
    return host.strip("[]"), int(port)


def resolve(address: str) -> list[Endpoint]:
    """Asks DNS anew, so that new replicas are found. Raises OSError for a name that it does not know."""
    if address.startswith("unix:"):
        return [Endpoint("localhost", socket.AF_UNIX, address.removeprefix("unix:").removeprefix("//"))]
    host, port = split_address(address)
    try:
        records = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    except UnicodeError:
        raise InvalidRequest(f"{host!r} is not a host name") from None
    return sorted({Endpoint(host, int(family), target) for family, _, _, _, target in records})
