"""Large states, which bypass protobuf within the server, and are ordinary snapshots outside it."""

import pickle

import numpy as np
import pytest
import zstandard
from hypothesis import given
from hypothesis import strategies as st

import gymwire
from benchmarks.memory import peaks_of
from gymwire import Snapshot
from gymwire.v1 import snapshots_pb2 as pb
from gymwire.wire import snapshots
from gymwire.wire.values import ENCODER
from gymwire_server.blocks import read_blocks, snapshot_pieces
from gymwire_server.pickled import Inbox, pipe_message
from gymwire_server.snapshot_methods.opaque import OpaqueWriter, open_opaque, to_frame
from tests.snapshots.support import play, rewritten, start_server, started
from tests.support.release import unpack_release

NAMES = ["saved/Arrays-v0", "saved/CloningArrays-v0"]
NOISE = np.random.default_rng(0).bytes(9 << 20)
pytestmark = pytest.mark.filterwarnings("ignore:.*over 10 MB")


@pytest.mark.slow
def test_no_process_needs_three_times_the_size_of_a_state():
    peaks = peaks_of("Heavy", slots=1, is_noise=True, size=100_000_000)
    # The fork's own state is in its worker too.
    peaks["fork"][1] -= 1
    assert max(map(max, peaks.values())) < 3, peaks


@pytest.mark.slow
@pytest.mark.parametrize("size", [20_000, 9_000_000])
@pytest.mark.parametrize("name", NAMES)
def test_large_states_are_exact_in_every_use(name, size):
    with (
        start_server(workers=2) as server,
        gymwire.connect(server.address) as client,
        started(client.make_vec(name, 3, size=size)) as envs,
    ):
        handle, file, fork = envs.snapshot(keep="server"), envs.snapshot(), envs.fork()
        future = play(envs, 3)
        assert play(fork, 3) == future
        ends = envs.rollout(handle, [[]] * 3, end_states=True).end_states
        for snapshot in (handle, ends, [Snapshot.from_bytes(slot.to_bytes()) for slot in file], file):
            envs.restore(snapshot)
            assert play(envs, 3) == future
        envs.restore(handle)
        for worker in server.workers():
            worker.kill()
        assert play(envs, 3) == future


@pytest.mark.slow
def test_large_files_go_to_and_from_the_last_release(client, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", unpack_release(tmp_path))
    with start_server() as server, gymwire.connect(server.address, transport="auto") as old:
        # A pickle names today's modules, so only plain data can go back.
        for name, source, target in [
            (NAMES[0], old, client),
            (NAMES[1], old, client),
            (NAMES[1], client, old),
        ]:
            original, copy = (started(each.make_vec(name, 2, size=9_000_000)) for each in (source, target))
            copy.restore(original.snapshot(keep="server")[::-1])
            assert play(copy, 3) == play(original.fork([1, 0]), 3)


@pytest.mark.slow
def test_an_altered_payload_is_refused(client):
    def flip(block):
        block.state.opaque.zstd = block.state.opaque.zstd[:-1] + b"\x55"

    def lengthen(block):
        simulator = block.state.data.dict.entries[0].value
        simulator.tuple.items[2].dict.entries[0].value.tensor.data += b"!"

    for name, change in zip(NAMES, (flip, lengthen), strict=True):
        with (
            started(client.make(name, size=20_000)) as env,
            pytest.raises(gymwire.SnapshotError, match="altered"),
        ):
            env.restore(Snapshot.from_bytes(rewritten(env.snapshot(), change)))


_leaves = st.sampled_from([None, 3, "text", b"short", NOISE[:20_000], np.arange(5), np.arange(5000)])
_trees = st.recursive(
    _leaves, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=8
)


@given(st.lists(st.tuples(_trees, st.sampled_from([0, 9, 17_000])), min_size=1, max_size=3))
def test_setting_payloads_aside_and_putting_them_back_changes_nothing(states):
    snapshot = pb.Snapshot()
    for tree, size in states:
        state = snapshot.blocks.add(count=1).state
        ENCODER.value(state.data, tree)
        state.fallback.opaque.zstd, state.digest = NOISE[:size], 5
    encoded = snapshot.SerializeToString()
    blocks = [block for _, block in read_blocks(memoryview(encoded))]
    assert max(len(block.message) for block in blocks) < 5000
    assert b"".join(snapshot_pieces(blocks)) == encoded


def test_a_file_from_pieces_is_an_ordinary_file():
    snapshot = pb.Snapshot(blocks=[{"count": 1, "state": {"operations": [NOISE[: 3 << 20]]}}])
    encoded = snapshot.SerializeToString()
    file = bytes(snapshots.pack_pieces([encoded[:5], b"", encoded[5:]]))
    envelope = pb.SnapshotFile.FromString(file.removeprefix(snapshots.MAGIC))
    assert zstandard.decompress(envelope.zstd) == encoded
    assert snapshots.unpack(file) == snapshot
    with pytest.raises(gymwire.SnapshotError, match="truncated"):
        snapshots.unpack(file[:-1])


@pytest.mark.parametrize("parts", [[b"small"], [b"start", NOISE, b"end"], [bytes(1 << 20)] * 9], ids=len)
def test_a_streamed_frame_declares_its_size(parts):
    writer = OpaqueWriter()
    for part in parts:
        writer.write(part)
    opaque = writer.finish()
    assert zstandard.decompress(to_frame(opaque)) == open_opaque(opaque).read() == b"".join(parts)


@pytest.mark.parametrize("step", [100_003, 1 << 30])
def test_large_and_small_messages_come_out_of_a_pipe_in_order(step):
    messages = [(1,), (2, NOISE, [b"tail"] * 3), (3,), (4, pickle.dumps(NOISE)), (5,)]
    stream = b"".join(piece for message in messages for piece in pipe_message(message))
    inbox, received = Inbox(), []
    for start in range(0, len(stream), step):
        inbox.add(stream[start : start + step])
        received += iter(inbox.next_message, None)
    assert received == messages
