"""`RemoteVecEnv` against Stable-Baselines3's own `DummyVecEnv`."""

import contextlib
import functools

import gymnasium
import numpy as np
import pytest

import gymwire
import gymwire_envs  # noqa: F401
import tests.support.envs  # noqa: F401
from tests.ecosystem.envs import Tagged
from tests.support.equality import assert_same
from tests.support.versions import TAXI, own_metadata

pytestmark = pytest.mark.trainers


@pytest.fixture
def make_remote(doors_address):
    from gymwire.sb3 import RemoteVecEnv

    with contextlib.ExitStack() as stack:
        yield lambda *args, **kwargs: stack.enter_context(
            contextlib.closing(RemoteVecEnv(*args, **{"address": doors_address, **kwargs}))
        )


@pytest.fixture
def make_pair(make_remote):
    from stable_baselines3.common.vec_env import DummyVecEnv

    def make(env_id, count=5, **kwargs):
        local = DummyVecEnv([functools.partial(gymnasium.make, env_id, **kwargs)] * count)
        pair = make_remote(env_id, count, **kwargs), local
        assert pair[0].seed(7) == pair[1].seed(7)
        return pair

    return make


def in_key_order(value):
    """Slots share the columns of their infos, which keep every value and type, but not each slot's order."""
    if isinstance(value, dict):
        return {key: in_key_order(value[key]) for key in sorted(value, key=repr)}
    return type(value)(map(in_key_order, value)) if isinstance(value, list | tuple) else value


def assert_alike(remote, local):
    assert type(remote) is type(local)
    assert_same(in_key_order(remote), in_key_order(local))


def legal_actions(local):
    if local.has_attr("action_masks"):
        return np.array(
            [local.action_space.sample(mask.astype(np.int8)) for mask in local.env_method("action_masks")]
        )
    return np.array([local.action_space.sample() for _ in range(local.num_envs)])


@pytest.mark.parametrize(
    ("env_id", "arguments"),
    [
        ("CartPole-v1", {"max_episode_steps": 15}),
        ("Pendulum-v1", {"max_episode_steps": 9}),
        ("FrozenLake-v1", {}),
        (TAXI, {"max_episode_steps": 9}),
        ("gymwire/GridMaze-v0", {"max_episode_steps": 9}),
        ("gymwire/TMaze-v0", {"corridor_length": 3}),
        ("test/Moody-v0", {}),
        ("test/Doors-v0", {"layout": "dict"}),
        ("test/Doors-v0", {"layout": "tuple"}),
    ],
)
def test_it_gives_what_dummy_vec_env_gives(make_pair, env_id, arguments):
    remote, local = make_pair(env_id, **arguments)
    assert (remote.observation_space, remote.action_space) == (local.observation_space, local.action_space)
    assert remote.metadata == own_metadata(local)
    local.action_space.seed(0)
    endings = 0
    # The second reset has no seed, and goes on from the generators' state.
    for _ in range(2):
        assert_alike(remote.reset(), local.reset())
        for _ in range(40):
            assert_alike(remote.reset_infos, local.reset_infos)
            actions = legal_actions(local)
            ours, theirs = remote.step(actions), local.step(actions)
            for our_part, their_part in zip(ours, theirs, strict=True):
                assert_alike(our_part, without_numpy_flags(their_part))
            endings += ours[2].sum()
    assert endings > 10


def without_numpy_flags(part):
    """DummyVecEnv's flag has the type of the environment's own flags. Ours is always a bool."""
    if not isinstance(part, list):
        return part
    return [info | {"TimeLimit.truncated": bool(info["TimeLimit.truncated"])} for info in part]


@pytest.mark.parametrize(
    "options", [{"level": 1}, [{"level": 1}, {}, {"level": np.arange(2)}, {}, {"reset_mask": 3}]]
)
def test_options_reach_their_slots_once(make_pair, options):
    remote, local = make_pair("test/Doors-v0")
    remote.set_options(options)
    local.set_options(options)
    for expected in ({"level": 1}, None):
        assert_alike(remote.reset(), local.reset())
        assert_alike(remote.reset_infos, local.reset_infos)
        assert remote.reset_infos[0] == {"options": expected}


@pytest.mark.parametrize("indices", [None, 3, -1, [4, 0, 2], [1, 1], [], range(1, 3), np.array([3, 1])])
def test_indices_choose_slots_in_their_order(make_pair, indices):
    remote, local = make_pair("test/Doors-v0")
    assert_alike(remote.reset(), local.reset())
    for use in (
        lambda envs: envs.env_method("knock", times=2, indices=indices),
        lambda envs: envs.env_method("action_masks", indices=indices),
        lambda envs: envs.get_attr("paying", indices),
        lambda envs: [knock(3) for knock in envs.get_attr("knock", indices)],
        lambda envs: envs.env_is_wrapped(gymnasium.wrappers.TimeLimit, indices),
        lambda envs: envs.get_attr("knocks"),
    ):
        assert_same(use(remote), use(local))


def test_an_index_outside_the_pool_changes_nothing(make_remote):
    remote = make_remote("test/Doors-v0", 2)
    with pytest.raises(IndexError):
        remote.env_method("knock", indices=[0, 2])
    assert remote.get_attr("knocks") == [0, 0]


