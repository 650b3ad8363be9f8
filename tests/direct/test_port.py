"""What the direct port does with strangers, garbage and clients that misbehave."""

import random
import socket
import ssl
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import gymnasium
import numpy as np
import psutil
import pytest

import gymwire
from gymwire.errors import AtCapacity, InvalidRequest, TakenOver, Unauthenticated, UnknownPool
from gymwire.v1 import direct_pb2, errors_pb2
from gymwire.v1 import service_pb2 as pb
from gymwire.wire.status import decode_error
from gymwire.wire.values import decode, encode
from tests.access.test_listening import certify
from tests.faults.envs import CURSED, WALK, Fuses
from tests.faults.support import bystander, start_server
from tests.support.raw_direct import RawDirect, framed
from tests.support.raw_stream import RawStream, spec
from tests.support.servers import ServerProcess, eventually


@pytest.fixture
def client(server):
    with gymwire.connect(server.address, transport="direct") as connected:
        yield connected


def create(stream, count=1, **arguments):
    pool = stream.ask(create_pool={"spec": spec("test/Echo-v0", **arguments), "num_slots": count}).pool
    stream.ask(reset={"pool_id": pool.id, "seed": 0})
    return pool


def step(sequence, actions=(0,), **more):
    return {"order": {"sequence": sequence}, "actions": encode(np.array(actions)), **more}


def steps_taken(stream, pool):
    return [decode(value) for value in stream.ask(call={"pool_id": pool.id, "name": "steps"}).values]


@pytest.mark.parametrize(
    "garbage",
    [
        b"GET / HTTP/1.1\r\n\r\n",
        b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n",
        framed(b"\xff" * 9),
        framed(b""),
        b"\xff" * 5000,
    ],
)
def test_a_stranger_is_refused_and_learns_nothing(server, garbage):
    with RawDirect(server.direct_port) as stranger:
        stranger.socket.sendall(garbage)
        answer = direct_pb2.Welcome.FromString(stranger.rest()[4:])
    assert not answer.proof


def test_silent_and_slow_senders_are_dropped_and_hold_up_nobody(server, client, stream):
    pool, partial = create(stream), framed(direct_pb2.Credentials(key=bytes(16)))[:-1]
    with ExitStack() as stack:
        waiting = [stack.enter_context(RawDirect(server.direct_port)) for _ in range(60)]
        for connection in waiting[:10]:
            connection.socket.sendall(b"\0\0")
        for connection in waiting[10:30]:
            assert connection.greet(pool.direct.route).proof
            connection.socket.sendall(partial)
        run = bystander(client).run(50)
        assert gymwire.transport_of(run.remote) == "direct"
        for connection in waiting:
            connection.rest()


def test_the_route_alone_gives_nothing(server, stream):
    pool, other = create(stream), create(stream)
    for key in (b"", bytes(16), other.direct.key, pool.direct.proof, bytes(300)):
        with RawDirect(server.direct_port) as connection:
            connection.greet(pool.direct.route)
            connection.socket.sendall(
                framed(direct_pb2.Credentials(key=key)) + framed(pb.StreamRequest(id=1, step=step(1)))
            )
            assert isinstance(decode_error(connection.receive().error), Unauthenticated)
            assert not connection.rest()
    assert steps_taken(stream, pool) == [0]


def test_a_failed_handshake_leaves_the_holders_connection_alone(server, stream):
    pool = create(stream)
    with RawDirect.to_shard(pool.direct) as holder, ExitStack() as stack:
        holder.ask(step=step(1))
        for _ in range(10):
            stack.enter_context(RawDirect(server.direct_port)).greet(pool.direct.route)
        holder.ask(step=step(2))


def test_a_shard_that_does_not_exist_and_a_pool_that_is_closed(server, stream):
    pool = create(stream)
    with RawDirect(server.direct_port) as connection:
        assert "no shard 1" in connection.greet(pool.direct.route, 1).error.message
    with RawDirect.to_shard(pool.direct) as connection:
        connection.ask(step=step(1))
        stream.ask(close_pool={"pool_id": pool.id})
        assert isinstance(decode_error(connection.receive().error), UnknownPool)
    with RawDirect(server.direct_port) as connection:
        assert connection.greet(pool.direct.route).error.reason == errors_pb2.REASON_UNKNOWN_POOL


def test_only_steps_and_resets_are_taken(stream):
    pool = create(stream)
    for request in ({"call": {"name": "add"}}, {"take_snapshot": {}}, {"create_pool": {}}, {}):
        with RawDirect.to_shard(pool.direct) as connection, pytest.raises(InvalidRequest, match="only steps"):
            connection.ask(**request)
    with RawDirect.to_shard(pool.direct) as connection:
        for sequence, (more, problem) in enumerate(
            [
                ({"snapshot_after": True}, "over gRPC"),
                ({"slots": [1]}, "from 0 to 0"),
                ({"slots": [0], "own_rows": True}, "both"),
                ({"actions": [7]}, "outside"),
            ],
            start=1,
        ):
            with pytest.raises(InvalidRequest, match=problem):
                connection.ask(step=step(sequence, **more))
        with pytest.raises(gymwire.Denied):
            connection.ask(reset={"options": encode({"xml_file": "/etc/passwd"})})
    assert steps_taken(stream, pool) == [0]


