"""An environment that hangs, or keeps crashing, fails by name and takes nobody with it."""

import gymnasium
import numpy as np
import pytest

import gymwire
from gymwire import EnvError, InvalidRequest, PoolOptions
from tests.faults.envs import CURSED, WALK
from tests.faults.support import Twins, bystander, local_vec
from tests.support.equality import assert_same
from tests.support.servers import eventually

# The failure's type, its words, and how often the fault may be run into.
VERDICTS = {"hang": ("StepTimeout", "step_timeout", 1), "segfault": ("WorkerCrash", "SIGSEGV", 2)}
either_fault = pytest.mark.parametrize("fault", VERDICTS)


def assert_verdict(caught, fuses, fault, slot=0):
    kind, words, tries = VERDICTS[fault]
    assert (caught.value.slots, caught.value.type, fuses.blown()) == ([slot], kind, tries)
    assert f"slot {slot}" in str(caught.value) and words in str(caught.value)


@either_fault
def test_a_step_fails_in_its_own_slot_and_the_others_step(client, fuses, fault):
    neighbour = bystander(client)
    twins = Twins(client.make_vec(WALK, 3, fuses=fuses.folder), local_vec(WALK, 3)).run(4)
    envs, actions = twins.remote, np.array([1, CURSED, 2])
    fuses.arm("cursed", fault)
    with pytest.raises(EnvError) as caught:
        envs.step(actions)
    assert_verdict(caught, fuses, fault, slot=1)
    observations, *_, slots = caught.value.results
    assert list(slots) == [0, 2]
    assert_same(observations, twins.local.step(actions)[0][[0, 2]])
    neighbour.run(10)

    with pytest.raises(InvalidRequest, match="slot 1: failed earlier"):
        envs.step(np.array([1, 1, 1]))
    fuses.disarm()
    mask = np.array([False, True, False])
    assert_same(*(env.reset(seed=4, options={"reset_mask": mask}) for env in (envs, twins.local)))
    twins.run(4)
    assert envs.call("pid")[0] != client.make(WALK).call("pid")


@pytest.mark.slow
@either_fault
def test_a_constructor(client, fuses, fault):
    neighbour = bystander(client)
    fuses.arm("build", fault)
    with pytest.raises(EnvError, match="being built") as caught:
        client.make(WALK, fuses=fuses.folder)
    assert_verdict(caught, fuses, fault)
    neighbour.run(10)


@pytest.mark.slow
@either_fault
def test_a_reset(client, fuses, fault):
    neighbour, env = bystander(client), client.make(WALK, fuses=fuses.folder)
    fuses.arm("reset", fault)
    with pytest.raises(EnvError) as caught:
        env.reset(seed=0)
    assert_verdict(caught, fuses, fault)
    fuses.disarm()
    Twins(env, gymnasium.make(WALK)).run(3)
    neighbour.run(10)


@pytest.mark.slow
@either_fault
@pytest.mark.parametrize("moment", ["push", "cursed"])
def test_a_call_or_a_rollout_leaves_the_environment_as_it_was(client, fuses, fault, moment):
    neighbour = bystander(client)
    twins = Twins(client.make(WALK, fuses=fuses.folder), gymnasium.make(WALK)).run(3)
    env, start = twins.remote, twins.remote.snapshot()
    fuses.arm(moment, fault)
    with pytest.raises(EnvError) as caught:
        env.call("push", 1.0) if moment == "push" else env.rollout(start, [[1, CURSED]])
    assert_verdict(caught, fuses, fault)
    fuses.disarm()
    twins.run(3)
    assert env.rollout(start, [[1, 2]]).rewards.tolist() == [[1, 2]]
    neighbour.run(10)


@pytest.mark.slow
@either_fault
def test_a_close(client, fuses, fault):
    neighbour, env = bystander(client), client.make(WALK, fuses=fuses.folder)
    fuses.arm("close", fault)
    env.close()
    eventually(fuses.blown)
    neighbour.run(10)
    fuses.disarm()
    assert client.make(WALK, fuses=fuses.folder).call("pid") != client.make(WALK).call("pid")


@pytest.mark.slow
def test_a_known_culprit_never_harms_the_shared_worker_again(client, fuses):
    def crash():
        with client.make(WALK, fuses=fuses.folder) as env:
            env.reset()
            with pytest.raises(EnvError, match="exited with code 3"):
                env.step(CURSED)

    fuses.arm("cursed", "exit")
    crash()
    neighbour = client.make(WALK)
    shared = neighbour.call("pid")
    crash()
    assert neighbour.call("pid") == shared


@pytest.mark.slow
def test_a_pool_in_which_every_slot_crashes_costs_few_workers(client, fuses):
    envs = client.make_vec(WALK, 20, fuses=fuses.folder)
    envs.reset(seed=0)
    fuses.arm("cursed", "segfault")
    with pytest.raises(EnvError) as caught:
        envs.step(np.full(20, CURSED))
    assert caught.value.slots == list(range(20))
    assert fuses.blown() <= 4


@pytest.mark.slow
def test_a_hang_without_recovery_names_its_slot(client, fuses):
    envs = client.make_vec(WALK, 3, fuses=fuses.folder, pool=PoolOptions(recovery=False))
    envs.reset(seed=0)
    fuses.arm("cursed", "hang")
    with pytest.raises(gymwire.EnvLost, match="in slot 2, it passed the step timeout"):
        envs.step(np.array([0, 0, CURSED]))


@pytest.mark.slow
def test_the_timeout_is_for_one_slot_and_leaves_out_queueing(client):
    neighbour, envs = client.make(WALK), client.make_vec(WALK, 10, seconds=0.5)
    shared = neighbour.call("pid")
    envs.reset(seed=0)
    envs.send(np.ones(10, np.int64))
    bystander(client)
    assert envs.recv(10)[1].tolist() == [1.0] * 10
    assert neighbour.call("pid") == shared
