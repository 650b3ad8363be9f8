"""What cannot be recovered exactly is reported as lost, and never goes on quietly."""

import numpy as np
import psutil
import pytest
from gymnasium.vector import AutoresetMode

import gymwire
from gymwire import EnvLost, InvalidRequest, PoolOptions
from tests.faults.envs import WALK
from tests.faults.support import Twins, kill, local_vec, start_server
from tests.support.equality import assert_same
from tests.support.warning_filters import all_warnings

TRUNCATE = PoolOptions(recovery=False, on_lost="truncate")
# Otherwise the client would rebuild from its own log what the server has given up.
NO_FAILOVER = PoolOptions(failover=False)


def zeros(count):
    return np.zeros(count, np.int64)


def test_lost_slots_are_named_and_a_reset_or_restore_brings_them_back(server, client):
    cases = {
        "not deterministic": client.make_vec(WALK, 2, noisy=True),
        "other results": client.make_vec(WALK, 2, noisy=True, opaque=True),
        "recovery is off": client.make_vec(WALK, 2, pool=PoolOptions(recovery=False)),
        "is off": client.make_vec("gymwire/GoRight-v0", 2, pool=PoolOptions(recovery=False)),
    }
    for envs in cases.values():
        envs.reset(seed=0)
        envs.step(zeros(2))
    saved, expected = cases["recovery is off"].snapshot(), cases["recovery is off"].step(zeros(2))
    kill(server.workers())
    for cause, envs in cases.items():
        for _ in range(2):
            with pytest.raises(EnvLost, match=f"slots 0, 1 lost.*{cause}") as caught:
                envs.step(zeros(2))
            assert caught.value.slots == [0, 1]
    cases["recovery is off"].restore(saved)
    assert_same(cases["recovery is off"].step(zeros(2)), expected)
    Twins(cases["is off"], local_vec("gymwire/GoRight-v0", 2)).run(5)
    partly = cases["not deterministic"]
    partly.reset(options={"reset_mask": np.array([True, False])})
    with pytest.raises(EnvLost) as caught:
        partly.step(zeros(2))
    assert caught.value.slots == [1]
    partly.reset()
    partly.step(zeros(2))


def test_a_client_can_see_a_loss_as_a_truncation(server, client):
    vectors = [
        client.make_vec(env_id, 2, autoreset_mode=mode, pool=TRUNCATE)
        for env_id in (WALK, "gymwire/GoRight-v0")
        for mode in AutoresetMode
    ]
    vectors.append(client.make_vec("CartPole-v1", 2, vectorization_mode="vector_entry_point", pool=TRUNCATE))
    single = client.make(WALK, pool=TRUNCATE)
    game = client.make_parallel("gymwire/Signaling-v0", pool=TRUNCATE)
    turns = client.make_aec("classic/tictactoe-v3", pool=TRUNCATE)
    games = [
        client.make_parallel_vec("gymwire/Signaling-v0", 2, autoreset_mode=mode, pool=TRUNCATE)
        for mode in AutoresetMode
    ]
    for env in [*vectors, single, game, turns, *games]:
        env.reset(seed=0)
    kill(server.workers())

    for envs in vectors:
        observations, _, terminated, truncated, infos = envs.step(zeros(2))
        assert truncated.all() and not terminated.any()
        assert observations in envs.observation_space
        assert flag_of(infos, envs.autoreset_mode).all()
        if envs.autoreset_mode is AutoresetMode.DISABLED:
            with pytest.raises(InvalidRequest, match="autoreset is disabled"):
                envs.step(zeros(2))
            envs.reset()
        *_, truncated, infos = envs.step(zeros(2))
        assert not truncated.any() and "env_lost" not in infos

    assert single.step(0)[2:] == (False, True, {"env_lost": True})

    agents = game.agents
    *_, truncated, infos = game.step({agent: game.action_space(agent).sample() for agent in agents})
    assert all(truncated[agent] and infos[agent]["env_lost"] for agent in agents) and not game.agents

    turns.step(0)
    for _ in turns.agent_iter(10):
        assert turns.last()[3:] == (True, {"env_lost": True})
        turns.step(None)
    assert not turns.agents

    for many in games:
        *_, truncated, infos = many.step({agent: many.action_space(agent).sample() for agent in agents})
        assert all(truncated[agent].all() for agent in agents)
        assert all(flag_of(infos[agent], many.autoreset_mode).all() for agent in agents)


