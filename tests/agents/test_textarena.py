"""TextArena's games, served by id."""

import pytest

import gymwire
from tests.agents.local_runs import remote_game, remote_solo_game, textarena_game
from tests.support.equality import assert_same

pytestmark = pytest.mark.agents

# The second 4 is an invalid move, after which the same player is still in turn.
NOUGHTS = ["[4]", "[0]", "[4]", "[2]", "I take [1]", "[6]"]


@pytest.mark.parametrize(
    ("name", "players", "moves"),
    [
        ("TicTacToe-v0", 2, NOUGHTS),
        ("TicTacToe-v0-raw", 2, NOUGHTS),
        ("LiarsDice-v0-small", 3, ["[Bid: 1, 2]", "[Bid: 2, 3]", "[Call]"] * 20),
    ],
)
def test_a_game_equals_its_local_run_and_so_do_forks_and_restores(deployed, name, players, moves):
    import textarena

    local = textarena.make(name)
    turns, outcome = textarena_game(local, players, 3, moves)
    second_game = textarena_game(local, players, None, moves)
    assert outcome is not None

    def assert_goes_on(game):
        assert_same(remote_game(game, moves[2:]), (turns[2:], (dict(sorted(outcome[0].items())), outcome[1])))
        assert game.agents == []
        game.reset()
        assert remote_game(game, moves) == second_game

    game = deployed.make_aec(f"textarena/{name}", num_players=players)
    assert game.possible_agents == list(range(players))
    game.reset(seed=3)
    assert_same(remote_game(game, moves[:2])[0], turns[:2])
    snapshot, fork = game.snapshot(), game.fork()
    assert snapshot.describe()["method"] == "copy"
    assert_goes_on(fork)
    assert_goes_on(game)
    game.restore(snapshot)
    assert_goes_on(game)


def test_a_game_for_one_equals_its_local_run_and_so_does_a_fork(deployed):
    import textarena

    moves = ["up", "[left]", "[down]", "[right]"] * 100
    turns, outcome = textarena_game(textarena.make("2048-v0-ultra-easy"), 1, 3, moves)
    assert outcome is not None
    with deployed.make("textarena/2048-v0-ultra-easy") as env:
        observation, _ = env.reset(seed=3)
        assert_same(remote_solo_game(env, observation, moves[:4])[0], turns[:4])
        with env.fork() as fork:
            assert_same(remote_solo_game(fork, turns[4][1], moves[4:]), (turns[4:], outcome))
        assert_same(remote_solo_game(env, turns[4][1], moves[4:]), (turns[4:], outcome))


@pytest.mark.usefixtures("_quiet")
def test_one_game_does_not_cost_another_its_snapshots():
    """Othello names its players itself, and TicTacToe leaves that to a default argument, which it changes."""
    with gymwire.serve(workers=1) as server, gymwire.connect(server.address) as client:
        othello, noughts = (client.make_aec(f"textarena/{name}-v0") for name in ("Othello", "TicTacToe"))
        othello.reset(seed=0)
        noughts.reset(seed=0)
        assert othello.fork().last() == othello.last()


def test_a_reset_option_sets_the_number_of_players(deployed):
    import textarena

    moves = ["[Bid: 1, 2]", "[Bid: 2, 2]", "[Bid: 3, 2]", "[Bid: 4, 2]", "[Call]"]
    game = deployed.make_aec("textarena/LiarsDice-v0-small")
    game.reset(seed=1, options={"num_players": 4})
    assert game.agents == [0, 1, 2, 3]
    assert remote_game(game, moves) == textarena_game(textarena.make("LiarsDice-v0-small"), 4, 1, moves)
    assert deployed.make_aec("textarena/ThreePlayerTicTacToe-v0").possible_agents == [0, 1, 2]
    with pytest.raises(gymwire.GymwireError, match="num_players must be"):
        deployed.make_aec("textarena/LiarsDice-v0-small", num_players=10**9)


def test_looking_again_uses_nothing_up_and_attributes_are_the_games(deployed):
    game = deployed.make_aec("textarena/TicTacToe-v0-raw")
    game.reset(seed=0)
    first = game.observe(0)
    assert first[0][2] == "PROMPT" and game.observe(1) == []
    game.step("[4]")
    assert game.observe(0) == first
    assert game.get_attr("state.game_state")["board"][1][1] == "O"
    game.set_attr("state.error_allowance", 0)
    game.step("[4]")
    assert game.rewards == {0: 1, 1: -1}


@pytest.mark.parametrize(("clear_transcript", "prompts"), [(False, 2), (True, 1)])
def test_the_transcript_outlives_a_reset_unless_it_is_cleared(deployed, clear_transcript, prompts):
    with deployed.make("textarena/GuessTheNumber-v0", clear_transcript=clear_transcript) as env:
        first, _ = env.reset(seed=0)
        assert env.reset(seed=0)[0] == first * prompts


def test_each_id_has_its_kind(deployed):
    listing = deployed.list_environments("textarena/")
    assert listing["textarena/Sudoku-v0"] != listing["textarena/Chess-v0"]
    assert "textarena/Taboo-v0-city.country" in listing
    with pytest.raises(gymwire.InvalidRequest, match="make_aec"):
        deployed.make("textarena/Chess-v0")


def test_a_game_that_calls_a_model_needs_a_preset(deployed):
    for env_id in ("textarena/Debate-v0", "textarena/Debate"):
        with pytest.raises(gymwire.Denied, match="paid model"):
            deployed.make_aec(env_id)
