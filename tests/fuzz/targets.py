"""What is fuzzed. Each target takes any bytes, and may only succeed or refuse them with its own error."""

import functools
import random
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from google.protobuf.message import DecodeError
from gymnasium import spaces

from gymwire import GymwireError, Json
from gymwire.v1 import environments_pb2, service_pb2, snapshots_pb2, values_pb2
from gymwire.v1.direct_pb2 import Greeting
from gymwire.wire import snapshots
from gymwire.wire.frames import MAX_HANDSHAKE_BYTES, FrameReader, frame
from gymwire.wire.spaces import SpaceCodec
from gymwire.wire.tensors import Compressor
from gymwire.wire.values import Encoder, encode
from gymwire_envs.gridmaze.maze import Maze
from gymwire_server.blocks import read_blocks, snapshot_pieces
from gymwire_server.front.direct_listener import read_greeting
from gymwire_server.policy import Policy
from gymwire_server.settings import Settings
from gymwire_server.signing import Signer
from gymwire_server.worker import catalog
from gymwire_server.worker.factory import Context
from gymwire_server.worker.pulse import Pulse
from gymwire_server.worker.replies import Replies
from gymwire_server.worker.shard import Shard
from gymwire_server.worker_protocol import PULSE_BYTES, ResolvedSpec, ShardPlan, Task, request_decoder
from tests.faults.envs import WALK
from tests.fuzz.mutations import mutate, mutate_bytes
from tests.support.in_process_worker import CREDENTIALS, InProcessWorker
from tests.support.servers import ROOT

SETTINGS = Settings(max_tensor_bytes=1 << 20, max_decompressed_bytes=4 << 20)
SPACES = [
    spaces.Box(-1, np.array([1, np.inf], np.float32)),
    spaces.Box(0, np.inf, (2, 2), np.int16),
    spaces.Dict(b=spaces.Discrete(3, start=-1), a=spaces.Tuple([spaces.MultiBinary(3), spaces.Text(4)])),
    spaces.OneOf([spaces.MultiDiscrete([2, 3]), spaces.Sequence(spaces.MultiBinary([2, 2]), stack=True)]),
    spaces.Graph(spaces.Box(0, 1, (2,)), spaces.Discrete(2)),
    Json({"$defs": {"n": {"type": "integer"}}, "items": {"anyOf": [{"$ref": "#/$defs/n"}, {"$ref": "#"}]}}),
]
VALUES = [
    [None, True, -5, 2**100, 0.5, "text", b"bytes", (np.float16(1), np.bool_(True))],
    {"a": {1: np.arange(6).reshape(2, 3)}, (1, 2): np.zeros(5000, np.complex64)},
    [np.array(["a", "bc"]), np.array([None, 1], object), spaces.GraphInstance(np.ones(2), None, None)],
    *(np.random.Generator(bits(0)) for bits in (np.random.PCG64, np.random.Philox, np.random.MT19937)),
    SPACES[2],
    {"prompt": "/brief ~a/../b", "files": {"a/b.py": "file:///c%00"}, "path": "~/a"},
]
# One for each way of saving.
SAVED = {
    "gymwire/TMaze-v0": {},
    "gymwire/GridMaze-v0": {},
    "gymwire/GoRight-v0": {},
    "gymwire/Signaling-v0": {},
    "gymwire/SignalingTurns-v0": {},
    "gymwire/MaskedCartPole-v0": {},
    "CartPole-v1": {},
    WALK: {"opaque": True},
}


def fuzz_value(data):
    with suppress(DecodeError, GymwireError):
        value = request_decoder(SETTINGS).value(values_pb2.Value.FromString(data))
        Policy(SETTINGS).check_no_files(value)
        encode(value)
        SPACES[-1].check(value)


def value_seeds():
    messages = [values_pb2.Value(tensor={"dtype": values_pb2.DTYPE_INT8, "shape": [2], "numbers": [1, 2]})]
    for value in VALUES:
        messages.append(values_pb2.Value())
        Encoder(Compressor()).value(messages[-1], value)
    return [message.SerializeToString() for message in messages]


def fuzz_space(data):
    codec = SpaceCodec(request_decoder(SETTINGS))
    try:
        space = codec.decode(values_pb2.Space.FromString(data))
    except (DecodeError, GymwireError):
        return
    encode(space)
    if isinstance(space, Json):
        space.contains([1, {"a": "b"}])


def space_seeds():
    return [encode(space).space.SerializeToString() for space in SPACES]


def _finish(work):
    try:
        while True:
            next(work)
    except StopIteration as done:
        return done.value


def _run(shard, snapshot=b"", **request):
    states = [block for _, block in read_blocks(memoryview(snapshot))]
    envelope = service_pb2.StreamRequest(**request)
    return _finish(shard.run(envelope, *request, Task(envelope.SerializeToString(), states)))


