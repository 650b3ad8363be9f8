"""The next steps after a restore equal those after the snapshot, in every family of environments."""

from functools import partial

import gymnasium as gym
import pettingzoo
import pytest
from gymnasium import wrappers

from gymwire_server.snapshot_methods import StateError, versions
from tests.server.snapshot_methods.support import (
    frozen,
    in_another_process,
    mismatches,
    obstacle,
    play,
    record,
    restored,
    started,
)
from tests.support.versions import TAXI


def factory(name, **options):
    kind, _, game = name.rpartition(":")
    return partial(pettingzoo.make, kind, game, **options) if kind else partial(gym.make, game, **options)


def normalised(name):
    env = wrappers.NormalizeReward(wrappers.NormalizeObservation(gym.make(name, max_episode_steps=30)))
    env = wrappers.TransformReward(wrappers.RescaleAction(env, -1.0, 1.0), lambda reward: 2 * reward)
    return wrappers.FrameStackObservation(wrappers.DelayObservation(env, 2), 3)


def preprocessed(name):
    env = gym.make(name, frameskip=1, max_episode_steps=160)
    return wrappers.FrameStackObservation(wrappers.AtariPreprocessing(env), 4)


def cases(names, **options):
    return {name: factory(name, **options) for name in names}


def registered(package, suffix=""):
    specs = gym.registry.items()
    return [name for name, spec in specs if package in str(spec.entry_point) and name.endswith(suffix)]


QUICK = {
    **cases(["CartPole-v1", TAXI, "Blackjack-v1", "Ant-v5", "Humanoid-v5"], max_episode_steps=20),
    **cases(["MiniGrid-Dynamic-Obstacles-6x6-v0", "aec:classic/tictactoe-v3", "aec:classic/texas_holdem-v4"]),
    **cases(["aec:mpe/simple_tag-v4", "parallel:mpe/simple_spread-v4"], max_cycles=5),
    "normalised Pendulum": partial(normalised, "Pendulum-v1"),
    "preprocessed Pong": partial(preprocessed, "ALE/Pong-v5"),
    "native CartPole": partial(gym.make_vec, "CartPole-v1", 3, "vector_entry_point"),
    "synchronous Hopper": partial(gym.make_vec, "Hopper-v5", 2, "sync"),
}
GAMES = "Breakout Pong Qbert Seaquest MsPacman MontezumaRevenge Riverraid Pitfall2 MiniatureGolf Atlantis2"
MINIGRID = "DoorKey-8x8 Fetch-8x8-N3 KeyCorridorS3R2 MultiRoom-N4-S5 LavaCrossingS9N1"
BROAD = {
    "classic control and toy text": cases(registered("classic_control") + registered("toy_text")),
    "MuJoCo": {
        **cases(registered("envs.mujoco", "-v5"), max_episode_steps=90),
        "normalised Ant": partial(normalised, "Ant-v5"),
    },
    "Atari": {
        **cases([f"ALE/{game}-v5" for game in GAMES.split()], max_episode_steps=120),
        "preprocessed Breakout": partial(preprocessed, "ALE/Breakout-v5"),
    },
    "MiniGrid": cases([f"MiniGrid-{task}-v0" for task in MINIGRID.split()] + ["BabyAI-GoToLocal-v0"]),
    "board and card games": cases(
        f"aec:{name}"
        for name in pettingzoo.aec_registry
        if name.startswith("classic") and "hanabi" not in name
    ),
    "MPE": cases(
        f"{kind}:mpe/{name}"
        for kind in ("aec", "parallel")
        for name in ("simple_spread-v4", "simple_crypto-v3", "simple_world_comm-v3", "collect_treasure-v1")
    ),
}


def failures_elsewhere(factories, lead, steps):
    recorded = {name: (build, *record(build, lead, steps)) for name, build in factories.items()}
    found = in_another_process(lambda: {name: mismatches(*case, steps) for name, case in recorded.items()})
    return {name: points for name, points in found.items() if points}


@pytest.mark.slow
def test_each_family_restores_exactly_in_another_process():
    assert failures_elsewhere(QUICK, lead=45, steps=25) == {}


