"""After a cut, a pool finds its own server by any address, and what it had asked of it still happens."""

import asyncio
import gc
import threading

import grpc
import gymnasium
import pytest

import gymwire
from gymwire.v1 import service_pb2 as pb
from gymwire.v1.service_pb2_grpc import GymwireServiceStub
from tests.cluster.support import TALLY, Census, Pair, addresses, start
from tests.support.equality import assert_same
from tests.support.proxy import Proxy
from tests.support.servers import eventually

pytestmark = pytest.mark.slow

NO_FAILOVER = gymwire.PoolOptions(failover=False)


@pytest.mark.parametrize("fault", ["closed", "replaced", "silent"])
def test_a_pool_returns_to_its_server_through_a_second_address(proxy, trio, step_path, fault):
    with Proxy() as second, Pair(addresses(proxy, second), TALLY, 2, pool=NO_FAILOVER) as pair:
        pair.step(3)
        handle, census = pair.remote.snapshot(keep="server"), Census(*trio)
        # It is a balancer, too.
        second.lead_to(trio[2].address, trio[0].address)
        faults = {
            "closed": proxy.close,
            "replaced": lambda: proxy.lead_to(trio[1].address),
            "silent": proxy.stall,
        }
        faults[fault]()
        eventually(
            lambda: pair.step() or (second.connections and gymwire.transport_of(pair.remote) == step_path)
        )
        assert bool(second.direct_connections) == (step_path == "direct")
        assert census() == [0, 0, 0]
        assert handle.export().portable


def test_so_does_a_ticket_under_asyncio(proxy, trio):
    local = gymnasium.make(TALLY)
    local.reset(seed=0)

    async def play(ticket):
        async with await gymwire.aio.attach(ticket) as env:
            assert_same(await env.step(1), local.step(1))

    env = gymwire.make(TALLY, address=addresses(proxy, trio[0]), pool=NO_FAILOVER)
    env.reset(seed=0)
    ticket = env.detach()
    proxy.close()
    asyncio.run(play(ticket))


def test_a_frozen_neighbour_behind_the_balancer_does_not_hide_a_pool_s_server(proxy, trio):
    with Proxy(trio[1].address) as stalled, Pair(proxy.address, TALLY, 2, pool=NO_FAILOVER) as pair:
        stalled.stall()
        census = Census(trio[0])
        for _ in range(2):
            proxy.connections = 1
            proxy.lead_to(stalled.address, trio[0].address)
            pair.both("call", "add", 1)
        assert stalled.connections and census() == [0]


def test_a_server_that_is_slow_to_answer_is_waited_for(proxy):
    proxy.stall()
    threading.Timer(2, proxy.flow).start()
    gymwire.connect(proxy.address, timeout=30)


def is_kept(server, snapshot_id):
    with grpc.insecure_channel(server.address, [("grpc.enable_http_proxy", 0)]) as channel:
        try:
            GymwireServiceStub(channel).ExportSnapshot(pb.ExportSnapshotRequest(snapshot_id=snapshot_id))
        except grpc.RpcError as error:
            assert "expired" in error.details()
            return False
    return True


@pytest.mark.parametrize("is_idle", [False, True])
def test_a_release_that_is_lost_in_a_cut_is_sent_again(proxy, trio, is_idle):
    with gymwire.make(TALLY, address=proxy.address, pool=NO_FAILOVER) as env:
        env.reset()
        handle, link = env.snapshot("server"), env._inner._pool.parts[0].link
        [snapshot_id] = link.snapshots
        assert is_kept(trio[0], snapshot_id)
        proxy.cut_next("request", marker=snapshot_id.encode())
        del handle
        gc.collect()
        if not is_idle:
            env.call("add", 1)
        eventually(lambda: not is_kept(trio[0], snapshot_id) and not link.released)
        assert proxy.cuts == 1


def test_a_server_with_no_free_connection_says_so_and_is_passed_over(trio):
    with start(max_connections=2) as crowded, Pair(crowded.address, TALLY, 1) as first:
        with gymwire.make(TALLY, address=crowded.address):
            with pytest.raises(gymwire.AtCapacity, match="max_connections") as caught:
                gymwire.connect(crowded.address)
            assert caught.value.setting == "max_connections"
            with Pair(addresses(crowded, trio[0]), TALLY, 2) as other:
                other.step()
        first.step()
