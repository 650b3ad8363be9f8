"""After a worker's death, every trajectory goes on bit for bit."""

import importlib

import gymnasium
import numpy as np
import pettingzoo
import pytest

import gymwire
from tests.faults.envs import CURSED, WALK
from tests.faults.support import Twins, bystander, kill, local_vec, start_server
from tests.support.equality import assert_same


@pytest.mark.parametrize("fault", ["segfault", "sigkill", "exit"])
def test_a_step_that_kills_its_worker_once_happens_once(client, fuses, fault):
    neighbour = bystander(client)
    walk = Twins(client.make_vec(WALK, 3, fuses=fuses.folder), local_vec(WALK, 3)).run(5)
    fuses.arm("cursed", fault, times=1)
    walk.step(np.array([1, CURSED, 2]))
    assert fuses.blown() == 1
    walk.run(5)
    neighbour.run(30)


# A run of 270 steps is long enough for a checkpoint to be due.
@pytest.mark.parametrize("runs", [[20], pytest.param([20, 270], marks=pytest.mark.slow)], ids=str)
def test_every_sort_of_pool_on_a_killed_worker_goes_on(server, client, runs):
    native = {"vectorization_mode": "vector_entry_point"}
    pools = [
        Twins(client.make(WALK, opaque=True), gymnasium.make(WALK, opaque=True)),
        Twins(client.make("LunarLander-v3"), gymnasium.make("LunarLander-v3")),
        Twins(client.make("gymwire/GridMaze-v0"), gymnasium.make("gymwire/GridMaze-v0")),
        Twins(client.make_vec("gymwire/GoRight-v0", 4), local_vec("gymwire/GoRight-v0", 4)),
        Twins(client.make_vec("CartPole-v1", 3), local_vec("CartPole-v1", 3)),
        Twins(client.make_vec("CartPole-v1", 3, **native), gymnasium.make_vec("CartPole-v1", 3, **native)),
    ]
    for steps in runs:
        for pool in pools:
            pool.run(steps)
        kill(server.workers())
    for pool in pools:
        pool.run(20)


def test_games_go_on(server, client):
    together = client.make_parallel("gymwire/Signaling-v0")
    local = pettingzoo.make("parallel", "gymwire/Signaling-v0")
    turns = client.make_aec("classic/tictactoe-v3")
    board = pettingzoo.make("aec", "classic/tictactoe-v3")
    assert_same(together.reset(seed=3), local.reset(seed=3))
    turns.reset(seed=3)
    board.reset(seed=3)
    for move in range(6):
        if move == 3:
            kill(server.workers())
        if not local.agents:
            assert_same(together.reset(), local.reset())
        actions = {agent: local.action_space(agent).sample() for agent in local.agents}
        assert_same(together.step(actions), local.step(actions))
        turns.step(move)
        board.step(move)
        assert_same(turns.last(), board.last())


def test_calls_attributes_restores_and_unseeded_resets_are_recovered(server, client):
    pairs = []
    for opaque, method in [(False, "copy"), (True, "replay")]:
        env = client.make(WALK, opaque=opaque)
        env.reset()
        start = env.snapshot()
        assert start.describe()["method"] == method
        env.step(1)
        env.restore(start, seed=None if opaque else 5)
        env.set_attr("gain", 2.5)
        env.step(2)
        env.reset()
        env.call("push", 7.0)
        env.step(3)
        pairs.append((env, [twin.step(4) for twin in [env.fork()] for _ in range(3)]))
    kill(server.workers())
    for env, expected in pairs:
        assert_same([env.step(4) for _ in range(3)], expected)
        assert env.get_attr("gain") == 2.5


@pytest.mark.slow
@pytest.mark.parametrize("moment", ["build", "reset", "push", "step"])
def test_one_crash_at_any_moment_goes_unnoticed(client, fuses, moment):
    fuses.arm(moment, "segfault", times=1)
    walk = Twins(client.make(WALK, fuses=fuses.folder), gymnasium.make(WALK))
    assert_same(walk.remote.call("push", 2.0), walk.local.unwrapped.push(2.0))
    walk.step(1)
    walk.run(5)
    assert fuses.blown() == 1


@pytest.mark.slow
@pytest.mark.parametrize("moment", ["build", "step"])
def test_a_crash_during_recovery_is_recovered_too(server, client, fuses, moment):
    walk = Twins(client.make(WALK, fuses=fuses.folder), gymnasium.make(WALK)).run(8)
    fuses.arm(moment, "sigkill", times=1)
    kill(server.workers())
    walk.run(5)
    assert fuses.blown() == 1


@pytest.mark.slow
@pytest.mark.parametrize("env_id", ["Ant-v5", "ALE/Breakout-v5", "MiniGrid-DoorKey-5x5-v0"])
def test_simulators_go_on(env_id):
    for module in ("ale_py", "minigrid"):
        importlib.import_module(module)
    with start_server() as server, gymwire.connect(server.address) as client:
        twins = Twins(client.make(env_id), gymnasium.make(env_id))
        for steps in (10, 300):
            twins.run(steps)
            kill(server.workers())
        twins.run(30)


@pytest.mark.slow
def test_a_checkpoint_that_cannot_be_written_does_not_refuse_what_has_run():
    deep = 0
    for _ in range(27):
        deep = [deep]
    with start_server(max_depth=28) as server, gymwire.connect(server.address) as client:
        env = client.make("gymwire/GoRight-v0")
        env.set_attr("note", deep)
        twins = Twins(env, gymnasium.make("gymwire/GoRight-v0")).run(5)
        kill(server.workers())
        twins.run(5)
