"""Rewards that are vectors."""

import numpy as np
import pytest

from gymwire import EnvError, PoolOptions
from tests.faults.support import kill

COUNTDOWN = "like/Countdown-v0"


@pytest.mark.parametrize("shards", [1, 2])
def test_a_pool_stacks_them_through_autoresets_and_restores(client, shards):
    envs = client.make_vec(COUNTDOWN, 2, goals=3, pool=PoolOptions(shards=shards))
    envs.reset(seed=0)
    earned, nothing = [1, 2, 3], [0, 0, 0]
    for expected in [
        [earned, earned],
        [nothing, earned],
        [earned, nothing],
        [nothing, earned],
        [earned, earned],
    ]:
        rewards = envs.step(np.ones(2, int))[1]
        assert (rewards.dtype, rewards.tolist()) == (np.float32, expected)
    assert envs.fork().step(np.ones(2, int))[1].tolist() == [nothing, nothing]


def test_lost_slots_earn_vectors_of_zeros(server, client):
    envs = client.make_vec(COUNTDOWN, 2, goals=3, pool=PoolOptions(recovery=False, on_lost="truncate"))
    envs.reset(seed=5)
    kill(server.workers())
    assert envs.step(np.ones(2, int))[1].tolist() == [[0, 0, 0]] * 2


def test_a_rollout_has_an_axis_for_them(client):
    env = client.make(COUNTDOWN, goals=2)
    env.reset(seed=1)
    rewards = env.rollout(env.snapshot(), [[], [1, 0, 1]]).rewards
    assert rewards.tolist() == [[[0, 0]] * 3, [[1, 2], [0, 1], [0, 0]]]


@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        ({"reward": np.ones(2)}, r"one number, but got one of shape \(2,\).*reward_space"),
        (
            {"reward": np.ones(2), "goals": 3},
            r"shape \(3,\), as in reward_space, but got one of shape \(2,\)",
        ),
        ({"reward": "much"}, "one number, but got 'much'"),
    ],
)
def test_a_reward_of_the_wrong_shape_is_named(client, arguments, text):
    envs = client.make_vec(COUNTDOWN, 2, **arguments)
    envs.reset(seed=0)
    with pytest.raises(EnvError, match=text):
        envs.step(np.ones(2, int))


def test_a_reward_of_one_goal_keeps_its_shape_through_an_autoreset(client):
    envs = client.make_vec("like/Countdown-v0", 2, goals=1)
    envs.reset(seed=[0, 0])
    assert [envs.step(np.ones(2, int))[1].tolist() for _ in range(2)] == [[[1], [1]], [[0], [0]]]
