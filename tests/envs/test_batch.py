import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv

from gymwire_envs import GridMaze, _random
from gymwire_envs.batch import make_batch
from tests.envs.support import BATCHED, assert_identical

every_case = pytest.mark.parametrize("case", BATCHED)
every_mode = pytest.mark.parametrize("mode", AutoresetMode)


def batch_of(case, slots, mode=AutoresetMode.NEXT_STEP, **overrides):
    env_id, kwargs = BATCHED[case]
    return make_batch(env_id, slots, autoreset_mode=mode, **kwargs | overrides)


def rows_of(results, rows):
    """Some rows of a step's results, less the entries that none of those rows has."""
    if isinstance(results, tuple):
        return tuple(rows_of(part, rows) for part in results)
    if isinstance(results, dict):
        return {
            key: rows_of(results[key], rows)
            for key in sorted(results)
            if results[f"_{key.lstrip('_')}"][rows].any()
        }
    return results[rows]


@every_case
@every_mode
def test_the_vector_env_equals_sync_vector_env(case, mode):
    env_id, kwargs = BATCHED[case]
    ours = gymnasium.make_vec(env_id, 5, autoreset_mode=mode, **kwargs)
    oracle = SyncVectorEnv([lambda: gymnasium.make(env_id, **kwargs)] * 5, autoreset_mode=mode)
    assert not isinstance(ours, SyncVectorEnv)
    for name in ("observation_space", "action_space", "single_observation_space", "metadata"):
        assert getattr(ours, name) == getattr(oracle, name)
    assert_identical(ours.reset(seed=11), oracle.reset(seed=11))
    rng = np.random.default_rng(0)
    for step in range(120):
        actions = rng.integers(ours.single_action_space.n, size=5)
        results = ours.step(actions)
        assert_identical(results, oracle.step(actions))
        mask = (results[2] | results[3]) & (mode is AutoresetMode.DISABLED)
        mask[step % 5] |= step % 13 == 0
        if mask.any():
            seeds = [None, step, None, 0, None] if step % 2 else None
            assert_identical(
                ours.reset(seed=seeds, options={"reset_mask": mask}),
                oracle.reset(seed=seeds, options={"reset_mask": mask}),
            )


@every_case
@every_mode
def test_subsets_in_any_order_equal_separate_batches(case, mode):
    pool = batch_of(case, 6, mode, seed=20)
    singles = [batch_of(case, 1, mode, seed=20 + slot) for slot in range(6)]
    rng, only = np.random.default_rng(1), np.array([0])
    for _ in range(100):
        slots = rng.permutation(6)[: rng.integers(1, 7)]
        stalled = pool.needs_reset | (pool.done & (mode is AutoresetMode.DISABLED))
        if stalled[slots].any():
            got = pool.reset_slots(slots, None, None)
            expected = [singles[slot].reset_slots(None, None, None) for slot in slots]
        else:
            actions = rng.integers(pool.view(0).action_space.n, size=len(slots))
            pool.check_actions(slots, actions)
            got = pool.step_slots(slots, actions)
            expected = [singles[slot].step_slots(None, actions[[row]]) for row, slot in enumerate(slots)]
        for row, single in enumerate(expected):
            assert_identical(rows_of(got, np.array([row])), rows_of(single, only))
    for slot, single in enumerate(singles):
        assert_identical(pool.get_state(np.array([slot])), single.get_state(None))


@pytest.mark.parametrize("case", BATCHED)
def test_without_autoreset_a_slot_equals_a_single_environment_even_past_its_end(case):
    env_id, kwargs = BATCHED[case]
    batch, env = batch_of(case, 1, None), gymnasium.make(env_id, **kwargs)
    batch.reset_slots(None, [5], None)
    env.reset(seed=5)
    for action in np.random.default_rng(2).integers(env.action_space.n, size=40):
        batch.check_actions(None, action[None])
        for got, expected in zip(batch.step_slots(None, action[None])[:4], env.step(action), strict=False):
            np.testing.assert_array_equal(got[0], expected)


@every_case
def test_state_moves_between_batches_with_its_pending_reset(case):
    source, target = batch_of(case, 4, seed=0), batch_of(case, 7)
    source.reset_slots(None, None, None)
    slots, rng = np.array([6, 0, 3, 2]), np.random.default_rng(3)
    for actions in rng.integers(source.view(0).action_space.n, size=(60, 4)):
        state = source.get_state(None)
        target.check_state(state, 4)
        target.set_state(slots, state)
        assert_identical(target.observe_slots(slots), source.observe_slots(None))
        assert_identical(target.step_slots(slots, actions), source.step_slots(None, actions))
    assert target.needs_reset.nonzero()[0].tolist() == [1, 4, 5]


def arrays_in(value):
    if isinstance(value, np.ndarray):
        return [value]
    return [
        array for part in (value.values() if isinstance(value, dict) else value) for array in arrays_in(part)
    ]


@every_case
@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
def test_results_are_fresh_arrays(case, mode):
    vandalised, intact = batch_of(case, 3, mode, seed=0), batch_of(case, 3, mode, seed=0)
    actions = np.ones(3, np.int64)
    actions.flags.writeable = False
    calls = [lambda batch: batch.reset_slots(None, None, None), lambda batch: batch.get_state(None)]
    for call in calls + 20 * [lambda batch: batch.step_slots(None, actions)]:
        for got, expected in zip(arrays_in(call(vandalised)), arrays_in(call(intact)), strict=True):
            assert_identical(got, expected)
            got[...] = ~got if got.dtype == bool else 77