def flag_of(infos, mode):
    return (infos["final_info"] if mode is AutoresetMode.SAME_STEP else infos)["env_lost"]


@pytest.mark.slow
def test_only_the_slots_of_the_dead_worker_are_lost(client):
    envs = client.make_vec(WALK, 3, pool=PoolOptions(recovery=False, process_per_slot=True))
    twins = Twins(envs, local_vec(WALK, 3))
    kill([psutil.Process(envs.call("pid")[1])])
    with pytest.raises(EnvLost, match="slot 1 lost") as caught:
        envs.step(zeros(3))
    observations, *_, slots = caught.value.results
    assert list(slots) == [0, 2]
    assert_same(observations, twins.local.step(zeros(3))[0][[0, 2]])


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["raise", "segfault"])
def test_slots_that_could_not_be_rebuilt_never_come_back_a_step_behind(server, client, fuses, fault):
    envs = client.make_vec(WALK, 2, fuses=fuses.folder, pool=NO_FAILOVER)
    envs.reset(seed=0)
    fuses.arm("build", fault)
    kill(server.workers())
    with pytest.raises(EnvLost, match="could not be rebuilt"):
        envs.step(zeros(2))
    fuses.disarm()
    with pytest.raises(EnvLost):
        envs.step(zeros(2))
    Twins(envs, local_vec(WALK, 2)).run(3)


@pytest.mark.slow
def test_a_journal_that_crashes_every_replay_is_given_up(server, client, fuses):
    env = client.make(WALK, fuses=fuses.folder, pool=NO_FAILOVER)
    env.reset(seed=0)
    env.step(1)
    fuses.arm("step", "segfault")
    kill(server.workers())
    with pytest.raises(EnvLost, match="replaying it failed"):
        env.step(1)
    assert fuses.blown() == 3


@pytest.mark.slow
@pytest.mark.parametrize("limit", [{"max_journal_bytes": 4000}, {"max_replay_seconds": 0.2}])
def test_a_full_journal_warns_once_and_stepping_goes_on(limit):
    with start_server(**limit) as server, gymwire.connect(server.address) as client:
        remote = client.make_vec(WALK, 2, opaque=True, seconds=0.002, pool=NO_FAILOVER)
        replayed = Twins(remote, local_vec(WALK, 2))
        copied = Twins(client.make_vec(WALK, 2), local_vec(WALK, 2))
        with all_warnings("always") as seen:
            replayed.run(150)
            copied.run(150)
        assert ["can no longer be saved or recovered" in str(each.message) for each in seen] == [True]
        with pytest.raises(gymwire.SnapshotError, match=next(iter(limit))):
            replayed.remote.snapshot()
        kill(server.workers())
        with pytest.raises(EnvLost, match="log was full"):
            replayed.remote.step(zeros(2))
        copied.run(5)


@pytest.mark.slow
def test_the_operator_can_forbid_running_steps_again():
    with start_server(no_recovery="faults/*") as server, gymwire.connect(server.address) as client:
        env = client.make(WALK)
        env.reset(seed=0)
        kill(server.workers())
        with pytest.raises(EnvLost, match="recovery is off"):
            env.step(0)


def test_a_seat_that_fails_to_open_leaves_the_game_to_its_holder(server, client):
    game = client.make_parallel("gymwire/Signaling-v0", pool=PoolOptions(recovery=False))
    game.reset(seed=0)
    kill(server.workers())
    with pytest.raises(EnvLost):
        game.open_seat("speaker")
    game.reset(seed=0)
    with gymwire.attach(game.open_seat("speaker")) as seat:
        assert list(seat.reset()[0]) == ["speaker"]
