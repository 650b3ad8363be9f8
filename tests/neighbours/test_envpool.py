"""EnvPool's environments, served as they are."""

import numpy as np
import pytest

import gymwire
from tests.examples.running import run_blocks
from tests.faults.support import kill
from tests.support.equality import assert_same
from tests.support.servers import ServerProcess

pytestmark = [pytest.mark.neighbours, pytest.mark.timeout(300)]


def plan_for(envs, steps):
    envs.action_space.seed(0)
    return [envs.action_space.sample() for _ in range(steps)]


@pytest.mark.parametrize("task", ["CartPole-v1", "HalfCheetah-v4", "Pong-v5"])
def test_it_equals_local_through_restores_and_a_dead_worker(task):
    import envpool

    local = envpool.make_gymnasium(task, num_envs=4, seed=7, max_episode_steps=25)
    with ServerProcess(workers=1) as server, gymwire.connect(server.address) as client:
        envs = client.make_vec(f"envpool/{task}", 4, max_episode_steps=25)
        assert_same(envs.reset(seed=7), local.reset())
        plan = plan_for(envs, 60)
        expected = [local.step(actions) for actions in plan]
        assert any(step[3].any() for step in expected)
        assert_same([envs.step(actions) for actions in plan[:20]], expected[:20])
        snapshot = envs.snapshot()
        kill(server.workers())
        assert_same([envs.step(actions) for actions in plan[20:]], expected[20:])
        envs.restore(snapshot)
        assert_same([envs.step(actions) for actions in plan[20:]], expected[20:])


def test_what_it_cannot_do_is_refused(client):
    with pytest.raises(gymwire.InvalidRequest, match="make_vec"):
        client.make("envpool/CartPole-v1")
    with pytest.raises(gymwire.GymwireError, match="batch_size cannot be given"):
        client.make_vec("envpool/CartPole-v1", 4, batch_size=2)
    envs = client.make_vec("envpool/CartPole-v1", 2)
    envs.reset(seed=0)
    with pytest.raises(gymwire.InvalidRequest):
        envs.step(np.array([0, 5]))
    assert envs.step([0, 1])[1].tolist() == [1, 1]


def test_its_limit_is_in_the_spec_and_can_be_lifted(client):
    assert client.make_vec("envpool/CartPole-v1", 2).spec.max_episode_steps == 500
    envs = client.make_vec("envpool/Pendulum-v1", 2, max_episode_steps=-1)
    envs.reset(seed=0)
    assert not any(envs.step(actions)[3].any() for actions in plan_for(envs, 210))


def test_its_page_runs(tmp_path):
    run_blocks("docs/batched.md", "python neighbours", tmp_path)
