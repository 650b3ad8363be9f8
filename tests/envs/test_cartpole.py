import gymnasium
import numpy as np
import pytest

from gymwire_envs import FlickeringCartPole, MaskedCartPole
from tests.envs.support import assert_identical, play


def beside_plain_cartpole(env):
    plain = gymnasium.make("CartPole-v1")
    pairs = list(
        zip([env.reset(seed=2), *play(env, 600)], [plain.reset(seed=2), *play(plain, 600)], strict=True)
    )
    for ours, theirs in pairs:
        assert_identical(ours[1:], theirs[1:])
    return [(ours[0], theirs[0]) for ours, theirs in pairs]


def test_masked_shows_position_and_angle():
    for ours, theirs in beside_plain_cartpole(MaskedCartPole()):
        assert_identical(ours, theirs[[0, 2]])


@pytest.mark.parametrize("probability", [0, 0.5, 1])
def test_flickering_blanks_whole_observations_and_leaves_the_physics_alone(probability):
    pairs = beside_plain_cartpole(FlickeringCartPole(probability))
    for ours, theirs in pairs:
        assert_identical(ours, theirs if ours.any() else np.zeros(4, np.float32))
    blank = np.mean([not ours.any() for ours, _ in pairs])
    assert blank == pytest.approx(probability, abs=0.06 if probability == 0.5 else 0)


def test_the_first_observation_flickers_too():
    env = FlickeringCartPole()
    assert 70 < sum(not env.reset(seed=seed)[0].any() for seed in range(200)) < 130


@pytest.mark.parametrize("name", ["Masked", "Flickering"])
def test_the_limits_are_those_of_cartpole_v1(name):
    ours, theirs = gymnasium.spec(f"gymwire/{name}CartPole-v0"), gymnasium.spec("CartPole-v1")
    assert (ours.max_episode_steps, ours.reward_threshold) == (
        theirs.max_episode_steps,
        theirs.reward_threshold,
    )
