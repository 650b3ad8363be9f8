"""Real Torch and JAX arrays as actions."""

import subprocess
import sys

import gymnasium
import numpy as np
import pytest

import gymwire
from tests.support.equality import assert_same

pytestmark = pytest.mark.trainers


@pytest.fixture(params=["torch", "torch with gradients", "jax"])
def foreign(request):
    """Makes a NumPy array into the library's own."""
    if request.param == "jax":
        import jax.numpy

        return jax.numpy.asarray
    import torch

    tracked = request.param != "torch"
    return lambda array: torch.tensor(array, requires_grad=tracked and array.dtype.kind == "f")


def random_actions(env_id, *shape):
    """In the 32-bit types that JAX keeps."""
    rng = np.random.default_rng(0)
    if env_id == "Pendulum-v1":
        return rng.uniform(-2, 2, (*shape, 1)).astype(np.float32)
    return rng.integers(2, size=shape, dtype=np.int32)


each_environment = pytest.mark.parametrize("env_id", ["Pendulum-v1", "CartPole-v1", "gymwire/GoRight-v0"])


@pytest.mark.parametrize(
    "env_id", ["Pendulum-v1", "CartPole-v1", "FrozenLake-v1", "gymwire_envs:gymwire/GoRight-v0"]
)
def test_one_environment(client, foreign, env_id):
    remote, local = client.make(env_id.rpartition(":")[2]), gymnasium.make(env_id)
    assert_same(remote.reset(seed=0), local.reset(seed=0))
    for action in random_actions(env_id, 5):
        assert_same(remote.step(foreign(action)), local.step(action))


@each_environment
def test_a_pool(client, foreign, env_id):
    given, plain = client.make_vec(env_id, 3), client.make_vec(env_id, 3)
    assert_same(given.reset(seed=0), plain.reset(seed=0))
    for actions in random_actions(env_id, 5, 3):
        assert_same(given.step(foreign(actions)), plain.step(actions))
        assert_same(given.step([foreign(action) for action in actions]), plain.step(actions))
        given.send(foreign(actions))
        assert_same(given.recv(3)[:5], plain.step(actions))


@each_environment
def test_rollouts(client, foreign, env_id):
    env = client.make(env_id)
    env.reset(seed=0)
    start, actions = env.snapshot(), random_actions(env_id, 4, 6)
    expected = env.rollout(start, actions, observations=True)
    for given in (foreign(actions), [foreign(sequence) for sequence in actions]):
        played = env.rollout(start, given, observations=True)
        assert_same((played.rewards, played.observations), (expected.rewards, expected.observations))


def test_a_parallel_game(client, foreign):
    game = client.make_parallel("gymwire/Signaling-v0", vocab=3, hidden=2)
    game.reset(seed=0)
    observations, rewards, *_ = game.step(
        {"speaker": foreign(np.array([1])), "listener": foreign(np.array([2]))}
    )
    assert (observations["listener"].tolist(), rewards) == ([1], {"speaker": 1, "listener": 1})


def test_a_pool_of_games(client, foreign):
    games = client.make_parallel_vec("gymwire/Signaling-v0", 3, vocab=3, hidden=2)
    games.reset(seed=0)
    tokens = foreign(np.array([[0], [1], [2]]))
    observations, rewards, *_ = games.step({"speaker": tokens, "listener": tokens})
    assert (observations["listener"].tolist(), rewards["speaker"].tolist()) == ([[0], [1], [2]], [0, 0, 1])


def test_a_turn_based_game(client, foreign):
    game = client.make_aec("classic/connect_four-v3")
    game.reset(seed=0)
    for column in np.array([0, 1, 0, 1, 0, 1, 0]):
        game.step(foreign(column))
    assert game.rewards == {"player_0": 1, "player_1": -1}


def test_arrays_inside_a_composite_action(client, foreign):
    parts = {"force": gymnasium.spaces.Box(-1, 1, (2,)), "gear": gymnasium.spaces.MultiDiscrete([3])}
    env = client.make("test/Echo-v0", action_space=gymnasium.spaces.Dict(parts))
    env.reset(seed=0)
    action = {"force": np.float32([0.1, -0.3]), "gear": np.int32([2])}
    assert_same(env.step({key: foreign(part) for key, part in action.items()})[4]["action"], action)


def test_an_action_outside_the_space_is_refused(client, foreign):
    envs = client.make_vec("CartPole-v1", 2)
    envs.reset(seed=0)
    with pytest.raises(gymwire.InvalidRequest, match="slot 1"):
        envs.step(foreign(np.array([0, 2])))


def test_gymwire_imports_none_of_the_libraries(server):
    program = """
import importlib.util, sys
import gymwire, gymwire_envs
libraries = {"torch", "jax", "ray", "stable_baselines3"}
assert all(map(importlib.util.find_spec, libraries))
with gymwire.make_vec("CartPole-v1", 2, address=sys.argv[1]) as envs:
    envs.reset()
    envs.step([0, 1])
    envs.restore(envs.snapshot())
print(sorted(libraries & sys.modules.keys()))
"""
    printed = subprocess.check_output([sys.executable, "-c", program, server.address], text=True)
    assert printed == "[]\n"
    mapped = {region.path for worker in server.workers() for region in worker.memory_maps()}
    assert any("/numpy/" in path for path in mapped)
    assert not any("/torch/" in path or "/jaxlib/" in path for path in mapped)
