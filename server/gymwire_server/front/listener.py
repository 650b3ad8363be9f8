"""Opens the server's ports."""

from __future__ import annotations

import errno
import ipaddress
import logging
import os
import socket
from pathlib import Path
from typing import Any

import grpc

from gymwire.wire.frames import UNIX_SUFFIX
from gymwire_server.settings import Settings, SettingsError, read_text
from gymwire_server.tls import server_context

log = logging.getLogger("gymwire")
_BACKLOG = 4096


def new_server(settings: Settings, max_sockets: int) -> Any:
    options = {
        # Further ones are closed at once. Sockets that open no stream would otherwise be bounded by nothing.
        "grpc.max_allowed_incoming_connections": max_sockets,
        # Otherwise a second server would share the port in silence.
        "grpc.so_reuseport": 0,
        # Probing the bandwidth costs a ping and its answer for each step. A wide window does its job.
        "grpc.http2.bdp_probe": 0,
        "grpc.http2.lookahead_bytes": 1 << 20,
        "grpc.http2.max_frame_size": 1 << 20,
        "grpc.max_receive_message_length": settings.max_message_bytes,
        "grpc.max_send_message_length": -1,
        "grpc.keepalive_permit_without_calls": 1,
        "grpc.http2.min_ping_interval_without_data_ms": 500,
        "grpc.http2.max_ping_strikes": 0,
        # Frees the streams of a client that vanished, once its pools are gone too.
        "grpc.keepalive_time_ms": int(min(settings.lease_seconds, 3600) * 1000) + 60_000,
        # A burst of actors must queue, not be turned away.
        "grpc.server.max_pending_requests": 100_000,
        "grpc.server.max_pending_requests_hard_limit": 100_000,
    }
    return grpc.aio.server(options=list(options.items()))


def check_exposure(settings: Settings) -> None:
    protected = settings.token or settings.tenants or settings.tls_client_ca
    if not (
        protected or settings.insecure or settings.host.startswith("unix:") or _is_loopback(settings.host)
    ):
        raise SettingsError(
            f"listening on {settings.host} would let anyone on the network in: set a token (GYMWIRE_TOKEN), "
            "require client certificates (--tls-client-ca), or pass --insecure"
        )


def _is_loopback(host: str) -> bool:
    return all(
        ipaddress.ip_address(str(entry[4][0]).partition("%")[0]).is_loopback for entry in _resolve(host, 0)
    )


def _resolve(host: str, port: int) -> list[Any]:
    try:
        return socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        raise SettingsError(f"cannot listen on {host!r}: {error}") from None


def listen(server: Any, host: str, port: int, credentials: Any = None) -> str:
    """Gives the address that clients use."""
    unix = host.startswith("unix:")
    if ":" in host and not unix:
        host = f"[{host.strip('[]')}]"
    address = host if unix else f"{host}:{port}"
    _check_free(address, host, port)
    try:
        port = (
            server.add_secure_port(address, credentials) if credentials else server.add_insecure_port(address)
        )
    except RuntimeError:
        raise SettingsError(f"cannot listen on {address}") from None
    return host if unix else f"{host}:{port}"


def direct_sockets(settings: Settings) -> list[socket.socket]:
    """Listens for direct connections on the same addresses as for gRPC."""
    if settings.host.startswith("unix:"):
        return _direct_unix_socket(settings.host.removeprefix("unix:").removeprefix("//") + UNIX_SUFFIX)
    addresses = list(dict.fromkeys((entry[0], entry[4]) for entry in _resolve(settings.host, 0)))
    # gRPC takes either wildcard to mean both families.
    is_wildcard = addresses[0][1][0] in ("0.0.0.0", "::")
    is_dual = is_wildcard and socket.has_dualstack_ipv6()
    if is_dual:
        addresses = [(socket.AF_INET6, ("::", 0))]
    listeners: list[socket.socket] = []
    port = settings.direct_port
    for family, (host, _, *scope) in addresses:
        try:
            listener = socket.create_server(
                (host, port, *scope), family=family, backlog=_BACKLOG, dualstack_ipv6=is_dual
            )
        except OSError as error:
            # A name such as localhost may also have an address that this machine cannot use.
            if error.errno not in (errno.EADDRNOTAVAIL, errno.EAFNOSUPPORT):
                problem = os.strerror(error.errno or 0).lower()
                raise SettingsError(f"cannot listen on {host}:{port} (direct_port): {problem}") from None
        else:
            listeners.append(listener)
            port = listener.getsockname()[1]
    return listeners


def _direct_unix_socket(path: str) -> list[socket.socket]:
    """This server already has the gRPC socket, so a file at this path was left by one that has gone."""
    listener = socket.socket(socket.AF_UNIX)
    try:
        if Path(path).is_socket():
            os.unlink(path)
        listener.bind(path)
        listener.listen(_BACKLOG)
    except OSError as error:
        listener.close()
        log.warning("clients will use gRPC alone: cannot listen on %s: %s", path, error)
        return []
    return [listener]


def _check_free(address: str, host: str, port: int) -> None:
    """gRPC does not say why it cannot listen, and would take a live server's Unix socket away."""
    if host.startswith("unix:"):
        path = host.removeprefix("unix:").removeprefix("//")
        if not os.path.isdir(os.path.dirname(path) or "."):
            raise SettingsError(f"cannot listen on {address}: its folder does not exist")
        with socket.socket(socket.AF_UNIX) as probe:
            if len(path) < 100 and probe.connect_ex(path) == 0:
                raise SettingsError(f"cannot listen on {address}: it is already in use")
        return
    family, kind, _, _, target = _resolve(host, port)[0]
    with socket.socket(family, kind) as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind(target)
        except OSError as error:
            raise SettingsError(f"cannot listen on {address}: {str(error.strerror).lower()}") from None


def tls_credentials(settings: Settings) -> Any:
    if settings.tls_cert is None or settings.tls_key is None:
        return None
    chain, key = read_text(settings.tls_cert), read_text(settings.tls_key)
    authority = read_text(settings.tls_client_ca) if settings.tls_client_ca else None
    # gRPC would accept files that do not match, and then fail every handshake.
    server_context(settings.for_workers())
    roots = None if authority is None else authority.encode()
    return grpc.ssl_server_credentials([(key.encode(), chain.encode())], roots, roots is not None)
