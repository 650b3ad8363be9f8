import itertools

import numpy as np
import pettingzoo
import pytest
from gymnasium.spaces import MultiDiscrete
from gymnasium.vector import AutoresetMode
from pettingzoo.test import api_test, parallel_api_test, parallel_seed_test, seed_test

from gymwire_envs import Signaling, SignalingSolo, SignalingTurns
from gymwire_envs.batch import make_batch
from tests.envs.support import assert_identical, is_plain

AGENTS = ["speaker", "listener"]


def views(vocab, hidden, received):
    return {"speaker": np.eye(vocab, dtype=np.float32)[hidden], "listener": np.array([received], np.float32)}


def both(value):
    return dict.fromkeys(AGENTS, value)


@pytest.mark.filterwarnings("ignore::UserWarning:pettingzoo.test.api_test")
@pytest.mark.parametrize("vocab", [1, 2, 5])
def test_passes_the_checkers(vocab):
    def parallel():
        return pettingzoo.make("parallel", "gymwire/Signaling-v0", vocab=vocab, hidden="random")

    def turns():
        return pettingzoo.make("aec", "gymwire/SignalingTurns-v0", vocab=vocab)

    parallel_api_test(parallel())
    parallel_seed_test(parallel, 20)
    api_test(turns())
    seed_test(turns, 20)


@pytest.mark.parametrize(("hidden", "token", "guess"), list(itertools.product(range(3), repeat=3))[::2])
def test_every_view_matches_the_rules(hidden, token, guess):
    reward = float(guess == hidden)
    game = Signaling(3, hidden)
    assert_identical(game.reset(), (views(3, hidden, -1), both({})))
    assert_identical(
        game.step({"speaker": [token], "listener": np.array([guess])}),
        (views(3, hidden, token), both(reward), both(True), both(False), both({})),
    )
    assert (game.agents, game.received) == ([], token)
    assert game.state() in game.state_space

    turns, seen = SignalingTurns(3, hidden), []
    turns.reset()
    for agent, action in zip(turns.agent_iter(), [[token], [guess], None, None], strict=True):
        seen.append((agent, *turns.last()[:3]))
        turns.step(action)
    speaker, listener = views(3, hidden, token).items()
    assert_identical(
        seen,
        [
            (*speaker, 0.0, False),
            (*listener, 0.0, False),
            (*speaker, reward, True),
            (*listener, reward, True),
        ],
    )

    solo = SignalingSolo(3, hidden)
    assert_identical(solo.reset(), (speaker[1], {}))
    assert_identical(solo.step(guess), (speaker[1], reward, True, False, {}))
    assert solo.received == guess


@pytest.mark.parametrize("make", [Signaling, SignalingTurns])
def test_the_layout(make):
    game = make(4)
    assert [game.task_sizes(agent) for agent in AGENTS] == [[], [4]]
    assert [game.message_vocab(agent) for agent in AGENTS] == [[4], []]
    assert [game.message_obs_size(agent) for agent in AGENTS] == [0, 1]
    assert [game.action_space(agent) for agent in AGENTS] == [MultiDiscrete([4])] * 2
    assert (game.delivery, game.recipients("speaker")) == ("broadcast", ["listener"])


def test_a_chosen_hidden_token_lasts_across_resets():
    game = Signaling(4)
    game.reset(options={"hidden": 2})
    game.step({"speaker": [1], "listener": [1]})
    game.set_hidden(3)
    assert (game.hidden, game.received) == (3, -1)
    assert_identical(game.reset()[0], views(4, 3, -1))
    with pytest.raises(ValueError, match="hidden"):
        game.set_hidden(4)


def test_a_random_hidden_token_is_uniform_unless_an_option_sets_it():
    game, drawn = SignalingTurns(4, seed=0), []
    for _ in range(800):
        game.reset()
        drawn.append(game.hidden)
    np.testing.assert_allclose(np.bincount(drawn), 200, atol=40)
    for hidden in range(4):
        game.reset(options={"hidden": hidden})
        assert game.hidden == hidden


