import collections

import gymnasium
import numpy as np
import pytest

from gymwire_envs import DoubleGoRight, GoRight
from gymwire_envs.batch import make_batch

EXACT = {"noise": False, "show_previous_status": True}
NEXT_STATUS = {0: {0: 5, 5: 0, 10: 5}, 5: {0: 10, 5: 10, 10: 10}, 10: {0: 0, 5: 5, 10: 0}}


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
    def batch_of(slots):
        return make_batch(f"gymwire/{name}-v0", slots, autoreset_mode=None, noise=False, seed=0, **kwargs)

    fresh = batch_of(200)
    fresh.reset_slots(None, None, None)
    starts = np.unique(fresh.get_state(None)["situation"])
    count = fresh.fields["situation"].high + 1
    every, outcomes = batch_of(count), []
    for action in (0, 1):
        every.set_state(None, every.get_state(None) | {"situation": np.arange(count)})
        rewards = every.step_slots(None, np.full(count, action))[1]
        outcomes.append((rewards, every.get_state(None)["situation"]))
    values = np.zeros(count)
    for _ in range(2500):
        values = np.maximum(*(rewards + discount * values[after] for rewards, after in outcomes))
    assert len(starts) == 9
    assert values[starts].mean() == pytest.approx(expected, abs=1e-6)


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
    [("position", 11), ("status", 3), ("previous_status", "0"), ("lights", [1, 1]), ("lights", [2])],
)
def test_attributes_refuse_impossible_values(name, value):
    with pytest.raises(ValueError, match=name):
        setattr(GoRight(), name, value)
