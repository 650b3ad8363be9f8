"""Malformed requests to a live server, beside a client that must notice nothing."""

import random
from collections import Counter

import grpc
import numpy as np
import psutil
import pytest
from google.rpc import status_pb2

import gymwire
from gymwire.v1 import errors_pb2, snapshots_pb2
from gymwire.v1 import service_pb2 as pb
from gymwire.wire import snapshots
from gymwire.wire.values import encode
from tests.faults.envs import WALK
from tests.faults.support import Twins, local_vec
from tests.fuzz.mutations import mutate, mutate_bytes
from tests.support.raw_stream import SERVICE, RawStream, spec
from tests.support.servers import ServerProcess

MIB = 1 << 20
SETTINGS = {
    "workers": 2,
    "imports": "tests.faults.envs,tests.support.envs",
    "allow_envs": "faults/*,test/*,gymwire/*,CartPole-v1,classic/tictactoe-v3",
    "max_slots": 2000,
    "max_processes": 1,
    "max_tensor_bytes": 8 * MIB,
    "max_decompressed_bytes": 32 * MIB,
    "max_snapshot_bytes": 64 * MIB,
    "max_rollout_steps": 5000,
}
STACKED = {"wrappers": [{"name": "FrameStackObservation", "arguments": {"stack_size": encode(2)}}]}
POOLS = [
    {"spec": spec("CartPole-v1") | STACKED, "num_slots": 3},
    {"spec": spec("CartPole-v1") | {"native_vector": True}, "num_slots": 2},
    {"spec": spec(WALK, opaque=True), "encoding": {"per_slot": True}},
    {"spec": spec("gymwire/GridMaze-v0", maze="#####\n#S.G#\n#####"), "num_slots": 2},
    {"spec": spec("gymwire/GoRight-v0"), "num_slots": 2, "encoding": {"plain_numbers": True}},
    {"spec": spec("gymwire/Signaling-v0"), "num_slots": 2},
    {"spec": spec("test/Comings-v0"), "encoding": {"per_slot": True}},
    {"spec": spec("classic/tictactoe-v3")},
]
METHODS = {
    method.input_type: method.name for method in pb.DESCRIPTOR.services_by_name["GymwireService"].methods
}


def sound_requests(stream, spec):
    """Makes a pool, and gives its id and requests of every operation that fit it."""
    pool = stream.ask(create_pool=spec).pool
    own, count, agents = {"pool_id": pool.id}, pool.num_slots, pool.description.agents
    stream.ask(reset={**own, "seed": 0})
    file = stream.ask(take_snapshot={**own, "inline_bytes": MIB}).file
    kept = stream.ask(take_snapshot=own).snapshot_id
    first = [{"snapshot_id": kept, "indexes": [0]}]
    zeros = encode(np.zeros(count, np.int64))
    together = [{"agent": agent.agent, "action": encode(0)} for agent in agents]
    requests = [
        {"create_pool": spec},
        {"describe_environment": {"spec": spec["spec"], "reset": True}},
        {"reset": {**own, "seeds": [encode(1)] * count, "options": encode({})}},
        {"reset": {**own, "slots": [0], "report_all": True}},
        {"step": {**own, "actions": zeros}},
        {"step": {**own, "actions": zeros, "restore_first": first, "snapshot_after": True}},
        {"step": {**own, "slot_actions": [{"action": encode(0), "agents": together}] * count}},
        {"step": {**own, "agent_actions": [{"agent": agent.agent, "action": zeros} for agent in agents]}},
        {"call": {**own, "name": "metadata", "mode": "MODE_GET"}},
        {"call": {**own, "name": "gain", "mode": "MODE_SET", "arguments": [encode(2.0)]}},
        {"call": {**own, "name": "push", "keywords": {"distance": encode(1.0)}}},
        {"call": {**own, "name": "contains", "arguments": [zeros], "space_path": [encode("action_space")]}},
        {"restore": {**own, "sources": first, "seed": 1}},
        *[{"restore": {**own, "sources": [{"file": file}]}}] * 3,
        {"rollout": {**own, "sources": first, "actions": encode(np.zeros((2, 3), int)), "end_states": True}},
        {"rollout": {**own, "sources": first, "count": 2, "max_steps": 3, "observations": True}},
        {"export_snapshot": {"snapshot_id": kept}},
        {"import_snapshot": {**own, "snapshot_id": "u" * 16, "size": len(file), "chunk": file}},
        {"delete_snapshots": {"snapshot_ids": ["u" * 16]}},
        {"open_seat": {**own, "agents": [agent.agent for agent in agents[:1]], "timeout_seconds": 0.01}},
        *({name: own} for name in ("observe", "render", "take_snapshot", "fork", "get_pool", "heartbeat")),
        {"close_pool": {"pool_id": "none"}},
        {"take_over": {"pool_id": "none", "key": "k"}},
    ]
    return pool.id, kept, [pb.StreamRequest(**request) for request in requests]


