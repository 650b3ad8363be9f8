"""What the tests of the built-in environments share."""

import gymnasium
import numpy as np

import gymwire_envs

# Every kind of jump, a wrap, and both kinds of ending, close enough for random walks to meet them all.
LIVELY_MAZE = """
# # . # #
. S a G .
# b . H #
# B . c #

a = space -2; welcome 0.5, bounce back 0.25, absolute(2, 2) 0.25
b = bounce -3; bounce back 0.5, welcome 0.5
c = custom spring; relative(-1, 0) 0.3, relative(0, -1) 0.7
"""

BATCHED = {
    "tmaze": ("gymwire/TMaze-v0", {"corridor_length": 2}),
    "tmaze-limited": ("gymwire/TMaze-v0", {"corridor_length": 2, "max_episode_steps": 3}),
    "gridmaze": ("gymwire/GridMaze-v0", {}),
    "gridmaze-lively": ("gymwire/GridMaze-v0", {"maze": LIVELY_MAZE, "max_episode_steps": 6}),
    "goright": ("gymwire/GoRight-v0", {"max_episode_steps": 9, "show_previous_status": True}),
    "goright10": ("gymwire/GoRight10-v0", {"max_episode_steps": 14}),
    "double": ("gymwire/DoubleGoRight-v0", {"max_episode_steps": 11, "noise": False}),
    "solo": ("gymwire/SignalingSolo-v0", {"vocab": 3, "hidden": "random"}),
}
COMPANIONS = {
    "masked": ("gymwire/MaskedCartPole-v0", {}),
    "flickering": ("gymwire/FlickeringCartPole-v0", {}),
}
SINGLE_AGENT = BATCHED | COMPANIONS


def bare(case, **overrides):
    """The environment of a case, without the wrappers of `gymnasium.make`."""
    env_id, kwargs = SINGLE_AGENT[case]
    spec = gymnasium.spec(env_id)
    kwargs = {
        key: value for key, value in (spec.kwargs | kwargs | overrides).items() if key != "max_episode_steps"
    }
    return getattr(gymwire_envs, spec.entry_point.partition(":")[2])(**kwargs)


def assert_identical(got, expected):
    """Equal in value, type, dtype and key order."""
    assert type(got) is type(expected)
    if isinstance(expected, dict):
        assert_identical(list(got.items()), list(expected.items()))
    elif isinstance(expected, np.ndarray) and expected.dtype != object:
        np.testing.assert_array_equal(got, expected, strict=True)
    elif isinstance(expected, list | tuple | np.ndarray):
        for got_item, expected_item in zip(got, expected, strict=True):
            assert_identical(got_item, expected_item)
    else:
        assert got == expected


def is_plain(value):
    if isinstance(value, dict):
        return all(map(is_plain, [*value, *value.values()]))
    if isinstance(value, list | tuple):
        return all(map(is_plain, value))
    return type(value) in (type(None), bool, int, float, str, np.ndarray)


def play(env, steps, seed=0):
    """The results of random actions, with an unseeded reset after each episode."""
    results = []
    for action in np.random.default_rng(seed).integers(env.action_space.n, size=steps):
        results.append(env.step(action))
        if results[-1][2] or len(results) % 17 == 0:
            results.append(env.reset())
    return results


def optimal_values(table, discount):
    """Value iteration over a `P` in which every action has one result, and no episode terminates."""
    results = np.array([[result for (result,) in moves.values()] for moves in table.values()])
    after, rewards = results[..., 1].astype(int), results[..., 2]
    values = np.zeros(len(table))
    for _ in range(2500):
        values = (rewards + discount * values[after]).max(axis=1)
    return values
