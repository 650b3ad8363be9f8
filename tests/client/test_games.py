import mpe2  # noqa: F401
import numpy as np
import pettingzoo
import pytest
from pettingzoo.test import api_test, parallel_api_test, parallel_seed_test, seed_test

import gymwire
import gymwire_envs
from tests.support.envs import Comings
from tests.support.equality import assert_same

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
MPE = ["mpe/simple_spread-v4", "mpe/simple_speaker_listener-v4"]
BUTTERFLY = [
    pytest.param(f"butterfly/{name}", marks=pytest.mark.slow)
    for name in ("pistonball-v6", "knights_archers_zombies-v11")
]
TURN_BASED = ["classic/connect_four-v3", "classic/chess-v6", "gymwire/SignalingTurns-v0", *MPE, *BUTTERFLY]
PARALLEL = ["gymwire/Signaling-v0", *MPE, *BUTTERFLY]


def seed_spaces(game):
    for index, agent in enumerate(game.possible_agents):
        game.action_space(agent).seed(index)


@pytest.mark.parametrize("env_id", TURN_BASED)
def test_turn_based_games_equal_local_ones(client, env_id):
    remote, local = client.make_aec(env_id), pettingzoo.make("aec", env_id)
    assert isinstance(remote, pettingzoo.AECEnv)
    assert remote.possible_agents == local.possible_agents
    seed_spaces(local)
    for seed in (0, None):
        remote.reset(seed=seed)
        local.reset(seed=seed)
        for ours, agent in zip(remote.agent_iter(200), local.agent_iter(200), strict=True):
            observation, _, terminated, truncated, _ = last = local.last()
            assert_same((ours, remote.agents, remote.last()), (agent, local.agents, last))
            for table in ("rewards", "terminations", "truncations", "infos"):
                assert_same(getattr(remote, table), getattr(local, table), table)
            mask = [observation["action_mask"]] if isinstance(observation, dict) else []
            action = None if terminated or truncated else local.action_space(agent).sample(*mask)
            remote.step(action)
            local.step(action)


@pytest.mark.parametrize("env_id", [*PARALLEL, "test/Comings-v0"])
def test_parallel_games_equal_local_ones(client, env_id):
    remote, local = client.make_parallel(env_id), pettingzoo.make("parallel", env_id)
    assert isinstance(remote, pettingzoo.ParallelEnv)
    seed_spaces(local)
    for seed in (0, None):
        assert_same(remote.reset(seed=seed), local.reset(seed=seed))
        while local.agents:
            actions = {agent: local.action_space(agent).sample() for agent in local.agents}
            assert_same(remote.step(actions), local.step(actions))
            assert remote.agents == local.agents
        if hasattr(local, "state_space"):
            assert remote.state_space == local.state_space
            assert_same(remote.state(), local.state())


@pytest.mark.parametrize("env_id", TURN_BASED)
def test_pettingzoos_turn_based_checks(client, env_id):
    api_test(client.make_aec(env_id), num_cycles=30)
    seed_test(lambda: client.make_aec(env_id), num_cycles=30)


@pytest.mark.parametrize("env_id", PARALLEL)
def test_pettingzoos_parallel_checks(client, env_id):
    parallel_api_test(client.make_parallel(env_id), num_cycles=30)
    parallel_seed_test(lambda: client.make_parallel(env_id), num_cycles=30)


def test_a_turn_costs_one_request(client):
    game = client.make_aec("classic/connect_four-v3", render_mode="rgb_array")
    local = pettingzoo.make("aec", "classic/connect_four-v3", render_mode="rgb_array")
    game.reset()
    local.reset()
    part = game._inner._pool.parts[0]
    before = part._numbering._sequence
    for agent in game.agent_iter(5):
        assert_same(game.observe(agent), game.last()[0])
        game.step(0)
        local.step(0)
    assert part._numbering._sequence - before == 5
    assert_same(game.observe("player_0"), local.observe("player_0"))
    assert_same(game.render(), local.render())
    with pytest.raises(NotImplementedError):
        client.make_parallel("test/Comings-v0").state()


def test_agents_that_no_roster_lists(client):
    game = client.make_parallel("test/Comings-v0", roster=False)
    assert not hasattr(game, "possible_agents")
    game.reset(seed=1)
    game.step(dict.fromkeys(game.agents, 0))
    assert game.agents == [0, ("late", 1), "steady"]
    assert game.action_space(("late", 1)) is game.action_space(("late", 1))
    assert game.action_space(("late", 1)).n == 11
    with pytest.raises(gymwire.InvalidRequest, match="possible_agents"):
        client.make_parallel_vec("test/Comings-v0", 2, roster=False)


