from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

import gymwire
from tests.deploy.programs import own_loopback_address
from tests.proxies.programs import Haproxy, Nginx, make_certificates
from tests.proxies.support import Route, client_of, start


@pytest.fixture(scope="session")
def servers(_own_environment):
    """Two like servers, which tests leave running."""
    with ExitStack() as stack, ThreadPoolExecutor() as threads:
        yield list(threads.map(lambda _: stack.enter_context(start()), range(2)))


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    make_certificates(folder := tmp_path_factory.mktemp("certificates"))
    return folder


@pytest.fixture(params=[Nginx, Haproxy], ids=lambda kind: kind.name)
def kind(request):
    return request.param


@pytest.fixture(
    params=[Route("blocking", "grpc"), Route("asyncio", "grpc"), Route("blocking", "direct")], ids="-".join
)
def route(request):
    return request.param


@pytest.fixture
def behind(tmp_path, certificates):
    """Starts a proxy in front of some servers, and gives it with a client."""
    with ExitStack() as stack:

        def start_both(kind, route, servers, edits=(), timeout=10):
            if route.path == "direct":
                # The proxy shares the servers' host, so steps go around it.
                proxy, options = kind(tmp_path, servers, "127.0.0.1", None, edits), {"transport": "direct"}
            else:
                proxy = kind(tmp_path, servers, own_loopback_address(), certificates, edits)
                tls = gymwire.Tls(certificates / "ca.crt", server_name="envs.example.com")
                options = {"transport": "auto", "tls": tls}
            stack.enter_context(proxy)
            client = client_of(route.style, proxy.address, timeout=timeout, **options)
            return proxy, stack.enter_context(client)

        yield start_both
