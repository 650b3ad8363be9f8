"""Environments that can only be replayed: the digest, the journal's limits and rebuilding."""

import numpy as np
import pytest

import gymwire
from tests.snapshots.support import play, started
from tests.support.warning_filters import all_warnings

pytestmark = pytest.mark.slow

LOCKED = "saved/Locked-v0"
REBUILT = gymwire.PoolOptions(rebuild_on_reset=True)


@pytest.mark.parametrize("name", ["saved/Clocked-v0", "saved/Entropic-v0"])
def test_the_replay_of_an_environment_that_reads_the_clock_or_entropy_is_refused(client, name):
    with started(client.make(name)) as env:
        snapshot, position = env.snapshot(), env.get_attr("position")
        for attempt in (lambda: env.restore(snapshot), env.fork, lambda: env.rollout(snapshot, [[0]])):
            with pytest.raises(gymwire.SnapshotError, match="not deterministic"):
                attempt()
        assert env.get_attr("position") == position


def test_hanabi_repeats_although_its_unseeded_resets_make_a_new_generator(client):
    with started(client.make_aec("classic/hanabi-v5")) as game:
        game.reset()
        snapshot, expected = game.snapshot(), play(game, 60)
        game.restore(snapshot)
        assert play(game, 60) == expected


def test_a_failed_step_is_replayed_too(client):
    with started(client.make(LOCKED)) as env:
        env.set_attr("stride", 13)
        with pytest.raises(gymwire.EnvError):
            env.step(0)
        env.set_attr("stride", 2)
        env.reset()
        with env.fork() as twin:
            assert play(twin) == play(env)


def test_past_the_journals_limit_stepping_goes_on_and_snapshots_are_refused_with_advice(client, tight):
    with started(tight.make(LOCKED)) as env, started(client.make(LOCKED)) as control:
        early = env.snapshot()
        with pytest.warns(UserWarning, match="can no longer be saved") as caught:
            future = play(env, 200)
        assert sum(each.category is UserWarning for each in caught) == 1
        assert future == play(control, 200)
        with pytest.raises(gymwire.SnapshotError, match=r"max_journal_bytes.*rebuild_on_reset"):
            env.snapshot()
        env.restore(early)
        env.restore(env.snapshot())
        assert play(env, 20) == future[:20]


@pytest.mark.filterwarnings("ignore:.*can no longer be saved")
def test_a_snapshot_that_is_longer_than_the_journal_still_restores(client, tight):
    with started(client.make(LOCKED), 200) as env, tight.make(LOCKED) as other:
        other.restore(env.snapshot())
        assert play(other) == play(env)


def test_without_recovery_nothing_is_kept_to_replay(client):
    with (
        started(client.make(LOCKED, pool=gymwire.PoolOptions(recovery=False))) as env,
        pytest.raises(gymwire.SnapshotError, match="recovery is off"),
    ):
        env.snapshot()


@pytest.mark.parametrize("wrappers", [[], ["NormalizeObservation"]])
@pytest.mark.parametrize("name", [LOCKED, "saved/LockedDice-v0"])
def test_rebuilding_holds_the_journal_to_one_episode(tight, name, wrappers):
    with all_warnings("error"), tight.make(name, pool=REBUILT, wrappers=wrappers) as env:
        snapshot = started(env, 200).snapshot()
        assert snapshot.describe()["operations"] == 1 + 200 % 12
        with env.fork() as twin, twin.fork() as third:
            assert play(env) == play(twin) == play(third)


def test_rebuilding_keeps_what_was_set(client):
    with started(client.make(LOCKED, pool=REBUILT)) as env:
        before = env.snapshot()
        env.set_attr("stride", 1000)
        env.set_attr("length", 5)
        env.reset()
        env.reset()
        with env.fork() as twin:
            assert play(twin) == play(env)
            assert (twin.get_attr("stride"), env.get_attr("stride"), twin.get_attr("length")) == (
                1000,
                1000,
                5,
            )
        env.restore(before)
        env.reset()
        assert env.get_attr("stride") == 1


def test_rebuilding_keeps_the_generator_through_autoresets(client):
    with started(client.make_vec(LOCKED, 2, pool=REBUILT, length=1), 0) as envs:
        starts = [envs.step(np.zeros(2, np.int64))[0][0, 0] for _ in range(12)][1::2]
        assert len(set(starts)) == 6
        with envs.fork() as twin:
            assert play(twin) == play(envs)


def test_box2d_is_replayed_from_an_unseeded_start(client):
    with client.make("LunarLander-v3", max_episode_steps=10) as env:
        env.reset()
        play(env, 25)
        assert env.snapshot().describe()["method"] == "replay"
        with env.fork() as twin:
            assert play(twin) == play(env)


def test_a_game_that_seeds_itself_when_built_can_be_forked_before_its_first_reset(client):
    with client.make_parallel("butterfly/pistonball-v6", n_pistons=4) as game, game.fork() as twin:
        assert play(started(twin, 0), 2) == play(started(game, 0), 2)
