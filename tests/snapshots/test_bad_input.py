"""Each fault is named in a SnapshotError, and every target slot stays as it was."""

import hashlib
from contextlib import contextmanager

import grpc
import pytest
import zstandard

import gymwire
from gymwire import Snapshot, SnapshotError
from gymwire.v1 import service_pb2 as pb
from gymwire.v1 import service_pb2_grpc, snapshots_pb2
from tests.snapshots.envs import BY_METHOD
from tests.snapshots.support import play, rewritten, start_server, started, with_envelope

WALK = BY_METHOD["copy"]


def snapshot_of(client, name, **arguments):
    with started(client.make(name, **arguments), 5) as env:
        return env.snapshot()


@contextmanager
def refusal(client, name, cause, **arguments):
    """A pool on all workers, which must come out of the block unchanged."""
    with started(client.make_vec(name, 4, **arguments)) as envs:
        with pytest.raises(SnapshotError, match=cause):
            yield envs
        with started(client.make_vec(name, 4, **arguments)) as control:
            assert play(envs, 14) == play(control, 14)


def refuses_as_the_last_of_four(client, name, bad, cause, **arguments):
    good = snapshot_of(client, name, **arguments)
    with refusal(client, name, cause, **arguments) as envs:
        envs.restore([good, good, good, bad])


def bomb(file, declared):
    frame = zstandard.compress(bytes(64 << 20))
    return with_envelope(file, zstd=frame, checksum=hashlib.sha256(frame).digest(), size=declared)


def test_every_truncation_and_every_altered_byte_of_a_file_is_noticed(client):
    file = snapshot_of(client, WALK).to_bytes()
    for at in range(len(file)):
        with pytest.raises(SnapshotError, match="truncated"):
            Snapshot.from_bytes(file[:at])
        with pytest.raises(SnapshotError, match=r"altered|not a gymwire snapshot|newer format|expands to"):
            Snapshot.from_bytes(file[:at] + bytes([file[at] ^ 0x41]) + file[at + 1 :])


DAMAGED = {
    "truncated": lambda file: file[:-9],
    "altered": lambda file: file[:-9] + bytes(9),
    "newer format version 3": lambda file: with_envelope(file, format_version=3),
    "max_decompressed_bytes": lambda file: bomb(file, 1 << 40),
    "declared size": lambda file: bomb(file, 1000),
    "not a gymwire snapshot": lambda file: b"\x89PNG" + file,
}


@pytest.mark.parametrize("cause", DAMAGED)
def test_a_damaged_file_is_refused_by_the_client_and_by_the_server(client, server, tmp_path, cause):
    file = DAMAGED[cause](snapshot_of(client, WALK).to_bytes())
    (path := tmp_path / "damaged").write_bytes(file)
    with pytest.raises(SnapshotError, match=f"damaged: .*{cause}"):
        Snapshot.load(path)
    with grpc.insecure_channel(server.address, [("grpc.enable_http_proxy", 0)]) as channel:
        stub = service_pb2_grpc.GymwireServiceStub(channel)
        pool_id = stub.CreatePool(pb.CreatePoolRequest(spec={"id": WALK}, num_slots=1)).pool.id
        stub.Reset(pb.ResetRequest(pool_id=pool_id, seed=1))
        take = pb.TakeSnapshotRequest(pool_id=pool_id, inline_bytes=1 << 20)
        before = stub.TakeSnapshot(take).file
        with pytest.raises(grpc.RpcError, match=cause):
            stub.Restore(pb.RestoreRequest(pool_id=pool_id, sources=[{"file": file}]))
        assert stub.TakeSnapshot(take).file == before != b""
        stub.ClosePool(pb.ClosePoolRequest(pool_id=pool_id))


def test_a_file_that_expands_past_the_servers_limit_is_refused(client, tight):
    def swell(block):
        block.state.operations.append(bytes(8 << 20))

    bad = Snapshot.from_bytes(rewritten(snapshot_of(client, WALK), swell))
    refuses_as_the_last_of_four(tight, WALK, bad, "max_decompressed_bytes")


@pytest.mark.parametrize("name", [*BY_METHOD.values(), "gymwire/GoRight-v0"])
@pytest.mark.parametrize(
    ("other", "arguments", "cause"),
    [
        ("CartPole-v1", {}, "another environment, 'CartPole-v1'"),
        ("gymwire/TMaze-v0", {}, "another environment, 'gymwire/TMaze-v0'"),
        (None, {"wrappers": ["NormalizeReward"]}, "other wrappers"),
    ],
)
def test_a_snapshot_of_something_else_is_refused(client, name, other, arguments, cause):
    refuses_as_the_last_of_four(client, name, snapshot_of(client, other or name, **arguments), cause)


@pytest.mark.parametrize("name", BY_METHOD.values())
def test_other_arguments_are_refused(client, name):
    bad = snapshot_of(client, name, length=77, max_episode_steps=50)
    refuses_as_the_last_of_four(client, name, bad, r"they differ in length \(77 there, not given here\)$")


