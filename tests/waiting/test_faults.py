"""Timeouts, crashes and lost servers, while slots wait."""

import os
import signal
from contextlib import closing

import numpy as np
import psutil
import pytest

import gymwire
from gymwire import EnvError, PoolOptions
from tests.support.servers import eventually, is_running
from tests.waiting.support import local, local_rows, own_server


@pytest.fixture(scope="module")
def impatient(_own_environment):
    with own_server(step_timeout=1, max_processes=1) as server, gymwire.connect(server.address) as client:
        yield client


def failure_of_step(envs, actions):
    with pytest.raises(EnvError) as caught:
        envs.step(actions)
    return caught.value


def test_a_timeout_fails_one_slot_and_ends_its_processes_alone(impatient, env_id, tmp_path):
    envs = impatient.make_vec(env_id, 3)
    envs.reset(seed=0)
    envs.set_attr("label", ["", "kept ", ""])
    pids = envs.call("pid")
    # The shell exits at once, and leaves an orphan that holds its output open.
    orphan = f"sh sleep 1000 & echo $! > {tmp_path / 'orphan'}"
    bystander = f"sh sleep 1000 >/dev/null 2>&1 & echo $! > {tmp_path / 'bystander'}"
    error = failure_of_step(envs, [bystander, orphan, "go"])
    assert (error.slots, error.type) == ([1], "StepTimeout") and "step_timeout" in error.message
    assert error.results[0] == local_rows([0, 2], 1)
    eventually(lambda: not has_process(tmp_path / "orphan"))
    assert has_process(tmp_path / "bystander")
    os.kill(int((tmp_path / "bystander").read_text()), signal.SIGKILL)

    assert envs.reset(seed=[9], env_ids=[1])[0] == ("kept " + local(9, 0)[0],)
    observations = envs.step(["go"] * 3)[0]
    assert observations[::2] == local_rows([0, 2], 2)
    assert envs.call("pid") == pids
    later = [impatient.make_vec(env_id, 2) for _ in range(3)]
    assert {pool.call("pid")[0] for pool in later} == {pids[0]}


@pytest.mark.parametrize("way", ["executor", "thread"])
def test_so_it_does_with_processes_that_other_threads_started(impatient, env_id, way, tmp_path):
    envs = impatient.make_vec(env_id, 2)
    envs.reset(seed=0)
    # The executor's only thread is started by the slot that does not time out.
    for slot in (0, 1):
        envs.send([f"{way} sleep 30 & echo $! > {tmp_path / str(slot)}"], [slot])
        envs.recv()
    assert failure_of_step(envs, ["go", "hang"]).slots == [1]
    eventually(lambda: not has_process(tmp_path / "1"), seconds=5)
    assert has_process(tmp_path / "0")
    os.kill(int((tmp_path / "0").read_text()), signal.SIGKILL)


def has_process(pid_file):
    try:
        return is_running(psutil.Process(int(pid_file.read_text())))
    except psutil.NoSuchProcess:
        return False


def test_a_thread_that_cannot_be_stopped_is_left_behind(impatient):
    envs = impatient.make_vec("waiting/Threaded-v0", 2)
    envs.reset(seed=0)
    snapshot = envs.snapshot()
    assert failure_of_step(envs, ["block", "go"]).slots == [0]
    envs.restore(snapshot[0], [0])
    assert envs.step(["go"] * 2)[0] == (local(0, 1)[1], local(1, 2)[2])


@pytest.mark.slow
def test_blocking_the_event_loop_fails_only_the_culprit():
    with own_server(step_timeout=1) as server, gymwire.connect(server.address) as client:
        envs = client.make_vec("waiting/Awaited-v0", 3)
        envs.reset(seed=0)
        error = failure_of_step(envs, ["go", "block", "go"])
        assert (error.slots, error.type) == ([1], "StepTimeout")
        assert error.results[0] == local_rows([0, 2], 1)
        assert "blocks the event loop" in server.log()


def test_time_behind_slots_that_block_the_event_loop_does_not_count(impatient):
    envs = impatient.make_vec("waiting/Awaited-v0", 8)
    envs.reset(seed=0)
    assert envs.step(["block 0.4"] * 8)[0] == local_rows(range(8), 1)
    error = failure_of_step(envs, ["hang", *["block 0.3"] * 7])
    assert error.slots == [0] and "thread_per_slot" in error.message


