"""What holds for an environment in any other interpreter."""

import random
import sys
import venv
from pathlib import Path

import gymnasium
import numpy as np
import psutil
import pytest
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec

import gymwire
from gymwire import Denied, EnvError, EnvLost, InvalidRequest, PoolOptions, SnapshotError
from tests.faults.support import Twins, kill, local_vec
from tests.support.equality import assert_same
from tests.support.servers import ServerProcess, eventually, is_running

OLD = "old_envs:Old"
PRINT, RAISE, HANG, CRASH, COUNT, WRITE, FORK, GROW, TURN, DAWDLE = range(1, 11)
pytestmark = pytest.mark.filterwarnings("ignore:the value of 'helper'")


def started(client, python, count=2, options=None, **arguments):
    envs = client.make_vec(OLD, count, pool=PoolOptions(python=python, **options or {}), **arguments)
    envs.reset(seed=0)
    return envs


def future(envs, action=0):
    return [envs.step(np.full(envs.num_envs, action))[0].tolist() for _ in range(3)]


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
@pytest.mark.parametrize("wrappers", [[], ["FlattenObservation"]])
def test_a_pool_equals_a_local_one(client, mode, wrappers):
    pool = PoolOptions(python=sys.executable)
    envs = client.make_vec("CartPole-v1", 5, autoreset_mode=mode, wrappers=wrappers, pool=pool)
    keywords = {"autoreset_mode": gymnasium.vector.AutoresetMode(mode)}
    Twins(envs, local_vec("CartPole-v1", 5, vector_kwargs=keywords)).run(60)


def test_the_old_interface_is_translated(client, python):
    pool = PoolOptions(python=python)
    env = client.make(OLD, pool=pool, render_mode="ansi")
    assert env.metadata == {"render_modes": ["ansi"], "render_fps": 7} and env.render() == "ansi"
    assert env.reset(seed=4)[1] == {}
    observation, *rest, info = env.step(0)
    assert (observation[0], rest) == (np.random.RandomState(4).rand(), [1, False, False])
    assert_same(info["level"], np.int32(3))
    assert info["helper"].type_name == "RandomState"
    env.step(GROW)
    assert env.action_space == spaces.Discrete(12)
    env.call("notes.append", np.arange(2))
    env.set_attr("draws", True)
    assert_same(env.fork().get_attr("notes"), [np.arange(2)])
    with pytest.raises(AttributeError, match="nothing"):
        env.get_attr("nothing")
    assert env.get_attr("mode") == "easy"
    with pytest.raises(InvalidRequest, match="Generator cannot be sent"):
        env.set_attr("random", np.random.default_rng(0))
    with client.make("old_envs:make_old", pool=pool, render_mode="ansi") as made:
        assert made.reset(seed=4)[1] == {} and made.render() == "ansi"
    with pytest.raises(Denied):
        env.call("metadata.clear")
    with gymnasium.make(EnvSpec.from_json(env.spec.to_json())) as again:
        assert again.render() == "ansi"

    many = client.make("old_envs:ManySpaces", pool=pool)
    assert many.observation_space == spaces.Dict(picture=spaces.Box(0, 255, (2, 2), np.uint8))
    assert many.action_space.spaces[:2] == (spaces.MultiDiscrete([2, 3]), spaces.MultiBinary(4))
    assert many.action_space.sample()[2] == "odd" and "even" not in many.action_space[2]


def test_each_slot_has_its_own_global_generators(client, python):
    envs = started(client, python, options={"global_seed": 7}, draws=True)
    numpy_own, own = np.random.RandomState(8), random.Random(8)
    expected = [numpy_own.normal() + own.gauss(0, 1) for _ in range(3)]
    assert [step[1][1] for step in future(envs)] == expected
    snapshot = envs.snapshot()
    expected = future(envs.fork())
    assert future(envs) == expected
    envs.restore(snapshot, seed=1)
    assert future(envs) != expected
    envs.restore(snapshot)
    assert future(envs) == expected


def test_an_unseeded_run_outlives_its_guest(client, python):
    envs = client.make_vec(OLD, 2, pool=PoolOptions(python=python))
    envs.reset()
    expected = future(envs.fork())
    kill([psutil.Process(envs.call("pid")[0])])
    assert future(envs) == expected


def test_printing_and_forking_harm_nothing(client, python):
    envs = started(client, python)
    fork = envs.fork()
    assert future(envs, PRINT) + future(envs, FORK) == future(fork) + future(fork)


