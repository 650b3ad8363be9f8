"""Connections are refused while the front and the workers still have descriptors."""

import resource
import socket
import subprocess
from contextlib import ExitStack
from functools import partial

import grpc
import gymnasium
import psutil
import pytest

import gymwire
from gymwire import AtCapacity
from gymwire_server.front.connection_limits import connection_limits
from tests.faults.support import Twins, kill
from tests.support.raw_stream import RawStream
from tests.support.servers import ServerProcess, eventually

DESCRIPTORS = 160


@pytest.fixture
def cramped(monkeypatch):
    """A server whose processes may each open few files."""
    with monkeypatch.context() as patch:
        lower = partial(resource.setrlimit, resource.RLIMIT_NOFILE, (DESCRIPTORS, DESCRIPTORS))
        patch.setattr(subprocess, "Popen", partial(subprocess.Popen, preexec_fn=lower))
        process = ServerProcess(workers=1)
    with process:
        yield process


def is_admitted(address):
    with RawStream(address) as stream:
        try:
            return bool(stream.ask(get_server_info={}).server_id)
        except (AtCapacity, grpc.RpcError):
            return False


def cart_poles(client, count=1, **options):
    remote = client.make_vec("CartPole-v1", count, pool=gymwire.PoolOptions(**options))
    return Twins(remote, gymnasium.make_vec("CartPole-v1", count, "sync")).run(2)


def direct_pools(address):
    with RawStream(address) as stream:
        return [pool.direct for pool in stream.ask(list_pools={}).pools]


@pytest.mark.slow
def test_a_stream_past_the_setting_is_refused_until_another_ends():
    with ServerProcess(workers=1, max_connections=2) as server, RawStream(server.address) as first:
        first.ask(get_server_info={})
        with ExitStack() as streams:
            streams.enter_context(RawStream(server.address)).ask(get_server_info={})
            third = streams.enter_context(RawStream(server.address))
            with pytest.raises(AtCapacity, match="max_connections") as caught:
                third.ask(get_server_info={})
            assert caught.value.setting == "max_connections"
            with pytest.raises(grpc.RpcError) as ended:
                third.receive()
            assert ended.value.code() == grpc.StatusCode.RESOURCE_EXHAUSTED
        eventually(lambda: is_admitted(server.address))


@pytest.mark.slow
def test_a_refused_direct_connection_falls_back_to_grpc():
    with (
        ServerProcess(workers=1, max_connections=6) as server,
        gymwire.connect(server.address, transport="direct") as client,
    ):
        first, second = cart_poles(client, 6, shards=6), cart_poles(client)
        assert direct_pools(server.address) == [True, False]
        first.remote.close()
        eventually(lambda: second.run(1) and direct_pools(server.address) == [True])


@pytest.mark.slow
def test_a_worker_keeps_descriptors_for_its_environments(cramped):
    with gymwire.connect(cramped.address, transport="direct") as client:
        pools = [cart_poles(client, 20, shards=20) for _ in range(10)]

        def step_and_count_direct_pools():
            for pool in pools:
                pool.run(1)
            return sum(direct_pools(cramped.address))

        # This server lets only five connections wait at once, so a pool's 20 may need several tries.
        eventually(lambda: step_and_count_direct_pools() == 2)
        assert cramped.workers()[0].num_fds() < DESCRIPTORS * 3 // 4
        assert [step_and_count_direct_pools() for _ in range(3)] == [2, 2, 2]


@pytest.mark.slow
def test_a_flood_of_connections_leaves_room_to_start_a_worker(cramped):
    with gymwire.connect(cramped.address) as client, ExitStack() as flood:
        pool = cart_poles(client)
        with pytest.raises(AtCapacity, match=f"limit of {DESCRIPTORS} open files"):
            for _ in range(DESCRIPTORS):
                flood.enter_context(RawStream(cramped.address)).ask(get_server_info={})
        for port in (cramped.port, cramped.direct_port) * DESCRIPTORS:
            flood.enter_context(socket.create_connection(("127.0.0.1", port)))
        kill(cramped.workers())
        pool.run(5)
        assert psutil.Process(cramped.process.pid).num_fds() < DESCRIPTORS - 16
        assert "cannot be rebuilt" not in cramped.log()
        flood.close()
        eventually(lambda: is_admitted(cramped.address))


def test_ten_thousand_pools_fit_under_a_limit_of_16384_open_files():
    limits = connection_limits(50_000, descriptors=16_384, processes=130)
    assert min(limits.streams.most, limits.direct.most, limits.direct_on_a_worker.most) > 10_000


@pytest.mark.slow
def test_a_client_that_insists_on_the_direct_path_is_told_that_it_is_full():
    with (
        ServerProcess(workers=3, max_connections=2) as server,
        gymwire.connect(server.address, transport="direct", timeout=2) as client,
        pytest.raises(gymwire.Unavailable, match="2 direct connections"),
    ):
        pool = cart_poles(client, 3)
        eventually(lambda: not pool.run(1))