def test_set_hidden_hands_the_turn_back_to_the_speaker():
    game = SignalingTurns()
    game.reset()
    game.step([1])
    game.hidden = 0
    assert (game.agent_selection, game.received) == ("speaker", -1)


@pytest.mark.parametrize(
    ("actions", "message"),
    [
        ({"speaker": [0]}, "'listener' has no action"),
        ({"speaker": [0], "listener": [0], "spy": [0]}, "unknown agent 'spy'"),
        ({"speaker": [2], "listener": [0]}, r"token of agent 'speaker'.*got \[2\]"),
        ({"speaker": [0], "listener": [-1]}, r"guess of agent 'listener'.*got \[-1\]"),
        ({"speaker": 0, "listener": [0]}, "'speaker' must be a vector"),
        ({"speaker": [0], "listener": [0.5]}, "'listener' must be a vector"),
        ([[0], [0]], "dict by agent"),
    ],
)
def test_bad_actions_name_the_agent_and_change_nothing(actions, message):
    game = Signaling()
    game.reset()
    before = game.clone_state()
    with pytest.raises(ValueError, match=message):
        game.step(actions)
    assert game.clone_state() == before


def test_a_finished_game_takes_no_actions():
    game = Signaling()
    game.reset()
    game.step(both([0]))
    assert game.step({}) == ({}, {}, {}, {}, {})
    with pytest.raises(ValueError, match="call reset"):
        game.step(both([0]))


def test_turns_can_be_saved_refused_and_restored_at_every_point():
    def seen(game):
        names = ["agents", "agent_selection", "rewards", "terminations", "truncations", "infos"]
        return [getattr(game, name) for name in names], game.last() if game.agents else None

    game = SignalingTurns(9, seed=1)
    game.reset()
    for action in ([4], [game.hidden], None, None):
        state, twin = game.clone_state(), SignalingTurns(9)
        with pytest.raises(ValueError, match=game.agent_selection):
            game.step([9])
        assert is_plain(state) and game.clone_state() == state
        with pytest.raises(ValueError, match="retired"):
            twin.restore_state(state | {"retired": 3})
        twin.restore_state(state)
        assert_identical(seen(twin), seen(game))
        for each in (game, twin):
            each.step(action)
        assert_identical(seen(twin), seen(game))
    for each in (game, twin):
        each.reset()
    assert twin.clone_state() == game.clone_state()


@pytest.mark.parametrize("mode", AutoresetMode)
def test_a_batch_of_games_equals_single_games(mode):
    batch = make_batch("gymwire/Signaling-v0", 4, autoreset_mode=mode, vocab=3, hidden="random", seed=8)
    games, rng = [Signaling(3, "random", seed=8 + slot) for slot in range(4)], np.random.default_rng(0)
    batch.reset_slots(None, None, None)
    for game in games:
        game.reset()
    assert batch.agents == AGENTS
    for _ in range(30):
        slots = rng.permutation(4)[: rng.integers(1, 5)]
        actions = {agent: rng.integers(3, size=(len(slots), 1)) for agent in AGENTS}
        batch.check_actions(slots, actions)
        *results, infos = batch.step_slots(slots, actions)
        for row, game in enumerate(games[slot] for slot in slots):
            if game.agents:
                *expected, _ = game.step({agent: actions[agent][row] for agent in AGENTS})
            else:
                expected = [game.reset()[0], both(0), both(False), both(False)]
            if mode is AutoresetMode.SAME_STEP:
                assert_identical({agent: infos[agent]["final_obs"][row] for agent in AGENTS}, expected[0])
                expected[0] = game.reset()[0]
            for (got, wanted), agent in itertools.product(zip(results, expected, strict=True), AGENTS):
                np.testing.assert_array_equal(got[agent][row], wanted[agent])
            if mode is AutoresetMode.DISABLED:
                game.reset()
        if mode is AutoresetMode.DISABLED:
            batch.reset_slots(slots, None, None)
        assert [batch.view(slot).agents for slot in range(4)] == [game.agents for game in games]
