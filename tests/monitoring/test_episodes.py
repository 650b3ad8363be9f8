"""A pool's episode totals equal those that its client adds up from the results."""

import sys

import numpy as np
import psutil
import pytest

import gymwire
from gymwire_server.shared_memory.episode_table import ENTRY_BYTES, EpisodeTable
from gymwire_server.shared_memory.files import anonymous_file
from tests.faults.support import kill
from tests.monitoring.envs import QUIET, SPEAK, TALKER
from tests.monitoring.support import Watcher, start_server
from tests.support.servers import eventually

NATIVE = {"vectorization_mode": "vector_entry_point"}
SIGNALING = "gymwire/Signaling-v0"


def play_vector(envs, mode, steps=70):
    """Gives the count, the returns and the steps of the episodes that ended."""
    envs.action_space.seed(0)
    envs.reset(seed=0)
    totals, ended = np.zeros(3), np.zeros(envs.num_envs, bool)
    returns, lengths = np.zeros((2, envs.num_envs))
    for _ in range(steps):
        _, rewards, terminated, truncated, _ = envs.step(envs.action_space.sample())
        returns += rewards
        lengths += ~ended if mode == "NextStep" else 1
        ended = terminated | truncated
        totals += ended.sum(), returns[ended].sum(), lengths[ended].sum()
        returns[ended] = lengths[ended] = 0
        if mode == "Disabled" and ended.any():
            envs.reset(options={"reset_mask": ended})
    assert totals[0] > 1
    return pytest.approx(tuple(totals))


def play(env, steps):
    for _ in range(steps):
        env.step(QUIET)


@pytest.mark.parametrize("transport", ["direct", "grpc"])
@pytest.mark.parametrize("mode", ["NextStep", "SameStep", "Disabled"])
@pytest.mark.parametrize(
    ("env_id", "options"),
    [
        ("CartPole-v1", {}),
        ("CartPole-v1", {"pool": gymwire.PoolOptions(thread_per_slot=True)}),
        ("Pendulum-v1", {"max_episode_steps": 9}),
        ("gymwire/MaskedCartPole-v0", {}),
    ],
    ids=["list", "lanes", "truncated", "batch"],
)
def test_a_pool_counts_its_episodes(server, watcher, env_id, options, mode, transport):
    with gymwire.connect(server.address, transport=transport) as client:
        envs = client.make_vec(env_id, 5, autoreset_mode=mode, **options)
        expected = play_vector(envs, mode)
        assert watcher.totals() == expected


@pytest.mark.parametrize(
    ("env_id", "mode"), [("CartPole-v1", "NextStep"), ("watch/SameStepVector-v0", "SameStep")]
)
def test_a_native_vector_counts_its_episodes(client, watcher, env_id, mode):
    envs = client.make_vec(env_id, 6, **NATIVE)
    expected = play_vector(envs, mode)
    assert watcher.totals() == expected


@pytest.mark.slow
def test_a_guest_counts_its_episodes():
    with gymwire.serve(workers=1) as server, Watcher(server.address) as watcher:
        pool = gymwire.PoolOptions(python=sys.executable)
        with gymwire.make_vec("CartPole-v1", 3, address=server.address, pool=pool) as envs:
            expected = play_vector(envs, "NextStep")
            assert watcher.totals() == expected


def test_some_slots_of_a_batch_can_run_ahead(client, watcher):
    envs = client.make_vec("gymwire/MaskedCartPole-v0", 4, max_episode_steps=3)
    envs.reset(seed=0)
    for _ in range(7):
        envs.send(np.zeros(2, int), env_ids=[1, 3])
        envs.recv(min_ready=2)
    assert watcher.totals() == (4, 12, 12)


def test_abandoned_episodes_and_steps_past_the_end_do_not_count(client, watcher):
    env = client.make(TALKER)
    for steps in (2, 7, 4, 3):
        env.reset()
        play(env, steps)
    assert watcher.totals() == (2, 8, 8)


@pytest.mark.parametrize(
    ("reward", "expected"),
    [
        ("float32", (1, 2, 4)),
        ("vector", (1, 12, 4)),
        ("nan", (0, 0, 0)),
        ("infinite", (0, 0, 0)),
        ("none", (0, 0, 0)),
    ],
)
def test_no_reward_fails_a_step_or_spoils_the_totals(client, watcher, reward, expected):
    env = client.make(TALKER, reward=reward)
    env.reset()
    play(env, 4)
    assert watcher.totals() == expected
    env.set_attr("reward", None)
    env.reset()
    play(env, 4)
    assert watcher.totals() == tuple(np.add(expected, (1, 4, 4)))


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
@pytest.mark.parametrize("threads", [False, True], ids=["batch", "list"])
def test_a_game_counts_the_mean_over_its_agents(client, watcher, mode, threads):
    pool = gymwire.PoolOptions(thread_per_slot=threads)
    games = client.make_parallel_vec(SIGNALING, 4, autoreset_mode=mode, pool=pool)
    games.reset(seed=0)
    count = total = 0
    returns = np.zeros(4)
    for _ in range(60):
        actions = {agent: games.action_space(agent).sample() for agent in games.possible_agents}
        _, rewards, terminations, truncations, _ = games.step(actions)
        returns += np.mean(list(rewards.values()), axis=0)
        ended = np.all([terminations[agent] | truncations[agent] for agent in rewards], axis=0)
        count, total = count + ended.sum(), total + returns[ended].sum()
        returns[ended] = 0
    assert count > 1
    assert total != 0
    assert watcher.totals()[:2] == pytest.approx((count, total))


