"""Sequence numbers, keys, takeovers and the order of replies."""

import secrets

import pytest

from tests.protocol.foreign import refusal, tensor


@pytest.fixture
def pool(foreign):
    return foreign.pool("test/Echo-v0", 2, seed=0)


def step(pool, actions=(0, 1), **order):
    return {"pool_id": pool, "actions": tensor(actions), "order": order}


def test_a_repeat_gets_the_stored_reply_on_any_call(foreign, pool):
    first = foreign.Step(**step(pool, sequence=1))
    second = foreign.Step(**step(pool, (2, 2), sequence=2))
    assert foreign.Step(**step(pool, sequence=1)) == first != second
    with foreign.stream() as stream:
        reply = stream.ask(id=99, step=step(pool, (2, 2), sequence=2))
    assert (reply.id, reply.step) == (99, second)
    assert foreign.attribute(pool, "steps") == [2, 2]


def test_a_stored_error_is_repeated_even_for_a_mended_request(foreign, pool):
    refused = refusal(foreign.Step, **step(pool, (0, 9), sequence=1))
    assert refusal(foreign.Step, **step(pool, sequence=1)) == refused
    foreign.Step(**step(pool, sequence=2))
    assert foreign.attribute(pool, "steps") == [1, 1]


def test_acknowledged_and_skipped_numbers_are_stale(foreign, pool):
    foreign.Step(**step(pool, sequence=1))
    foreign.Step(**step(pool, sequence=5, acknowledged=1))
    for sequence in (1, 3):
        code, error = refusal(foreign.Step, **step(pool, sequence=sequence))
        assert (code, "stale" in error.message) == ("INVALID_ARGUMENT", True)
    assert foreign.attribute(pool, "steps") == [2, 2]


def test_sequence_zero_runs_every_time_and_leaves_the_count_alone(foreign, pool):
    for sequence in (0, 1, 0, 0, 1, 2):
        foreign.Step(**step(pool, sequence=sequence))
    assert foreign.attribute(pool, "steps") == [5, 5]


def test_requests_sent_again_after_a_cancelled_stream_run_once_and_in_order(foreign, pool):
    requests = {n: step(pool, (n % 3, 0), sequence=n) for n in range(1, 31)}
    with foreign.stream() as stream:
        for n, request in requests.items():
            stream.send(id=n, step=request)
        stream.receive()
    with foreign.stream() as stream:
        for n, request in requests.items():
            stream.send(id=n, step=request)
        replies = {reply.id: reply.step for reply in (stream.receive() for _ in requests)}
    calm = foreign.pool("test/Echo-v0", 2, seed=0)
    assert replies == {n: foreign.Step(**step(calm, (n % 3, 0))) for n in requests}
    assert foreign.attribute(pool, "steps") == [30, 30]


def test_a_key_finds_its_pool_for_as_long_as_that_is_open(foreign):
    request = {"spec": {"id": "CartPole-v1"}, "key": secrets.token_hex(16)}
    with foreign.stream() as stream:
        for _ in range(2):
            stream.send(create_pool=request)
        (pool,) = {stream.receive().create_pool.pool.id for _ in range(2)}
    assert foreign.pool("CartPole-v1", key=request["key"]) == pool
    assert len({pool, foreign.pool("CartPole-v1"), foreign.pool("CartPole-v1")}) == 3
    foreign.ClosePool(pool_id=pool)
    assert foreign.pool("CartPole-v1", key=request["key"]) != pool


def test_a_takeover_shuts_out_the_old_holder_and_starts_a_new_count(foreign, pool):
    foreign.Step(**step(pool, sequence=1))
    assert [foreign.TakeOver(pool_id=pool, key="first").pool.epoch for _ in range(2)] == [1, 1]
    for order in ({"sequence": 1}, {"sequence": 2}, {}):
        assert refusal(foreign.Step, **step(pool, **order))[0] == "FAILED_PRECONDITION"
    assert refusal(foreign.ClosePool, pool_id=pool)[0] == "FAILED_PRECONDITION"
    foreign.Step(**step(pool, epoch=1, sequence=1))
    assert foreign.attribute(pool, "steps", order={"epoch": 1}) == [2, 2]
    assert foreign.TakeOver(pool_id=pool, key="second").pool.epoch == 2


def test_a_waiting_request_does_not_hold_up_later_ones(foreign):
    pool = foreign.pool(
        "gymwire/Signaling-v0",
        seed=0,
        spec={"kind": "KIND_PARALLEL"},
        encoding={"per_slot": True},
        autoreset="AUTORESET_NONE",
    )
    moves = []
    for agent in ({"text": "speaker"}, {"text": "listener"}):
        seat = foreign.OpenSeat(pool_id=pool, agents=[agent]).seat.id
        foreign.Reset(pool_id=seat)
        actions = [{"agents": [{"agent": agent, "action": tensor([0])}]}]
        moves.append({"pool_id": seat, "order": {"sequence": 1}, "slot_actions": actions})
    with foreign.stream() as stream:
        stream.send(id=1, step=moves[0])
        stream.send(id=2, step=moves[0])
        assert stream.ask(id=3, heartbeat={"pool_id": pool}).id == 3
        stream.send(id=4, step=moves[1])
        replies = {reply.id: reply.step for reply in (stream.receive() for _ in range(3))}
    assert replies[1] == replies[2]
    assert [replies[n].results.slots[0].game.agents[0].timestep.reward for n in (1, 4)] == [1, 1]


def test_any_stream_request_can_release_snapshots(foreign, pool):
    kept = foreign.TakeSnapshot(pool_id=pool).snapshot_id
    with foreign.stream() as stream:
        assert stream.ask(release=[kept], step=step(pool)).HasField("step")
    assert refusal(foreign.ExportSnapshot, snapshot_id=kept)[0] == "FAILED_PRECONDITION"