@every_case
def test_untrusted_state_is_checked(case):
    batch = batch_of(case, 2, seed=0)
    state = batch.get_state(None)
    for name, values in state.items():
        wrong = [values[:1], values[:, None], values.astype(np.complex128), values.tolist()]
        if values.dtype == bool:
            wrong.append(np.frombuffer(b"\x02\x00", bool))
        elif values.dtype != np.uint64:
            wrong.append(np.full_like(values, -2))
        if values.dtype.kind == "f":
            wrong.append(np.full_like(values, np.nan))
        for candidate in [
            {key: state[key] for key in state if key != name},
            *(state | {name: w} for w in wrong),
        ]:
            with pytest.raises(ValueError, match=name):
                batch.check_state(candidate, 2)


def test_errors_name_the_slot():
    batch = batch_of("tmaze", 4, AutoresetMode.DISABLED)
    batch.first_slot = 100
    batch.reset_slots(np.array([1, 3]), None, None)
    with pytest.raises(ValueError, match="slot 100: call reset"):
        batch.check_actions(None, np.zeros(4, int))
    with pytest.raises(ValueError, match="slot 101: action must be an integer from 0 to 1, got 9"):
        batch.check_actions(np.array([3, 1]), np.array([0, 9]))
    with pytest.raises(ValueError, match="each of 2 slots"):
        batch.check_actions(np.array([3, 1]), np.array([0]))
    for _ in range(3):
        batch.step_slots(np.array([3]), np.array([0]))
    with pytest.raises(ValueError, match="slot 103: the episode is over"):
        batch.check_actions(np.array([1, 3]), np.array([0, 0]))


@pytest.mark.parametrize("ignored", [0, 99, -99])
def test_the_action_of_a_slot_that_is_about_to_reset_is_ignored(ignored):
    batch = batch_of("gridmaze", 2, maze="#SG#\n#.##", illegal_moves="error")
    batch.reset_slots(None, None, None)
    batch.step_slots(None, np.array([3, 2]))
    batch.check_actions(None, np.array([ignored, 1]))
    observations, rewards, *_ = batch.step_slots(None, np.array([ignored, 1]))
    assert (observations.tolist(), rewards.tolist()) == ([1, 1], [0, -1])


@pytest.mark.parametrize(
    ("seeds", "options"), [([1, -1], None), ([1], None), ([1, 2], {"hidden": 3}), (None, 5)]
)
def test_a_bad_reset_changes_nothing(seeds, options):
    batch = batch_of("solo", 2)
    before = batch.get_state(None)
    with pytest.raises(ValueError, match=r"seed|hidden|options"):
        batch.reset_slots(None, seeds, options)
    assert_identical(batch.get_state(None), before)


@pytest.mark.parametrize(("limit", "expected"), [(None, [500]), (-1, []), (499, [499, 500])])
def test_step_limits_follow_gymnasium_make(limit, expected):
    batch = make_batch("gymwire/GoRight-v0", 1, autoreset_mode=None, max_episode_steps=limit)
    batch.reset_slots(None, None, None)
    assert [step for step in range(1, 501) if batch.step_slots(None, np.array([0]))[3][0]] == expected


def test_bad_batch_arguments_are_named():
    with pytest.raises(TypeError, match="colour"):
        batch_of("tmaze", 1, colour="red")
    with pytest.raises(ValueError, match="max_episode_steps"):
        batch_of("tmaze", 1, max_episode_steps=0)
    with pytest.raises(ValueError, match="num_slots"):
        batch_of("tmaze", 0)
    with pytest.raises(ValueError, match="autoreset_mode"):
        batch_of("tmaze", 1, "sometimes")


def test_a_view_reads_and_writes_its_own_slot():
    batch = batch_of("gridmaze", 3, render_mode="ansi")
    batch.reset_slots(None, None, None)
    view = batch.view(1)
    view.position = (4, 5)
    assert isinstance(view, GridMaze) and view.spec.id == "gymwire/GridMaze-v0"
    assert batch.observe_slots(None)[0].tolist() == [7, 29, 7]
    assert "cell (4, 5)" in view.render() and "cell (1, 1)" in batch.view(2).render()


def test_the_vector_env_reaches_attributes_and_methods():
    envs = gymnasium.make_vec("gymwire/SignalingSolo-v0", 3, vocab=3, render_mode="ansi")
    envs.reset()
    envs.set_attr("hidden", [2, 0, 1])
    assert envs.get_attr("hidden") == (2, 0, 1)
    envs.call("set_hidden", 1)
    assert envs.observe().argmax(1).tolist() == [1, 1, 1]
    assert [screen.splitlines()[1] for screen in envs.render()] == ["hidden    1"] * 3


def test_draws_are_uniform_and_unrelated_across_neighbouring_seeds_and_steps():
    state = _random.seeded(range(256))
    singly = {name: values.copy() for name, values in state.items()}
    draws = _random.uniforms(state, 256)
    assert_identical(np.stack([_random.uniform(singly) for _ in range(256)], 1), draws)
    assert_identical(state, singly)
    for first, second in ((draws[:-1], draws[1:]), (draws[:, :-1], draws[:, 1:])):
        counts = np.histogram2d(first.ravel(), second.ravel(), 8, [(0, 1), (0, 1)])[0]
        assert (
            (counts - counts.mean()) ** 2 / counts.mean()
        ).sum() < 104  # chi-squared, 63 degrees, p = 0.001
