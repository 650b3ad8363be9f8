"""Rollouts and forks end with the client that wanted them."""

import asyncio
import signal
import subprocess
import sys
import time

import grpc
import pytest

import gymwire
from gymwire.v1 import service_pb2 as pb
from gymwire.v1.service_pb2_grpc import GymwireServiceStub
from tests.snapshots.support import start_server, started
from tests.support.raw_stream import RawStream, create
from tests.support.servers import eventually

SLOW, LEASE_SECONDS = "saved/Slow-v0", 2
ENDLESS_CLIENT = f"""
import sys, gymwire
env = gymwire.make({SLOW!r}, address=sys.argv[1])
env.reset(seed=0)
start = env.snapshot(keep="server")
print(flush=True)
env.rollout(start, count=1, max_steps=100_000)
"""


@pytest.fixture(scope="module")
def brief_server():
    with start_server(lease_seconds=LEASE_SECONDS) as server:
        yield server


@pytest.fixture
def watcher(brief_server):
    with RawStream(brief_server.address) as stream:
        yield stream


def rollout_request(stream, steps):
    pool = create(stream, SLOW)
    sources = [{"snapshot_id": stream.ask(take_snapshot={"pool_id": pool}).snapshot_id}]
    return pb.RolloutRequest(pool_id=pool, sources=sources, count=1, max_steps=steps)


def assert_all_work_ends(server, watcher):
    eventually(lambda: not watcher.ask(list_pools={}).pools)
    (worker,) = server.workers()

    def is_asleep():
        before = worker.num_ctx_switches().voluntary
        time.sleep(0.3)
        return worker.num_ctx_switches().voluntary == before

    eventually(is_asleep)


@pytest.mark.slow
@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
def test_a_dead_clients_rollout_ends_with_its_lease(brief_server, watcher, fate):
    command = [sys.executable, "-c", ENDLESS_CLIENT, brief_server.address]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            process.stdout.readline()
            time.sleep(1.5 * LEASE_SECONDS)
            assert watcher.ask(list_pools={}).pools
            process.send_signal(fate)
            assert_all_work_ends(brief_server, watcher)
        finally:
            process.kill()


@pytest.mark.slow
def test_a_rollout_ends_a_lease_after_its_stream_or_call(brief_server, watcher):
    with RawStream(brief_server.address) as stream:
        stream.send(rollout=rollout_request(stream, 100_000))
        with pytest.raises(grpc.RpcError, match="DEADLINE_EXCEEDED"):
            GymwireServiceStub(stream.channel).Rollout(rollout_request(stream, 100_000), timeout=0.5)
    assert_all_work_ends(brief_server, watcher)


@pytest.mark.slow
def test_a_client_that_waits_without_heartbeats_gets_a_rollout_longer_than_the_lease(brief_server, watcher):
    watcher.send(rollout=rollout_request(watcher, 200))
    unary = GymwireServiceStub(watcher.channel).Rollout
    with RawStream(brief_server.address) as other:
        assert unary(rollout_request(other, 200)).rewards.shape == [1, 200]
    assert watcher.receive().rollout.rewards.shape == [1, 200]


def test_closing_a_client_closes_the_forks_of_what_it_made(server):
    with gymwire.connect(server.address) as client:
        fork = started(client.make("CartPole-v1")).fork()
        attached = client.attach(started(client.make_vec("CartPole-v1", 2)).detach())
        forks = [fork, fork.fork(), attached.fork()]
    for fork in forks:
        with pytest.raises(gymwire.InvalidRequest, match="closed"):
            fork.reset()


def test_closing_an_asyncio_client_closes_its_forks(server):
    async def main():
        async with await gymwire.aio.connect(server.address) as client:
            env = await client.make("CartPole-v1")
            await env.reset(seed=0)
            fork = await env.fork()
        with pytest.raises(gymwire.InvalidRequest, match="closed"):
            await fork.step(0)

    asyncio.run(main())
