"""A failure repeats, whatever kind of pool it came from and whatever was done before it."""

import asyncio
import pickle

import numpy as np
import pytest
from gymnasium.vector import AutoresetMode

import gymwire
import gymwire.aio
from gymwire import EnvError, InvalidRequest, PoolOptions
from tests.failures.envs import RAISE
from tests.failures.support import (
    DID_NOT_HAPPEN,
    assert_repeats,
    error_of,
    fall,
    fall_in,
    read,
    start_server,
    walk_on,
)

# Each starts a process or two for its replays.
pytestmark = pytest.mark.slow


@pytest.mark.parametrize("name", ["Walk", "PlainWalk", "CopiedWalk", "ReplayedWalk", "UncopyableWalk"])
def test_one_environment_after_its_pool_is_closed(client, replay, name):
    with client.make(f"{name}-v0") as env:
        error = fall(env, steps=12)
    result = replay(error)
    assert_repeats(result, error)
    assert "matched the server's" in result.out
    # From the call of the environment inwards, the two tracebacks are the same text.
    assert error.traceback[error.traceback.index("apis/gymnasium_env.py") :] in result.err


@pytest.mark.parametrize("transport", ["direct", "grpc"])
@pytest.mark.parametrize("mode", list(AutoresetMode))
def test_each_of_several_slots_after_a_reset_and_in_a_pickle(server, replay, transport, mode):
    with gymwire.connect(server.address, transport=transport) as client:
        pool = client.make_vec("CopiedWalk-v0", 5, autoreset_mode=mode)
        pool.reset(seed=1)
        walk_on(pool, 7)
        if mode is AutoresetMode.DISABLED:
            pool.reset(options={"reset_mask": np.array([True, False, True, False, False])})
            pool.reset(
                seed=[5, 6, 7, 8, 9], options={"reset_mask": np.array([False, True, False, True, True])}
            )
        walk_on(pool, 3)
        error = fall_in(pool, 1, 4)
        pool.reset(seed=2)
    error = pickle.loads(pickle.dumps(error))
    assert_repeats(replay(error), error, slot=1)
    assert_repeats(replay(error, slot=4), error, slot=4)
    with pytest.raises(InvalidRequest, match="slot 2 did not fail: this error is of slots 1, 4"):
        replay(error, slot=2)


def test_a_long_run_starts_from_its_last_checkpoint(replay, path):
    """The log restarts between the two failures, so what the first has read of it is stale."""
    with (
        start_server(workers=1, max_journal_bytes="64KB") as server,
        gymwire.connect(server.address) as client,
    ):
        env = client.make("PlainWalk-v0", length=1000)
        fall(env)
        error = fall(env, steps=300)
    assert_repeats(replay(error), error)
    assert len(read(path)[1].entries) < 100


def test_later_failures_of_one_slot_go_through_the_earlier(client, replay):
    pool = client.make_vec("CopiedWalk-v0", 4)
    pool.reset(seed=1)
    for _ in range(3):
        walk_on(pool, 2)
        error = fall_in(pool, 3)
        pool.reset(options={"reset_mask": np.arange(4) == 3})
    assert_repeats(replay(error), error)


def test_assignments_calls_and_restores_are_part_of_the_run(client, replay):
    pool = client.make_vec("CopiedWalk-v0", 4, length=100)
    pool.reset(seed=1)
    saved = pool.snapshot()
    walk_on(pool, 3)
    pool.restore(saved, seed=[4, 3, 2, 1])
    pool.set_attr("stride", [2.0, 3.0, 4.0, 5.0])
    pool.call("inspect", 0)
    walk_on(pool, 3)
    error = error_of(pool.call, "inspect", RAISE)
    result = replay(error, slot=3)
    assert_repeats(result, error, slot=3)
    assert "operation 7 of 7 (call 'inspect')" in result.out


def test_a_step_from_a_state_needs_nothing_before_it(client, replay):
    pool = client.make_vec("CopiedWalk-v0", 4)
    pool.reset(seed=1)
    saved = pool.snapshot(keep="server")
    walk_on(pool, 3)
    error = error_of(pool.step_from, saved, np.array([0, 0, 0, RAISE]))
    result = replay(error)
    assert_repeats(result, error)
    assert "1 operation from a saved state" in result.out


def test_send_and_recv(client, replay):
    pool = client.make_vec("CopiedWalk-v0", 4)
    pool.reset(seed=1)
    for slots in ([3], [0, 2], [3, 2], [1, 3]):
        pool.send(np.ones(len(slots), np.int64), slots)
        pool.recv(len(slots))
    pool.send(np.array([RAISE, 1]), [3, 2])
    error = error_of(pool.recv, 2)
    assert_repeats(replay(error), error)


def test_a_first_reset_with_no_seed(client, replay):
    error = error_of(client.make("Walk-v0").reset, options={"action": RAISE})
    result = replay(error)
    assert_repeats(result, error)
    assert "1 operation from a new environment" in result.out


