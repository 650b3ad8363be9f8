"""Reseeding, digests, rebuilt simulators and the global generators."""

import random
from functools import partial

import gymnasium as gym
import numpy as np
import pettingzoo
import pytest

from gymwire_server.snapshot_methods import (
    GlobalRandom,
    StateError,
    capture_between_episodes,
    check_reseed,
    generator_digest,
    load_between_episodes,
    rebuild_simulator,
    reseed,
)
from gymwire_server.snapshot_methods.global_random import clear_global_random, state_after_seeding
from tests.server.snapshot_methods.support import play, started


@pytest.mark.parametrize(
    "build",
    [
        partial(gym.make, "FrozenLake-v1"),
        partial(gym.make, "LunarLander-v3"),
        partial(pettingzoo.make, "aec", "classic/leduc_holdem-v4"),
        partial(pettingzoo.make, "parallel", "butterfly/pistonball-v6", n_pistons=4, max_cycles=4),
    ],
)
def test_the_seed_determines_the_future(build):
    def future(seed):
        env = build()
        env.reset(seed=1)
        reseed(env, seed)
        return play(env, 12, ended=True)

    assert future(5) == future(5) != future(6)


def test_reseeding_reaches_every_generator_but_those_of_spaces():
    def draws(seed):
        env = gym.wrappers.ClipReward(gym.make("CartPole-v1"), 0, 1)
        hidden = np.random.default_rng()
        env.noise = {"deep": [random.Random(), np.random.RandomState(), lambda: hidden.uniform(0, 1)]}
        env.action_space.seed(0)
        reseed(env, seed)
        python, legacy, closure = env.noise["deep"]
        own = [
            python.random(),
            legacy.random(),
            closure(),
            np.random.default_rng(hidden.bit_generator._seed_seq.spawn(1)[0]).random(),
            env.np_random.random(),
        ]
        return own, env.action_space.np_random.random()

    assert draws(1) == draws(1)
    assert len({*draws(1)[0], *draws(2)[0]}) == 10
    assert draws(1)[1] == draws(2)[1]


def test_an_unreachable_generator_is_refused_before_any_change():
    _, env = started(partial(gym.make, "CartPole-v1"))
    env.unwrapped.entropy = random.SystemRandom()
    digest = generator_digest(env)
    for attempt in (check_reseed, partial(reseed, seed=1)):
        with pytest.raises(StateError, match="SystemRandom in `entropy`"):
            attempt(env)
    assert generator_digest(env) == digest


def test_the_digest_follows_generators_and_makes_none():
    env = gym.make("CartPole-v1")
    unseeded = generator_digest(env)
    assert env.unwrapped._np_random is None
    env.reset(seed=0)
    seeded = generator_digest(env)
    env.action_space.sample()
    assert generator_digest(env) == seeded != unseeded
    env.np_random.random()
    assert generator_digest(env) != seeded


walker = partial(gym.make, "BipedalWalker-v3", max_episode_steps=60)


@pytest.mark.parametrize(
    ("build", "data_only"), [(walker, True), (lambda: gym.wrappers.NormalizeObservation(walker()), False)]
)
def test_a_rebuilt_walker_replays_from_its_last_reset(build, data_only):
    env = build()
    env.reset(seed=1)
    play(env, 130)
    state, digest = capture_between_episodes(env), generator_digest(env)
    world = env.unwrapped.world
    rebuild_simulator(env, build())
    assert env.unwrapped.world is not world
    assert generator_digest(env) == digest
    assert (state.opaque is None) == data_only

    twin = build()
    load_between_episodes(twin, state)
    assert play(twin, 60, ended=True) == play(env, 60, ended=True)


def test_a_rebuild_refuses_data_that_names_another_attribute():
    _, env = started(walker)
    state = capture_between_episodes(env)
    states = state.data["own"]["states"]
    states["step"] = states["_np_random"]
    with pytest.raises(StateError, match="'step'"):
        load_between_episodes(walker(), state)


def draw_globals():
    # One normal draw of each kind leaves a second held back.
    return random.random(), random.gauss(0, 1), np.random.standard_normal(), np.random.random()


def test_slots_draw_as_if_alone():
    random.seed(1)
    np.random.seed(1)
    expected = [draw_globals() for _ in range(3)]
    clear_global_random()
    slots = [GlobalRandom(state_after_seeding(1)), GlobalRandom(7)]
    with slots[1]:
        random.seed(1)
        np.random.seed(1)
    for draws in expected:
        for slot in slots:
            with slot:
                assert draw_globals() == draws


def own_bit_generator():
    np.random.set_bit_generator(np.random.PCG64(3))


@pytest.mark.parametrize(
    "touch",
    [
        random.random,
        np.random.random,
        np.random.standard_normal,
        partial(random.gauss, 0, 1),
        partial(np.random.random, 312),
        own_bit_generator,
    ],
)
def test_one_draw_is_saved_and_a_neighbour_does_not_see_it(touch):
    clear_global_random()
    slot, neighbour, control = GlobalRandom(4), GlobalRandom(5), GlobalRandom(5)
    with control:
        expected = draw_globals()
    with slot:
        pass
    assert slot.save() == 4
    with slot:
        touch()
    with neighbour:
        assert draw_globals() == expected
    restored = GlobalRandom(slot.save())
    with slot:
        future = draw_globals()
    with restored:
        assert draw_globals() == future


def test_malformed_global_state_is_refused():
    state = state_after_seeding(0)
    for bad in (None, -1, {**state, "words": state["words"][:5]}, {**state, "numpy": {}}):
        with pytest.raises(StateError):
            GlobalRandom(bad)
