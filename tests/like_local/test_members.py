"""Dotted names, and wrappers that reach into a game."""

import gymnasium
import numpy as np
import pettingzoo
import pytest
from pettingzoo.utils.wrappers import TerminateIllegalWrapper

from gymwire import Denied, InvalidRequest
from gymwire_server.policy import Policy
from gymwire_server.settings import Settings
from tests.support.equality import assert_same


def test_a_normalisers_statistics_can_be_read_and_set(client):
    envs = client.make_vec("CartPole-v1", 2, wrappers=["NormalizeObservation"])
    local = gymnasium.wrappers.NormalizeObservation(gymnasium.make("CartPole-v1"))
    envs.reset(seed=3), local.reset(seed=4)
    assert_same(envs.get_attr("obs_rms.mean")[1], local.obs_rms.mean)
    local.obs_rms.mean = np.ones(4, np.float32)
    envs.set_attr("obs_rms.mean", local.obs_rms.mean)
    assert_same(envs.fork().step(np.ones(2, int))[0][1], local.step(1)[0])


def test_names_reach_into_simulators(client):
    cheetah, local = client.make("HalfCheetah-v5"), gymnasium.make("HalfCheetah-v5")
    cheetah.reset(seed=0), local.reset(seed=0)
    assert_same(cheetah.get_attr("data.qpos"), local.unwrapped.data.qpos)
    breakout = client.make("ALE/Breakout-v5")
    breakout.reset(seed=0)
    assert breakout.call("ale.lives") == 5


def test_a_call_changes_the_object_itself(client):
    env = client.make("like/Nested-v0")
    env.call("inner.numbers.append", 2)
    assert env.get_attr("inner.numbers") == [1, 2]
    assert env.get_attr("spec.id") == "like/Nested-v0"
    with pytest.raises(AttributeError, match=r"inner\.nothing"):
        env.get_attr("inner.nothing")


@pytest.mark.parametrize(
    ("method", "arguments", "error"),
    [
        ("get_attr", ["inner._secret"], Denied),
        ("get_attr", ["inner.__class__"], Denied),
        ("get_attr", ["library.environ"], Denied),
        ("get_attr", ["inner..numbers"], InvalidRequest),
        ("call", ["inner.folder.exists"], Denied),
        ("call", ["unwrapped.step", 0], InvalidRequest),
        ("call", ["unwrapped.get_wrapper_attr", "left"], Denied),
        ("call", ["table.clear"], Denied),
        ("call", ["spec.make"], Denied),
        ("call", ["note.format", gymnasium.spaces.Discrete(2)], Denied),
        ("get_attr", ["np_random.bit_generator.ctypes.state_address"], Denied),
        ("call", ["weights.resize", 0], Denied),
        ("call", ["config.clear"], Denied),
        ("call", ["dataset.fill", 7], InvalidRequest),
        ("set_attr", ["unwrapped.dataset", 7], InvalidRequest),
        ("set_attr", ["action_space.n", 1], Denied),
        ("set_attr", ["inner.path", "notes"], Denied),
    ],
)
def test_no_part_gets_past_the_policy(client, method, arguments, error):
    with pytest.raises(error):
        getattr(client.make("like/Nested-v0"), method)(*arguments)


def test_every_part_must_be_allowed():
    policy = Policy(Settings(allow_methods=["obs_rms", "mean"]))
    policy.check_member("obs_rms.mean")
    with pytest.raises(Denied, match="'var'"):
        policy.check_member("obs_rms.var")


def test_an_illegal_move_costs_as_it_does_locally(client):
    def play(game):
        game, seen = TerminateIllegalWrapper(game, illegal_reward=-1), []
        for _ in range(2):
            game.reset(seed=0)
            for agent in game.agent_iter():
                seen.append((agent, game.last(), dict(game.rewards)))
                game.step(None if game.terminations[agent] else 4)
        return seen

    expected = play(pettingzoo.make("aec", "like/TicTacToe-v0"))
    assert -1 in [last[1] for _, last, _ in expected]
    assert_same(play(client.make_aec("like/TicTacToe-v0")), expected)