def damaged(sound, rng):
    """The name of an operation, and the bytes of a request for it."""
    name = sound.WhichOneof("request")
    request = type(getattr(sound, name)).FromString(getattr(sound, name).SerializeToString())
    if name == "restore" and request.sources[0].file and rng.random() < 0.9:
        mutate(content := snapshots.unpack(request.sources[0].file), rng)
        request.sources[0].file = snapshots.pack(content.SerializeToString())
    elif rng.random() < 0.15:
        return name, mutate_bytes(request.SerializeToString(deterministic=True), rng)
    else:
        mutate(request, rng)
        # A wrong id is refused before the rest is read.
        if (
            getattr(request, "pool_id", "") != getattr(getattr(sound, name), "pool_id", "")
            and rng.random() < 0.8
        ):
            return damaged(sound, rng)
    return name, request.SerializeToString()


def by_stream(stream, name, raw):
    # Any bytes can be framed as a field: a snapshot file's frame has the same wire type.
    tag = pb.StreamRequest(**{name: {}}).SerializeToString()[:-1]
    stream.send(tag + snapshots_pb2.SnapshotFile(zstd=raw).SerializeToString()[1:] if raw else tag + b"\0")
    return stream.receive()


def by_unary_call(stream, name, raw):
    method, reply = (
        METHODS[pb.StreamRequest.DESCRIPTOR.fields_by_name[name].message_type],
        pb.StreamResponse(),
    )
    try:
        getattr(reply, name).MergeFromString(stream.channel.unary_unary(SERVICE + method)(raw, timeout=100))
    except grpc.RpcError as error:
        details = dict(error.trailing_metadata())["grpc-status-details-bin"]
        assert status_pb2.Status.FromString(details).details[0].Unpack(reply.error)
    return reply


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_ten_thousand_malformed_requests_give_only_typed_errors():
    rng, reasons, faults = random.Random(0), Counter(), set()
    with ServerProcess(**SETTINGS) as server, RawStream(server.address) as stream:
        client, shared = gymwire.connect(server.address), server.workers()
        neighbour = Twins(client.make_vec("CartPole-v1", 4), local_vec("CartPole-v1", 4))
        for process in (psutil.Process(server.process.pid), *shared):
            process.rlimit(psutil.RLIMIT_AS, [process.memory_info().vms + 1024 * MIB] * 2)

        # A change can leave a request valid, so only those that are refused count.
        while reasons.total() < 10_000:
            pool, kept, requests = sound_requests(stream, rng.choice(POOLS))
            made = [kept]
            for _ in range(100):
                name, raw = damaged(rng.choice(requests), rng)
                reply = (by_unary_call if rng.random() < 0.2 else by_stream)(stream, name, raw)
                if reply.HasField("error"):
                    reasons[errors_pb2.Reason.Name(reply.error.reason)] += 1
                    if reply.error.reason == errors_pb2.REASON_UNSPECIFIED:
                        faults.add(f"{name}: {reply.error.message[:200]}")
                elif name in ("create_pool", "fork"):
                    stream.ask(close_pool={"pool_id": getattr(reply, name).pool.id})
                made.append(getattr(getattr(reply, name), "snapshot_id", ""))
            stream.ask(close_pool={"pool_id": pool}, release=made)
            neighbour.run(5)

        assert not faults, server.log()[-6000:]
        assert len(reasons) >= 6, reasons
        assert "is gone" not in server.log()
        client.close()
