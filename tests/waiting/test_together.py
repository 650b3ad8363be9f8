"""Slots that wait run at the same time, and still give what a local environment does."""

import asyncio

import numpy as np
import pytest

import gymwire
import gymwire.aio
from gymwire import PoolOptions
from tests.support.servers import eventually
from tests.waiting.envs import Awaited
from tests.waiting.support import local, local_rows, own_server

THREADS = PoolOptions(thread_per_slot=True)


def test_all_slots_are_inside_their_steps_at_once(client, env_id, tmp_path):
    envs = client.make_vec(env_id, 24)
    assert envs.reset(seed=0)[0] == local_rows(range(24), 0)
    assert envs.step([f"meet 24 {tmp_path}"] * 24)[0] == local_rows(range(24), 1)
    for step in range(2, 6):
        assert envs.step(["go"] * 24)[0] == local_rows(range(24), step)


@pytest.mark.parametrize("env_id", ["waiting/Blocking-v0", "waiting/Awaited-v0"])
def test_the_option_gives_threads(client, env_id, tmp_path):
    envs = client.make_vec(env_id, 6, pool=THREADS)
    envs.reset(seed=0)
    assert envs.step([f"meet 6 {tmp_path}"] * 6)[0] == local_rows(range(6), 1)


def test_the_setting_gives_threads_and_leaves_batches_alone(tmp_path):
    with own_server(thread_per_slot="*") as server, gymwire.connect(server.address) as client:
        envs = client.make_vec("waiting/Blocking-v0", 4)
        envs.reset(seed=0)
        assert envs.step([f"meet 4 {tmp_path}"] * 4)[0] == local_rows(range(4), 1)
        assert len(client.make_vec("CartPole-v1", 2, vectorization_mode="vector_entry_point").reset()[0]) == 2


def test_separate_pools_wait_at_once(server, env_id, tmp_path):
    async def play(client, seed):
        env = await client.make(env_id)
        await env.reset(seed)
        return (await env.step(f"meet 8 {tmp_path}"))[0]

    async def main():
        async with await gymwire.aio.connect(server.address) as client:
            return await asyncio.gather(*(play(client, seed) for seed in range(8)))

    assert tuple(asyncio.run(main())) == local_rows(range(8), 1)


def test_an_ordinary_pool_goes_on_and_keeps_its_own_generators(client, env_id, tmp_path):
    waiting, ordinary = client.make_vec(env_id, 2), client.make_vec("waiting/Blocking-v0", 2)
    waiting.reset(seed=0)
    ordinary.reset(seed=7)
    waiting.send([f"after {tmp_path / 'go'}"] * 2)
    for step in (1, 2, 3):
        assert ordinary.step(["go"] * 2)[0] == local_rows([7, 8], step)
    (tmp_path / "go").touch()
    assert waiting.recv(2)[0] == local_rows([0, 1], 1)


def test_slots_report_one_by_one(client, env_id, tmp_path):
    envs = client.make_vec(env_id, 4, pool=PoolOptions(shards=1))
    envs.reset(seed=0)
    envs.send([f"after {tmp_path / str(slot)}" for slot in range(4)])
    for slot in (2, 0, 3, 1):
        (tmp_path / str(slot)).touch()
        observations, *_, ids = envs.recv()
        assert (ids.tolist(), observations) == ([slot], local_rows([slot], 1))


def test_a_slot_does_everything_while_its_neighbour_is_in_a_step(client, env_id, tmp_path):
    envs = client.make_vec(env_id, 3, pool=PoolOptions(shards=1))
    envs.reset(seed=0, env_ids=[0])
    envs.send([f"after {tmp_path / 'go'}"], [0])
    observations, infos = envs.reset(seed=[5, 6], options=[{"task": "x"}, {"task": "y"}], env_ids=[2, 1])
    assert observations == (local(5, 0, "x")[0], local(6, 0, "y")[0])
    assert infos["task"].tolist() == ["x", "y"]
    expected = local(5, 301, "x")
    for step in range(1, 301):
        envs.send(["go"], [2])
        assert envs.recv()[0] == (expected[step],)
    with envs.fork([2]) as fork:
        assert fork.step(["go"])[0] == (expected[301],)
    with pytest.raises(gymwire.InvalidRequest, match="slot 0: call recv"):
        envs.reset(env_ids=[0, 1])
    (tmp_path / "go").touch()
    assert envs.recv()[0] == local_rows([0], 1)


