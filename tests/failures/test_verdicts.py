"""What `gymwire replay` says, and its debugger."""

import signal

import numpy as np
import pytest
from gymnasium.vector import AutoresetMode

import gymwire
from gymwire import PoolOptions
from tests.cli.support import run_process
from tests.failures.envs import CRASH, HANG, RAISE, RAISE_OTHER
from tests.failures.support import (
    DID_NOT_HAPPEN,
    DIFFERED,
    ENVS,
    REPEATED,
    error_of,
    fall,
    fall_in,
    start_server,
    walk_on,
)
from tests.support.servers import SNAPSHOT_KEY

# Each starts a process or two for its replays.
pytestmark = pytest.mark.slow


@pytest.fixture
def error(client):
    return fall(client.make("CopiedWalk-v0"))


@pytest.fixture
def error_among_others(client):
    """Its shard has other slots, so the digests of its steps cannot be compared."""
    pool = client.make_vec("CopiedWalk-v0", 4)
    pool.reset(seed=1)
    walk_on(pool, 5)
    return fall_in(pool, 3)


def test_a_mended_environment(replay, error):
    result = replay(error, ENVS_MOOD="mended")
    assert (result.status, result.err) == (DID_NOT_HAPPEN, "")
    assert "The failure did not happen: operation 6 of 6 (step) ran without an error." in result.out
    assert "the results of 5 operations matched" in result.out


def test_other_results_on_the_way(replay, error, error_among_others):
    result = replay(error, ENVS_MOOD="drifts")
    assert result.status == DIFFERED
    assert "operation 3 of 6 (step) gave other results" in result.out
    assert "The same failure happened nonetheless" in result.out

    result = replay(error_among_others, ENVS_MOOD="drifts")
    assert result.status == DIFFERED
    assert "the last observation before operation 6 of 6 (step) is not the one" in result.out


def test_an_error_on_the_way(replay, error, error_among_others):
    for own in (error, error_among_others):
        result = replay(own, ENVS_MOOD="raises early")
        assert result.status == DIFFERED
        assert "operation 3 of 6 (step) raised here, and did not on the server" in result.out
        assert "ArithmeticError: too early" in result.err


def test_another_error_at_the_end(replay, error):
    result = replay(error, ENVS_MOOD="another error")
    assert result.status == DIFFERED
    assert "operation 6 of 6 (step) raised another error" in result.out
    assert "OSError: fell at" in result.err


def test_a_checkpoint_that_is_a_replay_and_differs(client, replay):
    result = replay(fall(client.make("ReplayedWalk-v0")), ENVS_MOOD="starts elsewhere")
    assert result.status == DIFFERED
    assert "the checkpoint is itself a run of earlier operations" in result.out


def test_an_observation_that_the_failing_step_changes_is_no_difference(client, replay):
    pool = client.make_vec("InPlaceWalk-v0", 4)
    pool.reset(seed=1)
    walk_on(pool, 3)
    error = fall_in(pool, 0)
    assert replay(error).status == REPEATED
    assert replay(error, ENVS_MOOD="mended").status == DID_NOT_HAPPEN


@pytest.mark.parametrize("action", [RAISE, RAISE_OTHER], ids=["autoreset", "bad observation"])
def test_a_failure_after_the_step_has_returned_is_no_difference(client, replay, action):
    pool = client.make_vec("LateWalk-v0", 4, autoreset_mode=AutoresetMode.SAME_STEP)
    pool.reset(seed=1)
    walk_on(pool, 3)
    error = error_of(pool.step, np.array([0, 0, 0, action]))
    assert replay(error).status == REPEATED
    assert replay(error, ENVS_MOOD="mended").status == DID_NOT_HAPPEN


@pytest.mark.parametrize("name", ["CopiedWalk", "AsyncWalk"])
def test_the_debugger_stops_in_the_frame_that_raised(client, path, name, monkeypatch):
    error = fall(client.make(f"{name}-v0"))
    error.save(path)
    monkeypatch.setenv("GYMWIRE_SNAPSHOT_KEY", SNAPSHOT_KEY)
    typed = "p ('here', position, self.steps)\nup\np ('above', action)\nquit\n"
    result = run_process("replay", path, "--import", ENVS, "--pdb", input=typed, timeout=60)
    assert result.status == REPEATED
    assert "misbehave()" in result.out
    assert f"('here', {error.message.removeprefix('fell at ')}, 5)" in result.out
    assert f"('above', {RAISE})" in result.out


def test_leaving_the_debugger_at_a_breakpoint_is_no_verdict(replay, error):
    result = replay(error, ENVS_MOOD="has a breakpoint")
    assert "misbehave()" in result.out
    assert result.status not in (DID_NOT_HAPPEN, REPEATED, DIFFERED)


def test_a_crash_ends_the_replay_and_shows_where(replay):
    with start_server(workers=1) as server, gymwire.connect(server.address) as client:
        error = fall(client.make("CopiedWalk-v0"), action=CRASH)
        unbuilt = error_of(client.make, "Walk-v0", in_constructor=CRASH)
    for own in (error, unbuilt):
        assert own.type == "WorkerCrash"
        result = replay(own)
        assert result.status == -signal.SIGSEGV
        assert "crashed its worker" in result.out
        assert "in misbehave" in result.err
    assert replay(unbuilt, ENVS_MOOD="mended").status == DID_NOT_HAPPEN


def test_a_hang_is_stopped_and_shows_where(replay):
    with start_server(workers=1, step_timeout=1) as server, gymwire.connect(server.address) as client:
        errors = {
            "time.sleep(120)": fall(
                client.make("CopiedWalk-v0", pool=PoolOptions(thread_per_slot=True)), action=HANG
            ),
            "await asyncio.sleep(120": fall(client.make("AsyncWalk-v0"), action=HANG),
            "in misbehave": fall(client.make("CopiedWalk-v0"), action=HANG),
        }
    for place, error in errors.items():
        assert error.type == "StepTimeout"
        result = replay(error)
        assert result.status == REPEATED, result
        assert place in result.err
        assert "hangs.py" not in result.err


def test_the_snapshot_command_describes_the_file(command, error, path):
    error.save(path)
    result = command("snapshot", path)
    assert result.status == 0
    for words in (
        "CopiedWalk-v0",
        error.message,
        "6 operations from a checkpoint",
        "opaque",
        "gymwire replay",
    ):
        assert words in result.out
    found = command("snapshot", path, "--json").json()
    assert (found["kind"], found["traceback"]) == ("failure", error.traceback)
    with pytest.raises(gymwire.SnapshotError, match="gymwire replay"):
        gymwire.Snapshot.load(path)
