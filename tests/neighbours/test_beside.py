"""Packages that pin an old Gymnasium or NumPy, installed beside gymwire."""

import gymnasium
import numpy as np
import pytest

from tests.faults.support import Twins
from tests.support.equality import assert_same
from tests.support.servers import ServerProcess

pytestmark = [pytest.mark.neighbours, pytest.mark.timeout(300)]


@pytest.fixture(scope="module")
def server(_own_environment):
    with ServerProcess(workers=1, imports="nle,PyFlyt.gym_envs,mo_gymnasium") as process:
        yield process


def test_their_pins_are_in_force():
    assert (gymnasium.__version__, np.__version__[:2]) == ("1.2.0", "1.")


def test_nethack_equals_local(client):
    import nle  # noqa: F401

    arguments = {"fix_moon_phase": True}
    remote, local = (
        client.make("NetHackScore-v0", **arguments),
        gymnasium.make("NetHackScore-v0", **arguments),
    )
    # NetHack takes its seeds from this call, and not from a reset.
    remote.call("seed", 1, 2, False)
    local.unwrapped.seed(1, 2, False)
    assert_same(remote.reset()[0], local.reset()[0])
    for action in np.random.default_rng(0).integers(1, 9, 50):
        assert_same(remote.step(action)[:4], local.step(action)[:4])


def test_pyflyt_equals_local(client):
    import PyFlyt.gym_envs  # noqa: F401

    env_id = "PyFlyt/QuadX-Hover-v4"
    Twins(client.make_vec(env_id, 2), gymnasium.make_vec(env_id, 2, "sync")).run(40)


def test_vector_rewards_equal_those_of_mo_gymnasium(client):
    import mo_gymnasium
    from mo_gymnasium.wrappers.vector import MOSyncVectorEnv

    env_id = "deep-sea-treasure-v0"
    envs, local = client.make_vec(env_id, 3), MOSyncVectorEnv([lambda: mo_gymnasium.make(env_id)] * 3)
    assert envs.reward_space == local.reward_space
    assert_same(envs.reset(seed=0)[0], local.reset(seed=0)[0])
    snapshot, plan = envs.snapshot(), np.random.default_rng(0).integers(4, size=(60, 3))
    plan[:3] = 3  # To the right, so that the first episodes last.
    expected = [local.step(actions)[:4] for actions in plan]
    assert any(step[2].any() for step in expected)
    assert_same([envs.step(actions)[:4] for actions in plan], expected)
    rewards = envs.rollout(snapshot[0], plan[None, :3, 0]).rewards
    assert rewards[0].tolist() == [step[1][0].tolist() for step in expected[:3]]
