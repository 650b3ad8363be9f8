"""`Peek` gives a slot's latest observation, and changes nothing."""

from concurrent.futures import ThreadPoolExecutor

import gymnasium
import numpy as np
import pytest

import gymwire
from gymwire.errors import UnknownPool
from tests.faults.support import Twins
from tests.monitoring.envs import QUIET, TALKER, WAIT
from tests.support.equality import assert_same
from tests.support.servers import eventually

SIGNALING = "gymwire/Signaling-v0"


@pytest.mark.parametrize(
    ("env_id", "options"),
    [
        ("CartPole-v1", {}),
        ("CartPole-v1", {"autoreset_mode": "SameStep", "max_episode_steps": 1}),
        ("CartPole-v1", {"vectorization_mode": "vector_entry_point"}),
        ("CartPole-v1", {"pool": gymwire.PoolOptions(thread_per_slot=True)}),
        ("gymwire/MaskedCartPole-v0", {}),
    ],
    ids=["list", "same step", "native", "lanes", "batch"],
)
def test_a_peek_gives_what_the_client_last_got(client, watcher, env_id, options):
    envs = client.make_vec(env_id, 5, **options)
    assert watcher.peek(4).problem == "the slot has not been reset"
    envs.reset(seed=0)
    observations, *_ = envs.step(np.ones(5, int))
    for slot in range(5):
        assert_same(watcher.observation(slot), observations[slot])
    with pytest.raises(gymwire.InvalidRequest, match=r"from 0 to 4 .* got 5"):
        watcher.peek(5)


def test_watching_changes_no_result_no_path_and_no_idle_time(client, watcher, step_path):
    twins = Twins(client.make("gymwire/GoRight-v0"), gymnasium.make("gymwire/GoRight-v0"))
    for _ in range(30):
        twins.run(1)
        digest, before = twins.remote.snapshot().digest, watcher.pool()
        watcher.observation()
        watcher.events()
        after = watcher.pool()
        assert after.idle_seconds > before.idle_seconds
        assert (after.steps, after.direct) == (before.steps, step_path == "direct")
        assert twins.remote.snapshot().digest == digest


def test_a_game_is_shown_by_agent_until_it_has_seats(client, watcher):
    game = client.make_parallel(SIGNALING)
    observations, _ = game.reset(seed=0)
    assert_same(watcher.observation(), observations)
    seat = gymwire.attach(game.open_seat(game.possible_agents[0]))
    response = watcher.peek()
    assert "seats" in response.problem
    assert not response.HasField("observation")
    seat.close()


def test_a_peek_does_not_wait_for_a_long_step(client, watcher, tmp_path):
    env = client.make(TALKER, gate=str(tmp_path / "open"), pool=gymwire.PoolOptions(recovery=False))
    env.reset()
    with ThreadPoolExecutor(1) as executor:
        step = executor.submit(env.step, WAIT)
        eventually(watcher.printed)
        assert "busy" in watcher.peek().problem
        (tmp_path / "open").touch()
        step.result()
    env.step(QUIET)
    assert watcher.observation() == 2


def test_an_unknown_label_is_refused(watcher):
    with pytest.raises(UnknownPool, match="nobody"):
        watcher.ask(peek={"pool_label": "nobody"})


def test_workers_and_first_slots_are_listed(watcher):
    assert "monitoring" in watcher.ask(get_server_info={}).capabilities
    pool = watcher.ask(create_pool={"spec": {"id": TALKER}, "num_slots": 3, "first_slot": 10}).pool
    watcher.ask(reset={"pool_id": pool.id, "slots": [12]})
    entry, listed = watcher.pool(), watcher.ask(list_pools={})
    assert entry.first_slot == 10
    assert [bool(watcher.peek(slot).problem) for slot in range(3)] == [True, True, False]
    assert sum(worker.slots for worker in listed.workers) == sum(own.num_slots for own in listed.pools)
    assert len(listed.workers) == 2
    for worker in listed.workers:
        assert entry.label in worker.pool_labels
        assert worker.memory_bytes > 10 << 20
        assert worker.cpu_seconds > 0
    watcher.ask(close_pool={"pool_id": pool.id})
