"""Reads addresses, which are written as gRPC's targets are."""

from __future__ import annotations

import ipaddress
from collections.abc import Sequence

from gymwire.errors import InvalidRequest

DEFAULT_PORT = 50051
_IP_VERSIONS = {"ipv4": 4, "ipv6": 6}


def read_address(address: str) -> list[tuple[str, int]]:
    """The hosts and ports of any address but a Unix socket's. Raises `InvalidRequest` if it is malformed."""
    scheme, _, rest = address.partition(":")
    # "dns:50051" is a host that happens to have that name.
    if scheme not in ("dns", *_IP_VERSIONS) or not rest or rest.isdigit():
        host, _, port = address.rpartition(":")
        if ip_version(host) == 6 and _is_port(port):
            return [(host, int(port))]
        return [_split(address, address)]
    if rest.startswith("//"):
        name_server, _, rest = rest[2:].partition("/")
        if name_server:
            raise InvalidRequest(
                f"{address!r} names {name_server} as a DNS server, but only the system's can be used: "
                f"write {scheme}:///HOST:PORT"
            )
    if scheme == "dns":
        return [_split(rest.removeprefix("/"), address)]
    places = [_split(each.strip(), address) for each in rest.removeprefix("/").split(",")]
    for host, _ in places:
        if ip_version(host) != _IP_VERSIONS[scheme]:
            raise InvalidRequest(f"{host!r} in {address!r} is not an IPv{_IP_VERSIONS[scheme]} address")
    return places


def _split(text: str, address: str) -> tuple[str, int]:
    host, colon, port = text.rpartition(":")
    if not colon or text.endswith("]") or ip_version(text) == 6:
        host, port = text, str(DEFAULT_PORT)
    if host.startswith("[") and host.endswith("]"):
        host = host[1:-1]
    is_name = bool(host) and not set(host) & set(":/[]")
    if not ((is_name or ip_version(host)) and _is_port(port)):
        raise InvalidRequest(
            f"an address is HOST:PORT or unix:PATH, or starts with dns:, ipv4: or ipv6:, but this one is {address!r}"
        )
    return host, int(port)


def _is_port(text: str) -> bool:
    return text.isascii() and text.isdigit() and len(text) < 10 and 0 < int(text) < 65536


def ip_version(host: str) -> int | None:
    """4 or 6, or None for a name."""
    try:
        return ipaddress.ip_address(host).version
    except ValueError:
        return None


def keep_schemes(addresses: Sequence[str]) -> tuple[str, ...]:
    """Gives its scheme back to each item of an `ipv6:` list that was cut at its commas.

    Without the scheme, the last group of `2001:db8::1:2` would be read as a port.
    """
    kept: list[str] = []
    for address in addresses:
        is_item = bool(kept) and kept[-1].startswith("ipv6:") and ip_version(address) == 6
        kept.append(f"ipv6:{address}" if is_item else address)
    return tuple(kept)
