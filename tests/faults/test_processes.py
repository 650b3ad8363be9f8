"""Workers come and go with their server, and rest when it does."""

import signal
import time

import gymnasium
import numpy as np
import psutil
import pytest

import gymwire
from gymwire import PoolOptions
from tests.faults.envs import CURSED, WALK
from tests.faults.support import Twins, bystander, kill, local_vec, start_server
from tests.support.raw_stream import RawStream, create, step
from tests.support.servers import ServerProcess, eventually, is_running


@pytest.mark.slow
def test_a_process_for_each_slot_ends_with_its_pool(client):
    envs = client.make_vec(WALK, 2, pool=PoolOptions(process_per_slot=True))
    twins = Twins(envs, local_vec(WALK, 2)).run(3)
    pids = envs.call("pid")
    assert len({*pids, client.make(WALK).call("pid")}) == 3
    kill([psutil.Process(pids[0])])
    twins.run(3)
    assert envs.call("pid")[1] == pids[1]
    processes = list(map(psutil.Process, envs.call("pid")))
    envs.close()
    eventually(lambda: not any(map(is_running, processes)))


@pytest.mark.parametrize("ending", [signal.SIGKILL, pytest.param(signal.SIGINT, marks=pytest.mark.slow)])
def test_a_hung_worker_does_not_outlive_its_server(fuses, ending):
    with start_server(workers=2) as server, RawStream(server.address) as wire:
        pool = create(wire, WALK, fuses=str(fuses.folder))
        fuses.arm("cursed", "hang")
        wire.send(step=step(pool, [CURSED]))
        eventually(fuses.blown)
        workers = server.workers()
        assert len(workers) == 2
        server.process.send_signal(ending)
        eventually(lambda: not any(map(is_running, workers)))


@pytest.mark.slow
def test_an_idle_server_sleeps(server, client):
    neighbour = bystander(client)
    processes = [psutil.Process(server.process.pid), *server.workers()]

    def cpu_seconds():
        return sum(sum(process.cpu_times()[:2]) for process in processes if is_running(process))

    time.sleep(1)
    before = cpu_seconds()
    time.sleep(4)
    assert cpu_seconds() - before < 0.1
    neighbour.run(1)


@pytest.mark.slow
def test_workers_that_die_by_themselves_are_not_restarted_forever(tmp_path, monkeypatch):
    (tmp_path / "doomed.py").write_text("import os, threading\nthreading.Timer(0.5, os._exit, [1]).start()\n")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with ServerProcess(workers=1, imports="doomed") as server:
        eventually(lambda: server.log().count("is gone") == 4, seconds=90)
        time.sleep(1)
        assert not server.workers()


@pytest.mark.slow
def test_a_frozen_worker_is_replaced(server, client):
    neighbour = bystander(client)
    for worker in server.workers():
        worker.suspend()
    neighbour.run(5)


@pytest.mark.slow
def test_a_pause_of_the_whole_server_is_no_timeout(server):
    with RawStream(server.address) as wire:
        pool = create(wire, WALK, seconds=1.5)
        wire.send(step=step(pool, [1]))
        time.sleep(0.9)
        processes = [psutil.Process(server.process.pid), *server.workers()]
        for process in processes:
            process.suspend()
        time.sleep(4)
        for process in processes:
            process.resume()
            time.sleep(0.2)
        assert not wire.receive().HasField("error")


@pytest.mark.slow
def test_closing_a_pool_during_its_recovery_harms_nobody(server, client):
    with RawStream(server.address) as wire:
        pool = create(wire, WALK, opaque=True, seconds=0.1)
        for _ in range(20):
            wire.ask(step=step(pool, [1]))
        kill(server.workers())
        wire.send(step=step(pool, [1]))
        neighbour = Twins(client.make(WALK), gymnasium.make(WALK))
        shared = neighbour.remote.call("pid")
        wire.send(close_pool={"pool_id": pool})
        errors = [reply.error.message for reply in (wire.receive(), wire.receive())]
        assert sorted(errors) == ["", "the pool is closed"]
        assert neighbour.run(3).remote.call("pid") == shared


@pytest.mark.slow
def test_the_operator_can_give_each_slot_a_process():
    with start_server(process_per_slot="faults/*") as server, gymwire.connect(server.address) as client:
        envs = client.make_vec(WALK, 2)
        assert len(np.unique(envs.call("pid"))) == 2
        assert len(server.workers()) == 3