@pytest.mark.parametrize("env_id", ["waiting/Threaded-v0", "waiting/Awaited-v0", "waiting/Replayed-v0"])
def test_forks_restores_and_rollouts_are_exact(client, env_id):
    envs = client.make_vec(env_id, 4)
    envs.reset(seed=0)
    envs.step(["go"] * 4)
    snapshot, fork = envs.snapshot(), envs.fork()
    assert envs.step(["go"] * 4)[0] == fork.step(["go"] * 4)[0] == local_rows(range(4), 2)
    envs.restore(snapshot[1])
    assert envs.step(["go"] * 4)[0] == local_rows([1] * 4, 2)
    played = envs.rollout(snapshot, [["go", "go"]] * 4, observations=True)
    assert tuple(seen[-1] for seen in played.observations) == local_rows(range(4), 3)


def test_a_rollouts_sequences_wait_at_once(client, env_id, tmp_path):
    env = client.make(env_id)
    env.reset(seed=0)
    assert env.rollout(env.snapshot(), [[f"meet 8 {tmp_path}"]] * 8).lengths.tolist() == [1] * 8


def test_a_snapshot_moves_between_threads_and_none(client):
    plain, threaded = client.make("waiting/Blocking-v0"), client.make("waiting/Blocking-v0", pool=THREADS)
    plain.reset(seed=3)
    threaded.restore(plain.snapshot())
    assert threaded.step("go")[0] == local(3, 1)[1]
    plain.restore(threaded.snapshot())
    assert plain.step("go")[0] == local(3, 2)[2]


def test_an_unknown_async_class_passes_its_trial(client):
    env = client.make("waiting/Undeclared-v0")
    env.reset(seed=0)
    env.step(1)
    assert env.snapshot(verify=True).describe()["method"] == "copy"
    fork = env.fork()
    assert [fork.step(2) for _ in range(5)] == [env.step(2) for _ in range(5)]


def test_each_environment_stays_on_the_thread_that_built_it(client):
    envs = client.make_vec("waiting/BoundToItsThread-v0", 4, pool=THREADS)
    threads = envs.call("thread")
    envs.reset()
    envs.step(np.arange(4))
    fork = envs.fork()
    envs.restore(envs.snapshot()[3])
    assert envs.step(np.arange(4))[0].tolist() == [3, 4, 5, 6]
    assert fork.call("moves") == ([0], [1], [2], [3])
    assert envs.call("thread") == threads and len(set(threads)) == 4


def test_wrappers_autoreset_and_a_function_work_with_async_methods(client, tmp_path):
    envs = client.make_vec("waiting/Made-v0", 4, wrappers=["RecordEpisodeStatistics"])
    envs.reset(seed=0, options={"task": "x"})
    envs.step([f"meet 4 {tmp_path}"] * 4)
    _, rewards, _, truncated, infos = envs.step(["go"] * 4)
    assert truncated.all() and (rewards < 0).all() and infos["episode"]["l"].tolist() == [2] * 4
    # An autoreset passes no options.
    assert envs.step(["go"] * 4)[4]["task"].tolist() == [""] * 4


def test_async_methods_and_close_are_awaited(client, tmp_path):
    env = client.make("waiting/Awaited-v0")
    env.reset(seed=0)
    assert env.grade(5) == 5
    env.label = f"close {tmp_path / 'closed'}"
    env.close()
    eventually((tmp_path / "closed").exists)


def test_an_async_game(client):
    games = client.make_parallel_vec("waiting/Game-v0", 3)
    games.reset()
    observations, _ = games.reset(options=[{"start": 2}, {"start": 1}], env_ids=[2, 0])
    assert observations["a"].tolist() == [2, 1]
    assert games.step({"a": np.arange(3), "b": np.arange(3) + 4})[0]["a"].tolist() == [4, 5, 6]


def test_a_programs_own_async_class():
    class Own(Awaited):
        pass

    with gymwire.make_vec(Own, 3) as envs:
        envs.reset(seed=0)
        assert envs.step(["go"] * 3)[0] == local_rows(range(3), 1)


def test_threads_are_refused_where_slots_are_not_separate(client):
    with pytest.raises(gymwire.InvalidRequest, match="thread_per_slot cannot be used with a native vector"):
        client.make_vec("CartPole-v1", 2, vectorization_mode="vector_entry_point", pool=THREADS)