def test_a_constructor_draws_what_it_drew(client, replay):
    error = error_of(client.make_vec, "Walk-v0", 3, env_kwargs=[{}, {}, {"in_constructor": RAISE}])
    assert error.slot == 2
    assert_repeats(replay(error), error)
    assert replay(error, ENVS_MOOD="mended").status == DID_NOT_HAPPEN


def test_wrappers_and_actions_that_are_not_one_array(client, replay):
    pool = client.make_vec("WordWalk-v0", 3, wrappers=[("TimeLimit", {"max_episode_steps": 2})])
    pool.reset(seed=1)
    for _ in range(4):
        pool.step({"move": np.array([0, 1, 1]), "word": ("a", "bb", "ccc")})
    error = error_of(pool.step, {"move": np.array([0, RAISE, 0]), "word": ("a", "bb", "ccc")})
    assert_repeats(replay(error), error)


@pytest.mark.parametrize("name", ["CopiedWalk", "AsyncWalk"])
def test_slots_that_wait(client, replay, name):
    pool = client.make_vec(f"{name}-v0", 4, pool=PoolOptions(thread_per_slot=name == "CopiedWalk"))
    pool.reset(seed=1)
    walk_on(pool, 3)
    for slot in (3, 2, 3):
        pool.send(np.array([1]), [slot])
        pool.recv()
    error = fall_in(pool, 3)
    result = replay(error)
    assert_repeats(result, error)
    assert "in misbehave" in result.err


def test_under_asyncio(server, replay):
    async def run():
        async with await gymwire.aio.connect(server.address) as client:
            env = await client.make("CopiedWalk-v0")
            await env.reset()
            await env.step(1)
            with pytest.raises(EnvError) as caught:
                await env.step(RAISE)
        return caught.value

    error = asyncio.run(run())
    assert_repeats(replay(error), error)


def test_folders_come_along(client, replay):
    pool = client.make_vec("DiaryWalk-v0", 4)
    pool.reset(seed=1)
    for action in (1, 0, 1):
        pool.step(np.array([0, 0, 0, action]))
    error = fall_in(pool, 3)
    assert error.message == "the diary says 101"
    assert_repeats(replay(error), error)


def test_parallel_games(client, replay):
    game = client.make_parallel("Race-v0")
    game.reset(seed=1)
    game.step({"a": 1, "b": 0})
    error = error_of(game.step, {"a": 1, "b": RAISE})
    assert_repeats(replay(error), error)

    games = client.make_parallel_vec("Race-v0", 4)
    games.reset(seed=1)
    games.step({"a": np.array([0, 0, 0, 1]), "b": np.array([1, 1, 0, 1])})
    error = error_of(games.step, {"a": np.array([0, 0, 0, RAISE]), "b": np.zeros(4, np.int64)})
    assert_repeats(replay(error), error)


def test_a_pool_across_servers(server, replay):
    with start_server(workers=1) as other, gymwire.connect([server.address, other.address]) as client:
        pool = client.make_vec("CopiedWalk-v0", 6)
        assert len(pool._inner._pool.parts) == 2
        pool.reset(seed=1)
        pool.reset(seed=10)
        walk_on(pool, 4)
        error = fall_in(pool, 0, 5)
    for slot in (0, 5):
        assert_repeats(replay(error, slot=slot), error, slot)


def test_a_batch_of_arrays(client, replay):
    pool = client.make_vec("BatchedWalk-v0", 6, seed=4)
    pool.reset()
    walk_on(pool, 9)
    error = fall_in(pool, 4)
    assert error.slots == list(range(6))
    result = replay(error, slot=4)
    assert_repeats(result, error, slot=4)
    assert "matched the server's" in result.out
    innocent = replay(error, slot=1)
    assert innocent.status == DID_NOT_HAPPEN
    assert "another slot may be the cause" in innocent.out


def test_a_native_vector_environment(client, replay):
    pool = client.make_vec("CartPole-v1", 3, vectorization_mode="vector_entry_point")
    pool.reset(seed=1)
    walk_on(pool, 3)
    error = error_of(pool.reset, options={"low": 1, "high": 0})
    assert_repeats(replay(error), error)


def test_box2d_given_a_nan(client, replay):
    pool = client.make_vec("BipedalWalker-v3", 3)
    pool.reset(seed=1)
    actions = np.full((3, 4), 0.7, np.float32)
    for _ in range(20):
        pool.step(actions)
    actions[1] = np.nan
    error = error_of(pool.step, actions)
    result = replay(error)
    assert_repeats(result, error)
    assert "bipedal_walker.py" in result.err
    assert "The last observation before that matched" in result.out


def test_an_illegal_move_in_a_turn_based_game(client, replay):
    """PettingZoo's own class, without the wrapper that would end the game."""
    game = client.make_aec("RawTicTacToe-v0")
    game.reset(seed=1)
    for move in (4, 0, 8):
        game.step(move)
    error = error_of(game.step, 0)
    result = replay(error)
    assert_repeats(result, error)
    assert "tictactoe.py" in result.err
    assert "the results of 3 operations matched" in result.out