def test_garbage_after_the_handshake_ends_only_that_connection(client, stream):
    pool, draw, run = create(stream), random.Random(0), bystander(client)
    for _ in range(50):
        with RawDirect.to_shard(pool.direct) as connection:
            connection.socket.sendall(draw.choice([framed, bytes])(draw.randbytes(draw.randrange(1, 40))))
            connection.socket.shutdown(socket.SHUT_WR)
            connection.rest()
        run.run(1)
    assert steps_taken(stream, pool) == [0]


def test_a_frame_past_max_message_bytes_is_refused_from_its_length(stream):
    with RawDirect.to_shard(create(stream).direct) as connection:
        connection.socket.sendall((2**20 + 1).to_bytes(4, "big"))
        error = decode_error(connection.receive().error)
    assert isinstance(error, AtCapacity) and error.setting == "max_message_bytes"


def test_unacknowledged_replies_are_kept_up_to_the_limit(stream):
    pool = create(stream, observation_space=gymnasium.spaces.MultiBinary(1 << 20))
    with RawDirect.to_shard(pool.direct) as connection:
        first, *_ = (connection.ask(step=step(sequence)) for sequence in range(1, 5))
        assert connection.ask(step=step(1)).step == first.step
        with pytest.raises(AtCapacity, match="max_unread_bytes"):
            connection.ask(step=step(5))
    assert steps_taken(stream, pool) == [4]


def test_a_client_that_never_reads(server, client, stream):
    pool = create(stream, observation_space=gymnasium.spaces.MultiBinary(1 << 20))
    runs = [bystander(client), bystander(client)]
    before = sum(worker.memory_info().rss for worker in server.workers())
    with RawDirect.to_shard(pool.direct) as deaf:
        for _ in range(500):
            deaf.send(pb.StreamRequest(id=1, step=step(0)))
        for run in runs:
            run.run(200)
        assert 0 < steps_taken(stream, pool)[0] < 50
        assert sum(worker.memory_info().rss for worker in server.workers()) - before < 100 << 20


def test_a_request_runs_once_whichever_paths_it_takes(stream):
    pool = create(stream, 2)
    with RawDirect.to_shard(pool.direct, 0) as first, RawDirect.to_shard(pool.direct, 1) as second:
        # One shard gets it directly, both get it over gRPC, and then the other gets a late copy.
        direct = first.ask(step=step(1, [1], own_rows=True)).step
        joined = stream.ask(step=step(1, [1, 2], pool_id=pool.id, packed_results=True))
        late = second.ask(step=step(1, [2], own_rows=True)).step
        assert joined.results.batches[0] == direct.results.batches[0]
        assert joined.results.batches[1] == late.results.batches[0]
        assert steps_taken(stream, pool) == [1, 1]
        with pytest.raises(InvalidRequest, match="own_rows"):
            stream.ask(step=step(2, [0], pool_id=pool.id, own_rows=True))


def test_a_late_copy_of_a_request_that_grpc_refused_never_runs(stream):
    pool = create(stream, 2)
    with RawDirect.to_shard(pool.direct, 0) as connection:
        with pytest.raises(InvalidRequest):
            stream.ask(step={**step(1, pool_id=pool.id, slots=[1, 0])})
        with pytest.raises(gymwire.Unavailable, match="over gRPC"):
            connection.ask(step=step(1, [0], own_rows=True))
    assert steps_taken(stream, pool) == [0, 0]


def test_a_takeover_ends_the_old_connection_and_the_old_key(stream):
    old = create(stream)
    with RawDirect.to_shard(old.direct) as connection:
        connection.ask(step=step(1))
        new = stream.ask(take_over={"pool_id": old.id}).pool
        with pytest.raises(TakenOver):
            connection.ask(step={**step(2), "order": {"sequence": 2, "epoch": new.epoch}})
    with RawDirect.to_shard(old.direct) as connection:
        assert isinstance(decode_error(connection.receive().error), Unauthenticated)
    with RawDirect.to_shard(new.direct) as connection:
        connection.ask(step={**step(1), "order": {"sequence": 1, "epoch": new.epoch}})
    assert stream.ask(list_pools={}).pools[-1].steps == 2


