import asyncio
import copy
import time

import gymnasium
import numpy as np
import pygame
import pytest

import gymwire
from gymwire_envs import Maze
from tests.support.equality import assert_same
from tests.support.servers import ROOT
from tests.support.versions import own_metadata
from tests.support.warning_filters import all_warnings


def test_spec_and_metadata(client):
    env, local = (
        client.make("CartPole", max_episode_steps=7, sutton_barto_reward=True),
        gymnasium.make("CartPole-v1"),
    )
    assert isinstance(env, gymnasium.Env)
    assert env.metadata == own_metadata(local)
    assert (env.spec.id, env.spec.max_episode_steps, env.spec.reward_threshold) == ("CartPole-v1", 7, 475.0)
    with copy.deepcopy(env.spec).make(render_mode="rgb_array") as twin:
        assert isinstance(twin, gymwire.RemoteEnv)
        twin.reset(seed=0)
        assert twin.step(0)[1] == 0.0
        assert twin.render().shape == (400, 600, 3)


def test_attributes_and_methods_of_one_environment(client):
    env = client.make("test/Echo-v0", wrappers=["NormalizeReward"])
    assert env.call("add", 1, second=2) == env.get_wrapper_attr("add")(1, 2) == 3
    env.unwrapped.steps = 10
    assert env.add(1) == 11
    assert gymnasium.wrappers.TimeLimit(env, 5).set_wrapper_attr("gamma", 0.5)
    assert env.get_attr("gamma") == 0.5
    assert not env.has_wrapper_attr("nonsense")
    with pytest.raises(AttributeError, match="nonsense"):
        env.get_attr("nonsense")


def test_attributes_and_methods_of_a_pool(client):
    pool = client.make_vec("test/Echo-v0", 3, env_kwargs=[{"level": level} for level in range(3)])
    assert isinstance(pool, gymnasium.vector.VectorEnv)
    assert pool.get_attr("arguments") == ({"level": 0}, {"level": 1}, {"level": 2})
    pool.set_attr("steps", [1, 2, 3])
    assert pool.call("add", 10) == (11, 12, 13)
    pool.set_attr("steps", 0)
    assert pool.get_attr("steps") == (0, 0, 0)
    pool.reset(seed=5)
    assert pool.np_random_seed == (5, 6, 7)


def test_attributes_of_built_ins_are_each_slots_own(client):
    pool = client.make_vec("gymwire/TMaze-v0", 8, corridor_length=3)
    observations, _ = pool.reset(seed=0)
    assert list(pool.get_attr("cue")) == observations[:, 0].tolist()
    assert pool.get_attr("corridor_length") == (3,) * 8
    with pytest.raises(gymwire.InvalidRequest, match="corridor_length"):
        pool.set_attr("corridor_length", 5)
    pool.set_attr("label", list(range(8)))
    assert pool.fork([5, 2]).get_attr("label") == (5, 2)


def test_a_maze_travels_as_data_or_text(client):
    path = next((ROOT / "examples/mazes").glob("*.txt"))
    local = gymnasium.make("gymwire/GridMaze-v0", maze=Maze.load(path))
    for maze in (Maze.load(path), path, path.read_text()):
        assert client.make("gymwire/GridMaze-v0", maze=maze).unwrapped.P == local.unwrapped.P


@pytest.mark.parametrize(
    ("env_id", "mode"),
    [
        ("CartPole-v1", "rgb_array"),
        ("FrozenLake-v1", "ansi"),
        ("gymwire/GoRight-v0", "ansi"),
        ("gymwire/TMaze-v0", "rgb_array_list"),
    ],
)
def test_rendering(client, env_id, mode):
    remote, local = (
        client.make_vec(env_id, 2, render_mode=mode),
        gymnasium.make_vec(env_id, 2, "sync", render_mode=mode),
    )
    for pool in (remote, local):
        pool.reset(seed=1)
        pool.step(np.ones(2, int))
    assert_same(remote.render(), local.render())


def test_the_human_window_is_on_the_client(client):
    env, local = (
        client.make("CartPole-v1", render_mode="human"),
        gymnasium.make("CartPole-v1", render_mode="rgb_array"),
    )
    for each in (env, local):
        each.reset(seed=0)
        each.step(1)
    assert env.render_mode == "human"
    assert env.render() is None
    assert np.array_equal(
        pygame.surfarray.array3d(pygame.display.get_surface()).swapaxes(0, 1), local.render()
    )


