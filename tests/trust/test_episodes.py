"""A replay goes back one episode where that is exact, and a slot that is lost keeps what it can."""

import os
import threading

import gymnasium
import numpy as np
import pytest

import gymwire
from gymwire import EnvLost, PoolOptions
from tests.cluster.support import addresses
from tests.snapshots.support import start_server
from tests.trust.parts import environment, memory_file
from tests.trust.support import future, kill_workers, started

LENGTH = 6


def operations_after_an_exact_restore(envs, steps=40):
    snapshot, expected = envs.snapshot(), future(envs, steps)
    with envs.fork() as other:
        other.restore(gymwire.Snapshot.from_bytes(snapshot.to_bytes()))
        assert future(other, steps) == expected
    return snapshot.describe()["operations"] / envs.num_envs


@pytest.mark.slow
def test_a_lander_is_replayed_from_its_last_reset_and_still_equals_local(client):
    wrappers = [gymnasium.wrappers.NormalizeObservation]
    local = gymnasium.make_vec("LunarLander-v3", 2, "sync", wrappers=wrappers, max_episode_steps=30)
    envs = client.make_vec("LunarLander-v3", 2, wrappers=wrappers, max_episode_steps=30)
    for pool in (envs, local):
        started(pool, 10).set_attr("enable_wind", False)
        pool.set_attr("gravity", -5.0)
        future(pool, 200)
    envs.restore(envs.snapshot())
    assert future(envs, 40) == future(local, 40)
    assert operations_after_an_exact_restore(envs) <= 31


def test_a_walker_keeps_its_whole_history(client):
    env = client.make("BipedalWalker-v3", max_episode_steps=3)
    for seed in range(12):
        env.reset(seed=seed)
    assert env.snapshot().describe()["operations"] == 12


@pytest.mark.parametrize(
    "kinds",
    [
        ["Number", "GlobalDraw"],
        *(
            pytest.param([kind], marks=pytest.mark.slow)
            for kind in ("Locked", "Database", "UniqueFile", "Child")
        ),
    ],
    ids=str,
)
def test_a_users_simulator_is_cut_with_its_count_of_episodes(client, tmp_path, kinds):
    class Counting(environment(kinds, tmp_path, length=LENGTH)):
        def __init__(self):
            super().__init__()
            self.episodes, self.lengths = 0, []

        def reset(self, *, seed=None, options=None):
            self.episodes += 1
            self.lengths.append(self.episodes % 3)
            return super().reset(seed=seed)

        def step(self, action):
            observation, *rest = super().step(action)
            return observation + (self.episodes > 17) + sum(self.lengths), *rest

    assert operations_after_an_exact_restore(started(client.make_vec(Counting, 2), 100)) <= LENGTH + 1


class Remembering(gymnasium.Env):
    """What outlives its resets shows only much later."""

    observation_space, action_space = gymnasium.spaces.Box(0, 1e9, (1,), float), gymnasium.spaces.Discrete(2)

    def __init__(self):
        self.engine, self.gain = {"lock": threading.Lock(), "turns": 0}, 1

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return np.zeros(1), {}

    def step(self, action):
        self.time += 1
        self.engine["turns"] += 1
        value = self.gain * (self.np_random.random() + (self.engine["turns"] > 110))
        return np.array([value]), 0.0, self.time == LENGTH, False, {}


@pytest.mark.slow
def test_state_that_outlives_a_reset_stops_a_cut_before_it_shows_in_results(client):
    assert operations_after_an_exact_restore(started(client.make_vec(Remembering, 1), 100)) == 101


@pytest.mark.slow
def test_a_cut_is_undone_once_an_episode_fails_to_repeat(client):
    class Hidden(Remembering):
        def __init__(self):
            self.engine = memory_file()

        def step(self, action):
            self.time += 1
            os.write(self.engine, b"x")
            return np.array([os.fstat(self.engine).st_size > 150], float), 0.0, self.time == LENGTH, False, {}

    envs = started(client.make_vec(Hidden, 1), 100)
    assert envs.snapshot().describe()["operations"] <= LENGTH + 1
    future(envs, 100)
    assert operations_after_an_exact_restore(envs) == 201


def test_full_replay_is_never_cut(client, tmp_path):
    options = PoolOptions(snapshot_method="full_replay")
    envs = client.make_vec(environment(["Attribute"], tmp_path, length=LENGTH), 1, pool=options)
    assert operations_after_an_exact_restore(started(envs, 100)) == 101


@pytest.mark.slow
def test_a_history_is_cut_before_it_passes_the_limit():
    with gymwire.serve(workers=1, max_journal_bytes=20_000) as server:
        envs = started(
            gymwire.make_vec("LunarLander-v3", 1, address=server.address, max_episode_steps=20), 1500
        )
        assert operations_after_an_exact_restore(envs) <= 21
        snapshot, expected = envs.snapshot(), future(envs)
        envs.restore(snapshot)
        kill_workers(server)
        assert future(envs) == expected


