"""Gymnasium's wrappers, on the client, give over a remote environment what they give over a local one."""

import functools

import gymnasium
import numpy as np
import pytest
from gymnasium import wrappers
from gymnasium.wrappers import vector

from tests.support.equality import assert_same
from tests.support.versions import GYMNASIUM

pytestmark = pytest.mark.filterwarnings("ignore:overflow encountered in cast")

PENDULUM, CARTPOLE = "Pendulum-v1", "CartPole-v1"
DRAWN = {"render_mode": "rgb_array"}
PIXELS = {**DRAWN, "inner": [wrappers.AddRenderObservation]}

# Each case is an environment, its arguments, and the wrapper's arguments.
BOTH = {
    "ClipAction": (PENDULUM, {}, {}),
    "ClipReward": (PENDULUM, {}, {"min_reward": -2.0, "max_reward": 0.0}),
    "DtypeObservation": (PENDULUM, {}, {"dtype": np.float64}),
    "FilterObservation": ("Blackjack-v1", {}, {"filter_keys": [0, 2]}),
    "FlattenObservation": ("Blackjack-v1", {}, {}),
    "GrayscaleObservation": (CARTPOLE, PIXELS, {}),
    "NormalizeObservation": (PENDULUM, {}, {}),
    "NormalizeReward": (PENDULUM, {}, {}),
    "RecordEpisodeStatistics": (CARTPOLE, {}, {}),
    "RescaleAction": (PENDULUM, {}, {"min_action": np.float32(0), "max_action": np.float32(1)}),
    "RescaleObservation": (PENDULUM, {}, {"min_obs": np.float32(0), "max_obs": np.float32(1)}),
    "ReshapeObservation": (CARTPOLE, {}, {"shape": (2, 2)}),
    "ResizeObservation": (CARTPOLE, PIXELS, {"shape": (40, 60)}),
    "TransformReward": (PENDULUM, {}, {"func": np.tanh}),
}
SINGLE = BOTH | {
    "AddRenderObservation": (CARTPOLE, DRAWN, {}),
    "AddWhiteNoise": (CARTPOLE, DRAWN, {"probability_of_noise_per_pixel": 0.1}),
    "Autoreset": (CARTPOLE, {}, {}),
    "DelayObservation": (PENDULUM, {}, {"delay": 2}),
    "FrameStackObservation": (PENDULUM, {}, {"stack_size": 3}),
    "MaxAndSkipObservation": (PENDULUM, {}, {"skip": 2}),
    "ObstructView": (CARTPOLE, DRAWN, {"obstructed_pixels_ratio": 0.2, "obstruction_width": 50}),
    "OrderEnforcing": (CARTPOLE, {}, {}),
    "PassiveEnvChecker": (PENDULUM, {}, {}),
    "RenderCollection": (CARTPOLE, DRAWN, {}),
    "StickyAction": (PENDULUM, {}, {"repeat_action_probability": 0.5}),
    "TimeAwareObservation": (PENDULUM, {}, {}),
    "TimeLimit": (PENDULUM, {}, {"max_episode_steps": 3}),
    "TransformAction": (PENDULUM, {}, {"func": np.negative, "action_space": None}),
    "TransformObservation": (PENDULUM, {}, {"func": np.negative, "observation_space": None}),
}
if GYMNASIUM >= (1, 4):
    SINGLE |= {
        "DiscretizeAction": (PENDULUM, {}, {"bins": 5}),
        "DiscretizeObservation": (PENDULUM, {}, {"bins": 5}),
        "RepeatAction": (PENDULUM, {}, {"num_repeats": 2}),
    }
VECTOR = BOTH | {
    "DictInfoToList": ("FrozenLake-v1", {}, {}),
    "TransformAction": (PENDULUM, {}, {"func": np.negative}),
    "TransformObservation": (PENDULUM, {}, {"func": np.negative}),
    "VectorizeTransformAction": (PENDULUM, {}, {"wrapper": wrappers.ClipAction}),
    "VectorizeTransformObservation": (PENDULUM, {}, {"wrapper": wrappers.FlattenObservation}),
    "VectorizeTransformReward": (PENDULUM, {}, {"wrapper": wrappers.ClipReward, "min_reward": -2.0}),
}
# These draw from the environment's generator, which on the client is not the one that the server draws from.
RANDOM = {"AddWhiteNoise", "ObstructView", "StickyAction"}


def cases(table, names):
    """Those that draw every frame are slow."""
    slow = [name for name in names if "render_mode" in table[name][1]]
    return [pytest.param(name, marks=[pytest.mark.slow] * (name in slow)) for name in sorted(names)]


