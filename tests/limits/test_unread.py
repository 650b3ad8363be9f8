"""A client that does not take its replies costs a bounded amount, and holds up nobody."""

import gymnasium
import numpy as np
import psutil
import pytest

from gymwire import AtCapacity
from tests.faults.support import bystander
from tests.support.raw_stream import RawStream, create, step
from tests.support.servers import ServerProcess

MIB = 1 << 20


@pytest.fixture(scope="module")
def server():
    with ServerProcess(workers=1, max_unread_bytes=4 * MIB) as process:
        yield process


@pytest.fixture
def stream(server):
    with RawStream(server.address) as opened:
        yield opened


@pytest.fixture
def pool(stream):
    """Each of its observations takes a mebibyte."""
    return create(stream, "test/Echo-v0", observation_space=gymnasium.spaces.MultiBinary(MIB))


def steps_taken(stream, pool):
    return stream.ask(call={"pool_id": pool, "name": "steps"}).values[0].int_value


def test_a_client_that_never_reads(server, client, stream, pool):
    front = psutil.Process(server.process.pid)
    before = front.memory_info().rss
    with RawStream(server.address) as deaf:
        for _ in range(3000):
            deaf.send(observe={"pool_id": pool})
        bystander(client).run(600)
        # This waits behind all that the server has read of those.
        assert steps_taken(stream, pool) == 0
        assert front.memory_info().rss - before < 100 * MIB


def test_a_burst_is_refused_past_the_limit_and_nothing_refused_has_run(stream, pool):
    for sequence in range(1, 51):
        stream.send(id=sequence, step={**step(pool, [0]), "order": {"sequence": sequence}})
    replies = [stream.receive() for _ in range(50)]
    refusals = [reply.error.setting for reply in replies if reply.HasField("error")]
    assert refusals == ["max_unread_bytes"] * 46
    assert steps_taken(stream, pool) == 4


def test_unacknowledged_replies_are_kept_up_to_the_limit(stream, pool):
    def numbered(sequence, acknowledged=0):
        order = {"sequence": sequence, "acknowledged": acknowledged}
        return stream.ask(step={**step(pool, np.zeros(1, int)), "order": order})

    first, *_ = (numbered(sequence) for sequence in range(1, 5))
    with pytest.raises(AtCapacity, match="max_unread_bytes"):
        numbered(5)
    assert numbered(1) == first
    numbered(5, acknowledged=4)
    assert steps_taken(stream, pool) == 5
