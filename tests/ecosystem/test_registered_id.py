"""`gymwire/Remote-v0`, for tools that take only an id."""

import subprocess
import sys

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from gymnasium.vector import AutoresetMode

import gymwire
from tests.support.equality import assert_same

REMOTE = "gymwire/Remote-v0"


def assert_same_run(remote, local, steps=30):
    with remote:
        assert_same(remote.reset(seed=1), local.reset(seed=1))
        local.action_space.seed(1)
        for _ in range(steps):
            action = local.action_space.sample()
            result = local.step(action)
            assert_same(remote.step(action), result)
            if isinstance(local, gymnasium.Env) and (result[2] or result[3]):
                assert_same(remote.reset(), local.reset())


@pytest.mark.parametrize("arguments", [{}, {"g": 3.0}, {"max_episode_steps": 7}])
def test_make(server, arguments):
    remote = gymnasium.make(REMOTE, env_id="Pendulum-v1", address=server.address, **arguments)
    assert isinstance(remote.unwrapped, gymwire.RemoteEnv)
    assert_same_run(remote, gymnasium.make("Pendulum-v1", **arguments))


def test_a_step_limit_may_be_longer_than_the_registered_one(server):
    remote = gymnasium.make(
        REMOTE, env_id="Pendulum-v1", address=server.address, env_kwargs={"max_episode_steps": 203}
    )
    assert_same_run(remote, gymnasium.make("Pendulum-v1", max_episode_steps=203), steps=205)


@pytest.mark.filterwarnings("ignore:.*Box observation space")
def test_it_passes_the_checker(server):
    with gymnasium.make(REMOTE, env_id="CartPole-v1", address=server.address) as remote:
        check_env(remote, skip_render_check=True)


def test_rendering(server):
    local = gymnasium.make("CartPole-v1", render_mode="rgb_array")
    with gymnasium.make(
        REMOTE, env_id="CartPole-v1", address=server.address, render_mode="rgb_array"
    ) as remote:
        assert_same(remote.reset(seed=0), local.reset(seed=0))
        assert_same(remote.render(), local.render())


@pytest.mark.parametrize("mode", list(AutoresetMode)[:2])
def test_make_vec_gives_one_pool(server, mode):
    remote = gymnasium.make_vec(
        REMOTE, 3, env_id="CartPole-v1", address=server.address, autoreset_mode=mode, max_episode_steps=9
    )
    assert isinstance(remote, gymwire.RemoteVectorEnv)
    local = gymnasium.make_vec("CartPole-v1", 3, "sync", {"autoreset_mode": mode}, max_episode_steps=9)
    with remote:
        assert_same(remote.reset(seed=1), local.reset(seed=1))
        for _ in range(25):
            assert_same(remote.step(np.array([0, 1, 1])), local.step(np.array([0, 1, 1])))


@pytest.mark.parametrize("vectorization_mode", ["sync", "async"])
def test_gymnasium_can_vectorize_single_remote_environments(server, vectorization_mode):
    remote = gymnasium.make_vec(REMOTE, 2, vectorization_mode, env_id="CartPole-v1", address=server.address)
    local = gymnasium.make_vec("CartPole-v1", 2, "sync")
    try:
        assert_same(remote.reset(seed=1), local.reset(seed=1))
        for _ in range(25):
            assert_same(remote.step(np.array([0, 1])), local.step(np.array([0, 1])))
    finally:
        remote.close()


def test_an_id_of_ones_own_needs_no_arguments(server, monkeypatch):
    monkeypatch.setenv("GYMWIRE_ADDRESS", server.address)
    monkeypatch.setattr(gymnasium.envs.registration, "registry", dict(gymnasium.registry))
    gymnasium.register(
        "RemotePole-v0",
        entry_point="gymwire:make",
        vector_entry_point="gymwire:make_vec",
        kwargs={"env_id": "CartPole-v1"},
    )
    assert_same_run(gymnasium.make("RemotePole-v0"), gymnasium.make("CartPole-v1"))
    assert_same_run(gymnasium.make_vec("RemotePole-v0", 2), gymnasium.make_vec("CartPole-v1", 2, "sync"))


def test_the_id_can_bring_its_own_import(server):
    program = f"""
import gymnasium
env = gymnasium.make("gymwire:{REMOTE}", env_id="FrozenLake-v1", address={server.address!r})
print(env.observation_space, env.reset(seed=0)[0])
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "Discrete(16) 0\n"


def test_an_unknown_environment_is_named(server):
    with pytest.raises(gymwire.InvalidRequest, match="CartPale"):
        gymnasium.make(REMOTE, env_id="CartPale-v1", address=server.address)