@pytest.mark.parametrize("steps_out", [False, True])
def test_a_turn_based_game_counts_once_when_all_agents_have_finished(client, watcher, steps_out):
    game = client.make_aec("classic/tictactoe-v3")
    for _ in range(2):
        game.reset()
        # The second move is illegal, which costs its player 1 and ends the game.
        for move in [0, 0] + [None, None] * steps_out:
            game.step(move)
    assert watcher.totals() == (2, -1, 4)


def test_restored_episodes_rollouts_and_forks_are_left_out(client, watcher):
    env = client.make(TALKER, harmless=True)
    env.reset()
    play(env, 2)
    saved = env.snapshot(verify=True)
    env.rollout(saved, [[QUIET] * 4] * 3)
    with env.fork() as fork:
        play(fork, 2)
        assert [pool.episodes.count for pool in watcher.pools()] == [0, 0]
    play(env, 2)
    assert watcher.totals() == (1, 4, 4)
    env.restore(saved)
    play(env, 2)
    assert watcher.totals() == (1, 4, 4)


@pytest.mark.parametrize("env_id", ["CartPole-v1", "gymwire/MaskedCartPole-v0"])
def test_the_episode_after_a_restored_one_counts(client, watcher, env_id):
    envs = client.make_vec(env_id, 2, max_episode_steps=3)
    envs.reset(seed=0)
    for steps in (3, 4):
        envs.restore(envs.snapshot())
        for _ in range(steps):
            envs.step(np.zeros(2, int))
    assert watcher.totals() == (2, 6, 6)


@pytest.mark.slow
@pytest.mark.parametrize("threads", [False, True], ids=["list", "lanes"])
def test_a_recovery_repeats_no_episode_and_no_line(client, watcher, threads):
    envs = client.make_vec(TALKER, 2, pool=gymwire.PoolOptions(thread_per_slot=threads, shards=1))
    envs.reset(seed=0)
    for _ in range(7):
        envs.step(np.array([SPEAK, QUIET]))
    (before,) = watcher.workers()
    kill([psutil.Process(envs.call("pid")[0])])
    eventually(lambda: "died" in watcher.peek().problem)
    for _ in range(2):
        envs.step(np.array([SPEAK, QUIET]))
    assert watcher.totals() == (4, 16, 16)
    assert watcher.printed() == [(0, f"at step {step}") for step in (1, 2, 3, 4) * 2]
    assert watcher.pool().errors == 0
    assert watcher.workers()[0].number > before.number


@pytest.mark.slow
def test_the_episode_of_a_lost_slot_does_not_count(client, watcher):
    envs = client.make_vec(TALKER, 1, pool=gymwire.PoolOptions(recovery=False, on_lost="truncate"))
    envs.reset(seed=0)
    envs.step(np.array([QUIET]))
    kill([psutil.Process(envs.call("pid")[0])])
    assert envs.step(np.array([QUIET]))[3].all()
    for _ in range(5):
        envs.step(np.array([QUIET]))
    assert watcher.totals() == (1, 4, 4)
    assert "are lost" in watcher.events("log")[-1].text


@pytest.mark.slow
def test_a_move_keeps_the_totals_and_the_episode_under_way():
    with (
        start_server(workers=1, max_worker_bytes=300 << 20) as server,
        Watcher(server.address) as watcher,
        gymwire.make(TALKER, address=server.address) as env,
    ):
        for steps in (4, 2):
            env.reset()
            play(env, steps)
        first = env.call("pid")
        env.call("leak", 300 << 20)
        eventually(lambda: env.call("pid") != first, seconds=40)
        play(env, 2)
        assert watcher.totals() == (2, 8, 8)


def test_entries_of_the_episode_table_are_never_shared_and_are_used_again():
    with anonymous_file("episodes", 16 * ENTRY_BYTES) as file:
        table = EpisodeTable(file.fileno())
    first, second = table.allocate(3), table.allocate(8)
    assert 0 < first <= second - 3
    assert table.allocate(4) == 0
    table.entries(first, 3)[0][:] = 5
    table.free(first, 3)
    assert table.allocate(4) == first
    assert np.isnan(table.entries(first, 4)[0]).all()
