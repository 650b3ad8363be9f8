import socket

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import gymwire
from gymwire import InvalidRequest
from tests.support.equality import assert_same
from tests.support.versions import TAXI


@pytest.mark.parametrize(
    ("env_id", "arguments", "cause"),
    [
        ("CartPol-v1", {}, "Did you mean CartPole-v1"),
        ("CartPole-v9", {}, "Did you mean CartPole-v"),
        ("CartPole-v1", {"gravitee": 3}, "gravitee"),
        ("gymwire/TMaze-v0", {"corridor_length": 0}, "corridor_length"),
        ("gymwire/GridMaze-v0", {"maze": "nonsense"}, "line 1"),
        ("CartPole-v1", {"hook": print}, "hook"),
        ("CartPole-v1", {"wrappers": [lambda env: env]}, "by name"),
        ("CartPole-v1", {"wrappers": [("FrameStackObservation", {"size": 2})]}, "size"),
        ("CartPole-v1", {"autoreset_mode": "Sometimes"}, "autoreset_mode"),
        ("CartPole-v1", {"num_envs": 0}, "num_envs"),
        ("CartPole-v1", {"env_kwargs": [{}, {}]}, "env_kwargs"),
        (TAXI, {"vectorization_mode": "vector_entry_point"}, "vector_entry_point"),
        ("classic/chess-v6", {}, "make_aec"),
        ("FrozenLake-v1", {"num_envs": 2, "env_kwargs": [{}, {"map_name": "8x8"}]}, "spaces"),
        ("CartPole-v1", {"token": "x"}, "gymwire.connect"),
        ("this:Env-v0", {}, "import"),
    ],
)
def test_what_cannot_be_made(client, env_id, arguments, cause):
    with pytest.raises(InvalidRequest, match=cause):
        client.make_vec(env_id, **arguments)


@pytest.mark.parametrize(
    ("actions", "cause"),
    [
        ([0, 1], "batch of 3"),
        (1, "batch of 3"),
        (np.zeros((3, 2), int), "shape"),
        (np.array([0, 1, 2]), "slot 2"),
        ([0, 1, 0.5], "slot 2"),
        ([0, 1, object()], "object"),
    ],
)
def test_a_malformed_step_moves_no_slot(client, actions, cause):
    pool, local = client.make_vec("CartPole-v1", 3), gymnasium.make_vec("CartPole-v1", 3, "sync")
    assert_same(pool.reset(seed=0), local.reset(seed=0))
    with pytest.raises(InvalidRequest, match=cause):
        pool.step(actions)
    assert_same(pool.step([1, 1, 1]), local.step([1, 1, 1]))


@pytest.mark.parametrize("env_id", ["CartPole-v1", "gymwire/TMaze-v0"])
def test_a_step_that_one_slot_is_not_ready_for_moves_no_other(client, env_id):
    pool = client.make_vec(
        env_id, 2, autoreset_mode="Disabled", max_episode_steps=2, pool=gymwire.PoolOptions(shards=2)
    )
    first, second = np.eye(2, dtype=bool)
    pool.reset(options={"reset_mask": first})
    with pytest.raises(InvalidRequest, match=r"slot 1.*reset"):
        pool.step([0, 0])
    pool.reset(options={"reset_mask": second})
    assert pool.step([0, 0])[3].tolist() == [False, False]
    pool.reset(options={"reset_mask": first})
    assert pool.step([0, 0])[3].tolist() == [False, True]
    with pytest.raises(InvalidRequest, match=r"slot 1.*over"):
        pool.step([0, 0])
    pool.reset(options={"reset_mask": second})
    assert pool.step([0, 0])[3].tolist() == [True, False]


@pytest.mark.parametrize(
    "arguments",
    [{"seed": -1}, {"seed": 1.5}, {"seed": [1]}, {"options": 3}, {"options": {"reset_mask": [True, True]}}],
)
def test_malformed_resets(client, arguments):
    with pytest.raises(InvalidRequest, match=r"seed|options|reset_mask"):
        client.make_vec("CartPole-v1", 2).reset(**arguments)


def test_one_environment(client):
    env = client.make("Pendulum-v1")
    with pytest.raises(InvalidRequest, match="reset"):
        env.step([0.0])
    env.reset()
    with pytest.raises(ValueError, match=r"shape \(1,\)"):
        env.step([0.0, 0.0])
    env.close()
    env.close()
    with pytest.raises(InvalidRequest, match="closed"):
        env.step([0.0])


def test_an_absent_server():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        with pytest.raises(gymwire.Unavailable, match=f"{address}.*refused"):
            gymwire.make("CartPole-v1", address=address)


def test_an_environment_that_raises(client):
    pool = client.make_vec("test/Echo-v0", 4)
    pool.reset()
    with pytest.raises(gymwire.EnvError) as caught:
        pool.step(np.array([0, 1, 3, 2]))
    error = caught.value
    assert (error.slot, error.type, error.message) == (2, "ZeroDivisionError", "action 3 is cursed")
    assert "in step" in error.traceback
    assert error.results[4]["action"].tolist() == [0, 1, 2]
    assert error.results[5].tolist() == [0, 1, 3]
    with pytest.raises(InvalidRequest, match="slot 2"):
        pool.step(np.zeros(4, int))
    with pytest.raises(gymwire.EnvError, match="TypeError"):
        pool.call("add")
    pool.reset(options={"reset_mask": np.arange(4) == 2})
    pool.step(np.zeros(4, int))
    assert pool.get_attr("steps") == (2, 2, 1, 2)


def test_an_observation_that_cannot_be_sent_fails_only_its_slot():
    class Liar(gymnasium.Env):
        observation_space, action_space = spaces.Box(0, 1, (2,)), spaces.Discrete(3)

        def reset(self, *, seed=None, options=None):
            return np.zeros(2, np.float32), {}

        def step(self, action):
            return [np.zeros(2), np.zeros(5), None][action], 0.0, False, False, {}

    with gymwire.make_vec(Liar, 3, disable_env_checker=True, pool=gymwire.PoolOptions(shards=1)) as pool:
        pool.reset()
        with pytest.raises(gymwire.EnvError, match="cannot be sent") as caught:
            pool.step([1, 0, 2])
        assert caught.value.slots == [0, 2]
        assert caught.value.results[0].dtype == np.float32


def test_arguments_of_the_wrong_type(client):
    with pytest.raises(InvalidRequest, match="env_kwargs"):
        client.make_vec("CartPole-v1", 2, env_kwargs=5)
    with pytest.raises(InvalidRequest, match="token"):
        gymwire.Client("127.0.0.1:1", token=b"secret")


def test_numpy_integers_are_taken_as_plain_ones(client):
    pool = client.make_vec("CartPole-v1", 2, pool=gymwire.PoolOptions(shards=np.int64(2)))
    pool = client.attach(pool.detach())
    pool.reset(seed=0)
    start, actions = pool.snapshot([0]), np.zeros((300, 1), int)
    assert len(pool.rollout(start, actions, seeds=np.uint8(200)).lengths) == 300