STATISTICS = ["RecordEpisodeStatistics"]


def age_past_the_limit(envs):
    envs.reset(seed=0)
    envs.set_attr("stride", 7)
    with pytest.warns(UserWarning, match="can no longer be saved|would not survive"):
        future(envs, 300)


def assert_lost_with_what_it_had(envs, before):
    with pytest.raises(EnvLost):
        future(envs, 1)
    envs.reset()
    assert envs.get_attr("stride") == (7,)
    assert envs.get_attr("np_random_seed") == (0,)
    assert 0 < envs.get_attr("episode_count")[0] <= before


@pytest.mark.slow
def test_a_slot_that_is_lost_past_the_limit_keeps_its_wrappers_generator_and_assignments():
    with start_server(max_journal_bytes=8000) as server:
        envs = gymwire.make_vec(
            "saved/Locked-v0",
            1,
            address=server.address,
            wrappers=STATISTICS,
            pool=PoolOptions(failover=False),
        )
        age_past_the_limit(envs)
        (before,) = envs.get_attr("episode_count")
        for worker in server.workers():
            worker.kill()
        assert_lost_with_what_it_had(envs, before)
        assert envs.get_attr("episode_count") == (before,)


@pytest.mark.slow
def test_past_the_server_s_limit_the_client_s_log_brings_a_slot_back():
    with start_server(max_journal_bytes=8000) as server:
        envs = gymwire.make_vec("saved/Locked-v0", 1, address=server.address)
        age_past_the_limit(envs)
        for worker in server.workers():
            worker.kill()
        after_the_crash = future(envs)

        undisturbed = gymwire.make_vec("saved/Locked-v0", 1, address=server.address)
        age_past_the_limit(undisturbed)
        assert after_the_crash == future(undisturbed)


@pytest.mark.slow
def test_the_clients_limit_is_a_setting_and_past_it_a_slot_keeps_the_same_on_another_server():
    with start_server(max_journal_bytes=8000) as first, start_server(max_slots=1) as second:
        blocker = gymwire.make("CartPole-v1", address=second.address)
        options = PoolOptions(max_journal_bytes=30_000)
        with gymwire.connect(addresses(first, second), timeout=3) as client:
            envs = client.make_vec("saved/Locked-v0", 1, wrappers=STATISTICS, pool=options)
            blocker.close()
            age_past_the_limit(envs)
            first.kill()
            assert_lost_with_what_it_had(envs, before=300)


@pytest.mark.slow
@pytest.mark.parametrize("way", ["call", "option"])
def test_a_setting_that_only_the_simulator_holds_outlasts_a_cut(client, way):
    class Tunable(Remembering):
        def __init__(self):
            self.engine = memory_file()

        def set_gravity(self, gravity):
            os.ftruncate(self.engine, gravity)

        def reset(self, *, seed=None, options=None):
            if options:
                self.set_gravity(options["gravity"])
            return super().reset(seed=seed)

        def step(self, action):
            self.time += 1
            return np.array([os.fstat(self.engine).st_size], float), 0.0, self.time == LENGTH, False, {}

    envs = started(client.make_vec(Tunable, 1), 100)
    envs.call("set_gravity", 7) if way == "call" else envs.reset(options={"gravity": 7})
    future(envs, 1)
    envs.reset()
    assert operations_after_an_exact_restore(envs) <= 2 * LENGTH


@pytest.mark.slow
def test_checking_a_cut_builds_and_closes_nothing_beside_the_live_environment(client, tmp_path):
    log = tmp_path / "log"

    class Sloppy(environment(["Locked"], tmp_path, length=LENGTH)):
        def __init__(self):
            super().__init__()
            self.log = open(log, "w", buffering=1)  # noqa: SIM115

        def step(self, action):
            print("step", file=self.log)
            return super().step(action)

        def close(self):
            raise SystemExit

    envs = started(client.make_vec(Sloppy, 1), 100 * (LENGTH + 1))
    assert envs.snapshot().describe()["operations"] <= LENGTH + 1
    assert log.read_text() == "step\n" * 100 * LENGTH


@pytest.mark.slow
def test_rebuilding_applies_to_state_in_temporary_files(client, tmp_path):
    class Counting(environment(["TemporaryFile"], tmp_path, length=LENGTH)):
        resets = 0

        def reset(self, *, seed=None, options=None):
            self.resets += 1
            return super().reset(seed=seed)

    envs = started(client.make_vec(Counting, 1, pool=PoolOptions(rebuild_on_reset=True)), 30)
    assert envs.get_attr("resets") == (1,)
    assert len(list(tmp_path.iterdir())) == 1
    assert operations_after_an_exact_restore(envs) <= LENGTH + 1
