"""Waiting for room, and a task for each slot."""

import time
from concurrent.futures import ThreadPoolExecutor

import gymnasium
import numpy as np
import pytest

import gymwire
from gymwire import PoolOptions
from tests.waiting.support import local, own_server

PATIENT = PoolOptions(wait_seconds=float("inf"))


@pytest.fixture(scope="module")
def small(_own_environment):
    with own_server(max_slots=4) as server:
        yield server


def test_pools_get_room_in_the_order_in_which_they_asked(small):
    def make(size):
        return gymwire.make_vec("CartPole-v1", size, address=small.address, pool=PATIENT)

    holder = make(3)
    with ThreadPoolExecutor() as threads:
        large = threads.submit(make, 4)
        time.sleep(0.5)
        # There is room for this one, but it is not its turn.
        little = threads.submit(make, 1)
        time.sleep(0.5)
        assert not large.done() and not little.done()
        holder.close()
        with large.result() as envs:
            assert len(envs.reset()[0]) == 4 and not little.done()
        little.result().close()


def test_waiting_ends_with_the_limit_that_was_in_the_way(small):
    with gymwire.connect(small.address) as client, client.make_vec("CartPole-v1", 4):
        with pytest.raises(gymwire.AtCapacity, match=r"after waiting 0\.\d+ s.*max_slots"):
            client.make("CartPole-v1", pool=PoolOptions(wait_seconds=0.3))
        with pytest.raises(gymwire.AtCapacity, match="5 more slots would pass"):
            client.make_vec("CartPole-v1", 5, pool=PoolOptions(wait_seconds=1000))


def test_with_several_servers_the_first_room_is_taken(small):
    with own_server(max_slots=4) as other, gymwire.connect([small.address, other.address]) as client:
        here = gymwire.make_vec("CartPole-v1", 4, address=small.address)
        with here, ThreadPoolExecutor() as threads:
            there = gymwire.make_vec("CartPole-v1", 4, address=other.address)
            waiting = threads.submit(client.make_vec, "CartPole-v1", 3, pool=PATIENT)
            time.sleep(0.5)
            assert not waiting.done()
            there.close()
            assert waiting.result().num_envs == 3


@pytest.mark.parametrize("seconds", [-1, float("nan"), "5", True])
def test_a_bad_time_to_wait(seconds):
    with pytest.raises(gymwire.InvalidRequest, match="wait_seconds must be"):
        PoolOptions(wait_seconds=seconds)


def test_each_slot_gets_its_own_options(client):
    envs, tasks = client.make_vec("waiting/Blocking-v0", 5), "abcde"
    observations, _ = envs.reset(seed=0, options=[{"task": task} for task in tasks])
    assert observations == tuple(local(seed, 0, task)[0] for seed, task in enumerate(tasks))
    observations, infos = envs.reset(seed=10, options=[{"task": "x"}, None, {"task": "y"}], env_ids=[4, 0, 3])
    assert observations == (local(14, 0, "x")[0], local(10, 0)[0], local(13, 0, "y")[0])
    assert infos["task"].tolist() == ["x", "", "y"]
    assert envs.step(["go"] * 5)[0][1] == local(1, 1, "b")[1]


def test_some_slots_of_an_ordinary_pool_are_reset_while_others_step(client):
    envs, reference = client.make_vec("CartPole-v1", 4), gymnasium.make("CartPole-v1")
    envs.reset(seed=0)
    envs.send(np.array([1, 1]), [0, 2])
    observations, _ = envs.reset(seed=[7], options=[{"low": 0.1, "high": 0.2}], env_ids=[3])
    assert (observations == reference.reset(seed=7, options={"low": 0.1, "high": 0.2})[0]).all()
    assert envs.recv(2)[-1].tolist() == [0, 2]


def test_a_built_in_takes_options_for_each_slot(client):
    games = client.make_parallel_vec("gymwire/Signaling-v0", 3, vocab=3)
    observations, _ = games.reset(options=[{"hidden": hidden} for hidden in (2, 0, 1)])
    assert observations["speaker"].argmax(axis=1).tolist() == [2, 0, 1]


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ({"options": [{}] * 3}, "options for each of 4 slots, but got 3"),
        ({"options": [{}, {}, {}, "task"]}, "must be a dict or None, but is a str"),
        ({"options": [{}, {}], "env_ids": [1]}, "options for each of 1 slots"),
        ({"options": {"reset_mask": np.ones(4, bool)}, "env_ids": [1]}, "not both"),
        ({"env_ids": [1, 1]}, "distinct"),
    ],
)
def test_a_refused_reset_changes_no_slot(client, arguments, complaint):
    envs = client.make_vec("waiting/Blocking-v0", 4)
    envs.reset(seed=0)
    with pytest.raises(gymwire.InvalidRequest, match=complaint):
        envs.reset(**arguments)
    assert envs.step(["go"] * 4)[0] == tuple(local(seed, 1)[1] for seed in range(4))


@pytest.mark.parametrize("env_id", ["waiting/Blocking-v0", "waiting/Awaited-v0"])
def test_a_reset_repairs_a_slot_whose_first_reset_raised(client, env_id):
    env = client.make(env_id)
    with pytest.raises(gymwire.EnvError):
        env.reset(seed=2**40)
    assert [env.reset(seed=0)[0], env.step("go")[0], env.step("go")[0]] == local(0, 2)