@pytest.mark.slow
@pytest.mark.parametrize("family", BROAD)
def test_two_hundred_steps_follow_exactly_in_another_process(family):
    assert failures_elsewhere(BROAD[family], lead=200, steps=200) == {}


@pytest.mark.parametrize("name", ["CartPole-v1", "Ant-v5", "aec:classic/leduc_holdem-v4"])
def test_capturing_and_staging_change_nothing(name):
    method, env = started(factory(name))
    _, untouched = started(factory(name))
    earlier = method.capture(env)
    play(env, 1), play(untouched, 1)
    method.capture(env)
    method.stage(env, earlier)
    assert frozen(env.reset()) == frozen(untouched.reset())
    assert play(env, 30) == play(untouched, 30)


@pytest.mark.parametrize("name", ["CartPole-v1", "Hopper-v5", "aec:classic/connect_four-v3"])
def test_a_snapshot_from_before_the_first_reset_demands_a_reset_again(name):
    method, env = started(factory(name))
    fresh = factory(name)()
    method.stage(env, method.capture(fresh))()
    with pytest.raises((gym.error.ResetNeeded, AssertionError)):
        env.step(0)
    assert frozen(env.reset(seed=3)) == frozen(fresh.reset(seed=3))
    assert play(env, 10) == play(fresh, 10)


@pytest.mark.parametrize(
    "name", ["CartPole-v1", "FrozenLake-v1", "aec:classic/rps-v2", "parallel:mpe/simple_spread-v4"]
)
def test_render_shows_the_restored_moment_whichever_side_has_drawn(name):
    drawing = factory(name, render_mode="rgb_array")
    method, source = started(drawing, steps=2)
    picture = frozen(source.render())
    target = restored(drawing, method, method.capture(source))
    assert frozen(target.render()) == picture

    play(target, 3)
    target.render()
    _, blind = started(factory(name), steps=2)
    method.stage(target, method.capture(blind))()
    assert frozen(target.render()) == picture
    assert restored(factory(name), method, method.capture(source)).render_mode is None


def test_a_render_mode_may_add_a_wrapper_on_one_side():
    method, source = started(factory("CartPole-v1"))
    target = restored(factory("CartPole-v1", render_mode="rgb_array_list"), method, method.capture(source))
    assert play(target, 2) == play(source, 2)
    assert len(target.render()) == 2


@pytest.mark.parametrize(
    ("build", "culprit"),
    [
        (factory("BipedalWalker-v3"), "it holds a Box2D.b2World in `world`"),
        (factory("LunarLander-v3"), "Box2D"),
        (factory("parallel:butterfly/pistonball-v6", n_pistons=4), "pymunk"),
        (factory("aec:classic/hanabi-v5"), "pyspiel"),
        (partial(gym.make_vec, "ALE/Pong-v5", 1, "vector_entry_point"), "ale_py"),
    ],
)
def test_a_native_handle_means_replay(build, culprit):
    method, env = started(build, steps=2)
    assert culprit in obstacle(env)
    with pytest.raises(StateError, match="cannot be copied"):
        method.capture(env)


def test_another_environment_or_wrapper_is_refused():
    method, source = started(factory("CartPole-v1"))
    for other in (gym.make("Acrobot-v1"), wrappers.NormalizeReward(gym.make("CartPole-v1"))):
        with pytest.raises(StateError, match="same environment, wrappers"):
            method.stage(other, method.capture(source))


def test_versions_name_the_simulator_and_the_package():
    assert versions(gym.make("CartPole-v1")) == {"gymnasium": gym.__version__}
    assert versions(gym.make("Ant-v5")).keys() == {"gymnasium", "mujoco"}
    assert versions(gym.make("LunarLander-v3")).keys() == {"gymnasium", "box2d"}


def test_a_plain_environment_loads_no_simulator():
    def loaded():
        import sys

        import gymnasium

        from gymwire_server import snapshot_methods

        env = gymnasium.make("CartPole-v1")
        env.reset(seed=0)
        snapshot_methods.choose_method(env), snapshot_methods.reseed(env, 1), snapshot_methods.versions(env)
        return {"mujoco", "ale_py", "pygame", "Box2D", "grpc"} & sys.modules.keys()

    assert in_another_process(loaded) == set()
