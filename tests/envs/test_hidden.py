"""A rendering must not give away what the observation hides."""

import numpy as np
import pytest

from gymwire_envs import DoubleGoRight, FlickeringCartPole, GoRight, MaskedCartPole, SignalingSolo, TMaze

pytestmark = pytest.mark.parametrize("mode", ["ansi", "rgb_array"])


def count_different(frames):
    return len({np.asarray(frame).tobytes() for frame in frames})


@pytest.mark.parametrize("shown", [False, True])
@pytest.mark.parametrize(
    ("make", "argument"),
    [(GoRight, 2), (GoRight, 10), (DoubleGoRight, "described"), (DoubleGoRight, "reference")],
)
def test_goright_shows_the_previous_status_only_on_request(mode, make, argument, shown):
    env = make(argument, show_previous_status=shown, render_mode=mode)
    env.reset(seed=0)
    frames = []
    # These differ in the previous status and, under the described rules, in the next light.
    for state, meaning in enumerate(env.states):
        if (meaning["position"], meaning["status"]) == (9, 5):
            env.state = state
            frames.append(env.render())
    assert len(frames) == (6 if argument == "described" else 3)
    assert count_different(frames) == (3 if shown else 1)


def test_the_tmaze_shows_its_cue_only_at_the_start(mode):
    env, counts = TMaze(3, render_mode=mode), []
    env.reset(seed=0)
    for _ in range(4):
        frames = []
        for cue in (1, -1):
            env.cue = cue
            frames.append(env.render())
        counts.append(count_different(frames))
        env.step(0)
    assert counts == [2, 1, 1, 1]


def frames_of_cartpole(env, *physics):
    env.reset(seed=0)
    frames = []
    for values in physics:
        env.restore_state(env.clone_state() | {"physics": values})
        frames.append(env.render())
    return frames


def test_the_masked_cartpole_shows_no_velocity(mode):
    env = MaskedCartPole(render_mode=mode)
    assert count_different(frames_of_cartpole(env, [0.5, 2, 0.1, -3], [0.5, -2, 0.1, 3])) == 1
    assert count_different(frames_of_cartpole(env, [0.5, 2, 0.1, -3], [0.5, 2, -0.1, -3])) == 2


@pytest.mark.parametrize(("probability", "expected"), [(1, 1), (0, 2)])
def test_a_blank_observation_has_a_blank_rendering(mode, probability, expected):
    env = FlickeringCartPole(probability, render_mode=mode)
    assert count_different(frames_of_cartpole(env, [1, 2, 0.1, -3], [-1, -2, -0.1, 3])) == expected


def test_the_solo_signaling_game_does_not_show_the_next_episodes_token(mode):
    env, frames, next_tokens = SignalingSolo(4, "random", render_mode=mode), [], set()
    for seed in range(6):
        env.reset(seed=seed, options={"hidden": 2})
        frames.append(env.render())
        env.reset()
        next_tokens.add(env.hidden)
    assert len(next_tokens) > 1 and count_different(frames) == 1