@functools.cache
def _shard(env_id):
    """A worker's side of a pool of one, in this process, where the fuzzer sees its coverage."""
    context = Context(SETTINGS, Policy(SETTINGS), Signer(b"fuzz"), Pulse(bytearray(PULSE_BYTES)))
    asked = environments_pb2.EnvironmentSpec(id=env_id).SerializeToString()
    spec = catalog.resolve(ResolvedSpec(env_id, 0, SAVED[env_id], [], False, False, asked))
    shard = Shard(
        context, ShardPlan(spec, range(1), range(1), environments_pb2.AUTORESET_NONE, recovery=True)
    )
    _finish(shard.build())
    return shard


def fuzz_snapshot(data):
    """The bytes are tried as a file, and as the content of a file whose checksum is right."""
    for file in (data, snapshots.pack(data)):
        with suppress(GymwireError):
            snapshot = snapshots.unpack(file, SETTINGS.max_decompressed_bytes)
            (block,) = snapshots.select(snapshot, [snapshots.count_slots(snapshot) - 1])
            if block.origin.spec.id in SAVED:
                _run(_shard(block.origin.spec.id), snapshots.join([block]).SerializeToString(), restore={})


def snapshot_seeds():
    bodies = []
    for env_id in SAVED:
        _run(shard := _shard(env_id), reset={"seed": 0})
        if env_id == WALK:
            _run(shard, step={"actions": encode(np.array([1]))})
            _run(shard, call={"name": "push", "arguments": [encode(1.0)]})
        bodies.append(b"".join(snapshot_pieces(_run(shard, take_snapshot={}).states)))
    return [*bodies, snapshots.pack(bodies[0])]


@functools.cache
def _worker(count):
    return InProcessWorker(SETTINGS, "CartPole-v1" if count == 1 else "gymwire/TMaze-v0", count)


def fuzz_direct(data):
    """The bytes are tried as a greeting, as credentials, as frames, and as the content of one frame."""
    with suppress(GymwireError):
        read_greeting(FrameReader(MAX_HANDSHAKE_BYTES), data)
    reset = frame(service_pb2.StreamRequest(id=1, reset={"seed": 0}).SerializeToString())
    one_frame = [CREDENTIALS, reset, frame(data)]
    for count, parts in [(1, [data]), (1, [CREDENTIALS, data]), (1, one_frame), (3, one_frame)]:
        worker = _worker(count)
        worker.connect()
        worker.server.replies = Replies()
        for part in parts:
            for reply in worker.exchange(part):
                # An exception in the worker's own code would be passed off as the environment's.
                assert all("gymnasium/" in own.traceback for own in reply.error.failures), reply.error
        worker.disconnect()


def direct_seeds():
    order = {"sequence": 1}
    requests = [
        {"step": {"order": order, "packed_results": True, "slot_actions": [{"action": encode(np.int64(1))}]}},
        {"step": {"order": order, "packed_results": True, "own_rows": True, "actions": encode(np.arange(3))}},
        {"step": {"slots": [0, 2], "actions": encode([0, 1])}},
        {"reset": {"order": order, "slots": [0], "seeds": [encode(2**70)], "options": encode({})}},
    ]
    bodies = [service_pb2.StreamRequest(id=1, **request).SerializeToString() for request in requests]
    greeting = Greeting(route=bytes(16)).SerializeToString()
    return [*bodies, b"".join(map(frame, bodies)), CREDENTIALS, frame(greeting)]


def fuzz_maze(data):
    try:
        maze = Maze.parse(data.decode(errors="replace"))
    except ValueError:
        return
    plain = maze.to_data()
    assert Maze.from_data(plain).to_data() == plain


def maze_seeds():
    small = b"#####\n#S j#\n#.G.#\n\nj = space -1; relative(1, 0) 0.5, welcome 0.5\n"
    return [small, *(path.read_bytes() for path in sorted((ROOT / "examples/mazes").iterdir()))]


class Target(NamedTuple):
    run: Callable[[bytes], None]
    seeds: Callable[[], list[bytes]]
    message: type | None

    def mutated(self, data, seed, otherwise=None):
        rng = random.Random(seed)
        if self.message is not None and rng.random() < 0.7:
            with suppress(DecodeError):
                mutate(message := self.message.FromString(data), rng)
                return message.SerializeToString(deterministic=True)
        return otherwise() if otherwise else mutate_bytes(data, rng)


TARGETS = {
    "value": Target(fuzz_value, value_seeds, values_pb2.Value),
    "space": Target(fuzz_space, space_seeds, values_pb2.Space),
    "snapshot": Target(fuzz_snapshot, snapshot_seeds, snapshots_pb2.Snapshot),
    "direct": Target(fuzz_direct, direct_seeds, service_pb2.StreamRequest),
    "maze": Target(fuzz_maze, maze_seeds, None),
}
