"""Past a limit, the refusal names the setting and costs no memory."""

import re
from contextlib import contextmanager
from pathlib import Path

import grpc
import gymnasium
import numpy as np
import pytest
import zstandard

import gymwire
from gymwire import AtCapacity, GymwireError, PoolOptions
from gymwire.v1 import snapshots_pb2, values_pb2
from gymwire.wire import snapshots
from gymwire.wire.values import encode
from tests.support.raw_stream import SERVICE, RawStream, create, spec
from tests.support.servers import ServerProcess, eventually

MIB = 1 << 20
LIMITS = {
    "max_pools": 4,
    "max_slots": 100,
    "max_processes": 2,
    "max_message_bytes": MIB,
    "max_depth": 6,
    "max_tensor_bytes": 4 * MIB,
    "max_decompressed_bytes": 8 * MIB,
    "max_rollout_steps": 1000,
    "max_snapshot_bytes": 100_000,
}


@pytest.fixture(scope="module")
def server():
    with ServerProcess(workers=1, **LIMITS) as process:
        yield process


@pytest.fixture
def stream(server):
    with RawStream(server.address) as opened:
        yield opened


@pytest.fixture
def pool(stream):
    pool_id = create(stream, "test/Echo-v0")
    yield pool_id
    stream.ask(close_pool={"pool_id": pool_id})


def peak_memory(server):
    pids = [server.process.pid, *(worker.pid for worker in server.workers())]
    texts = [Path(f"/proc/{pid}/status").read_text() for pid in pids]
    return sum(int(re.search(r"VmHWM:\s*(\d+)", text)[1]) for text in texts) * 1024


@contextmanager
def refused(server, setting, kind=AtCapacity):
    before = peak_memory(server)
    with pytest.raises(kind, match=setting) as caught:
        yield
    assert getattr(caught.value, "setting", setting) == setting
    assert peak_memory(server) - before < 48 * MIB