def test_looking_for_a_method_does_not_call_it(make_remote):
    remote = make_remote("test/Doors-v0", 3)
    assert remote.has_attr("knock")
    assert all(map(callable, remote.get_attr("knock")))
    assert remote.get_attr("knocks") == [0, 0, 0]
    assert not remote.has_attr("ring")
    with pytest.raises(AttributeError, match="ring"):
        remote.env_method("ring")


def test_set_attr_gives_one_value_to_the_chosen_slots(make_remote):
    remote = make_remote("test/Doors-v0", 3, env_kwargs=[{"prize": prize} for prize in (1, 2, 3)])
    remote.set_attr("prize", 9, indices=[2, 0])
    remote.reset()
    assert remote.step(np.array(remote.get_attr("paying")))[1].tolist() == [9, 2, 9]
    remote.set_attr("prize", [1, 2, 3])
    assert remote.get_attr("prize") == [[1, 2, 3]] * 3


def test_env_is_wrapped_knows_the_wrappers_on_the_server(make_remote):
    from stable_baselines3.common.monitor import Monitor

    wrappers = gymnasium.wrappers
    remote = make_remote(
        "gymwire/TMaze-v0",
        2,
        wrappers=["Tagged", ("FrameStackObservation", {"stack_size": 2}), wrappers.NormalizeReward],
    )
    for present in (Tagged, wrappers.FrameStackObservation, wrappers.NormalizeReward):
        assert remote.env_is_wrapped(present) == [True, True]
    for absent in (Monitor, wrappers.TimeLimit):
        assert remote.env_is_wrapped(absent) == [False, False]


def test_rendering(make_pair):
    remote, local = make_pair("CartPole-v1", 3, render_mode="rgb_array")
    assert_same(remote.reset(), local.reset())
    assert_same(remote.get_images(), local.get_images())
    assert_same(remote.render(), local.render())

    blind, _ = make_pair("CartPole-v1", 2)
    with pytest.warns(UserWarning, match="rgb_array"):
        assert blind.get_images() == [None, None]


def test_a_window_opens_on_the_client(make_remote):
    import pygame

    remote = make_remote("CartPole-v1", 2, render_mode="human")
    remote.reset()
    assert (remote.render_mode, remote.render()) == ("human", None)
    assert pygame.surfarray.array3d(pygame.display.get_surface()).std() > 0


def test_a_snapshot_resumes_on_a_new_pool(make_remote, doors_address):
    first, actions = make_remote("CartPole-v1", 4), np.array([0, 1, 1, 0])
    first.reset()
    seen = first.step(actions)[0]
    second = make_remote("CartPole-v1", 4, address=gymwire.connect(doors_address))
    assert_same(second.restore(first.snapshot()), seen)
    for _ in range(30):
        assert_same(second.step(actions), first.step(actions))


def test_a_pool_over_two_servers_equals_one_on_one(make_remote, server, doors_address):
    spread = make_remote("CartPole-v1", 6, address=[server.address, doors_address])
    whole, actions = make_remote("CartPole-v1", 6), np.array([0, 1] * 3)
    assert len(spread._slots._pool.parts) == 2
    for envs in (spread, whole):
        envs.seed(0)
        envs.set_options([{"low": -0.1, "high": 0.1}, {}] * 3)
    assert_same(spread.reset(), whole.reset())
    assert_same(spread.get_attr("state", [5, 0]), whole.get_attr("state", [5, 0]))
    for _ in range(30):
        assert_same(spread.step(actions), whole.step(actions))


def test_a_step_is_not_taken_twice(make_remote):
    remote = make_remote("CartPole-v1", 2)
    remote.reset()
    remote.step(np.array([0, 1]))
    with pytest.raises(gymwire.InvalidRequest, match="step_async"):
        remote.step_wait()


@pytest.fixture
def one_thread():
    import torch

    torch.set_num_threads(1)


@pytest.mark.usefixtures("one_thread")
def test_the_first_updates_of_ppo_equal_those_on_dummy_vec_env(make_pair):
    from stable_baselines3 import PPO

    def weights(model):
        return {name: tensor.numpy().copy() for name, tensor in model.policy.state_dict().items()}

    trained = []
    # The short limit makes PPO bootstrap from terminal observations.
    for envs in make_pair("CartPole-v1", 4, max_episode_steps=20):
        model = PPO("MlpPolicy", envs, n_steps=64, n_epochs=3, seed=3, device="cpu")
        initial = weights(model)
        trained.append(weights(model.learn(3 * 4 * 64)))
        assert not np.array_equal(trained[-1]["action_net.weight"], initial["action_net.weight"])
    assert_same(*trained)


@pytest.mark.usefixtures("one_thread")
def test_maskable_ppo_never_tries_a_locked_door(make_remote):
    from sb3_contrib import MaskablePPO

    remote = make_remote("test/Doors-v0", 4)
    model = MaskablePPO("MultiInputPolicy", remote, n_steps=32, n_epochs=1, seed=0, device="cpu").learn(256)
    assert model.num_timesteps == 256
    with pytest.raises(gymwire.EnvError, match="locked"):
        remote.step(np.array(remote.get_attr("locked")))
