"""TorchRL takes a remote environment by its id."""

import pytest

pytestmark = pytest.mark.trainers


def rollout(env):
    import torch

    with torch.random.fork_rng():
        torch.manual_seed(0)
        env.set_seed(0)
        steps = env.rollout(250, break_when_any_done=False)
    env.close()
    return steps


@pytest.mark.parametrize("env_id", ["CartPole-v1", "Pendulum-v1"])
def test_a_rollout_equals_the_local_one(server, env_id):
    from torchrl.envs import GymEnv, check_env_specs

    def remote():
        return GymEnv("gymwire/Remote-v0", env_id=env_id, address=server.address)

    check_env_specs(remote())
    ours, theirs = rollout(remote()), rollout(GymEnv(env_id))
    assert ours["next", "done"].any()
    assert (ours == theirs).all()
