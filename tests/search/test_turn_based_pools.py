import numpy as np
import pettingzoo
import pytest

import gymwire
from gymwire import InvalidRequest
from gymwire.wire.batches import merge_batches
from tests.snapshots.support import draw, frozen

GAME = "classic/tictactoe-v3"


def move_in(game, rng):
    observation, _, terminated, truncated, _ = game.last()
    return (
        None if terminated or truncated else draw(game.action_space(game.agent_selection), rng, observation)
    )


def assert_rows_equal(games, results, local_games):
    observations, rewards, terminated, truncated, _ = results
    for row, local in enumerate(local_games):
        assert games.agent_selection[row] == (local.agent_selection if local.agents else None)
        assert [agent for agent in games.possible_agents if games.alive[agent][row]] == local.agents
        if not local.agents:
            assert terminated[row]
            continue
        seen, *outcome, _ = local.last()
        assert frozen({key: observations[key][row] for key in seen}) == frozen(seen)
        assert [rewards[row], terminated[row], truncated[row]] == outcome
        assert {agent: games.rewards[agent][row] for agent in local.agents} == local.rewards
        assert {agent: games.terminations[agent][row] for agent in local.agents} == local.terminations


@pytest.mark.parametrize("env_id", [GAME, "classic/connect_four-v3", "classic/leduc_holdem-v4"])
@pytest.mark.parametrize("servers", ["client", "both"])
def test_the_games_equal_local_ones(request, servers, env_id):
    games, rng = request.getfixturevalue(servers).make_aec_vec(env_id, 4), np.random.default_rng(0)
    local_games, ended = [pettingzoo.make("aec", env_id) for _ in range(4)], 0
    games.reset(seed=10)
    for row, local in enumerate(local_games):
        local.reset(seed=10 + row)
    for _ in range(40):
        moves = [move_in(local, rng) for local in local_games]
        for local, move in zip(local_games, moves, strict=True):
            local.step(move)
        assert_rows_equal(games, games.step(moves), local_games)
        for row, local in enumerate(local_games):
            if not local.agents:
                ended += 1
                local.reset(seed=ended)
                observations, _ = games.reset(seed=[ended], env_ids=[row])
                assert np.array_equal(observations["observation"][0], local.last()[0]["observation"])
    assert ended >= 4


@pytest.mark.parametrize("servers", ["client", "both"])
def test_a_move_that_is_refused_changes_no_game(request, servers):
    games = request.getfixturevalue(servers).make_aec_vec(GAME, 4)
    games.reset(seed=0)
    root = games.snapshot([0], "server")
    games.step([0, 1, 2, 3])
    before = games.snapshot()
    for moves in ([4, 4, 4, None], [4, 4, 4, 9], [4] * 5, 4):
        with pytest.raises(InvalidRequest):
            games.step_from(root, moves)
        with pytest.raises(InvalidRequest):
            games.step(moves)
        assert games.snapshot() == before
        assert set(games.agent_selection) == {"player_2"}


def test_a_search_of_all_moves_finds_the_known_number_of_positions(client):
    games = client.make_aec_vec(GAME, 64)
    observations, _ = games.reset(seed=0)
    level, counts = {games.snapshot([0], "server"): observations["action_mask"][0]}, []
    for _ in range(3):
        edges = [(state, move) for state, mask in level.items() for move in np.flatnonzero(mask)]
        level = {}
        for start in range(0, len(edges), 64):
            (observations, *_), children = games.step_from(*zip(*edges[start : start + 64], strict=True))
            level |= zip(children, observations["action_mask"], strict=True)
        counts.append(len(level))
    assert counts == [9, 72, 252]


def test_states_pass_between_a_pool_and_one_game(client):
    game, games = client.make_aec(GAME), client.make_aec_vec(GAME, 2)
    game.reset(seed=0)
    _, children = games.step_from(game.snapshot(), [4, 0])
    game.step(4)
    assert game.snapshot() == children[0]
    games.send([1], env_ids=[1])
    assert games.recv()[-1].tolist() == [1]
    assert games.agent_selection.tolist() == ["player_2", "player_1"]


def test_agents_with_different_spaces_give_a_tuple(client):
    games = client.make_aec_vec("search/uneven-v0", 2)
    assert games.reset()[0] == ("at0", "at0")
    root = games.snapshot([0])
    _, children = games.step_from(root, [1])
    (observations, *_), _ = games.step_from([children, root], [4, 0])
    assert observations == ("at5", 0)
    with pytest.raises(InvalidRequest, match="'caller' in slot 1"):
        games.step_from([children, root], [4, 4])


def test_shards_merge_into_one_batch_for_other_clients(client, monkeypatch):
    games = client.make_aec_vec(GAME, 4)
    games.reset(seed=0)
    read = games._inner._read

    def read_merged(batches):
        results = gymwire.v1.environments_pb2.Results(batches=batches)
        assert len(results.batches) == 2
        merge_batches(results)
        assert frozen(read(list(results.batches))) == frozen(read(batches))
        return read(list(results.batches))

    monkeypatch.setattr(games._inner, "_read", read_merged)
    games.step([0, 1, 2, 3])
    assert games.agent_selection.tolist() == ["player_2"] * 4
