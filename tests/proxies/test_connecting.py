"""What a proxy is told, and what the user is told of its answers."""

import socket
import time
from types import SimpleNamespace

import pytest

import gymwire
from tests.cluster.support import TALLY
from tests.proxies.programs import Haproxy, Nginx
from tests.proxies.support import Pair, connect, start

pytestmark = pytest.mark.proxies
in_either_style = pytest.mark.parametrize("style", ["blocking", "asyncio"])


@pytest.fixture
def nobody():
    """Stands for a server whose port refuses connections."""
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        port = unused.getsockname()[1]
        yield SimpleNamespace(address=f"127.0.0.1:{port}", port=port)


@pytest.mark.parametrize("host", ["127.0.0.1", "::1"])
def test_a_proxy_can_route_by_host_and_port(tmp_path, servers, host):
    name = r"\\[::1\\]" if ":" in host else host
    rule = f"    http-request deny unless {{ hdr(host) -m reg '^{name}:[0-9]+$' }}\n    default_backend"
    with Haproxy(tmp_path, servers, host, None, [("    default_backend", rule)]) as proxy:
        gymwire.connect(proxy.address, transport="grpc")


@pytest.mark.parametrize("status", [401, 403])
def test_a_proxy_s_refusal_is_a_denial(tmp_path, servers, kind, status):
    with (
        kind(tmp_path, servers, "127.0.0.1", None, [kind.refusing(status)]) as proxy,
        pytest.raises(gymwire.Denied, match=str(status)),
    ):
        gymwire.connect(proxy.address)


@in_either_style
@pytest.mark.parametrize("is_secure", [False, True])
def test_a_proxy_with_no_server_is_not_blamed_on_tls(tmp_path, certificates, nobody, kind, style, is_secure):
    with (
        kind(tmp_path, [nobody], "127.0.0.1", certificates if is_secure else None) as proxy,
        pytest.raises(gymwire.Unavailable, match=r"no server is available.*50[23]\)+$"),
    ):
        connect(style, proxy.address, tls=is_secure and certificates / "ca.crt")


@in_either_style
def test_slow_refusals_do_not_carry_connect_past_its_timeout(tmp_path, nobody, style):
    """With no health check, HAProxy tries for two seconds before each 503. Eight of those take sixteen."""
    edits = [(" check\n", "\n"), ("    option redispatch 1\n", "")]
    with Haproxy(tmp_path, [nobody], "127.0.0.1", None, edits) as proxy:
        began = time.monotonic()
        with pytest.raises(gymwire.Unavailable, match="503"):
            connect(style, proxy.address, timeout=3)
        assert time.monotonic() - began < 6


def test_a_proxy_that_speaks_only_http_1_is_named_as_that(tmp_path, servers):
    with (
        Nginx(tmp_path, servers, "127.0.0.1", None, [(" http2;", ";")]) as proxy,
        pytest.raises(gymwire.Unavailable, match="HTTP/2 turned on"),
    ):
        gymwire.connect(proxy.address)


def test_a_proxy_that_wants_tls_gets_that_hint(tmp_path, servers, certificates, kind):
    with (
        kind(tmp_path, servers, "127.0.0.1", certificates) as proxy,
        pytest.raises(gymwire.Unavailable, match="tls="),
    ):
        gymwire.connect(proxy.address)


def test_the_page_s_certificate_serves_a_server_and_a_client(certificates):
    authority, cert, key = (certificates / name for name in ("ca.crt", "server.crt", "server.key"))
    with start(tls_cert=cert, tls_key=key, tls_client_ca=authority) as server:
        for transport in ("direct", "grpc"):
            tls = gymwire.Tls(authority, cert, key)
            with gymwire.connect(server.address, tls=tls, transport=transport) as client:
                Pair(client).step(3)
        with pytest.raises(gymwire.Unavailable, match="client certificate"):
            gymwire.connect(server.address, tls=authority).make(TALLY)


def test_a_proxy_that_ends_tls_is_no_way_to_a_direct_port_without_it(tmp_path, servers, certificates):
    with (
        Haproxy(tmp_path, servers, "127.0.0.1", certificates) as proxy,
        pytest.raises(gymwire.Unavailable, match="a proxy ends TLS"),
    ):
        gymwire.connect(proxy.address, tls=certificates / "ca.crt", transport="direct")