def make_pair(client, env_id, count=None, inner=(), **arguments):
    arguments = {"max_episode_steps": 5, **arguments}
    if count is None:
        local = functools.reduce(
            lambda env, wrapper: wrapper(env), inner, gymnasium.make(env_id, **arguments)
        )
        return client.make(env_id, wrappers=inner, **arguments), local
    local = gymnasium.make_vec(env_id, count, "sync", wrappers=inner, **arguments)
    return client.make_vec(env_id, count, wrappers=inner, **arguments), local


def play(env, steps=8):
    """All that an environment gives for a seed, less the clock."""
    env.action_space.seed(0)
    results = [env.reset(seed=0)]
    for _ in range(steps):
        *parts, info = env.step(env.action_space.sample())
        if "episode" in info:
            del info["episode"]["t"]
        results.append((*parts, info, env.render() if env.render_mode else None))
        if isinstance(env, gymnasium.Env) and not isinstance(env, wrappers.Autoreset) and any(parts[2:]):
            results.append(env.reset())
    env.close()
    return results


@pytest.mark.parametrize("name", cases(SINGLE, SINGLE.keys() - RANDOM))
def test_single(client, name):
    env_id, arguments, keywords = SINGLE[name]
    remote, local = (
        getattr(wrappers, name)(env, **keywords) for env in make_pair(client, env_id, **arguments)
    )
    assert (remote.observation_space, remote.action_space) == (local.observation_space, local.action_space)
    assert_same(play(remote), play(local))


@pytest.mark.parametrize("name", cases(SINGLE, RANDOM))
def test_a_random_wrapper_repeats_on_the_client_and_equals_local_on_the_server(client, name):
    env_id, arguments, keywords = SINGLE[name]
    wrapper, (remote, local) = getattr(wrappers, name), make_pair(client, env_id, **arguments)
    again = make_pair(client, env_id, **arguments)[0]
    assert_same(play(wrapper(remote, **keywords), 6), play(wrapper(again, **keywords), 6))
    on_server = client.make(env_id, max_episode_steps=5, wrappers=[(name, keywords)], **arguments)
    assert_same(play(on_server, 6), play(wrapper(local, **keywords), 6))


@pytest.mark.parametrize("name", cases(VECTOR, VECTOR))
def test_vector(client, name):
    env_id, arguments, keywords = VECTOR[name]
    remote, local = (
        getattr(vector, name)(envs, **keywords) for envs in make_pair(client, env_id, 3, **arguments)
    )
    assert (remote.observation_space, remote.action_space) == (local.observation_space, local.action_space)
    assert_same(play(remote), play(local))


@pytest.mark.parametrize("count", [None, 2] if GYMNASIUM >= (1, 3) else [None])
def test_record_video(client, tmp_path, count):
    from moviepy.video.io.VideoFileClip import VideoFileClip

    module = wrappers if count is None else vector
    videos = []
    for side, env in zip(("remote", "local"), make_pair(client, CARTPOLE, count, **DRAWN), strict=True):
        play(module.RecordVideo(env, str(tmp_path / side), episode_trigger=lambda episode: episode == 0), 6)
        (path,) = (tmp_path / side).glob("*.mp4")
        with VideoFileClip(str(path)) as clip:
            videos.append(list(clip.iter_frames()))
    assert len(videos[0]) >= 5
    assert not np.array_equal(videos[0][0], videos[0][4])
    assert_same(*videos)


@pytest.mark.parametrize(("module", "count"), [(wrappers, None), (vector, 2)], ids=["single", "vector"])
def test_human_rendering(client, module, count):
    import pygame

    screens = []
    for env in make_pair(client, CARTPOLE, count, **DRAWN):
        shown = module.HumanRendering(env)
        shown.reset(seed=0)
        screens.append(pygame.surfarray.array3d(pygame.display.get_surface()))
        shown.close()
    assert screens[0].std() > 0
    assert_same(*screens)


@pytest.mark.slow
def test_atari_preprocessing_runs_on_the_server(client):
    import ale_py

    gymnasium.register_envs(ale_py)
    remote = client.make("ALE/Pong-v5", frameskip=1, wrappers=["AtariPreprocessing"])
    assert_same(play(remote), play(wrappers.AtariPreprocessing(gymnasium.make("ALE/Pong-v5", frameskip=1))))


@pytest.mark.trainers
@pytest.mark.parametrize(("module", "count"), [(wrappers, None), (vector, 2)], ids=["single", "vector"])
def test_numpy_to_torch(client, module, count):
    import torch

    results = []
    for env in make_pair(client, PENDULUM, count):
        wrapped = module.NumpyToTorch(env)
        wrapped.reset(seed=0)
        results.append(wrapped.step(torch.ones(env.action_space.shape))[0])
    assert torch.equal(*results)