def zeros_frame(size):
    packer = zstandard.ZstdCompressor(level=1).compressobj()
    return b"".join(packer.compress(bytes(MIB)) for _ in range(size // MIB)) + packer.flush()


def tensor(shape, frame=b""):
    return values_pb2.Value(tensor={"dtype": values_pb2.DTYPE_UINT8, "shape": shape, "zstd": frame})


def ways_in(pool, value):
    """Requests that carry a value: some are read by the front, and some by a worker."""
    return [
        {"create_pool": {"spec": {"id": "test/Echo-v0", "arguments": {"x": value}}}},
        {"step": {"pool_id": pool, "actions": value}},
        {"step": {"pool_id": pool, "slot_actions": [{"action": value}]}},
        {"reset": {"pool_id": pool, "options": value}},
        {"call": {"pool_id": pool, "name": "add", "arguments": [value]}},
    ]


def test_the_server_tells_its_limits(stream):
    assert LIMITS.items() <= dict(stream.ask(get_server_info={}).limits).items()


def test_pools(server, client):
    envs = [client.make("CartPole-v1") for _ in range(4)]
    envs[0].reset()
    for attempt in (lambda: client.make("CartPole-v1"), envs[0].fork):
        with refused(server, "max_pools"):
            attempt()
    envs.pop().close()
    client.make("CartPole-v1").close()


def test_slots(server, client, stream):
    with refused(server, "max_slots"):
        stream.ask(create_pool={"spec": spec("gymwire/GoRight-v0"), "num_slots": 2**31 - 1})
    with client.make_vec("gymwire/GoRight-v0", 60):
        with refused(server, "max_slots"):
            client.make_vec("gymwire/GoRight-v0", 41)
        client.make_vec("gymwire/GoRight-v0", 40).close()


def test_a_refused_pool_takes_nothing_from_the_quota(client, stream):
    for _ in range(5):
        with pytest.raises(gymwire.InvalidRequest):
            client.make_vec("CartPole-v1", 50, no_such_argument=1)
    assert stream.ask(get_server_info={}).used_slots == 0


def test_processes(server, client):
    with refused(server, "max_processes"):
        client.make_vec("CartPole-v1", 3, pool=PoolOptions(process_per_slot=True))
    assert len(server.workers()) == 1


def test_message_size(server, client, stream):
    env = client.make("test/Echo-v0")
    noise = np.random.default_rng(0).bytes(2 * MIB)
    with refused(server, "max_message_bytes"):
        env.reset(options={"noise": noise})
    assert env.reset(options={"noise": noise[:1000]})[1] == {"options": {"noise": noise[:1000]}}
    with pytest.raises(grpc.RpcError) as caught:
        stream.channel.unary_unary(SERVICE + "Step")(noise, timeout=30)
    assert caught.value.code() is grpc.StatusCode.RESOURCE_EXHAUSTED
    assert str(MIB) in caught.value.details()


def test_nesting(server, stream, pool):
    stream.ask(reset={"pool_id": pool, "options": encode({"x": [[[[[0]]]]]})})
    for request in ways_in(pool, encode({"x": [[[[[[0]]]]]]})):
        with refused(server, "max_depth"):
            stream.ask(**request)


def test_nesting_past_what_protobuf_reads(stream):
    raw = b""
    for tag in [b"\x0a", b"\x4a"] * 500 + [b"\x32", b"\x22"]:
        raw = tag + bytes([len(raw) & 127 | 128, len(raw) >> 7]) + raw
    stream.send(raw)
    assert "max_depth" in stream.receive().error.message


@pytest.mark.parametrize(
    "value",
    [
        tensor([256 * MIB], zeros_frame(256 * MIB)),
        tensor([2**32 - 1] * 8),
        tensor([0, 2**31]),
        values_pb2.Value(array={"shape": [1], "items": [{"text": "x"}], "text_width": 2**28}),
        values_pb2.Value(space={"box": {"shape": [2**30], "low": encode(np.float32(0)).scalar}}),
        values_pb2.Value(
            space={"sequence": {"stack": True, "feature": {"multi_binary": {"shape": [2**27]}}}}
        ),
    ],
    ids=["compressed", "enormous", "empty", "wide text", "box", "stacked sequence"],
)
def test_declared_tensor_size(server, stream, pool, value):
    for request in ways_in(pool, value):
        with refused(server, "max_tensor_bytes"):
            stream.ask(**request)


def test_decompressed_size(server, stream, pool):
    many = values_pb2.Value(list={"items": [tensor([4 * MIB], zeros_frame(4 * MIB))] * 100})
    for request in ways_in(pool, many):
        with refused(server, "max_decompressed_bytes"):
            stream.ask(**request)
    for request in ways_in(pool, tensor([10], zeros_frame(256 * MIB))):
        with refused(server, "declared size", gymwire.InvalidRequest):
            stream.ask(**request)


@pytest.mark.parametrize(
    "many",
    [{"list": {"items": [{}] * 100_000}}, {"dict": {"entries": [{}] * 50_000}}],
    ids=["list", "dict"],
)
def test_many_tiny_values(server, stream, pool, many):
    for request in ways_in(pool, values_pb2.Value(**many)):
        with refused(server, "max_decompressed_bytes"):
            stream.ask(**request)


def test_a_seat_has_a_new_budget_for_each_request(client):
    game = client.make_parallel("test/Comings-v0")
    game.reset()
    seat = gymwire.attach(game.open_seat([0, "steady"]))
    for _ in range(3):
        with pytest.raises(gymwire.Denied):
            seat.call("observe", (None,) * 30_000)


def test_decompressed_size_of_a_snapshot(server, stream, pool):
    file = snapshots.pack(bytes(128 * MIB))
    with refused(server, "max_decompressed_bytes", GymwireError):
        stream.ask(restore={"pool_id": pool, "sources": [{"file": file}]})
    envelope = snapshots_pb2.SnapshotFile.FromString(file.removeprefix(snapshots.MAGIC))
    envelope.size = 100
    with refused(server, "declared size", gymwire.SnapshotError):
        stream.ask(
            restore={"pool_id": pool, "sources": [{"file": snapshots.MAGIC + envelope.SerializeToString()}]}
        )


def test_rollout_size(server, client):
    env = client.make("CartPole-v1")
    env.reset(seed=0)
    start = env.snapshot()
    assert len(env.rollout(start, np.zeros((10, 100), int)).lengths) == 10
    with refused(server, "max_rollout_steps"):
        env.rollout(start, np.zeros((10, 101), int))
    with refused(server, "max_rollout_steps"):
        env.rollout(start, count=2**31 - 1, max_steps=2**31 - 1)


def test_the_observations_of_a_rollout(server, client):
    env = client.make("test/Echo-v0", observation_space=gymnasium.spaces.Box(0, 255, (200_000,), np.uint8))
    env.reset(seed=0)
    with refused(server, "max_tensor_bytes"):
        env.rollout(env.snapshot(), np.zeros((10, 100), int), observations=True)


def test_snapshot_bytes(server, stream, pool):
    with refused(server, "max_snapshot_bytes"):
        stream.ask(import_snapshot={"pool_id": pool, "snapshot_id": "x" * 16, "size": 2**60})
    kept = []
    with refused(server, "max_snapshot_bytes"):
        for _ in range(1000):
            kept.append(stream.ask(take_snapshot={"pool_id": pool}).snapshot_id)
    stream.ask(restore={"pool_id": pool, "sources": [{"snapshot_id": kept[0]}]})
    stream.ask(delete_snapshots={"snapshot_ids": kept})
    stream.ask(release=[stream.ask(take_snapshot={"pool_id": pool}).snapshot_id], heartbeat={})


def test_a_rollout_leaves_no_process_behind_its_closed_pool(server, stream):
    pool = stream.ask(create_pool={"spec": spec("test/Echo-v0"), "process_per_slot": True}).pool.id
    stream.ask(reset={"pool_id": pool, "seed": 0})
    # A file this large is opened off the event loop, where the close overtakes it.
    noise = encode(np.random.default_rng(0).integers(4, size=3 * MIB, dtype=np.uint8))
    snapshot = snapshots.unpack(stream.ask(take_snapshot={"pool_id": pool, "inline_bytes": MIB}).file)
    snapshot.blocks[0].origin.spec.arguments["padding"].CopyFrom(noise)
    sources = [{"file": snapshots.pack(snapshot.SerializeToString())}]
    stream.send(rollout={"pool_id": pool, "sources": sources, "count": 1, "max_steps": 1})
    stream.send(close_pool={"pool_id": pool})
    for _ in range(2):
        stream.receive()
    eventually(lambda: len(server.workers()) == 1, seconds=5)
