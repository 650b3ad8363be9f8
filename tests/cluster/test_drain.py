"""On SIGTERM, clients take their slots and snapshots elsewhere, and the server exits."""

import asyncio
import signal
import time

import grpc
import gymnasium
import numpy as np
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

import gymwire
from tests.cluster.support import GAME, TALLY, Census, Pair, addresses, pair, start
from tests.support.equality import assert_same
from tests.support.proxy import Proxy
from tests.support.servers import eventually


def is_ready(server):
    with grpc.insecure_channel(server.address, [("grpc.enable_http_proxy", 0)]) as channel:
        reply = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(), timeout=30)
    return reply.status == reply.SERVING


@pytest.mark.slow
def test_every_kind_of_client_moves_and_the_empty_server_exits(trio):
    census, local = Census(trio[1]), gymnasium.make(TALLY)
    # The spare server appears only after the pools are made, so all of them start on the old one.
    with start(drain_seconds=600, workers=2) as old, Proxy() as spare, Proxy(old.address) as balancer:
        client = gymwire.connect(addresses(old, spare))
        busy = [pair(client, env_id, 3) for env_id in ("CartPole-v1", "LunarLander-v3", GAME)]
        busy.append(Pair(balancer.address, TALLY, 3))
        idle = Pair(client, TALLY, 3, pool=gymwire.PoolOptions(failover=False))
        sending, unused = Pair(client, TALLY, 3), Pair(client, TALLY, 3, seed=None)
        attached = Pair(client, TALLY, 3)
        attached.remote = gymwire.attach(attached.remote.detach())
        planner, closed = client.make(TALLY), client.make(TALLY)
        starts = [env.reset(seed=seed) for seed, env in enumerate((planner, closed))]
        handles = [env.snapshot("server") for env in (planner, closed)]
        closed.close()
        for both in (*busy, idle, sending, attached):
            both.step(5)
        sending.remote.set_attr("nap", 0.2)
        sending.remote.send(actions := sending.actions())

        async def drain():
            async with await gymwire.aio.make(TALLY, address=addresses(old, spare)) as env:
                assert_same(await env.reset(seed=0), local.reset(seed=0))
                spare.lead_to(trio[1].address)
                balancer.targets.append(trio[1].address)
                old.process.send_signal(signal.SIGTERM)
                deadline = time.monotonic() + 60
                while old.process.poll() is None:
                    assert time.monotonic() < deadline, old.log()
                    for both in busy:
                        both.step()
                    await asyncio.sleep(0.01)
                assert_same(await env.step(1), local.step(1))

        asyncio.run(drain())
        assert old.process.returncode == 0
        assert census() == [8 * 3 + 1]
        assert_same(sending.remote.recv(3), (*sending.local.step(actions), np.arange(3)))
        sending.remote.set_attr("nap", 0)
        unused.both("reset", seed=0)
        for both in (*busy, idle, sending, unused, attached):
            with both:
                both.step(10)
        assert_same([planner.restore(handle) for handle in handles], starts)
        client.close()


@pytest.mark.slow
def test_with_nowhere_to_go_a_pool_steps_on_until_the_grace_period_ends(trio):
    with start(drain_seconds=3) as old, Proxy(old.address) as proxy, Pair(proxy.address, TALLY, 2) as both:
        first = both.remote.snapshot()
        handle, census = both.remote.snapshot(keep="server"), Census(trio[0])
        old.process.send_signal(signal.SIGTERM)
        eventually(lambda: not is_ready(old))
        with pytest.raises(gymwire.Unavailable, match="draining"):
            gymwire.make(TALLY, address=old.address)
        both.step(10)
        with gymwire.make_vec(TALLY, 4, address=addresses(old, trio[0])):
            assert census() == [4]
        assert old.process.wait(30) == 0
        proxy.lead_to(trio[1].address)
        both.step(10)
        assert_same(both.remote.restore(handle), both.remote.restore(first))
