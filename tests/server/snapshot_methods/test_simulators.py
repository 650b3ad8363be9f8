"""What MuJoCo's and ALE's own state calls lose."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import zstandard

from gymwire_server.snapshot_methods import StateError, atari_memory, generator_digest, reseed
from tests.server.snapshot_methods.support import frozen, obstacle, play, restored, started

ant = partial(gym.make, "Ant-v5")


def test_mujoco_keeps_derived_quantities_and_contacts():
    method, source = started(ant, steps=15)
    data = source.unwrapped.data
    state = method.capture(source)
    copied = restored(ant, method, state).unwrapped.data
    assert method.name == "adapter"
    assert data.ncon > 0
    for name in ("xpos", "cfrc_ext", "qacc_warmstart", "efc_force", "time"):
        assert frozen(getattr(copied, name)) == frozen(getattr(data, name))
    assert frozen(copied.contact.dist) == frozen(data.contact.dist)
    assert len(zstandard.compress(state.opaque, 1)) < 40_000


def test_mujoco_carries_changes_to_the_model_and_undoes_them():
    method, source = started(ant)
    ordinary = method.capture(source)
    model = source.unwrapped.model
    model.body_mass[:] *= 2
    model.opt.gravity[2] = -3
    model.opt.timestep = 0.005
    model.vis.global_.fovy = 20
    state = method.capture(source)
    model.body_mass[:] /= 4
    target = restored(ant, method, state)
    model.body_mass[:] *= 4
    assert target.unwrapped.model.vis.global_.fovy == 20
    assert play(target, 20) == play(source, 20)

    method.stage(target, ordinary)()
    assert play(target, 20) == play(started(ant)[1], 20)


def test_a_staged_mujoco_state_outlasts_later_captures():
    method, source = started(ant)
    target = ant()
    commit = method.stage(target, method.capture(source))
    expected = play(source, 5)
    method.capture(source)
    commit()
    assert play(target, 5) == expected


def test_a_view_of_mujoco_memory_stays_live():
    method, source = started(ant)
    source.unwrapped.torso = source.unwrapped.data.body("torso").xpos
    target = restored(ant, method, method.capture(source))
    play(target, 3)
    assert np.shares_memory(target.unwrapped.torso, target.unwrapped.data.xpos)
    assert np.array_equal(target.unwrapped.torso, target.unwrapped.data.xpos[1])


def test_another_mujoco_model_is_refused():
    method, source = started(ant)
    with pytest.raises(StateError, match="another structure"):
        method.stage(ant(xml_file="humanoid.xml", frame_skip=1), method.capture(source))


@pytest.fixture(scope="module")
def breakout():
    """The method and two environments, so sticky that a lost action always shows."""
    build = partial(
        gym.make, "ALE/Breakout-v5", repeat_action_probability=0.9, continuous=True, render_mode="rgb_array"
    )
    method, source = started(build)
    return method, source, build()


def test_atari_restores_the_sticky_action_and_its_strength(breakout):
    method, source, target = breakout
    left, right = np.float32([0.7, np.pi, 0]), np.float32([1, 0, 0])
    for seed in range(6):
        ours, theirs = (left, right) if seed % 2 else (right, left)
        method.stage(target, method.capture(source))()
        for _ in range(6):
            source.step(ours), target.step(theirs)
        method.stage(target, method.capture(source))()
        assert play(target, 4, seed) == play(source, 4, seed)


def test_atari_shows_the_restored_screen_and_memory_at_once(breakout):
    method, source, target = breakout
    play(source, 10)
    state = method.capture(source)
    method.stage(target, state)()
    assert method.name == "adapter"
    assert np.array_equal(target.render(), source.render())
    assert np.array_equal(target.unwrapped.ale.getRAM(), source.unwrapped.ale.getRAM())
    assert len(zstandard.compress(state.opaque, 1)) < 20_000


def test_reseeding_reaches_the_emulator_and_nothing_else(breakout):
    method, source, target = breakout
    state = method.capture(source)

    def future(seed):
        method.stage(target, state)()
        reseed(target, seed)
        assert np.array_equal(target.render(), source.render())
        assert target.unwrapped.ale.cloneState() == source.unwrapped.ale.cloneState()
        return generator_digest(target), play(target, 30)

    first, again, other = future(1), future(1), future(2)
    assert first == again
    assert first[0] != other[0]
    assert first[1] != other[1]


@pytest.mark.parametrize(
    "game",
    [
        "Qbert",
        *(pytest.param(game, marks=pytest.mark.slow) for game in ("MiniatureGolf", "Hangman", "Pitfall2")),
    ],
)
def test_one_frame_after_a_restore_is_exact_at_any_frame(game):
    """Qbert stops in mid-frame and leaves old pixels standing; ALE saves the others only in part."""
    build = partial(gym.make, f"ALE/{game}-v5", frameskip=1)
    method, source = started(build)
    target = build()
    moments = [(method.capture(source), play(source, 1, seed), seed) for seed in range(400)]
    for state, future, seed in reversed(moments):
        method.stage(target, state)()
        assert play(target, 1, seed) == future


def test_another_rom_is_refused(breakout):
    method, source, _ = breakout
    with pytest.raises(StateError, match="another ROM"):
        method.stage(gym.make("ALE/Pong-v5"), method.capture(source))


@pytest.mark.parametrize(
    ("name", "value"), [("KNOWN_RELEASES", ("0.0",)), ("_CONSOLE", 48), ("_STELLA", 56), ("_RAM", 524448)]
)
def test_an_unknown_emulator_layout_means_replay(breakout, monkeypatch, name, value):
    monkeypatch.setattr(atari_memory, "_layout_confirmed", set())
    monkeypatch.setattr(atari_memory, name, value)
    assert "ale-py" in obstacle(breakout[1])


def test_atari_sound_means_replay():
    assert "sound" in obstacle(gym.make("ALE/Pong-v5", sound_obs=True))
