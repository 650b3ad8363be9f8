"""A fault during a recovery loses nothing while a log exists, be it the server's or the client's."""

import json
import resource
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import gymnasium
import numpy as np
import psutil
import pytest

import gymwire
from gymwire import EnvLost, PoolOptions, Unavailable
from tests.faults.envs import CURSED, WALK
from tests.faults.support import Twins, kill, local_vec, start_server
from tests.support.equality import assert_same
from tests.support.servers import eventually

pytestmark = pytest.mark.slow
SERVER_LOG_ONLY = PoolOptions(failover=False)


@contextmanager
def no_descriptors(server):
    front = psutil.Process(server.process.pid)
    limits = front.rlimit(resource.RLIMIT_NOFILE)
    front.rlimit(resource.RLIMIT_NOFILE, (3, limits[1]))
    try:
        yield
    finally:
        front.rlimit(resource.RLIMIT_NOFILE, limits)


def test_replacements_may_die_while_they_start():
    with start_server() as server, gymwire.connect(server.address) as client, ThreadPoolExecutor(1) as thread:
        twins = Twins(client.make(WALK, pool=SERVER_LOG_ONLY), gymnasium.make(WALK)).run(5)
        kill(server.workers())
        stepping = thread.submit(twins.run, 5)
        for _ in range(5):
            eventually(server.workers)
            kill(server.workers())
        stepping.result()
        assert "a worker could not start" in server.log()


def test_the_server_keeps_its_log_while_it_has_no_descriptors():
    with start_server() as server, gymwire.connect(server.address) as client, ThreadPoolExecutor(1) as thread:
        twins = Twins(client.make(WALK, pool=SERVER_LOG_ONLY), gymnasium.make(WALK)).run(5)
        workers = server.workers()
        with no_descriptors(server):
            kill(workers)
            stepping = thread.submit(twins.run, 5)
            eventually(lambda: "cannot be rebuilt just now" in server.log())
        stepping.result()


def test_a_constructor_may_fail_for_a_while(server, client, fuses):
    twins = Twins(client.make(WALK, fuses=fuses.folder, pool=SERVER_LOG_ONLY), gymnasium.make(WALK)).run(5)
    fuses.arm("build", "raise", times=2)
    kill(server.workers())
    twins.run(5)
    assert fuses.blown() == 2


def test_kills_from_outside_are_not_held_against_a_slot(client, fuses):
    twins = Twins(client.make(WALK, fuses=fuses.folder, pool=SERVER_LOG_ONLY), gymnasium.make(WALK)).run(5)
    fuses.arm("cursed", "sigkill", times=3)
    assert_same(twins.remote.step(CURSED), twins.local.step(CURSED))
    assert fuses.blown() == 3


def test_the_client_rebuilds_elsewhere_what_a_server_gave_up():
    with start_server(step_timeout=1) as first, start_server() as second:
        second.freeze()
        client = gymwire.connect([first.address, second.address], timeout=6)
        twins = Twins(client.make_vec(WALK, 2), local_vec(WALK, 2)).run(5)
        second.thaw()
        workers = first.workers()
        with no_descriptors(first):
            kill(workers)
            twins.run(5)
        assert set(twins.remote.call("pid")) == {worker.pid for worker in second.workers()}
        twins.remote.close()


@pytest.mark.parametrize("max_slots", [2, 100])
def test_the_client_rebuilds_on_the_same_server_once_the_fault_has_passed(fuses, max_slots):
    with (
        start_server(step_timeout=2, max_slots=max_slots) as server,
        gymwire.connect(server.address, timeout=4) as client,
    ):
        twins = Twins(client.make_vec(WALK, 2, fuses=fuses.folder), local_vec(WALK, 2)).run(5)
        handle, actions = twins.remote.snapshot(keep="server"), np.array([1, 2])
        fuses.arm("build", "raise", times=500)
        kill(server.workers())
        with pytest.raises(Unavailable, match="division by zero"):
            twins.remote.step(actions)
        fuses.disarm()
        expected = twins.local.step(actions)
        assert_same(twins.remote.step(actions), expected)
        twins.run(5)
        twins.remote.restore(handle)
        assert_same(twins.remote.step(actions), expected)


@pytest.mark.filterwarnings("ignore:.*can no longer be saved")
def test_the_clients_log_may_be_longer_than_the_servers():
    with start_server(max_journal_bytes=4000) as server, gymwire.connect(server.address) as client:
        twins = Twins(client.make_vec(WALK, 2, opaque=True), local_vec(WALK, 2)).run(150)
        kill(server.workers())
        twins.run(5)
        assert "its log was full" in server.log()


def test_a_neighbour_is_not_told_that_it_passed_the_timeout(client, fuses):
    neighbour = client.make(WALK, pool=PoolOptions(recovery=False))
    culprit = client.make(WALK, fuses=fuses.folder)
    for env in (neighbour, culprit):
        env.reset(seed=0)
    fuses.arm("cursed", "hang")
    with pytest.raises(gymwire.EnvError, match="it passed the step timeout"):
        culprit.step(CURSED)
    with pytest.raises(EnvLost, match="another environment on it hung") as caught:
        neighbour.step(0)
    assert "timeout" not in str(caught.value)


@pytest.mark.filterwarnings("ignore:.*can no longer be saved")
@pytest.mark.parametrize("shortage", ["streams", "slots"])
def test_the_old_pool_does_not_stand_in_the_way_of_its_rebuild(shortage):
    tenants = {name: {"token": name * 12} for name in ("ada", "bob")}
    # Beside another tenant's slots, the number of free ones is rounded up.
    settings = {"max_connections": 2} if shortage == "streams" else {"max_slots": 36}
    with (
        start_server(max_journal_bytes=4000, tenants=json.dumps(tenants), **settings) as server,
        gymwire.connect(server.address, token="bob" * 12) as neighbour,
        gymwire.connect(server.address, token="ada" * 12, transport="grpc") as client,
        neighbour.make(WALK),
    ):
        twins = Twins(client.make_vec(WALK, 18, opaque=True), local_vec(WALK, 18)).run(150)
        kill(server.workers())
        twins.run(5)
        assert "its log was full" in server.log()
