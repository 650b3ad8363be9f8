"""Slow pools and quick ones end up on different workers, and no trajectory shows it."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import gymnasium
import pytest

import gymwire
from gymwire import PoolOptions
from tests.faults.support import Twins, kill, local_vec
from tests.limits.envs import HUNGRY
from tests.support.servers import ServerProcess, eventually

pytestmark = pytest.mark.slow
SLOW, SECONDS = 0.05, 90


@contextmanager
def connected(**settings):
    with (
        ServerProcess(imports="tests.limits.envs", **{"workers": 1, **settings}) as server,
        gymwire.connect(server.address) as client,
    ):
        yield server, client


class Runner:
    """A pool of two that checks itself against a local one."""

    def __init__(self, client, seconds=0.0, **options):
        remote = client.make_vec(HUNGRY, 2, seconds=seconds, pool=PoolOptions(**options))
        self.twins = Twins(remote, local_vec(HUNGRY, 2))
        self.pids = set(remote.call("pid"))

    def run(self, stop):
        while not stop.is_set():
            self.pids = set(self.twins.run(3).remote.call("pid"))


def run_until(condition, *runners):
    stop = threading.Event()
    with ThreadPoolExecutor(len(runners)) as threads:
        running = [threads.submit(runner.run, stop) for runner in runners]
        try:
            eventually(lambda: condition() or any(each.done() for each in running), SECONDS)
        finally:
            stop.set()
    for each in running:
        each.result()


def run_for(seconds, *runners):
    deadline = time.monotonic() + seconds
    run_until(lambda: time.monotonic() > deadline, *runners)


@pytest.mark.parametrize("count", [1, 6])
def test_slow_pools_leave_a_quick_one(count):
    with connected() as (server, client):
        quick, slow = Runner(client), [Runner(client, SLOW) for _ in range(count)]
        home = quick.pids
        run_until(lambda: all(each.pids != home for each in slow), quick, *slow)
        assert quick.pids == home
        assert len(server.workers()) == 2
        # The moved shards' logs still serve.
        kill([worker for worker in server.workers() if worker.pid not in home])
        for each in slow:
            each.twins.run(2)


def test_the_shards_of_a_slow_pool_stay_apart_and_their_workers_end_with_it():
    with connected(workers=2) as (server, client):
        quick, slow = Runner(client), Runner(client, SLOW)
        run_until(lambda: not quick.pids & slow.pids, quick, slow)
        assert len(quick.pids) == len(slow.pids) == 2
        slow.twins.remote.close()
        eventually(lambda: len(server.workers()) == 2)


def test_the_quick_pool_leaves_if_the_slow_one_cannot():
    with connected() as (_, client):
        quick, slow = Runner(client), Runner(client, SLOW, recovery=False)
        home = slow.pids
        run_until(lambda: quick.pids != home, quick, slow)
        assert slow.pids == home


def test_moves_stay_within_max_processes():
    with connected(workers=2, max_processes=1) as (server, client):
        alone = client.make(HUNGRY, pool=PoolOptions(process_per_slot=True))
        quick, slow = Runner(client), Runner(client, SLOW)
        run_for(3, quick, slow)
        assert quick.pids == slow.pids
        alone.close()
        run_until(lambda: not quick.pids & slow.pids, quick, slow)
        assert len(server.workers()) == 3


def test_pools_of_one_pace_stay_together():
    with connected() as (server, client):
        idle = Twins(client.make(HUNGRY), gymnasium.make(HUNGRY)).run(3)
        run_for(3, Runner(client, SLOW), Runner(client, SLOW))
        assert len(server.workers()) == 1
        idle.run(3)


def test_a_move_keeps_state_that_no_result_shows():
    with connected() as (_, client):
        quick, slow = client.make(HUNGRY), client.make("limits/Secretive-v0", seconds=SLOW)
        home, secrets = quick.call("pid"), ""
        quick.reset(), slow.reset(seed=0)

        def has_moved():
            nonlocal secrets
            quick.step(0), slow.step(0)
            is_elsewhere, earlier, secrets = slow.call("pid") != home, secrets, slow.get_attr("secrets")
            assert secrets.startswith(earlier)
            return is_elsewhere

        eventually(has_moved, SECONDS)


@pytest.mark.parametrize(("name", "reason"), [("Scratching", "writes files"), ("Licensed", "takes too long")])
def test_a_pool_that_a_second_instance_would_harm_or_wait_for_stays(tmp_path, name, reason):
    arguments = {"folder": str(tmp_path / "scratch")} if name == "Scratching" else {}
    with connected(allow_files="folder", step_timeout=600) as (server, client):
        quick, remote = client.make(HUNGRY), client.make(f"limits/{name}-v0", seconds=SLOW, **arguments)
        pools, home = [Twins(each, gymnasium.make(HUNGRY)) for each in (quick, remote)], remote.call("pid")
        eventually(lambda: all(pool.run(1) for pool in pools) and quick.call("pid") != home, SECONDS)
        assert remote.call("pid") == home and reason in server.log()
