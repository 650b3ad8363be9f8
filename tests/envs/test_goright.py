import collections
import functools

import gymnasium
import numpy as np
import pytest

from gymwire_envs import DoubleGoRight, GoRight
from tests.envs.support import optimal_values

EXACT = {"noise": False, "show_previous_status": True}
NEXT_STATUS = {0: {0: 5, 5: 0, 10: 5}, 5: {0: 10, 5: 10, 10: 10}, 10: {0: 0, 5: 5, 10: 0}}
CORRIDORS = {
    "single": GoRight,
    "ten lights": functools.partial(GoRight, 10),
    "described": functools.partial(DoubleGoRight, "described"),
    "reference": functools.partial(DoubleGoRight, "reference"),
}
every_corridor = pytest.mark.parametrize("make", CORRIDORS.values(), ids=CORRIDORS)


class Reference:
    """The three rule sets, spelled out case by case."""

    def __init__(self, rules, num_lights, previous, status):
        self.rules, self.previous, self.status = rules, previous, status
        self.low, self.high = {"single": (0, 10), "reference": (0, 20), "described": (1, 21)}[rules]
        self.prizes = {10: 3} if rules == "single" else {10: 3, 20: 6}
        self.position, self.lights, self.unlit_arrivals = self.low, [0] * num_lights, 0

    def step(self, action):
        self.previous, self.status = self.status, NEXT_STATUS[self.previous][self.status]
        if action == 1 and all(self.lights):
            return self.prizes[self.position]
        before, lights = self.position, self.lights
        self.position = max(self.low, min(self.high, before + (1 if action else -1)))
        self.lights = [0] * len(lights)
        arrived = self.position in self.prizes and self.position != before
        if arrived and self.status == 10 and (self.position > before or self.rules == "described"):
            self.lights = [1] * len(lights)
        elif arrived and self.rules == "described":
            self.lights[self.unlit_arrivals % 2] = 1
            self.unlit_arrivals += 1
        elif self.position in self.prizes and not arrived:
            self.lights = [0 if any(lights) else 1, *lights[:-1]]
        return -1 if action else 0


@pytest.mark.parametrize(
    ("rules", "num_lights"),
    [("single", 1), ("single", 2), ("single", 10), ("described", 2), ("reference", 2)],
)
def test_matches_the_reference(rules, num_lights):
    env = GoRight(num_lights, **EXACT) if rules == "single" else DoubleGoRight(rules, **EXACT)
    rng, rewards = np.random.default_rng(0), set()
    for seed in range(20):
        observation, _ = env.reset(seed=seed)
        reference = Reference(rules, num_lights, observation[-1], observation[1])
        for action in (rng.random(250) < (0.65 if seed % 2 else 0.9)).astype(int):
            assert observation.tolist() == [
                reference.position,
                reference.status,
                *reference.lights,
                reference.previous,
            ]
            assert observation.tolist() == [env.position, env.status, *env.lights, env.previous_status]
            observation, reward, terminated, _, _ = env.step(action)
            assert (reward, terminated) == (reference.step(action), False)
            rewards.add(reward)
    assert rewards == {0, -1, *reference.prizes.values()}


@pytest.mark.parametrize(
    ("name", "kwargs", "discount", "expected"),
    [
        ("GoRight", {}, 0.9, 3.423089),
        ("GoRight10", {}, 0.9, 3.423089),
        ("DoubleGoRight", {}, 0.9, 4.767025),
        ("DoubleGoRight", {}, 0.99, 470.091920),
        ("DoubleGoRight", {"rules": "reference"}, 0.9, 3.423089),
        ("DoubleGoRight", {"rules": "reference"}, 0.99, 464.400946),
    ],
)
def test_optimal_returns(name, kwargs, discount, expected):
    env = gymnasium.make(f"gymwire/{name}-v0", **kwargs).unwrapped
    values = optimal_values(env.P, discount)
    assert env.initial_state_distrib @ values == pytest.approx(expected, abs=1e-6)


@every_corridor
def test_the_table_gives_the_real_step_from_every_state(make):
    env = make(**EXACT)
    env.reset(seed=0)
    meanings = env.states
    assert list(env.P) == list(range(len(meanings)))
    for state, moves in env.P.items():
        assert list(moves) == [0, 1]
        for action, results in moves.items():
            env.state = state
            observation, reward, terminated, _, _ = env.step(action)
            assert results == [(1.0, env.state, reward, terminated)]
            assert tuple(observation) == exact_observation(meanings[env.state])


@every_corridor
def test_resets_start_in_the_states_that_the_distribution_names(make):
    env, starts = make(), []
    for seed in range(900):
        env.reset(seed=seed)
        starts.append(env.state)
    shares = np.bincount(starts, minlength=len(env.P)) / len(starts)
    np.testing.assert_array_equal(shares > 0, env.initial_state_distrib > 0)
    np.testing.assert_allclose(shares, env.initial_state_distrib, atol=0.04)


def exact_observation(meaning):
    """What a state looks like with the previous status and without noise."""
    return meaning["position"], meaning["status"], *meaning["lights"], meaning["previous_status"]


