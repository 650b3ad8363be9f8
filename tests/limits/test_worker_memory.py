"""A worker past `max_worker_bytes` is replaced, and its slots go on unchanged."""

import re
import subprocess
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import gymnasium
import psutil
import pytest

import gymwire
from gymwire import PoolOptions
from gymwire_server.front.memory_limit import container_memory, default_worker_bytes
from gymwire_server.settings import SettingsError, load_settings
from tests.faults.support import Twins, bystander, kill, local_vec
from tests.limits.envs import HUNGRY, MIB, UNSAVABLE
from tests.support.servers import ServerProcess, eventually, is_running

LIMIT = 200
SECONDS = 90


@pytest.fixture
def server():
    settings = {"imports": "tests.limits.envs", "max_worker_bytes": LIMIT * MIB, "metrics_port": 0}
    settings["allow_files"] = "folder"
    with ServerProcess(workers=1, max_processes=1, **settings) as process:
        yield process


def twins(client, env_id=HUNGRY, pool=None, **arguments):
    return Twins(client.make(env_id, pool=pool, **arguments), gymnasium.make(env_id)).run(5)


def leak(env):
    """Takes its worker past the limit, and gives that process."""
    worker = psutil.Process(env.call("pid"))
    env.call("leak", LIMIT, worker.pid)
    return worker


def step_until(condition, *pools):
    eventually(lambda: all(pool.run(1) for pool in pools) and condition(), SECONDS)


def metrics(server):
    address = re.search(r"metrics on (\S+)", server.log())[1]
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"http://{address}/metrics") as page:
        return page.read().decode()


@pytest.mark.slow
def test_a_leaking_worker_is_replaced_and_every_kind_of_slot_goes_on(server, client):
    leaker, unlogged = twins(client), twins(client, pool=PoolOptions(recovery=False))
    built_in = Twins(client.make_vec("gymwire/TMaze-v0", 3), local_vec("gymwire/TMaze-v0", 3))
    pools = [leaker, unlogged, built_in, bystander(client)]
    never_reset = client.make(HUNGRY)
    for _ in range(2):
        worker = leak(leaker.remote)
        step_until(lambda: not is_running(worker), *pools)  # noqa: B023
        assert [process.pid for process in server.workers()] == [never_reset.call("pid")]
    assert 'gymwire_worker_restarts_total{cause="memory"} 2.0' in metrics(server)
    assert 'gymwire_moves_total{cause="memory"} 10.0' in metrics(server)
    assert "lost" not in server.log()
    # The moved shards' logs still serve.
    kill(server.workers())
    for pool in (leaker, built_in):
        pool.run(5)


@pytest.mark.slow
def test_a_move_starts_the_log_anew(server, client):
    env, local = client.make(HUNGRY, noisy=True), gymnasium.make(HUNGRY)
    for each in (env, local):
        each.reset(seed=0)
        each.step(1)
    worker = leak(env)
    eventually(lambda: not is_running(worker), SECONDS)
    # Its old log could not rebuild it, so the snapshot must have taken that log's place.
    kill(server.workers())
    assert env.step(1)[0] == local.step(1)[0]


@pytest.mark.slow
def test_a_process_of_its_own_is_replaced_even_with_max_processes_used_up(server, client):
    alone = twins(client, pool=PoolOptions(process_per_slot=True))
    worker = leak(alone.remote)
    step_until(lambda: not is_running(worker), alone)
    assert alone.remote.call("pid") != client.make(HUNGRY).call("pid")
    assert len(server.workers()) == 2


@pytest.mark.slow
def test_a_worker_stays_for_slots_that_cannot_be_moved(server, client):
    stuck, neighbour = twins(client, UNSAVABLE), twins(client)
    worker = leak(neighbour.remote)
    step_until(lambda: f"{UNSAVABLE} cannot be moved" in server.log(), stuck, neighbour)
    assert stuck.run(5).remote.call("pid") == worker.pid != neighbour.run(5).remote.call("pid")
    stuck.remote.close()
    eventually(lambda: not is_running(worker))


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "replacements"), [("needs", 1), ("caches", 2)])
def test_slots_that_need_the_memory_cause_no_loop(server, client, kind, replacements):
    # Only just past the limit: a worker that is measured while its cache fills must not seem to grow later.
    pool = twins(client, **{kind: LIMIT + 10})

    def is_settled():
        pool.remote.call("warm_up", pool.remote.call("pid"))
        return "stays until" in server.log()

    step_until(is_settled, pool)
    deadline = time.monotonic() + 3
    step_until(lambda: is_settled() and time.monotonic() > deadline, pool)
    assert server.log().count("replaced worker") == replacements
    assert len(server.workers()) == 1


