"""Batched dynamics whose rules JAX compiles."""

import functools

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box

import gymwire
from gymwire_envs import Dynamics, Field, register_batched
from tests.support.equality import assert_same

pytestmark = pytest.mark.trainers


@functools.cache
def compiled_swing():
    import jax
    import jax.numpy as jnp

    @jax.jit
    def swing(angle, speed, push):
        speed = speed + 0.05 * (15 * jnp.sin(angle) + 3 * push)
        return angle + 0.05 * speed, speed, jnp.cos(angle)

    return swing


class Swing(Dynamics):
    observation_space, action_space = Box(-np.inf, np.inf, (2,)), Box(-2, 2, (1,))
    rows_per_call = 8

    def __init__(self):
        self.fields = {"angle": Field(np.float32), "speed": Field(np.float32)}

    def start(self, state):
        state["angle"], state["speed"] = self.uniform(state, 2).T

    def advance(self, state, actions):
        state["angle"], state["speed"], rewards = compiled_swing()(
            state["angle"], state["speed"], actions[:, 0]
        )
        return rewards, np.zeros(len(actions), bool)

    def observe(self, state):
        return np.stack([state["angle"], state["speed"]], axis=1)


register_batched("own/Swing-v0", Swing, max_episode_steps=20)


def test_a_pool_equals_single_environments_and_rolls_out_exactly():
    local = gymnasium.make_vec("own/Swing-v0", 11, "sync")
    local.action_space.seed(0)
    with gymwire.serve(workers=2) as server, gymwire.connect(server.address) as client:
        envs = client.make_vec("own/Swing-v0", 11)
        assert_same(envs.reset(seed=0)[0], local.reset(seed=0)[0])
        snapshot, plan = envs.snapshot(), np.array([local.action_space.sample() for _ in range(30)])
        expected = [local.step(actions)[:4] for actions in plan]
        assert_same([envs.step(actions)[:4] for actions in plan], expected)
        rewards = envs.rollout(snapshot[9], plan[None, :10, 9]).rewards
        assert rewards[0].tolist() == [step[1][9] for step in expected[:10]]
