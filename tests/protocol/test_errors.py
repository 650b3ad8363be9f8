import pytest

from gymwire.v1 import service_pb2 as pb
from gymwire.v1.errors_pb2 import Reason
from tests.protocol.foreign import observations, refusal, tensor

# The call, its name on the stream, its fields, and the status, reason and words of its refusal.
CASES = [
    ("Step", "step", {"actions": tensor([0])}, "INVALID_ARGUMENT", "INVALID_REQUEST", "batch of 2"),
    ("Step", "step", {"actions": tensor([0, 9])}, "INVALID_ARGUMENT", "INVALID_REQUEST", "slot 1"),
    ("Step", "step", {}, "INVALID_ARGUMENT", "INVALID_REQUEST", "slot_actions"),
    ("Step", "step", {"pool_id": "none"}, "NOT_FOUND", "UNKNOWN_POOL", "no such pool"),
    ("Reset", "reset", {"slots": [1, 0]}, "INVALID_ARGUMENT", "INVALID_REQUEST", "ascending"),
    ("Reset", "reset", {"order": {"epoch": 1}}, "FAILED_PRECONDITION", "TAKEN_OVER", "taken"),
    ("Call", "call", {"name": "absent"}, "NOT_FOUND", "UNKNOWN_ATTRIBUTE", "absent"),
    ("Call", "call", {"name": "_np_random"}, "PERMISSION_DENIED", "DENIED", "_np_random"),
    ("Call", "call", {"name": "add"}, "ABORTED", "ENVIRONMENT_FAILED", "TypeError"),
    ("Restore", "restore", {"sources": [{"file": b"junk"}]}, "FAILED_PRECONDITION", "SNAPSHOT", "snapshot"),
]


@pytest.mark.parametrize(("method", "name", "fields", "status", "reason", "words"), CASES)
def test_a_refusal_is_typed_alike_in_both_forms_and_moves_nothing(
    foreign, method, name, fields, status, reason, words
):
    pool = foreign.pool("test/Echo-v0", 2, seed=0)
    fields = {"pool_id": pool} | fields
    code, error = refusal(getattr(foreign, method), **fields)
    assert (code, Reason.Name(error.reason)) == (status, f"REASON_{reason}")
    assert words in error.message
    with foreign.stream() as stream:
        reply = stream.ask(id=7, **{name: fields})
        assert (reply.id, reply.error.reason, reply.error.message) == (7, error.reason, error.message)
        assert not stream.ask(step={"pool_id": pool, "actions": tensor([0, 0])}).HasField("error")
    assert foreign.attribute(pool, "steps") == [1, 1]


def test_a_limit_is_named(foreign):
    code, error = refusal(foreign.CreatePool, spec={"id": "CartPole-v1"}, num_slots=501)
    assert (code, error.setting) == ("RESOURCE_EXHAUSTED", "max_slots")


def test_lost_slots_are_data_loss_until_they_are_reset(foreign):
    pool = foreign.pool("CartPole-v1", 2, lost=True)
    code, error = refusal(foreign.Step, pool_id=pool, actions=tensor([0, 0]))
    assert (code, [failure.slot for failure in error.failures]) == ("DATA_LOSS", [0, 1])
    foreign.Reset(pool_id=pool)
    assert observations(foreign.Step(pool_id=pool, actions=tensor([0, 0]))).shape == (2, 4)


def test_long_tracebacks_of_many_slots_keep_their_status(foreign):
    pool = foreign.pool("protocol/Loud-v0", 12)
    # Past 8 KB of trailers, gRPC fails a call only now and then.
    for _ in range(4):
        foreign.Reset(pool_id=pool)
        code, error = refusal(foreign.Step, pool_id=pool, actions=tensor([0] + [1] * 11))
        first = error.failures[0]
        assert (code, first.slot, first.type) == ("ABORTED", 1, "ValueError")
        assert first.message.startswith("first") and first.message.endswith("last")
        assert first.traceback.startswith("Traceback")
        assert [failure.slot for failure in error.failures] == list(range(1, 12))
        assert error.ByteSize() + 3 * len(error.message.encode()) < 6000


def test_the_stream_gives_the_whole_traceback_and_the_other_slots_results(foreign):
    pool = foreign.pool("test/Echo-v0", 4, seed=0)
    with foreign.stream() as stream:
        reply = stream.ask(step={"pool_id": pool, "actions": tensor([0, 3, 1, 2])})
        (failure,) = reply.error.failures
        assert (failure.slot, failure.type, failure.message) == (1, "ZeroDivisionError", "action 3 is cursed")
        assert "tests/support/envs.py" in failure.traceback
        assert [batch.slots for batch in reply.step.results.batches] == [[0, 2, 3]]
        assert stream.ask(step={"pool_id": pool, "actions": tensor([0] * 4)}).HasField("error")
        stream.ask(reset={"pool_id": pool, "slots": [1]})
        assert not stream.ask(step={"pool_id": pool, "actions": tensor([0] * 4)}).HasField("error")
    assert foreign.attribute(pool, "steps") == [2, 1, 2, 2]


def test_after_a_unary_step_fails_in_part_observe_gives_the_other_slots(foreign):
    pool = foreign.pool("protocol/Loud-v0", 3, seed=0)
    assert refusal(foreign.Step, pool_id=pool, actions=tensor([0, 1, 0]))[0] == "ABORTED"
    assert observations(foreign.Observe(pool_id=pool, slots=[0, 2])).tolist() == [1, 1]


def test_requests_that_the_server_cannot_read_do_not_end_the_stream(foreign):
    from_the_future = pb.StreamRequest(id=5).SerializeToString() + b"\xfa\x05\x00"
    requests = [b"\xff\xff\xff", from_the_future, pb.StreamRequest(id=6, heartbeat={}).SerializeToString()]
    method = foreign.channel.stream_stream(
        "/gymwire.v1.GymwireService/Stream", None, pb.StreamResponse.FromString
    )
    replies = {reply.id: reply for reply in method(iter(requests), timeout=60)}
    assert replies[0].error.reason == replies[5].error.reason == Reason.REASON_INVALID_REQUEST
    assert replies[6].HasField("heartbeat")


def test_the_stream_warns_of_an_info_that_cannot_travel(foreign):
    pool = foreign.pool("protocol/Heavy-v0", seed=0, no_recovery=True)
    with foreign.stream() as stream:
        reply = stream.ask(step={"pool_id": pool, "actions": tensor([0])})
    assert "lock" in reply.step.results.batches[0].columns.infos[0].items.items[0].untransferable
    assert ["'lock'" in warning for warning in reply.warnings] == [True]
