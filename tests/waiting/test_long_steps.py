"""A long step does not make the server keep the replies that overtake it."""

import pytest

import gymwire
from gymwire import InvalidRequest
from gymwire._remote.call import Call
from gymwire._remote.numbering import Numbering
from gymwire.v1.service_pb2 import Order, StreamRequest
from gymwire_server.worker.replies import Replies
from gymwire_server.worker_protocol import Outcome
from tests.support.raw_stream import RawStream, create
from tests.waiting.support import local, own_server

TASK = "x" * 40_000


@pytest.mark.parametrize("transport", ["direct", "grpc"])
@pytest.mark.parametrize("fault", ["none", "worker", "server"])
def test_its_neighbour_goes_on(transport, fault, tmp_path):
    with own_server(max_unread_bytes="2MiB") as first, own_server(max_unread_bytes="2MiB") as second:
        addresses = [first.address, second.address] if fault == "server" else first.address
        with gymwire.connect(addresses, transport=transport) as client:
            envs = client.make_vec("waiting/Threaded-v0", 4 if fault == "server" else 2)
            envs.reset(seed=0, options={"task": TASK})
            envs.send([f"after {tmp_path / 'go'}"], [0])
            for number, expected in enumerate(local(1, 150, TASK)[1:]):
                if number == 75 and fault == "worker":
                    first.workers()[0].kill()
                if number == 75 and fault == "server":
                    next(own for own in (first, second) if own.port == port_of_first_part(envs)).kill()
                envs.send(["go"], [1])
                assert envs.recv()[0] == (expected,)
            (tmp_path / "go").touch()
            assert envs.recv()[0] == (local(0, 1, TASK)[1],)


def port_of_first_part(envs):
    return int(str(envs._inner._pool.parts[0].link.endpoint).rpartition(":")[2])


def test_the_front_keeps_what_is_awaited_and_never_runs_the_rest_again(server):
    with RawStream(server.address) as stream:
        pool = create(stream, "waiting/Threaded-v0")

        def reset(**order):
            return stream.ask(reset={"pool_id": pool, "order": order})

        first = reset(sequence=1)
        reset(sequence=2)
        reset(sequence=3, received=2, awaited=[1])
        assert reset(sequence=1) == first
        with pytest.raises(InvalidRequest, match="stale"):
            reset(sequence=2)


def test_a_shard_does_so_too_after_a_recovery():
    replies = Replies(in_any_order=True)
    for sequence in (1, 2):
        replies.keep(sequence, 0, Outcome(b"reply"))
    replies.sequence_of(Order(sequence=4, received=3, awaited=[1, 3]))
    replies = Replies.load(replies.save())
    replies.keep(2, 0, Outcome(b"replayed"))
    assert replies.find(1, 0) == Outcome(b"reply") and replies.find(3, 0) is None
    with pytest.raises(InvalidRequest, match="stale"):
        replies.find(2, 0)


def test_of_a_thousand_calls_under_way_only_the_slow_one_is_listed():
    numbering, pending, longest = Numbering(0, 512 << 20), {}, []
    for _ in range(30_000):
        call, order = Call(StreamRequest(), "step"), Order()
        call.sequence, call.reply_bytes = numbering.number(order, pending.values()), 500
        pending[call.sequence] = call
        longest = max(longest, order.awaited[:], key=len)
        if call.sequence > 1001:
            numbering.note_reply(pending.pop(call.sequence - 1000))
    assert longest == [1] and order.received > 15_000