def test_an_info_value_that_cannot_travel_is_marked_and_warned_of_once(client):
    pool = client.make_vec("test/Moody-v0", 4, unsendable=True)
    pool.reset(seed=0)
    with all_warnings("always") as caught:
        infos = [pool.step(np.zeros(4, int))[4] for _ in range(5)]
    assert ["'lock'" in str(warning.message) for warning in caught] == [True]
    assert caught[0].filename == __file__
    assert list(infos[0]["lock"]) == [gymwire.Untransferable("lock")] * 4
    assert infos[0]["fine"].tolist() == [1] * 4


def test_send_and_recv_give_each_slot_its_own_trajectory(client):
    pool = client.make_vec("CartPole-v1", 5, pool=gymwire.PoolOptions(shards=3))
    singles = [gymnasium.wrappers.Autoreset(gymnasium.make("CartPole-v1")) for _ in range(5)]
    pool.reset(seed=0)
    generator, actions, ready = np.random.default_rng(0), np.zeros(5, int), np.arange(5)
    for slot, env in enumerate(singles):
        env.reset(seed=slot)
    for _ in range(100):
        ready = generator.permutation(ready)
        actions[ready] = generator.integers(2, size=len(ready))
        pool.send(actions[ready], ready)
        observations, rewards, terminated, _, _, ready = pool.recv(2)
        assert len(ready) >= 2
        for row, slot in enumerate(ready):
            local = singles[slot].step(actions[slot])
            assert (observations[row].tolist(), rewards[row], terminated[row]) == (
                local[0].tolist(),
                *local[1:3],
            )


def test_recv_does_not_wait_for_a_slot_that_is_still_stepping(tmp_path):
    class Gated(gymnasium.Env):
        observation_space = action_space = gymnasium.spaces.Discrete(2)

        def reset(self, *, seed=None, options=None):
            return 0, {}

        def step(self, action):
            while action and not (tmp_path / "open").exists():
                time.sleep(0.01)
            return 0, 0.0, False, False, {}

    with gymwire.make_vec(Gated, 2, pool=gymwire.PoolOptions(process_per_slot=True)) as pool:
        pool.reset()
        pool.send([1, 0])
        for _ in range(3):
            assert pool.recv()[-1].tolist() == [1]
            pool.send([0], [1])
        for misuse in (
            lambda: pool.step([0, 0]),
            lambda: pool.send([0], [0]),
            lambda: pool.recv(3),
            pool.reset,
        ):
            with pytest.raises(gymwire.InvalidRequest, match=r"recv|received"):
                misuse()
        (tmp_path / "open").touch()
        assert pool.recv(2)[-1].tolist() == [0, 1]


def test_the_asyncio_client(server):
    async def actor(client, seed):
        local = gymnasium.make("Pendulum-v1")
        async with await client.make("Pendulum-v1") as env:
            assert_same(await env.reset(seed=seed), local.reset(seed=seed))
            for action in np.linspace(-2, 2, 20)[:, None]:
                assert_same(await env.step(action), local.step(action))
            handle = await env.snapshot(keep="server")
            expected = await env.step(action)
            await env.restore(gymwire.Snapshot.from_bytes((await gymwire.aio.export(handle)).to_bytes()))
            assert_same(await env.step(action), expected)

    async def main():
        async with await gymwire.aio.connect(server.address) as client:
            await asyncio.gather(*(actor(client, seed) for seed in range(8)))
            pool, local = (
                await client.make_vec("CartPole-v1", 3),
                gymnasium.make_vec("CartPole-v1", 3, "sync"),
            )
            assert_same(await pool.reset(seed=0), local.reset(seed=0))
            await pool.send([0, 1, 0])
            assert_same((await pool.recv(3))[:5], local.step([0, 1, 0]))
            game = await client.make_aec("classic/tictactoe-v3")
            await game.reset()
            await game.step(4)
            assert game.last()[0]["action_mask"].sum() == 8
        with pytest.raises(gymwire.InvalidRequest, match="closed"):
            await pool.step([0, 0, 0])

    asyncio.run(main())
