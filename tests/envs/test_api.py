import copy
import subprocess
import sys

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from gymwire_envs import DoubleGoRight, GoRight, GridMaze, Maze, SignalingSolo, TMaze
from gymwire_envs.batch import is_batched, make_batch
from gymwire_envs.gridmaze.cells import Cell
from tests.envs.support import BATCHED, COMPANIONS, SINGLE_AGENT, assert_identical, bare, is_plain, play

every_case = pytest.mark.parametrize("case", SINGLE_AGENT)


@pytest.mark.filterwarnings("error", "ignore::ResourceWarning")
@pytest.mark.parametrize("case", BATCHED)
def test_passes_the_checker_without_a_warning(case):
    env_id, kwargs = BATCHED[case]
    check_env(gymnasium.make(env_id, **kwargs).unwrapped)


@pytest.mark.filterwarnings("ignore:.*(infinity|different from the unwrapped)")
@pytest.mark.parametrize("case", COMPANIONS)
def test_companions_pass_the_checker(case):
    check_env(gymnasium.make(COMPANIONS[case][0]))


def test_import_registers_everything_and_loads_little():
    script = (
        "import sys, gymnasium, pettingzoo, gymwire_envs\n"
        "registries = gymnasium.registry, pettingzoo.parallel_registry, pettingzoo.aec_registry\n"
        "print([sum(name.startswith('gymwire/') for name in registry) for registry in registries])\n"
        "print(sorted({'grpc', 'gymwire', 'gymwire_server', 'PIL', 'pygame'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[8, 1, 1]\n[]\n"


def test_which_ids_are_batched():
    assert all(is_batched(env_id) for env_id, _ in BATCHED.values())
    assert is_batched("gymwire/Signaling-v0")
    for env_id in ("gymwire/MaskedCartPole-v0", "gymwire/SignalingTurns-v0", "CartPole-v1"):
        assert not is_batched(env_id)
        with pytest.raises(ValueError, match="env_id"):
            make_batch(env_id, 1, autoreset_mode=None)


@every_case
@pytest.mark.parametrize("seed", [0, 2**130 + 5])
def test_the_constructor_seed_serves_until_a_reset_gives_one(case, seed):
    early, late = bare(case, seed=seed), bare(case, seed=99)
    assert_identical((early.reset(), play(early, 40)), (late.reset(seed=seed), play(late, 40)))


def test_every_bit_of_a_seed_counts_and_no_seed_is_fresh():
    seeds = [0, 1, 2**64, 2**128, 2**128 + 2**64, None, None]
    assert len({GoRight().reset(seed=seed)[0].tobytes() for seed in seeds}) == len(seeds)


@every_case
def test_observe_repeats_the_last_observation_and_all_lie_in_the_space(case):
    env = bare(case)
    observation, _ = env.reset(seed=1)
    for step in range(40):
        assert_identical(env.observe(), observation)
        assert observation in env.observation_space
        observation, _, terminated, _, _ = env.step(step % 2)
        if terminated:
            observation, _ = env.reset()


@every_case
def test_a_snapshot_repeats_the_future_in_another_environment(case):
    env, other = bare(case), bare(case)
    env.reset(seed=3)
    play(env, 5)
    state, observation, twin = env.clone_state(), env.observe(), copy.deepcopy(env)
    future = play(env, 60), env.np_random.random()
    assert env.gymwire_snapshot and is_plain(state)
    for restored in (env, other):
        restored.restore_state(state)
        assert_identical(restored.observe(), observation)
        assert_identical((play(restored, 60), restored.np_random.random()), future)
    assert_identical(play(twin, 60), future[0])


@pytest.mark.parametrize("case", ["tmaze", "gridmaze-lively", "goright", "solo", "masked", "flickering"])
def test_reseeding_keeps_the_present_and_changes_the_future(case):
    env = bare(case)
    env.reset(seed=3)
    state, observation, futures = env.clone_state(), env.observe(), []
    for seed in (7, 7, 8):
        env.restore_state(state)
        env.reseed(seed)
        assert_identical(env.observe(), observation)
        futures.append(repr(play(env, 60)))
    assert futures[0] == futures[1] != futures[2]


def spoiled(state):
    """Copies of a state, each with one entry missing or wrong."""
    for key, value in state.items():
        yield {other: state[other] for other in state if other != key}
        for wrong in ["text", -7, [1.5], *(spoiled(value) if key == "slot" else [])]:
            yield state | {key: wrong}


@every_case
def test_a_spoiled_snapshot_is_refused_and_changes_nothing(case):
    env = bare(case)
    env.reset(seed=3)
    source = env.clone_state()
    env.reset(seed=4)
    before = env.clone_state()
    for state in [None, [], source | {"extra": 1}, *spoiled(source)]:
        with pytest.raises(ValueError):
            env.restore_state(state)
        assert_identical(env.clone_state(), before)


@every_case
@pytest.mark.parametrize("action", [-1, 4, 2**70, 0.5, "left", None, [0], [[0], 1]])
def test_a_bad_action_is_refused_and_changes_nothing(case, action):
    env = bare(case)
    env.reset(seed=0)
    before = env.clone_state()
    with pytest.raises(ValueError, match="action must be an integer from 0 to"):
        env.step(action)
    assert_identical(env.clone_state(), before)


@every_case
def test_a_step_needs_a_reset(case):
    with pytest.raises(gymnasium.error.ResetNeeded):
        bare(case).step(0)


@pytest.mark.parametrize(
    ("name", "argument", "values"),
    [
        ("TMaze", "corridor_length", [0, 2.0, True, "3", 10**7, 10**5000]),
        ("TMaze", "seed", [-1, 1.5]),
        ("TMaze", "render_mode", ["video"]),
        ("GoRight", "num_lights", [0, 10**6]),
        ("GoRight", "noise", ["no", 0.1]),
        ("GoRight", "show_previous_status", [None]),
        ("DoubleGoRight", "rules", ["paper", ["described"]]),
        ("SignalingSolo", "vocab", [0, 10**6]),
        ("SignalingSolo", "hidden", [2, -1, "any"]),
        ("GridMaze", "illegal_moves", ["ignore"]),
        ("GridMaze", "maze", [5, "", "###", Maze(3, 3)]),
        ("GridMaze", "tables", [{"value": {}}, 3]),
        ("FlickeringCartPole", "flicker_probability", [-0.1, 1.1, float("nan"), "half"]),
        ("MaskedCartPole", "seed", [-1]),
    ],
)
@pytest.mark.filterwarnings("ignore:.*not in the possible render_modes")
def test_a_bad_argument_is_named(name, argument, values):
    for value in values:
        with pytest.raises(ValueError, match=argument):
            gymnasium.make(f"gymwire/{name}-v0", **{argument: value})


@every_case
def test_renderings_follow_the_state_and_leave_it_alone(case):
    for mode in ("ansi", "rgb_array"):
        env = bare(case, render_mode=mode, **({"flicker_probability": 0} if case == "flickering" else {}))
        env.reset(seed=0)
        state, first = env.clone_state(), env.render()
        assert_identical(env.clone_state(), state)
        env.step(2 if "gridmaze" in case else 1)
        env.step(2 if "gridmaze" in case else 1)
        second = env.render()
        assert not np.array_equal(first, second)
        if mode == "rgb_array":
            assert (first.dtype, first.shape[2], first.shape) == (np.uint8, 3, second.shape)


def test_the_largest_environments_render_at_a_bounded_size():
    maze = Maze(2, 3000, border=Cell.space())
    maze[0, 0] = Cell.start()
    for make, argument in ((TMaze, 10**6), (GoRight, 256), (SignalingSolo, 4096), (GridMaze, maze)):
        env = make(argument, render_mode="rgb_array")
        env.reset(seed=0)
        assert env.render().nbytes < 2_000_000


@pytest.mark.parametrize("case", [case for case in SINGLE_AGENT if case != "solo"])
def test_play_keys_cover_the_actions(case):
    env = gymnasium.make(SINGLE_AGENT[case][0])
    assert sorted(env.metadata["play_keys"].values()) == list(range(env.action_space.n))


@pytest.mark.parametrize("make", [TMaze, GridMaze, GoRight, DoubleGoRight, SignalingSolo])
def test_public_attributes_are_plain_data(make):
    env = make()
    env.reset(seed=0)
    names = [name for name in dir(make) if isinstance(getattr(make, name), property) and name[0] != "_"]
    assert {name for name in names if not is_plain(getattr(env, name))} == {"np_random", "unwrapped"}
