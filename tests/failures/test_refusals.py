"""Failures that cannot be saved say why, and frequent ones stay cheap."""

import grpc
import numpy as np
import pytest
from google.rpc.status_pb2 import Status

import gymwire
from gymwire import PoolOptions, SnapshotError
from gymwire.v1 import service_pb2 as pb
from gymwire.v1.errors_pb2 import Error
from gymwire.v1.service_pb2_grpc import GymwireServiceStub
from gymwire.wire.values import ENCODER
from tests.failures.envs import RAISE, RAISE_OTHER
from tests.failures.support import assert_repeats, error_of, fall, fall_in, start_server, walk_on
from tests.support.release import unpack_release


def assert_refused(error, path, words, slot=None):
    with pytest.raises(SnapshotError, match=words):
        error.save(path, slot=slot)
    assert not path.exists()


def test_a_failure_still_unpacks_into_four_values(client):
    error = fall(client.make("CopiedWalk-v0"))
    assert tuple(error.failures[0]) == (0, "RuntimeError", error.message, error.traceback)
    assert repr(error.failures[0]).startswith("SlotFailure(slot=0, ")


def test_operations_that_must_not_run_again(client, path):
    off = PoolOptions(recovery=False)
    assert_refused(fall(client.make("Walk-v0", pool=off)), path, "recovery is off")
    assert_refused(error_of(client.make, "Walk-v0", in_constructor=RAISE, pool=off), path, "recovery is off")
    assert_refused(fall(client.make("UnsavedWalk-v0")), path, "gymwire_snapshot")
    threads = PoolOptions(thread_per_slot=True)
    assert_refused(fall(client.make("UnsavedWalk-v0", pool=threads)), path, "could not be saved")


def test_a_cause_that_is_not_utf8_does_not_replace_the_error(path, tmp_path):
    with start_server(workers=1, allow_files="folder") as server, gymwire.connect(server.address) as client:
        env = client.make("FiledWalk-v0", folder=str(tmp_path))
        with pytest.warns(UserWarning, match="keeps state in the file"):
            error = fall(env)
    assert error.type == "RuntimeError"
    assert_refused(error, path, r"keeps state in the file .*state\\udcff")


def test_a_rollout(client, path):
    env = client.make("CopiedWalk-v0")
    env.reset(seed=1)
    assert_refused(error_of(env.rollout, env.snapshot(), [[0, RAISE]]), path, "in a rollout")


def test_a_seat_gets_no_record(client, path):
    game = client.make_parallel("Race-v0")
    game.reset(seed=1)
    seat = gymwire.attach(game.open_seat(["a", "b"]))
    seat.reset()
    assert_refused(error_of(seat.call, "observe", "a"), path, "a seat sees only its own agents")
    assert_refused(error_of(seat.step, {"a": RAISE, "b": 0}), path, "a seat sees only its own agents")


def test_other_clients_get_records_only_if_they_ask_and_only_on_the_stream(server):
    with grpc.insecure_channel(server.address) as channel:
        stub = GymwireServiceStub(channel)
        for asks in (False, True):
            pool = stub.CreatePool(pb.CreatePoolRequest(spec={"id": "Walk-v0"}, failure_records=asks)).pool
            reset = pb.ResetRequest(pool_id=pool.id)
            ENCODER.value(reset.options, {"action": RAISE})
            (reply,) = stub.Stream(iter([pb.StreamRequest(id=1, reset=reset)]))
            assert (len(reply.error.failures), len(reply.error.records)) == (1, int(asks))
            with pytest.raises(grpc.RpcError) as caught:
                stub.Reset(reset)
            assert caught.value.code() == grpc.StatusCode.ABORTED
            status = Status.FromString(dict(caught.value.trailing_metadata())["grpc-status-details-bin"])
            details = Error.FromString(status.details[0].value)
            assert (len(details.failures), len(details.records)) == (1, 0)


def test_only_the_first_slots_of_a_mass_failure(client, replay, path):
    pool = client.make_vec("CopiedWalk-v0", 20, pool=PoolOptions(shards=1))
    pool.reset(seed=1)
    walk_on(pool, 2)
    error = fall_in(pool, *range(20))
    assert_refused(error, path, "only the first 16 slots", slot=16)
    assert_repeats(replay(error, slot=15), error, slot=15)


def test_frequent_failures_are_skipped_but_a_new_kind_is_not(client, replay, path):
    """Each record has a megabyte that does not compress, so its size alone soon uses up the allowance."""
    env = client.make("CopiedWalk-v0")
    env.reset(seed=1)
    env.set_attr("ballast", np.random.default_rng(0).bytes(1 << 20))
    errors = [error_of(env.call, "inspect", RAISE)]
    while errors[-1].failures[0]._record and len(errors) < 200:
        errors.append(error_of(env.call, "inspect", RAISE))
    rare = error_of(env.call, "inspect", RAISE_OTHER)
    assert_refused(errors[-1], path, "fails so often")
    assert_repeats(replay(errors[0]), errors[0])
    assert_repeats(replay(rare), rare)


def test_the_time_limit_holds_within_one_call(client, path):
    """Each record has four megabytes that do not compress, so seven of them use up the allowance."""
    pool = client.make_vec("CopiedWalk-v0", 12, pool=PoolOptions(shards=1))
    pool.reset(seed=1)
    pool.set_attr("ballast", np.random.default_rng(0).bytes(4 << 20))
    error = fall_in(pool, *range(12))
    assert_refused(error, path, "used up the time", slot=11)
    error.save(path, slot=0)


@pytest.mark.slow
def test_the_released_server(path, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", unpack_release(tmp_path / "release"))
    with (
        start_server(workers=1, imports=None) as server,
        gymwire.connect(server.address, transport="auto") as client,
    ):
        error = error_of(client.make("CartPole-v1").reset, options={"low": 1, "high": 0})
    assert_refused(error, path, "the server is too old")