def test_an_exception_fails_one_slot(client, env_id):
    envs = client.make_vec(env_id, 3)
    envs.reset(seed=0)
    error = failure_of_step(envs, ["go", "raise", "go"])
    assert (error.slots, error.type) == ([1], "KeyError") and "in act" in error.traceback
    assert error.results[0] == local_rows([0, 2], 1)


def test_a_crash_is_traced_to_its_slot(env_id):
    with own_server() as server, gymwire.connect(server.address) as client:
        envs = client.make_vec(env_id, 4)
        envs.reset(seed=0)
        error = failure_of_step(envs, ["go", "go", "crash", "go"])
        assert error.slots == [2] and "SIGSEGV" in error.message
        assert error.results[0] == local_rows([0, 1, 3], 1)


def test_closing_a_pool_ends_its_steps_and_their_processes(client, env_id, tmp_path):
    envs = client.make_vec(env_id, 2)
    envs.reset(seed=0)
    envs.send(
        ["hang", f"sh echo $$ > {tmp_path / 'new'}; mv {tmp_path / 'new'} {tmp_path / 'pid'}; sleep 1000"]
    )
    eventually((tmp_path / "pid").exists)
    envs.close()
    eventually(lambda: not has_process(tmp_path / "pid"))


def play_unevenly(envs, steps, rounds):
    """Slot 0 is left alone. Each of the others takes `slot * rounds` steps."""
    left = {slot: slot * rounds for slot in range(1, envs.num_envs)}
    expected = {slot: local(slot, steps[slot] + count) for slot, count in left.items()}
    envs.send(["go"] * len(left), list(left))
    while left:
        observations, *_, ids = envs.recv()
        for slot, observation in zip(ids.tolist(), observations, strict=True):
            steps[slot] += 1
            left[slot] -= 1
            assert observation == expected[slot][steps[slot]]
            if left[slot]:
                envs.send(["go"], [slot])
            else:
                del left[slot]


@pytest.mark.slow
@pytest.mark.parametrize("env_id", ["waiting/Threaded-v0", "waiting/Awaited-v0", "waiting/Replayed-v0"])
def test_a_dead_worker_and_a_lost_server_change_nothing_with_a_step_under_way(env_id, tmp_path):
    with own_server() as first, own_server() as second:
        addresses = [first.address, second.address]
        with gymwire.connect(addresses) as client:
            envs, steps = client.make_vec(env_id, 6), [0] * 6
            envs.reset(seed=0)
            envs.send([f"after {tmp_path / 'go'}"], [0])
            play_unevenly(envs, steps, 150)
            first.workers()[0].kill()
            play_unevenly(envs, steps, 3)
            assert "rebuilt 3 slots" in first.log() + second.log()
            first.kill()
            play_unevenly(envs, steps, 3)
            (tmp_path / "go").touch()
            assert envs.recv()[0] == local_rows([0], 1)


@pytest.mark.slow
def test_a_timeout_is_not_run_again_by_recovery_or_failover(env_id):
    with own_server(step_timeout=1) as first, gymwire.connect(first.address) as client:
        envs = client.make_vec(env_id, 2)
        envs.reset(seed=0)
        failure_of_step(envs, ["hang", "go"])
        unseeded = envs.reset(env_ids=[0])[0]
        twin = envs.fork()
        expected = [twin.step(["go"] * 2)[0] for _ in range(2)]
        twin.close()
        assert unseeded and expected[0][1] == local(1, 2)[2]
        first.workers()[0].kill()
        assert envs.step(["go"] * 2)[0] == expected[0]
        first.kill()
        with own_server(port=first.port):
            assert envs.step(["go"] * 2)[0] == expected[1]