def test_other_wrapper_arguments_are_refused(client):
    theirs, ours = ([("FrameStackObservation", {"stack_size": size})] for size in (2, 3))
    bad = snapshot_of(client, WALK, wrappers=theirs)
    refuses_as_the_last_of_four(client, WALK, bad, "wrapper arguments", wrappers=ours)


@pytest.mark.parametrize("env_ids", [None, [0, 3]])
def test_a_wrong_slot_count_is_refused(client, env_ids):
    with refusal(client, WALK, "wrong slot count") as envs:
        envs.restore([snapshot_of(client, WALK)] * 3, env_ids)


def test_a_native_vector_takes_only_a_whole_snapshot_of_its_size(client):
    native = {"vectorization_mode": "vector_entry_point"}
    with started(client.make_vec("CartPole-v1", 3, **native)) as other:
        three = other.snapshot()
    for bad, cause in [
        (three, "wrong slot count"),
        (three[0], "cannot be split"),
        (snapshot_of(client, "CartPole-v1"), "vectorization_mode"),
    ]:
        with refusal(client, "CartPole-v1", cause, **native) as envs:
            envs.restore(bad)


@pytest.mark.parametrize("method", ["adapter", "copy"])
def test_a_wrong_key_is_refused(client, tight, method):
    name = BY_METHOD[method]
    refuses_as_the_last_of_four(client, name, snapshot_of(tight, name), "another key.*GYMWIRE_SNAPSHOT_KEY")


def other_version(block):
    block.origin.versions["gymnasium"] = "0.1"


def other_payload(block):
    block.state.opaque.zstd = zstandard.compress(b"something else")


def lose_an_operation(block):
    del block.state.operations[2]


def step_without_an_action(block):
    block.state.operations.append(snapshots_pb2.Operation(verb="VERB_STEP").SerializeToString())


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        (WALK, other_version, "needs version 0.1 of gymnasium"),
        (BY_METHOD["adapter"], other_version, "needs version 0.1 of gymnasium"),
        (WALK, other_payload, "signature does not hold"),
        (WALK, lambda block: block.state.ClearField("opaque"), "no payload"),
        (WALK, lambda block: block.state.ClearField("last"), "altered"),
        (WALK, lambda block: block.state.ClearField("global_random"), "altered"),
        (BY_METHOD["clone_state"], lambda block: block.state.data.Clear(), "malformed"),
        (BY_METHOD["replay"], lose_an_operation, "digest differs"),
        (BY_METHOD["replay"], step_without_an_action, "altered"),
        ("gymwire/GoRight-v0", lambda block: block.columns.Clear(), "altered"),
    ],
)
def test_altered_content_under_a_good_checksum_is_refused(client, name, change, cause):
    bad = Snapshot.from_bytes(rewritten(snapshot_of(client, name), change))
    refuses_as_the_last_of_four(client, name, bad, cause)


@pytest.mark.parametrize("method", ["clone_state", "replay"])
def test_data_from_another_version_is_accepted(client, method):
    with started(client.make(BY_METHOD[method])) as env, client.make(BY_METHOD[method]) as other:
        other.restore(Snapshot.from_bytes(rewritten(env.snapshot(), other_version)))
        assert play(other) == play(env)


@pytest.mark.slow
def test_a_handle_whose_server_is_gone_has_expired(client):
    with start_server() as doomed, gymwire.connect(doomed.address, timeout=1) as other:
        with started(other.make(WALK)) as env:
            handle = env.snapshot(keep="server")
        doomed.kill()
        refuses_as_the_last_of_four(client, WALK, handle, "expired|cannot be reached")


@pytest.mark.parametrize("given", [None, b"bytes", "a.snapshot", [], [3]])
def test_what_is_no_snapshot_is_refused(client, given):
    with refusal(client, WALK, "expected a Snapshot") as envs:
        envs.restore(given)


def test_a_seed_is_refused_where_it_cannot_reach_the_simulator(client):
    with started(client.make_aec("classic/hanabi-v5")) as game, game.fork() as control:
        snapshot = game.snapshot()
        assert play(game, 1) == play(control, 1)
        with pytest.raises(SnapshotError, match="a seed cannot reach"):
            game.restore(snapshot, seed=1)
        assert play(game, 5) == play(control, 5)


def test_a_malformed_or_an_untimely_move_restores_nothing(client):
    game = client.make_aec("classic/tictactoe-v3")
    game.reset(seed=0)
    root = game.snapshot(keep="server")
    game.step(4)
    with pytest.raises(gymwire.InvalidRequest, match="outside"):
        game.step_from(root, 99)
    game.wait()
    assert game.agent_selection == "player_2"
    with pytest.raises(gymwire.InvalidRequest, match="is alive"):
        game.step_from(root, None)
    game.wait()
    assert game.agent_selection == "player_2"


def test_a_built_in_as_a_batch_and_one_by_one(client):
    batch = client.make_vec("gymwire/TMaze-v0", 2, corridor_length=3)
    listed = client.make_vec("gymwire/TMaze-v0", 2, env_kwargs=[{"corridor_length": 3}] * 2)
    for source, target in ((batch, listed), (listed, batch)):
        source.reset(seed=0)
        with pytest.raises(SnapshotError, match="as one batch"):
            target.restore(source.snapshot())
