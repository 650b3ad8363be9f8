"""A rollout gives what restore and step calls would."""

import gymnasium
import numpy as np
import pytest

import gymwire
from tests.snapshots.envs import BY_METHOD
from tests.snapshots.support import play, started
from tests.support.equality import assert_same

WALK = BY_METHOD["copy"]
NAMES = [*BY_METHOD.values(), "saved/Dice-v0", "gymwire/GoRight-v0", "gymwire/FlickeringCartPole-v0"]


def stepped(env, start, actions, seed=None):
    env.restore(start, seed=seed)
    results = []
    for action in actions:
        results.append(env.step(action))
        if results[-1][2] or results[-1][3]:
            break
    return results


def assert_row(result, row, expected):
    length, horizon = len(expected), result.rewards.shape[1]
    assert result.lengths[row] == length
    for part, array in enumerate((result.rewards, result.terminated, result.truncated), 1):
        assert array[row].tolist() == [step[part] for step in expected] + [0] * (horizon - length)


@pytest.mark.parametrize("seeds", [None, 5, [9, None, 0, 9, 2]])
@pytest.mark.parametrize("name", NAMES)
@pytest.mark.slow
def test_each_sequence_equals_its_steps(client, name, seeds):
    actions = np.random.default_rng(0).integers(2, size=(5, 12))
    with started(client.make(name, max_episode_steps=13)) as env, env.fork() as control:
        start = env.snapshot(keep="server")
        plain = env.rollout(start, actions, seeds=seeds)
        full = env.rollout(start, actions, seeds=seeds, observations=True, infos=True, end_states=True)
        assert play(env, 3) == play(control, 3)
        assert (plain.observations, plain.infos, plain.end_states, plain.actions) == (None,) * 4
        assert plain.rewards.shape == (5, 12)
        for row, seed in enumerate(range(5, 10) if seeds == 5 else seeds or [None] * 5):
            expected = stepped(control, start, actions[row], seed)
            assert_row(plain, row, expected)
            assert_row(full, row, expected)
            assert np.array_equal(full.observations[row, : len(expected)], [step[0] for step in expected])
            assert not full.observations[row, len(expected) :].any()
            assert_same(full.infos[row], [step[4] for step in expected])
            assert_same(env.restore(full.end_states[row])[0], expected[-1][0])
            assert play(env, 2, over=True) == play(control, 2, over=True)


@pytest.mark.parametrize("name", [WALK, BY_METHOD["replay"], "gymwire/GoRight-v0"])
def test_each_sequence_may_have_its_own_start_and_length(client, name):
    plans = [[1, 0, 1], [], [0] * 5]
    with started(client.make_vec(name, 3)) as envs, client.make(name) as env:
        starts = envs.snapshot()
        for given in (starts, [starts[2], starts[0], starts[0]]):
            result = envs.rollout(given, plans, observations=True)
            assert result.rewards.shape == result.observations.shape[:2] == (3, 5)
            for row, plan in enumerate(plans):
                assert_row(result, row, stepped(env, given[row], plan))


@pytest.mark.parametrize("name", [WALK, "gymwire/GoRight-v0"])
def test_a_finished_episode_has_no_steps_whatever_the_autoreset_mode(client, name):
    with started(client.make_vec(name, 2, max_episode_steps=4, autoreset_mode="SameStep"), 1) as envs:
        first = envs.rollout(envs.snapshot(), np.ones((2, 9), np.int64), end_states=True)
        assert first.lengths.tolist() == [3, 3]
        assert envs.rollout(first.end_states, np.ones((2, 9), np.int64)).lengths.tolist() == [0, 0]


def test_continuous_actions_arrive_as_they_were_given(client):
    actions = np.random.default_rng(0).normal(size=(3, 6, 1)) * 3
    with started(client.make("Pendulum-v1")) as env:
        start = env.snapshot()
        result = env.rollout(start, actions)
        for row in range(3):
            assert_row(result, row, stepped(env, start, actions[row]))


def test_observations_that_share_a_buffer_or_have_parts_are_kept(client):
    with started(client.make("test/Moody-v0"), 0) as env:
        start = env.snapshot()
        seen, expected = env.rollout(start, [[0] * 3], observations=True), stepped(env, start, [0] * 3)
        assert np.array_equal(seen.observations[0], np.float32([step[0] for step in expected]))
    with started(client.make("Blackjack-v1"), 0) as env:
        start = env.snapshot()
        seen = env.rollout(start, [[0, 0], [1, 0]], observations=True).observations
        assert tuple(part[1, 0] for part in seen) == stepped(env, start, [1])[0][0]