def test_a_step_happens_once_when_its_connection_is_given_up(env_id, tmp_path, server):
    marks = tmp_path / "marks"
    marks.mkdir()
    with gymwire.connect(server.address) as client:
        envs = client.make_vec(env_id, 3, pool=PoolOptions(shards=1))
        envs.reset(seed=0)
        envs.send([f"meet 4 {marks}", f"meet 4 {marks}", f"count {marks}"])
        eventually(lambda: len(os.listdir(marks)) == 3)
        envs._inner._pool._drop_connections()
        assert envs.recv()[-1].tolist() == [2]
        envs.send([f"count {marks}"], [2])
        assert envs.recv(3)[0] == (*local_rows([0, 1], 1), local(2, 2)[2])
    assert len(os.listdir(marks)) == 4


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["worker", "server"])
def test_a_masked_reset_is_replayed_with_the_slots_that_it_left_alone(fault):
    with own_server() as server, gymwire.connect(server.address) as client:
        envs = client.make_vec("waiting/Threaded-v0", 3)
        envs.reset(seed=0)
        envs.reset(seed=5, options={"reset_mask": np.array([True, False, False])})
        # These states are large enough for the worker to cut its log.
        envs.reset(env_ids=[1, 2], options={"task": os.urandom(500_000).hex()})
        envs.reset(seed=[8, 9], env_ids=[1, 2])
        if fault == "worker":
            server.workers()[0].kill()
            assert envs.step(["go"] * 3)[0] == local_rows([5, 8, 9], 1)
            assert "rebuilt 3 slots" in server.log()
        else:
            server.kill()
            with own_server(port=server.port):
                assert envs.step(["go"] * 3)[0] == local_rows([5, 8, 9], 1)


@pytest.mark.slow
def test_a_first_reset_is_not_replayed_for_the_sake_of_another_shard():
    with own_server(workers=2) as server, gymwire.connect(server.address) as client:
        envs = client.make_vec("waiting/Threaded-v0", 4, pool=PoolOptions(shards=2))
        envs.reset(seed=0, env_ids=[1, 2, 3])
        envs.reset(env_ids=[0, 3])
        with closing(envs.fork()) as twin:
            expected = twin.step(["go"] * 4)[0]
        server.kill()
        with own_server(workers=2, port=server.port):
            assert envs.step(["go"] * 4)[0] == expected


def test_a_slot_that_times_out_in_a_snapshot_has_failed_and_is_recovered_as_it_is(tmp_path):
    obstacle = tmp_path / "obstacle"
    with own_server(step_timeout=1) as server, gymwire.connect(server.address) as client:
        envs = client.make_vec("waiting/SlowToSave-v0", 2)
        envs.reset(seed=0)
        envs.set_attr("obstacle", [str(obstacle), ""])
        envs.step([1, 2])
        obstacle.touch()
        with pytest.raises(EnvError, match="slot 0: StepTimeout"):
            envs.snapshot()
        obstacle.unlink()
        with pytest.raises(gymwire.InvalidRequest, match=r"slot 0.*reset"):
            envs.step([1, 2])
        assert envs.reset(env_ids=[0])[0].tolist() == [0]
        server.workers()[0].kill()
        assert envs.step([1, 2])[0].tolist() == [1, 4]


def test_closing_a_pool_frees_the_event_loops_of_its_threads():
    with own_server() as server, gymwire.connect(server.address) as client:
        envs = client.make_vec("waiting/Awaited-v0", 20, pool=PoolOptions(thread_per_slot=True))
        worker = server.workers()[0]
        before = worker.num_fds()
        envs.reset(seed=0)
        assert worker.num_fds() > before + 20
        envs.close()
        eventually(lambda: worker.num_fds() <= before)


@pytest.mark.slow
def test_a_large_state_survives_its_server():
    task = os.urandom(100_000).hex()
    with own_server() as server, gymwire.connect(server.address) as client:
        env = client.make("waiting/Threaded-v0")
        env.reset(seed=0, options={"task": task})
        server.kill()
        with own_server(port=server.port):
            assert env.step("go")[0] == local(0, 1, task)[1]


def test_after_a_timeout_in_a_snapshot_no_shard_takes_a_step_that_another_refuses(tmp_path):
    with own_server(step_timeout=1, workers=2) as server, gymwire.connect(server.address) as client:
        envs = client.make_vec("waiting/SlowToSave-v0", 2, pool=PoolOptions(shards=2))
        envs.reset(seed=0)
        envs.set_attr("obstacle", [str(tmp_path / "obstacle"), ""])
        envs.step([1, 1])
        (tmp_path / "obstacle").touch()
        with pytest.raises(gymwire.GymwireError):
            envs.snapshot()
        (tmp_path / "obstacle").unlink()
        with pytest.raises(gymwire.InvalidRequest, match="slot 0"):
            envs.step([2, 2])
        assert envs.call("moves")[1] == [1]
