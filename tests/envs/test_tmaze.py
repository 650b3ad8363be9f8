import gymnasium
import numpy as np
import pytest

from gymwire_envs import TMaze
from tests.envs.support import assert_identical


def reference_episode(length, cue, actions):
    """Observation, reward and termination of each step."""
    for moves in range(1, length + 1):
        yield [0, int(moves < length), int(moves == length)], 0.0, False
    yield [0, 0, 1], 1.0 if actions[length] == (0 if cue == 1 else 1) else -1.0, True


@pytest.mark.parametrize("length", [1, 2, 10])
def test_matches_the_reference(length):
    env = TMaze(length, seed=0)
    for actions in np.random.default_rng(0).integers(2, size=(30, length + 1)):
        observation, info = env.reset()
        assert (observation.tolist(), info) == ([env.cue, 1, 0], {})
        for moves, (expected, reward, terminated) in enumerate(reference_episode(length, env.cue, actions)):
            assert (env.position, env.at_junction) == (moves, moves == length)
            assert_identical(
                env.step(actions[moves]), (np.array(expected, np.float32), reward, terminated, False, {})
            )


def test_cues_depend_on_the_seed_alone():
    cues = []
    for action, steps in ((0, 3), (1, 3), (1, 0)):
        env = TMaze(2, seed=4)
        cues.append([])
        for _ in range(30):
            cues[-1].append(env.reset()[0][0])
            for _ in range(steps):
                env.step(action)
    assert cues[0] == cues[1] == cues[2]


def test_memory_always_wins_and_a_fixed_turn_wins_half():
    envs = gymnasium.make_vec("gymwire/TMaze-v0", 4000)
    for remembers, share in ((True, 1), (False, pytest.approx(0.5, abs=0.03))):
        cues = envs.reset(seed=0)[0][:, 0]
        for _ in range(11):
            rewards = envs.step(((cues < 0) & remembers).astype(int))[1]
        assert (rewards == 1).mean() == share


@pytest.mark.parametrize("mode", ["ansi", "rgb_array"])
def test_renderings_hide_the_cue_after_the_start(mode):
    env, screens = TMaze(30, render_mode=mode), {}
    env.reset()
    for position in (0, 15, 30):
        for cue in (1, -1):
            env.position, env.cue = position, cue
            screens[cue] = env.render()
        assert np.array_equal(screens[1], screens[-1]) == (position > 0)


def test_the_turn_pays_once():
    env = TMaze(1)
    env.reset()
    assert [env.step(env.correct_action)[1:3] for _ in range(3)] == [(0, False), (1, True), (0, True)]


@pytest.mark.parametrize(("name", "value"), [("cue", 0), ("position", 11), ("position", 1.5)])
def test_attributes_refuse_bad_values(name, value):
    with pytest.raises(ValueError, match=name):
        setattr(TMaze(), name, value)
