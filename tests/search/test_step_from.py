import asyncio

import gymnasium
import numpy as np
import pytest

import gymwire
from gymwire import EnvError, InvalidRequest, Snapshot, SnapshotError
from tests.faults.support import kill
from tests.search.support import start_server
from tests.snapshots.envs import BY_METHOD
from tests.snapshots.support import draw, frozen, play

GRID = "search/Grid-v0"


def parents(envs, steps=2):
    envs.reset(seed=3)
    play(envs, steps)
    return envs.snapshot(keep="server")


@pytest.mark.parametrize(
    "env_id", [*BY_METHOD.values(), "gymwire/GoRight-v0", "Pendulum-v1", "search/WaitingGrid-v0"]
)
def test_it_equals_a_restore_a_step_and_a_snapshot(client, env_id):
    envs, plain = client.make_vec(env_id, 4), client.make_vec(env_id, 4)
    states, rng = parents(envs), np.random.default_rng(0)
    for _ in range(3):
        states, actions = states[[3, 0, 0, 2]], draw(envs.action_space, rng)
        plain.restore(states)
        results, states = envs.step_from(states, actions)
        assert frozen(results) == frozen(plain.step(actions))
        assert not states.portable
        assert states == plain.snapshot()
    plain.restore(states)
    assert play(envs, 15) == play(plain, 15)


def test_children_equal_the_local_runs_that_lead_to_them(client):
    envs = client.make_vec("CartPole-v1", 4)
    envs.reset(seed=0)
    _, children = envs.step_from(envs.snapshot([0]), [0, 1, 0, 1])
    (observations, *_), _ = envs.step_from(children, [0, 0, 1, 1])
    for observation, path in zip(observations, [(0, 0), (1, 0), (0, 1), (1, 1)], strict=True):
        local = gymnasium.make("CartPole-v1")
        local.reset(seed=0)
        assert np.array_equal(observation, [local.step(action)[0] for action in path][-1])


def test_a_short_batch_uses_the_first_slots_or_those_that_are_named(client):
    envs = client.make_vec(GRID, 4)
    before = parents(envs)
    (observations, *_), children = envs.step_from(list(before[2:]), [0, 2])
    assert (len(observations), len(children)) == (2, 2)
    assert envs.snapshot() == children + before[2:]
    _, one_for_all = envs.step_from(before[0], [0, 1, 2])
    _, named = envs.step_from(before[0], [1, 2], env_ids=[1, 3])
    assert named == one_for_all[1:]
    assert envs.snapshot() == one_for_all + named[1]
    with pytest.raises(InvalidRequest, match="ascending"):
        envs.step_from(before[:2], [0, 0], env_ids=[3, 1])
    with pytest.raises(SnapshotError, match="wrong slot count"):
        envs.step_from(before + before, [0] * 4)


@pytest.mark.parametrize("env_id", [GRID, "saved/Locked-v0", "gymwire/GoRight-v0"])
@pytest.mark.parametrize("actions", [[0, 0, 0, 99], [0, 0, 0], [0, 0, 0, "left"]])
@pytest.mark.parametrize("servers", ["client", "both"])
def test_a_refused_action_changes_nothing(request, servers, env_id, actions):
    envs = request.getfixturevalue(servers).make_vec(env_id, 4)
    earlier = parents(envs)
    play(envs, 3)
    before = envs.snapshot()
    with pytest.raises(InvalidRequest):
        envs.step_from(earlier, actions)
    assert envs.snapshot() == before


@pytest.mark.parametrize("env_id", [GRID, "gymwire/GoRight-v0"])
def test_a_finished_state_takes_the_pools_autoreset(client, env_id):
    envs = client.make_vec(env_id, 2, max_episode_steps=2)
    finished = parents(envs)
    (_, rewards, _, truncated, _), _ = envs.step_from(finished, [0, 0])
    assert not rewards.any()
    assert not truncated.any()
    strict = client.make_vec(env_id, 2, max_episode_steps=2, autoreset_mode="Disabled")
    before = parents(strict, steps=1)
    with pytest.raises(InvalidRequest, match="slot 1: the episode is over"):
        strict.step_from([before[1], finished[0]], [0, 0])
    assert strict.snapshot() == before