@pytest.mark.slow
def test_closing_a_pool_while_it_moves_harms_nobody(server, client):
    slow, neighbour = twins(client, seconds=0.15), twins(client)
    worker = leak(neighbour.remote)
    eventually(lambda: len(server.workers()) == 2)
    step_until(lambda: neighbour.remote.call("pid") != worker.pid, neighbour)
    slow.remote.close()
    step_until(lambda: not is_running(worker), neighbour, twins(client))


@pytest.mark.slow
def test_a_move_keeps_what_a_constructor_drew_and_the_files_that_close_would_delete(server, client, tmp_path):
    never_reset = client.make("limits/Plain-v0")
    goal = never_reset.get_attr("goal")
    scratching = client.make("limits/Scratching-v0", folder=str(tmp_path / "scratch"))
    pool = Twins(scratching, gymnasium.make(HUNGRY)).run(3)
    worker = leak(scratching)
    step_until(lambda: not is_running(worker), pool)
    pool.run(3)
    assert never_reset.reset()[0] == goal


@pytest.mark.slow
def test_a_close_that_crashes_costs_no_slot_that_has_to_stay(server, client):
    stuck, crashing = twins(client, UNSAVABLE), client.make("limits/CrashesAtClose-v0")
    worker = leak(crashing)
    step_until(lambda: "cannot be moved" in server.log(), stuck)
    assert stuck.run(3).remote.call("pid") == worker.pid != crashing.call("pid")


@pytest.mark.slow
def test_a_leak_in_step_is_not_carried_to_the_new_worker(server, client):
    pool = Twins(client.make("limits/Dripping-v0"), gymnasium.make(HUNGRY)).run(LIMIT)
    eventually(lambda: "replaced worker" in server.log(), SECONDS)
    assert psutil.Process(pool.run(1).remote.call("pid")).memory_info().rss < LIMIT * MIB


@pytest.mark.slow
def test_a_long_rollout_holds_up_no_replacement(server, client):
    planner, leaker = twins(client, seconds=0.02).remote, twins(client)
    with ThreadPoolExecutor() as threads:
        rollout = threads.submit(planner.rollout, planner.snapshot(), [[0] * 300])
        time.sleep(0.5)
        leak(leaker.remote)
        step_until(lambda: "in a rollout" in server.log(), leaker)
        assert len(rollout.result().rewards[0]) == 300


@pytest.mark.slow
def test_no_second_copy_is_made_that_would_overfill_the_container(monkeypatch):
    program = (
        "import runpy; from gymwire_server.front import service; "
        f"service.container_memory = lambda: {700 * MIB}; runpy.run_module('gymwire_server')"
    )
    start = subprocess.Popen
    with monkeypatch.context() as patch:
        patch.setattr(
            subprocess, "Popen", lambda line, **rest: start([line[0], "-c", program, *line[3:]], **rest)
        )
        server = ServerProcess(workers=1, imports="tests.limits.envs")
    with server, gymwire.connect(server.address) as client:
        pool = twins(client, needs=350)
        home = pool.remote.call("pid")
        step_until(lambda: "no memory for a second copy" in server.log(), pool)
        assert pool.run(5).remote.call("pid") == home


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/", {"memory.max": "2000"}, 2000),
        ("0::/", {"memory.max": "max"}, None),
        ("0::/pod/own", {"pod/own/memory.max": "max", "pod/memory.max": "3000"}, 3000),
        ("4:memory:/docker/unmounted\n0::/", {"memory/memory.limit_in_bytes": "4000"}, 4000),
        ("4:cpu,memory:/own", {"memory/own/memory.limit_in_bytes": "5000"}, 5000),
        ("4:memory:/", {"memory/memory.limit_in_bytes": "9223372036854771712"}, None),
        ("", {}, None),
    ],
)
def test_the_containers_limit_is_found(tmp_path, membership, files, expected):
    for name, text in {**files, "membership": membership}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n" if text else "")
    assert container_memory(tmp_path, tmp_path / "membership") == expected


def test_the_default_leaves_room_for_a_replacement():
    assert default_worker_bytes(None, workers=3) is None
    assert default_worker_bytes(10_000 * MIB, workers=3) == 2000 * MIB
    assert default_worker_bytes(1000 * MIB, workers=30) == 256 * MIB


def test_a_limit_with_its_unit_forgotten_is_refused():
    with pytest.raises(SettingsError, match="512 bytes are too few"):
        load_settings(None, {"GYMWIRE_MAX_WORKER_BYTES": "512"}, {})
