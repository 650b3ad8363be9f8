"""A spec makes its like, also by way of JSON."""

import gymnasium
import numpy as np
import pytest
from gymnasium.envs.registration import EnvSpec

import gymwire
from tests.support.equality import assert_same
from tests.support.servers import ServerProcess

STACK = [("FrameStackObservation", {"stack_size": 2})]
WAYS = {"object": lambda spec: spec, "json": lambda spec: EnvSpec.from_json(spec.to_json())}
ways = pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)


def episode_length(env):
    env.reset(seed=0)
    return next(count for count in range(1, 999) if env.step(np.zeros(1, np.float32))[3])


@ways
def test_arguments_wrappers_and_the_limit_are_kept(client, way):
    env = gymnasium.wrappers.ClipReward(
        client.make("Pendulum-v1", g=3.0, wrappers=STACK, max_episode_steps=7), -1, 0
    )
    again = gymnasium.make(way(gymnasium.make(way(env.spec)).spec))
    assert isinstance(again.unwrapped, gymwire.RemoteEnv)
    assert_same(again.reset(seed=1), env.reset(seed=1))
    assert_same(again.step(np.ones(1, np.float32)), env.step(np.ones(1, np.float32)))
    assert episode_length(again) == 7


@ways
def test_a_longer_limit_is_taken(client, way):
    spec = way(client.make("Pendulum-v1").spec)
    assert episode_length(gymnasium.make(spec, max_episode_steps=230)) == 230
    assert spec.max_episode_steps == 200


def test_the_registered_id_takes_a_longer_limit(server):
    env = gymnasium.make(
        "gymwire/Remote-v0", env_id="Pendulum-v1", address=server.address, max_episode_steps=230
    )
    assert episode_length(env) == 230


@ways
def test_a_pools_spec_makes_a_pool(client, way):
    envs = client.make_vec("CartPole-v1", 3, wrappers=STACK, autoreset_mode="SameStep")
    again = gymnasium.make_vec(way(envs.spec))
    assert isinstance(again, gymwire.RemoteVectorEnv)
    assert (again.num_envs, again.autoreset_mode, again.spec.reward_threshold) == (
        3,
        envs.autoreset_mode,
        475,
    )
    assert_same(again.reset(seed=0), envs.reset(seed=0))
    assert gymnasium.make_vec(way(again.spec)).num_envs == 3
    assert gymnasium.make(way(envs.spec)).observation_space.shape == (2, 4)
    again.close(terminate=True)
    assert again.closed


def test_json_holds_no_token_and_passes_a_strict_policy(monkeypatch):
    with ServerProcess(workers=1, token="a secret", allow_arguments="render_mode") as server:
        text = gymwire.connect(server.address, token="a secret").make_vec("FrozenLake-v1", 2).spec.to_json()
        assert "secret" not in text
        monkeypatch.setenv("GYMWIRE_TOKEN", "a secret")
        with gymnasium.make(EnvSpec.from_json(text)) as env:
            assert env.reset(seed=0)[0] == 0
        gymnasium.make_vec(EnvSpec.from_json(text)).close()


def test_a_shorter_limit_passes_a_policy_that_allows_no_arguments():
    with gymwire.serve(workers=1, port=0, presets={"swing": {"id": "Pendulum-v1"}}) as server:
        env = gymnasium.make("gymwire/Remote-v0", env_id="swing", address=server.address, max_episode_steps=5)
        assert episode_length(env) == 5
        for way in WAYS.values():
            spec = way(gymwire.make("swing", address=server.address).spec)
            assert episode_length(gymnasium.make(spec, max_episode_steps=6)) == 6


def test_a_modules_class_is_not_taken_for_an_id_and_its_spec_names_the_module(tmp_path, monkeypatch):
    (tmp_path / "my_swings.py").write_text("from tests.like_local.envs import Countdown as Pendulum")
    monkeypatch.syspath_prepend(tmp_path)
    with gymwire.make("my_swings:Pendulum") as env:
        assert env.reset(seed=3)[0] == 4
        assert EnvSpec.from_json(env.spec.to_json()).kwargs["gymwire"]["id"] == "my_swings:Pendulum"
