"""Files that a client sends to a server: in chunks, and kept there only while there is room."""

import pytest

from gymwire._remote.link import Link
from tests.snapshots.support import play, started

BULKY = "saved/Bulky-v0"


@pytest.fixture
def request_sizes(monkeypatch):
    """The size of each request that goes over gRPC."""
    sizes, send = [], Link._send

    def counting(link, encoded):
        sizes.append(len(encoded))
        send(link, encoded)

    monkeypatch.setattr(Link, "_send", counting)
    return sizes


def test_no_request_comes_near_the_body_limit_of_a_proxy(client, request_sizes):
    with started(client.make(BULKY, size=1_500_000)) as env:
        snapshot, future = env.snapshot(), play(env, 2)
        env.restore(snapshot)
        assert play(env, 2) == future
    assert max(request_sizes) < 300_000
