"""What the built-ins offer beyond steps is the same through a server."""

import asyncio
import pickle

import gymnasium
import numpy as np
import pettingzoo
import pytest

import gymwire
from tests.envs import talkers  # noqa: F401
from tests.envs.support import optimal_values
from tests.support.servers import ServerProcess

CORRIDORS = [
    ("gymwire/GoRight-v0", {}, 3.423089),
    ("gymwire/GoRight10-v0", {}, 3.423089),
    ("gymwire/DoubleGoRight-v0", {}, 4.767025),
    ("gymwire/DoubleGoRight-v0", {"rules": "reference"}, 3.423089),
]
PARALLEL_GAMES = ["gymwire/Signaling-v0", "talkers/Whispers-v0"]


@pytest.fixture(scope="module")
def server():
    with ServerProcess(workers=2, imports="tests.envs.talkers") as process:
        yield process


@pytest.mark.parametrize(("env_id", "kwargs", "optimum"), CORRIDORS)
def test_a_plan_from_the_remote_table_earns_the_optimal_return(client, env_id, kwargs, optimum):
    env, local = client.make(env_id, **kwargs), gymnasium.make(env_id, **kwargs).unwrapped
    table, starts = env.P, np.flatnonzero(env.initial_state_distrib)
    assert (table, env.states) == (local.P, local.states)
    values = optimal_values(table, 0.9)
    policy = [
        np.argmax([reward + 0.9 * values[after] for ((_, after, reward, _),) in moves.values()])
        for moves in table.values()
    ]

    pool = client.make_vec(env_id, len(starts), **kwargs)
    pool.reset(seed=0)
    pool.set_attr("state", starts.tolist())
    assert pool.get_attr("P") == (table,) * len(starts)
    returns = np.zeros(len(starts))
    for step in range(180):
        returns += 0.9**step * pool.step([policy[state] for state in pool.get_attr("state")])[1]
    assert returns.mean() == pytest.approx(optimum, abs=1e-6)


@pytest.mark.parametrize("env_id", ["gymwire/DoubleGoRight-v0", "gymwire/GridMaze-v0"])
def test_the_remote_state_follows_the_table_and_can_be_set(client, env_id):
    env = client.make(env_id)
    env.reset(seed=0)
    table, start = env.P, env.state
    for action in (1, 0, 1, 1):
        before = env.state
        _, reward, terminated, _, _ = env.step(action)
        assert table[before][action] == [(1.0, env.state, reward, terminated)]
    env.state = start + 1
    assert env.state == start + 1


def test_a_server_logs_the_warning_about_a_bounce_reward(client, server):
    client.make("gymwire/GridMaze-v0", maze="S b G\nb = bounce -5").reset()
    assert "on line 2: the reward -5 of this bounce cell has no effect" in server.log()


@pytest.mark.parametrize("env_id", PARALLEL_GAMES)
def test_a_remote_delivery_reaches_the_same_agents(client, env_id):
    local = pettingzoo.make("parallel", env_id)
    game, pool = client.make_parallel(env_id), client.make_parallel_vec(env_id, 2)
    for delivery in (game.delivery, pool.delivery, pickle.loads(pickle.dumps(game.delivery))):
        assert delivery == local.delivery and repr(delivery) == repr(local.delivery)
        for sender in local.possible_agents:
            for receiver in local.possible_agents:
                assert delivery.reaches(sender, receiver) == local.delivery.reaches(sender, receiver)
        with pytest.raises(ValueError, match="unknown agent 'spy'"):
            delivery.reaches(sender, "spy")
    sent = game.get_attr("delivery")
    assert sent == local.delivery and type(sent) in (str, list)


def test_a_delivery_travels_in_an_info_as_a_plain_list(client):
    infos = client.make_parallel("talkers/Whispers-v0").reset()[1]
    assert infos["a"] == {"delivery": ["b"]} and type(infos["a"]["delivery"]) is list
    infos = client.make_parallel_vec("talkers/Whispers-v0", 2).reset()[1]
    assert infos["a"]["delivery"].tolist() == [["b"], ["b"]]


@pytest.mark.parametrize("env_id", PARALLEL_GAMES)
def test_active_agents_of_parallel_games(client, env_id):
    local, game = pettingzoo.make("parallel", env_id), client.make_parallel(env_id)
    pool = client.make_parallel_vec(env_id, 2, autoreset_mode="Disabled")
    assert (game.active_agents, pool.active_agents) == ([], [[], []])
    for env in (local, game, pool):
        env.reset(seed=0)
    assert local.active_agents == local.possible_agents
    while local.agents:
        assert [game.active_agents] * 2 == pool.active_agents == [local.active_agents] * 2
        actions = {agent: [0] for agent in local.agents}
        pool.step({agent: np.zeros((2, 1), int) for agent in actions})
        local.step(actions)
        game.step(actions)
    pool.reset(env_ids=[1])
    assert (game.active_agents, pool.active_agents) == ([], [[], local.possible_agents])


def test_active_agents_of_turn_based_games(client, server):
    env_id = "gymwire/SignalingTurns-v0"

    async def play():
        local = pettingzoo.make("aec", env_id)
        game, pool = client.make_aec(env_id), client.make_aec_vec(env_id, 2)
        async with await gymwire.aio.make_aec(env_id, address=server.address) as awaited:
            await awaited.reset(seed=0)
            for env in (local, game, pool):
                env.reset(seed=0)
            for action in ([0], [0], None, None):
                await awaited.step(action)
                pool.step([action, action])
                local.step(action)
                game.step(action)
                assert game.active_agents == awaited.active_agents == local.active_agents
                assert pool.active_agents == [local.active_agents] * 2

    asyncio.run(play())


def test_a_seat_sees_only_its_own_active_agents(client):
    game = client.make_parallel("talkers/Whispers-v0")
    game.reset()
    seat = client.attach(game.open_seat(["a", "c"]))
    client.attach(game.open_seat("b"))
    seat.reset()
    assert (seat.active_agents, game.active_agents) == (["a", "c"], ["a", "b", "c"])


def test_a_remote_environments_own_active_agents_are_read_and_set(client):
    game = client.make_parallel("talkers/Whispers-v0")
    game.reset()
    game.active_agents = ["c"]
    assert game.active_agents == game.get_attr("active_agents") == ["c"]