def look_alikes(env):
    """The groups of states that an episode can reach, and that look the same with the previous status."""
    reached = np.flatnonzero(env.initial_state_distrib).tolist()
    for state in reached:
        for ((_, after, _, _),) in env.P[state].values():
            if after not in reached:
                reached.append(after)
    groups, meanings = collections.defaultdict(list), env.states
    for state in reached:
        groups[exact_observation(meanings[state])].append(state)
    return [group for group in groups.values() if len(group) > 1]


@pytest.mark.parametrize("name", ["single", "ten lights", "reference"])
def test_the_previous_status_reveals_the_whole_state(name):
    assert look_alikes(CORRIDORS[name]()) == []


def test_the_described_rules_also_hide_the_next_light_which_changes_no_reward():
    env = DoubleGoRight("described")
    meanings, values, surprises = env.states, optimal_values(env.P, 0.9), set()
    for first, second in look_alikes(env):
        assert {meanings[first]["next_light"], meanings[second]["next_light"]} == {0, 1}
        assert values[first] == values[second]
        for action in (0, 1):
            ((_, one, reward, _),), ((_, other, other_reward, _),) = (
                env.P[first][action],
                env.P[second][action],
            )
            assert reward == other_reward
            one, other = meanings[one], meanings[other]
            assert all(one[name] == other[name] for name in ("position", "status", "previous_status"))
            if one["lights"] != other["lights"]:
                assert sorted([one["lights"], other["lights"]]) == [[0, 1], [1, 0]]
                surprises.add((meanings[first]["position"], one["position"]))
    # The same observation and action lead to different observations just on arriving at a prize.
    assert surprises == {(9, 10), (11, 10), (19, 20), (21, 20)}


@pytest.mark.parametrize(
    ("rules", "origin", "lights", "reward"),
    [("described", 11, [1, 1], 3), ("described", 21, [1, 1], 6), ("reference", 11, [0, 0], -1)],
)
def test_entering_a_prize_from_the_right(rules, origin, lights, reward):
    env = DoubleGoRight(rules)
    env.reset()
    env.position, env.previous_status = origin, 5
    env.step(0)
    assert (env.position, env.status, env.lights) == (origin - 1, 10, lights)
    assert env.step(1)[1] == reward


def test_unlit_arrivals_alternate_across_prizes_and_start_again_each_episode():
    env = DoubleGoRight()
    for _ in range(2):
        env.reset()
        shown = []
        for origin, action in ((9, 1), (21, 0), (19, 1)):
            env.position, env.previous_status = origin, 0
            env.step(action)
            shown.append(env.lights)
        assert shown == [[1, 0], [0, 1], [1, 0]]


def test_offsets_are_uniform_and_last_an_episode():
    noisy, exact = (
        gymnasium.make_vec("gymwire/GoRight-v0", 2000, show_previous_status=True, noise=noise)
        for noise in (True, False)
    )
    starts = exact.reset(seed=0)[0]
    offsets = noisy.reset(seed=0)[0] - starts
    spreads = np.array([0.25, 1.25, 0.25, 0.25, 1.25])
    quantiles = np.quantile(offsets / spreads, [0, 0.25, 0.5, 0.75, 1], axis=0).T
    np.testing.assert_allclose(quantiles, [[-1, -0.5, 0, 0.5, 1]] * 5, atol=0.07)
    np.testing.assert_allclose(offsets[:, 4], offsets[:, 1], atol=1e-5)
    np.testing.assert_allclose(np.corrcoef(offsets[:, :4].T), np.eye(4), atol=0.08)
    assert min(collections.Counter(map(tuple, starts)).values()) > 2000 / 9 - 50
    for _ in range(15):
        right = np.ones(2000, int)
        np.testing.assert_allclose(noisy.step(right)[0] - exact.step(right)[0], offsets, atol=1e-5)
    assert np.abs(noisy.reset()[0] - exact.reset()[0] - offsets).mean() > 0.1


@pytest.mark.parametrize(("name", "size"), [("GoRight", 4), ("GoRight10", 12), ("DoubleGoRight", 4)])
def test_registered_sizes(name, size):
    env = gymnasium.make(f"gymwire/{name}-v0")
    assert (env.observation_space.shape, env.spec.max_episode_steps) == ((size,), 500)


@pytest.mark.parametrize(("shown", "status"), [(False, "5"), (True, "5 (previous 10)")])
def test_the_screen_shows_the_observation_without_its_noise(shown, status):
    env = GoRight(render_mode="ansi", show_previous_status=shown)
    env.reset()
    env.position, env.status, env.previous_status, env.lights = 10, 5, 10, [0, 1]
    assert env.render().endswith(f"position  10\nstatus    {status}\nlights    0 1\n")


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("position", 11),
        ("status", 3),
        ("previous_status", "0"),
        ("lights", [1, 1]),
        ("lights", [2]),
        ("state", -1),
        ("state", 126),
    ],
)
def test_attributes_refuse_impossible_values(name, value):
    with pytest.raises(ValueError, match=name):
        setattr(GoRight(), name, value)
