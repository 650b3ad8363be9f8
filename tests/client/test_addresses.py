"""How addresses are read, and what the user is told of one that leads nowhere useful."""

import asyncio
import socket
import ssl
import subprocess
import threading
import time

import pytest

import gymwire
from gymwire._transport.endpoints import resolve
from tests.support.servers import ServerProcess


def places(address):
    """Through a client, which first cuts a list at its commas."""
    addresses = gymwire.aio.AsyncClient(address)._access.addresses
    return [str(endpoint) for each in addresses for endpoint in resolve(each)]


@pytest.mark.parametrize(
    ("address", "expected"),
    [
        ("127.0.0.1", ["127.0.0.1:50051"]),
        ("dns:127.0.0.1:7", ["127.0.0.1:7"]),
        ("dns:///127.0.0.1:7", ["127.0.0.1:7"]),
        ("dns:///127.0.0.1", ["127.0.0.1:50051"]),
        ("dns:[::1]:7", ["[::1]:7"]),
        ("ipv4:127.0.0.1:7,127.0.0.2", ["127.0.0.1:7", "127.0.0.2:50051"]),
        (["ipv4:127.0.0.1:7,127.0.0.2:8"], ["127.0.0.1:7", "127.0.0.2:8"]),
        ("ipv4:///127.0.0.1:7", ["127.0.0.1:7"]),
        ("ipv6:[::1]:7,[::2]", ["[::1]:7", "[::2]:50051"]),
        ("ipv6:fd00::1:7,fd00::1:8", ["[fd00::1:7]:50051", "[fd00::1:8]:50051"]),
        ("::1", ["[::1]:50051"]),
        ("[::1]", ["[::1]:50051"]),
        ("::1:7000", ["[::1]:7000"]),
        ("unix:///run/a.sock,unix:b.sock", ["unix:/run/a.sock", "unix:b.sock"]),
    ],
)
def test_addresses_are_read_as_grpc_reads_them(address, expected):
    assert places(address) == expected


@pytest.mark.parametrize(
    ("address", "complaint"),
    [
        ("dns://127.0.0.53/localhost:7", "DNS server"),
        ("dns:///", "HOST:PORT"),
        ("ipv4:localhost:7", "not an IPv4"),
        ("ipv4:[::1]:7", "not an IPv4"),
        ("ipv6:127.0.0.1:7", "not an IPv6"),
        ("http://localhost:7", "HOST:PORT"),
        ("xds:localhost:7", "HOST:PORT"),
        ("localhost:70000", "HOST:PORT"),
        ("[::1:7", "HOST:PORT"),
    ],
)
def test_malformed_addresses_are_refused(address, complaint):
    with pytest.raises(gymwire.InvalidRequest, match=complaint):
        places(address)


@pytest.mark.parametrize("form", ["dns:localhost:{}", "dns:///localhost:{}", "ipv4:127.0.0.1:{}"])
def test_each_scheme_reaches_a_server(server, form):
    gymwire.connect(form.format(server.port))


@pytest.mark.parametrize(
    ("address", "name", "expected"),
    [
        ("127.0.0.1:7", "envs.test", "envs.test:7"),
        ("127.0.0.1:7", "bücher.test", "xn--bcher-kva.test:7"),
        ("[::1]:7", "::1", "[::1]:7"),
        ("unix:a.sock", "localhost", "localhost"),
    ],
)
def test_the_authority_has_its_port(address, name, expected):
    assert resolve(address)[0].authority(name) == expected


@pytest.mark.parametrize(
    ("tls", "words"), [(False, "direct port.*give its gRPC port"), (True, "not answer in TLS.*direct port")]
)
def test_the_direct_port_is_not_mistaken_for_a_server_that_wants_tls(server, tls, words):
    with pytest.raises(gymwire.Unavailable, match=words):
        gymwire.connect(f"127.0.0.1:{server.direct_port}", tls=tls)


@pytest.fixture
def stuck_name(monkeypatch):
    """A name for which DNS says nothing until the test ends."""
    ended, real = threading.Event(), socket.getaddrinfo

    def look_up(host, *arguments, **keywords):
        if host != "stuck.test":
            return real(host, *arguments, **keywords)
        ended.wait(30)
        raise socket.gaierror("no answer")

    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    yield "stuck.test:7"
    ended.set()


def test_a_silent_dns_server_does_not_carry_connect_past_its_timeout(stuck_name):
    began = time.monotonic()
    with pytest.raises(gymwire.Unavailable, match="DNS did not answer"):
        gymwire.connect(stuck_name, timeout=0.2)
    with pytest.raises(gymwire.Unavailable, match="DNS did not answer"):
        asyncio.run(gymwire.aio.connect(stuck_name, timeout=0.2))
    assert time.monotonic() - began < 10


@pytest.mark.slow
def test_a_slow_name_leaves_time_for_the_other_addresses(stuck_name, server):
    began = time.monotonic()
    gymwire.connect([stuck_name, server.address], timeout=60)
    assert time.monotonic() - began < 20


@pytest.mark.slow
def test_an_authority_from_plain_openssl_is_accepted_under_python_3_13_s_defaults(tmp_path, monkeypatch):
    def strict_context(**keywords):
        context = create(**keywords)
        context.verify_flags |= ssl.VERIFY_X509_STRICT | ssl.VERIFY_X509_PARTIAL_CHAIN
        return context

    create = ssl.create_default_context
    monkeypatch.setattr(ssl, "create_default_context", strict_context)
    request = "openssl req -x509 -newkey rsa:2048 -nodes -keyout {0}.key -out {0}.crt -subj /CN={0}"
    signed = " -CA ours.crt -CAkey ours.key -addext subjectAltName=IP:127.0.0.1"
    for command in (request.format("ours"), request.format("theirs"), request.format("server") + signed):
        subprocess.run(command.split(), cwd=tmp_path, check=True, capture_output=True)
    files = {"tls_cert": tmp_path / "server.crt", "tls_key": tmp_path / "server.key"}
    with ServerProcess(workers=1, **files) as server:
        with gymwire.connect(server.address, tls=tmp_path / "ours.crt").make("CartPole-v1") as env:
            env.reset()
            env.step(0)
        for wrong in (tmp_path / "theirs.crt", gymwire.Tls(tmp_path / "ours.crt", server_name="other.test")):
            with pytest.raises(gymwire.Denied, match="cannot be trusted"):
                gymwire.connect(server.address, tls=wrong)


def test_a_dns_answer_that_comes_between_two_looks_is_used(monkeypatch):
    answers, real = threading.Semaphore(0), socket.getaddrinfo

    def look_up(_, *arguments, **keywords):
        answers.acquire(timeout=5)
        return real("127.0.0.1", *arguments, **keywords)

    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    with pytest.raises(OSError, match="did not answer"):
        resolve("late.test:7")
    answers.release()
    time.sleep(0.1)
    assert [endpoint.target for endpoint in resolve("late.test:7")] == [("127.0.0.1", 7)]