@pytest.mark.parametrize(
    ("action", "text"), [(RAISE, "KeyError"), (CRASH, "SIGSEGV"), (HANG, "step_timeout")]
)
def test_a_fault_is_blamed_on_its_slot(client, python, action, text):
    envs = started(client, python, 3, may_hang=True)
    expected = future(started(client, python, 3))[0]
    with pytest.raises(EnvError, match=text) as caught:
        envs.step(np.array([0, action, 0]))
    assert caught.value.slots == [1]
    assert caught.value.results[0].tolist() == expected[::2]
    if action == RAISE:
        assert 'raise KeyError("cursed")' in caught.value.traceback


def test_shared_state_is_refused(server, client, python):
    counting = started(client, python)
    future(counting, COUNT)
    with pytest.raises(SnapshotError, match=r"Old\.steps_of_all"):
        counting.snapshot()
    overruled = started(client, python, options={"snapshot_method": "replay"})
    assert future(overruled.fork()) == future(overruled)


@pytest.mark.parametrize(("action", "name"), [(COUNT, r"Old\.steps_of_all"), (TURN, r"ENGINE\.turns")])
def test_state_that_is_first_shared_after_a_snapshot_stops_restores_and_forks(client, python, action, name):
    with started(client, python) as envs, envs.fork() as fork:
        snapshot = envs.snapshot()
        future(envs, action)
        with pytest.raises(SnapshotError, match=name):
            envs.restore(snapshot)
        with pytest.raises(EnvError, match=name):
            future(fork)


@pytest.mark.slow
def test_steps_that_are_taken_together_count_towards_the_replay_limit():
    with gymwire.serve(workers=1, max_replay_seconds=1) as server:
        envs = started(gymwire.connect(server.address), sys.executable)
        with pytest.warns(UserWarning, match="max_replay_seconds"):
            future(envs, DAWDLE)
        with pytest.raises(SnapshotError, match="max_replay_seconds"):
            envs.snapshot()


def test_a_file_is_not_written_twice(server, client):
    envs = started(client, sys.executable, 1)
    with pytest.warns(UserWarning, match=r"writes the file .*saved\.txt"):
        future(envs, WRITE)
    kill(psutil.Process(server.pid).children())
    with pytest.raises(EnvLost):
        future(envs)
    assert Path("saved.txt").read_text() == "..."


def test_a_preset_names_the_interpreter_and_no_guest_outlives_its_server(tmp_path, python):
    (tmp_path / "settings").mkdir()
    (tmp_path / "settings/old").symlink_to(Path(python).parents[1])
    config = tmp_path / "settings/gymwire.toml"
    config.write_text(f'[presets.old]\nid = "{OLD}"\npython = "old/bin/{Path(python).name}"\n')
    with ServerProcess("--config", config, workers=1, imports=None, cwd=tmp_path) as server:
        client = gymwire.connect(server.address)
        assert client.list_environments("old")["old"] == ["single_agent"]
        with client.make("old") as env:
            guest = psutil.Process(env.call("pid"))
        eventually(lambda: not is_running(guest))
        with pytest.raises(InvalidRequest, match="only an embedded server"):
            client.make("CartPole-v1", pool=PoolOptions(python=python))
        with pytest.raises(Denied):
            client.make("old", python=python)
        env = client.make("old", pool=PoolOptions(failover=False))
        guest = psutil.Process(env.call("pid"))
        server.kill()
        eventually(lambda: not is_running(guest))


def test_what_is_missing_is_named(client, tmp_path):
    venv.create(tmp_path / "bare")
    for python, env_id, text in [
        (tmp_path / "none/python", OLD, "none/python does not exist"),
        (tmp_path / "bare", OLD, "is a folder"),
        (tmp_path / "bare/bin/python", OLD, "'numpy' is not installed"),
        ("/bin/true", OLD, "Is it Python"),
        (sys.executable, "no_such:Env-v0", "'no_such' is not installed"),
        (sys.executable, "NoSuch-v0", "unknown environment"),
    ]:
        with pytest.raises(InvalidRequest, match=text):
            client.make(env_id, pool=PoolOptions(python=python))


def test_a_value_from_the_clock_that_has_yet_to_show_is_refused(client, python):
    env = client.make("old_envs:Clocked", pool=PoolOptions(python=python))
    env.reset(seed=0)
    for attempt in (env.fork, env.snapshot):
        with pytest.raises(SnapshotError, match="not deterministic"):
            attempt()
    assert env.step(0)[1] == env.get_attr("reward")


def test_a_misspelt_name_is_named(client):
    with pytest.raises(InvalidRequest, match="the module 'old_envs' has no class or function 'Oldd'"):
        client.make("old_envs:Oldd", pool=PoolOptions(python=sys.executable))
    with pytest.raises(InvalidRequest, match=r"without its '\.py'"):
        client.make("old_envs.py:Old", pool=PoolOptions(python=sys.executable))