@pytest.mark.parametrize("mode", ["NextStep", "SameStep", "Disabled"])
@pytest.mark.parametrize(
    ("env_id", "arguments"),
    [
        ("test/Comings-v0", {}),
        ("gymwire/Signaling-v0", {"vocab": 3, "hidden": "random"}),
        (MPE[1], {"max_cycles": 4}),
    ],
)
def test_a_pool_of_games_equals_single_games(client, env_id, arguments, mode):
    pool = client.make_parallel_vec(
        env_id, 3, autoreset_mode=mode, pool=gymwire.PoolOptions(shards=2), **arguments
    )
    games = [pettingzoo.make("parallel", env_id, **arguments) for _ in range(3)]

    def check(batches, rows):
        for slot, row in rows.items():
            for agent in pool.possible_agents:
                assert np.array_equal(
                    batches[agent][slot], row.get(agent, np.zeros_like(batches[agent][slot]))
                )

    check(pool.reset(seed=4)[0], {slot: game.reset(seed=4 + slot)[0] for slot, game in enumerate(games)})
    for _ in range(16):
        assert {a: m.tolist() for a, m in pool.alive.items()} == {
            a: [a in g.agents for g in games] for a in pool.possible_agents
        }
        actions = {agent: pool.action_space(agent).sample() for agent in pool.possible_agents}
        *tables, infos = pool.step(actions)
        for slot, game in enumerate(games):
            own = (
                list(game.step({a: actions[a][slot] for a in game.agents})[:4])
                if game.agents
                else [game.reset()[0], {}, {}, {}]
            )
            if mode == "SameStep" and not game.agents:
                assert all(
                    np.array_equal(infos[agent]["final_obs"][slot], final) for agent, final in own[0].items()
                )
                own[0] = game.reset()[0]
            for table, row in zip(tables, own, strict=True):
                check(table, {slot: row})
        if mode == "Disabled" and (over := np.array([not game.agents for game in games])).any():
            check(
                pool.reset(options={"reset_mask": over})[0],
                {slot: games[slot].reset()[0] for slot in np.flatnonzero(over)},
            )


def test_the_message_layout_and_views_of_a_remote_game(client):
    game, local = client.make_parallel("gymwire/Signaling-v0", vocab=3), gymwire_envs.Signaling(vocab=3)
    for agent in local.possible_agents:
        for question in ("message_vocab", "message_obs_size", "task_sizes"):
            assert getattr(game, question)(agent) == getattr(local, question)(agent)
    assert game.delivery == local.delivery
    joint = gymwire_envs.JointEnv(game)
    joint.reset()
    game.set_hidden(2)
    assert game.hidden == 2
    assert list(joint.step([[1], [2]])[1]) == [1.0, 1.0]
    assert game.received == 1


@pytest.mark.parametrize(
    ("actions", "cause"),
    [
        ({"speaker": [0]}, "listener"),
        ({"speaker": [0], "listener": [0], "spy": [0]}, "spy"),
        ({"speaker": [2], "listener": [0]}, "speaker"),
        ({"speaker": [0], "listener": [0, 1]}, "listener"),
    ],
)
@pytest.mark.parametrize("many", [False, True])
def test_bad_actions_name_the_agent_and_change_nothing(client, actions, cause, many):
    game = (
        client.make_parallel_vec("gymwire/Signaling-v0", 1)
        if many
        else client.make_parallel("gymwire/Signaling-v0")
    )
    game.reset()

    def step(own):
        return game.step({agent: [action] if many else action for agent, action in own.items()})

    with pytest.raises(gymwire.InvalidRequest, match=cause):
        step(actions)
    assert step({"speaker": [0], "listener": [0]})[1]["listener"] == 1


def test_a_missing_agent_in_one_game_moves_no_game(client):
    pool = client.make_parallel_vec("test/Comings-v0", 2, pool=gymwire.PoolOptions(shards=2))
    pool.reset(seed=0)
    actions = {agent: np.zeros(2, int) for agent in Comings.LIVES if agent != ("late", 1)}
    pool.step(actions)
    with pytest.raises(gymwire.InvalidRequest, match=r"late.*slot 1"):
        pool.step(actions)
    assert pool.get_attr("time") == (1, 2)


@pytest.mark.parametrize("action", [7, None, 1.5])
def test_a_bad_move_names_the_agent(client, action):
    game = client.make_aec("classic/connect_four-v3")
    game.reset()
    with pytest.raises(gymwire.InvalidRequest, match="player_0"):
        game.step(action)
    game.step(0)
    assert game.last()[0]["observation"].sum() == 1


def test_a_turn_based_view_follows_a_call(client):
    game = client.make_aec("gymwire/SignalingTurns-v0", vocab=3, hidden=0)
    game.reset()
    game.set_hidden(2)
    assert game.last()[0].tolist() == [0, 0, 1]
