"""`gymwire.dm`, under dm_env's own test mixin."""

import unittest

import dm_env
import gymnasium
import numpy as np
import pytest
from dm_env import test_utils

import gymwire
import gymwire.dm


@pytest.fixture(scope="class")
def _address(request, server):
    request.cls.address = server.address


@pytest.mark.usefixtures("_address")
class Conforms(test_utils.EnvironmentTestMixin):
    wrappers = ()

    def make_object_under_test(self):
        return gymwire.dm.make(
            self.env_id, address=self.address, seed=0, max_episode_steps=7, wrappers=self.wrappers
        )


class TestDiscreteActions(Conforms, unittest.TestCase):
    env_id = "CartPole-v1"


class TestContinuousActions(Conforms, unittest.TestCase):
    env_id = "Pendulum-v1"


class TestTupleObservations(Conforms, unittest.TestCase):
    env_id = "Blackjack-v1"


class TestDictObservations(Conforms, unittest.TestCase):
    env_id = "MiniGrid-Empty-5x5-v0"
    wrappers = (("FilterObservation", {"filter_keys": ["image", "direction"]}),)


@pytest.mark.parametrize(("limit", "last_discount"), [(5, 1.0), (500, 0.0)], ids=["truncated", "terminated"])
def test_time_steps_follow_the_local_episode(server, limit, last_discount):
    local = gymnasium.make("CartPole-v1", max_episode_steps=limit)
    with gymwire.dm.make("CartPole-v1", address=server.address, seed=3, max_episode_steps=limit) as env:
        step = env.reset()
        assert np.array_equal(step.observation, local.reset(seed=3)[0])
        while not step.last():
            step = env.step(np.array(1))
            observation, reward, terminated, truncated, _ = local.step(1)
            assert np.array_equal(step.observation, observation)
            assert (step.reward, step.last()) == (reward, terminated or truncated)
        assert step.discount == last_discount
        step = env.step(1)
        assert step.step_type is dm_env.StepType.FIRST
        assert np.array_equal(step.observation, local.reset()[0])


def test_a_restore_goes_back_into_an_episode_that_has_ended(server):
    with gymwire.dm.make("CartPole-v1", address=server.address, seed=3, max_episode_steps=2) as env:
        env.reset()
        snapshot, expected = env.snapshot(), [env.step(1), env.step(1)]
        env.restore(snapshot)
        assert repr([env.step(1), env.step(1)]) == repr(expected)
        assert expected[1].last()


def test_a_space_without_a_spec_is_refused(client):
    graph = gymnasium.spaces.Sequence(gymnasium.spaces.Discrete(2))
    env = gymnasium.wrappers.TransformObservation(client.make("CartPole-v1"), lambda _: (0,), graph)
    with pytest.raises(gymwire.InvalidRequest, match="no spec for the observation space Sequence"):
        gymwire.dm.Environment(env)