def test_seats_shut_the_direct_path(client):
    game = client.make_aec("classic/tictactoe-v3")
    game.reset(seed=0)
    game.step(0)
    assert gymwire.transport_of(game) == "direct"
    game.open_seat("player_2")
    with pytest.raises(gymwire.InvalidRequest, match="has seats"):
        game.step(1)


@pytest.mark.slow
def test_direct_steps_renew_the_lease_and_a_tenant_gets_only_its_own_keys():
    tenants = '{"red": {"token": "red"}, "blue": {"token": "blue"}}'
    with (
        ServerProcess(workers=1, lease_seconds=1, tenants=tenants) as server,
        RawStream(server.address, "red") as red,
        RawStream(server.address, "blue") as blue,
    ):
        pool = create(red)
        with pytest.raises(UnknownPool):
            blue.ask(get_pool={"pool_id": pool.id})
        assert not blue.ask(get_server_info={}).direct.key
        with RawDirect.to_shard(pool.direct) as connection:
            for _ in range(25):
                connection.ask(step=step(0))
                time.sleep(0.1)
            eventually(lambda: not red.ask(list_pools={}).pools)
            assert isinstance(decode_error(connection.receive().error), UnknownPool)


def test_under_mutual_tls_the_key_needs_tls_and_a_certificate(tmp_path):
    authority = certify(tmp_path, "ca")
    certify(tmp_path, "server", authority), certify(tmp_path, "client", authority)
    files = {"tls_cert": tmp_path / "server.pem", "tls_key": tmp_path / "server.key"}
    tls = gymwire.Tls(tmp_path / "ca.pem", tmp_path / "client.pem", tmp_path / "client.key", "server.test")
    with (
        ServerProcess(workers=1, tls_client_ca=tmp_path / "ca.pem", **files) as server,
        gymwire.connect(server.address, tls=tls, transport="direct") as client,
    ):
        run = bystander(client)
        access = run.remote._inner._pool.parts[0].pool.direct
        attempt = framed(direct_pb2.Credentials(key=access.key)) + framed(pb.StreamRequest(id=1, reset={}))
        with RawDirect(access.port) as plain:
            plain.greet(access.route)
            plain.socket.sendall(attempt)
            assert len(plain.rest()) < 10
        with RawDirect(access.port) as anonymous:
            anonymous.greet(access.route)
            context = ssl.create_default_context(cafile=tmp_path / "ca.pem")
            with pytest.raises((OSError, EOFError)):
                anonymous.socket = context.wrap_socket(anonymous.socket, server_hostname="server.test")
                anonymous.socket.sendall(attempt)
                anonymous.read()
        assert gymwire.transport_of(run.run(20).remote) == "direct"


def test_closed_pools_leave_no_descriptors_and_no_log_memory(server, client):
    def held():
        front = psutil.Process(server.process.pid)
        (logs,) = (path for path in Path(f"/proc/{front.pid}/fd").iterdir() if _is_logs(path))
        return sum(process.num_fds() for process in (front, *server.workers())), logs.stat().st_blocks

    before = held()
    for _ in range(20):
        bystander(client).remote.close()
    eventually(lambda: all(now <= earlier for now, earlier in zip(held(), before, strict=True)))


def _is_logs(path):
    with suppress(OSError):
        return "gymwire-logs" in str(path.readlink())


@pytest.mark.parametrize("own_rows", [False, True])
def test_a_takeover_leaves_no_shard_a_step_behind_in_silence(stream, own_rows):
    pool = create(stream, 2)
    with RawDirect.to_shard(pool.direct, 1) as connection:
        connection.ask(step=step(1, [0] if own_rows else [0, 0], own_rows=own_rows))
    for _ in range(2):
        order = {"epoch": stream.ask(take_over={"pool_id": pool.id}).pool.epoch}
    counts = stream.ask(call={"pool_id": pool.id, "name": "steps", "order": order}).values
    assert list(map(decode, counts)) == [0 if own_rows else 1, 1]
    if own_rows:
        with pytest.raises(InvalidRequest, match="slot 0: failed"):
            stream.ask(step={**step(0, [0, 0], pool_id=pool.id), "order": order})


@pytest.mark.slow
def test_the_last_holders_crash_is_not_blamed_on_the_next_ones_request(tmp_path):
    with start_server(step_timeout=1) as server, RawStream(server.address) as stream:
        pool = stream.ask(create_pool={"spec": spec(WALK, fuses=str(tmp_path))}).pool
        stream.ask(reset={"pool_id": pool.id, "seed": 0})
        Fuses(tmp_path).arm("cursed", "hang")
        with RawDirect.to_shard(pool.direct) as connection:
            connection.send(pb.StreamRequest(id=1, step=step(1, [CURSED])))
            connection.rest()
        order = {"epoch": stream.ask(take_over={"pool_id": pool.id}).pool.epoch, "sequence": 1}
        assert stream.ask(step={**step(1, pool_id=pool.id), "order": order}).results.batches