@pytest.mark.parametrize("name", ["CartPole-v1", "gymwire/GoRight-v0", "gymwire/SignalingSolo-v0"])
def test_random_moves_are_repeatable_and_reported(client, name):
    with started(client.make(name, max_episode_steps=30), 0) as env:
        start = env.snapshot()
        result = env.rollout(start, count=6, policy_seed=1)
        assert_same(env.rollout(start, count=6, policy_seed=1).actions, result.actions)
        assert repr(env.rollout(start, count=6, policy_seed=2).actions) != repr(result.actions)
        assert (result.terminated | result.truncated).sum(axis=1).tolist() == [1] * 6
        for row in range(6):
            assert_row(result, row, stepped(env, start, result.actions[row]))
        assert env.rollout(start, count=2, max_steps=1).lengths.tolist() == [1, 1]


@pytest.mark.parametrize(
    "name", ["classic/tictactoe-v3", "classic/leduc_holdem-v4", "gymwire/SignalingTurns-v0"]
)
def test_random_legal_moves_finish_a_game_of_turns(client, name):
    with started(client.make_aec(name), 0) as game:
        start = game.snapshot()
        result = game.rollout(start, count=6, policy_seed=0)
        assert result.agents == game.possible_agents
        assert_same(game.rollout(start, result.actions).rewards, result.rewards)
        for row, moves in enumerate(result.actions):
            game.restore(start)
            for time, move in enumerate(moves):
                observation = game.last()[0]
                assert not isinstance(observation, dict) or observation["action_mask"][move]
                game.step(move)
                assert result.rewards[row, time].tolist() == [game.rewards[agent] for agent in result.agents]
            assert all(game.terminations[agent] or game.truncations[agent] for agent in game.agents)
            assert result.lengths[row] == len(moves)


@pytest.mark.parametrize("name", ["mpe/simple_spread-v4", "gymwire/Signaling-v0", "test/Comings-v0"])
def test_a_parallel_game_rolls_out(client, name):
    with started(client.make_parallel(name), 0) as game:
        start = game.snapshot()
        result = game.rollout(start, count=3, policy_seed=0, observations=True)
        assert_same(game.rollout(start, result.actions).rewards, result.rewards)
        for row, moves in enumerate(result.actions):
            game.restore(start)
            for time, move in enumerate(moves):
                observations, rewards, *_ = game.step(move)
                assert_same(result.observations[row][time], observations)
                assert result.rewards[row, time].tolist() == [rewards.get(a, 0) for a in result.agents]
            assert not game.agents


def test_padding_after_the_end_of_an_episode_is_never_read(client):
    with started(client.make(WALK, length=2), 0) as env:
        assert env.rollout(env.snapshot(), np.array([[1, 1, -1]])).lengths.tolist() == [2]


@pytest.mark.parametrize(
    ("arguments", "error", "cause"),
    [
        ({"actions": np.array([[0, 0], [0, 7]])}, gymwire.InvalidRequest, "sequence 1, step 1"),
        ({"actions": [[0], [0.5]]}, gymwire.InvalidRequest, "sequence 1, step 0"),
        ({"actions": [0, 1]}, gymwire.InvalidRequest, "list of actions"),
        ({"actions": np.zeros(3)}, gymwire.InvalidRequest, r"actions\[K\]\[H\]"),
        ({"actions": []}, gymwire.InvalidRequest, "at least one sequence"),
        ({"count": 0}, gymwire.InvalidRequest, "count"),
        ({"actions": [[0], [0]], "seeds": [1]}, gymwire.InvalidRequest, "expected 2 seeds"),
        ({"actions": [[0]], "seeds": -1}, gymwire.InvalidRequest, "seed"),
        ({"count": 1, "policy_seed": "one"}, gymwire.InvalidRequest, "policy_seed"),
        ({"count": 101, "max_steps": 100}, gymwire.AtCapacity, "max_rollout_steps"),
    ],
)
def test_a_bad_request_is_refused_and_the_next_one_works(tight, arguments, error, cause):
    with started(tight.make(WALK)) as env:
        start = env.snapshot()
        with pytest.raises(error, match=cause):
            env.rollout(start, **arguments)
        assert_row(env.rollout(start, [[1, 2]]), 0, stepped(env, start, [1, 2]))


def test_starts_that_do_not_fit_or_that_raise_are_reported(client):
    with client.make(WALK) as env:
        with pytest.raises(gymwire.InvalidRequest, match="needs a reset"):
            env.rollout(env.snapshot(), [[0]])
        good = started(env).snapshot()
        with pytest.raises(gymwire.SnapshotError, match="wrong slot count"):
            env.rollout([good, good], [[0]] * 3)
        env.set_attr("stride", 13)
        with pytest.raises(gymwire.EnvError, match="unlucky") as caught:
            env.rollout([good, good, env.snapshot()], [[0]] * 3)
        assert caught.value.slot == 2
        assert env.rollout(good, [[0]] * 3).lengths.tolist() == [1] * 3


def test_text_counts_towards_the_limit_on_observations(tight):
    text = gymnasium.spaces.Text(5000, min_length=5000)
    env = tight.make("test/Echo-v0", observation_space=text)
    env.reset(seed=0)
    with pytest.raises(gymwire.AtCapacity, match="max_tensor_bytes"):
        env.rollout(env.snapshot(), [[0] * 250], observations=True)