def test_an_action_is_checked_against_the_space_of_its_own_state(client):
    env = client.make("search/Narrowing-v0")
    env.reset(seed=0)
    wide = env.snapshot(keep="server")
    _, narrow = env.step_from(wide, 0)
    _, moved = env.step_from(wide, 3)
    with pytest.raises(InvalidRequest, match="outside"):
        env.step_from(narrow, 3)
    assert env.snapshot() == moved
    assert env.action_space.n == 4
    env.step_from(narrow, 2)
    assert env.action_space.n == 3


def test_parallel_games(client):
    games, plain = (client.make_parallel_vec("mpe/simple_spread-v4", 3) for _ in range(2))
    states = parents(games)[::-1]
    actions = {agent: [1, 2, 3] for agent in games.possible_agents}
    with pytest.raises(InvalidRequest, match="agent_1"):
        games.step_from(states, {"agent_0": [1, 2, 3]})
    assert games.snapshot() == states[::-1]
    results, children = games.step_from(states, actions)
    plain.restore(states)
    assert frozen(results) == frozen(plain.step(actions))
    assert children == plain.snapshot()


@pytest.mark.parametrize(("action", "cause"), [(0, "ArithmeticError"), (1, "exit")])
def test_a_slot_that_raises_or_crashes_fails_alone(action, cause):
    with start_server(workers=2) as server, gymwire.connect(server.address) as client:
        envs = client.make_vec(
            "search/FragileGrid-v0", 4, size=3, pool=gymwire.PoolOptions(snapshot_method="copy")
        )
        envs.reset(seed=0)
        root = envs.snapshot([0], "server")
        with pytest.raises(EnvError, match=cause) as raised:
            envs.step_from(root, [2, action, 3, 2])
        observations, *_, env_ids = raised.value.results
        assert (env_ids.tolist(), observations.tolist()) == ([0, 2, 3], [[1, 2], [1, 0], [1, 2]])
        (observations, *_), _ = envs.step_from(root, [3] * 4)
        assert observations.tolist() == [[1, 0]] * 4


@pytest.mark.parametrize("env_id", ["saved/Walk-v0", "search/WaitingGrid-v0"])
def test_the_slots_are_recovered_as_it_left_them(env_id):
    with start_server() as server, gymwire.connect(server.address) as client:
        envs = client.make_vec(env_id, 4)
        _, children = envs.step_from(parents(envs)[::-1], [0, 1, 2, 0])
        kill(server.workers())
        assert envs.snapshot() == children


def test_over_two_servers(both, client):
    spread, plain = both.make_vec(GRID, 6), client.make_vec(GRID, 6)
    states, actions = parents(spread)[::-1], [0, 1, 2, 3, 0, 1]
    results, children = spread.step_from(states, actions)
    expected, same_children = plain.step_from(states, actions)
    assert frozen(results) == frozen(expected)
    assert children == same_children


def test_with_asyncio(server):
    async def search():
        async with await gymwire.aio.make_vec(GRID, 4, address=server.address) as envs:
            await envs.reset(seed=0)
            _, children = await envs.step_from(await envs.snapshot([0], "server"), [0, 1, 2, 3])
            _, grandchildren = await envs.step_from(children, [2, 3, 0, 1])
            return len(set(grandchildren))

    assert asyncio.run(search()) == 2


def test_snapshots_take_lists_and_masks_and_join(client):
    envs = client.make_vec("CartPole-v1", 4)
    states = parents(envs)
    a, b, c, d = states
    assert len({a, b, c, d}) == 4
    assert states[[3, -4, 3]] == states[np.array([3, 0, 3])] == d + a + d
    assert states[np.array([False, True, True, False])] == states[1:3] == Snapshot.join([b, c])
    assert (states + Snapshot.from_bytes(b.to_bytes()))[[4, 0]] == b + a
    for index, problem in [([4], "no slot 4"), ([True], "one bool for each"), ([False] * 4, "at least one")]:
        with pytest.raises(IndexError, match=problem):
            states[index]
    for index in ([0.5], "a", [[0]]):
        with pytest.raises(TypeError, match="a list of numbers"):
            states[index]
