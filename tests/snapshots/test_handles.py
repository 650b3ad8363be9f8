"""Snapshots that a server keeps, files, and the key that signs them."""

import os
import socket
import stat
import threading
from contextlib import contextmanager, suppress

import grpc
import pytest

import gymwire
from gymwire import Snapshot
from gymwire.v1 import service_pb2 as pb
from gymwire.v1 import service_pb2_grpc
from gymwire.wire.values import ENCODER
from gymwire_server.settings import Settings, SettingsError
from gymwire_server.signing import load_key
from tests.snapshots.envs import BY_METHOD
from tests.snapshots.support import play, start_server, started
from tests.support.servers import eventually

WALK, BULKY = BY_METHOD["copy"], "saved/Bulky-v0"


def kept_or_none(env):
    with suppress(gymwire.AtCapacity):
        return env.snapshot(keep="server")


@contextmanager
def counting_relay(port):
    """A way to the server on loopback. Gives its address, and the sizes of all that clients sent."""
    sent = []

    def pump(source, sink, sizes):
        with suppress(OSError), source:
            while data := source.recv(1 << 16):
                sizes.append(len(data))
                sink.sendall(data)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)

    def accept():
        with suppress(OSError):
            while True:
                near, far = listener.accept()[0], socket.create_connection(("127.0.0.1", port))
                for arguments in ((near, far, sent), (far, near, [])):
                    threading.Thread(target=pump, args=arguments, daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept, daemon=True).start()
        try:
            yield f"127.0.0.1:{listener.getsockname()[1]}", sent
        finally:
            listener.shutdown(socket.SHUT_RDWR)


def test_a_handle_outlives_its_pool_and_export_makes_it_portable(client, tight):
    name = BY_METHOD["clone_state"]
    with started(client.make(name)) as env:
        handle, future = env.snapshot(keep="server"), play(env)
    with client.make(name) as later, tight.make(name) as elsewhere:
        later.restore(handle)
        assert not handle.portable
        assert handle.export().portable
        elsewhere.restore(handle)
        assert play(later) == play(elsewhere) == future


def test_handles_outlive_a_workers_crash(tight, tight_server):
    with started(tight.make(WALK)) as env:
        handle, future = env.snapshot(keep="server"), play(env)
        for worker in tight_server.workers():
            worker.kill()
        env.restore(handle)
        assert play(env) == future


def test_a_full_budget_refuses_and_never_evicts_and_a_dropped_handle_makes_room(tight):
    with started(tight.make(BULKY, size=100_000)) as env:
        handles, futures = [], []
        for _ in range(3):
            eventually(lambda: (handle := kept_or_none(env)) and not handles.append(handle))
            futures.append(play(env, 2))
        with pytest.raises(gymwire.AtCapacity, match="max_snapshot_bytes"):
            env.snapshot(keep="server")
        portable = env.snapshot()
        futures.append(play(env, 2))
        for index in range(4):
            env.restore([*handles, portable][index])
            assert play(env, 2) == futures[index]
        del handles[0]
        eventually(lambda: kept_or_none(env))


@pytest.mark.slow
def test_a_large_file_goes_in_chunks_and_only_once(server, tmp_path):
    size, path = 3_500_000, tmp_path / "large.snapshot"
    with (
        counting_relay(server.port) as (address, sent),
        gymwire.connect(address) as client,
        started(client.make(BULKY, size=size)) as env,
    ):
        env.snapshot().save(path)
        future, loaded = play(env), Snapshot.load(path)
        assert sum(sent) < size / 10 < size < path.stat().st_size
        for _ in range(3):
            env.restore(loaded)
            assert play(env) == future
        env.rollout(loaded, [[0]])
        assert size < sum(sent) < 1.1 * size


def test_a_save_that_fails_leaves_the_old_file_and_nothing_else(client, tmp_path, monkeypatch):
    def disk_full(_):
        raise OSError(28, "No space left on device")

    path = tmp_path / "état 1.snapshot"
    with started(client.make(WALK)) as env:
        (first := env.snapshot(keep="server")).save(path)
        env.step(0)
        monkeypatch.setattr(os, "fsync", disk_full)
        with pytest.raises(OSError, match=r"No space left.*état 1"):
            env.snapshot().save(path)
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_bytes() == first.to_bytes()


@pytest.mark.parametrize("folder", ["missing", "file"])
def test_a_save_into_no_folder_names_the_path(client, tmp_path, folder):
    (tmp_path / "file").touch()
    with started(client.make(WALK)) as env, pytest.raises(OSError, match=f"{folder}/walk"):
        env.snapshot().save(tmp_path / folder / "walk")


@pytest.mark.parametrize("name", [WALK, "gymwire/GoRight-v0"])
def test_a_file_can_hold_some_slots_in_any_order(client, name):
    with started(client.make_vec(name, 4)) as envs, client.make_vec(name, 2) as two:
        picked = Snapshot.from_bytes(envs.snapshot(keep="server")[::-3].to_bytes())
        assert (len(picked), picked.describe()["slots"]) == (2, 2)
        two.restore(picked)
        with envs.fork([3, 0]) as control:
            assert play(two) == play(control)


@pytest.mark.slow
def test_the_default_key_survives_a_restart_and_a_lease_ends_its_handles(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    with (
        start_server(snapshot_key=None) as old,
        gymwire.connect(old.address) as client,
        started(client.make(WALK)) as env,
    ):
        snapshot, future = env.snapshot(), play(env)
    (key,) = (tmp_path / "gymwire").iterdir()
    assert (key.name, stat.S_IMODE(key.stat().st_mode)) == ("snapshot.key", 0o600)
    with (
        start_server(snapshot_key=None, lease_seconds=2, max_snapshot_bytes=150_000) as new,
        gymwire.connect(new.address) as client,
        client.make(WALK) as env,
    ):
        env.restore(snapshot)
        assert play(env) == future
        a_lease_ends_its_handles(new, client)


def a_lease_ends_its_handles(server, client):
    """A plain stub sends no heartbeats. Using its handle would renew the lease, so the budget is watched."""
    with (
        client.make(BULKY, size=100_000) as env,
        grpc.insecure_channel(server.address, [("grpc.enable_http_proxy", 0)]) as channel,
    ):
        stub = service_pb2_grpc.GymwireServiceStub(channel)
        request = pb.CreatePoolRequest(spec={"id": BULKY}, num_slots=1)
        ENCODER.arguments(request.spec.arguments, {"size": 100_000})
        taken = stub.TakeSnapshot(pb.TakeSnapshotRequest(pool_id=stub.CreatePool(request).pool.id))
        export = pb.ExportSnapshotRequest(snapshot_id=taken.snapshot_id)
        assert stub.ExportSnapshot(export).size > 100_000
        eventually(lambda: kept_or_none(env))
        with pytest.raises(grpc.RpcError, match="handle has expired"):
            stub.ExportSnapshot(export)


def test_a_key_is_the_same_from_a_variable_or_from_a_file_as_editors_save_it(tmp_path):
    path = tmp_path / "key"
    path.write_text("sésame\r\n", encoding="utf-8-sig")
    assert load_key(Settings(snapshot_key_file=path)) == load_key(Settings(snapshot_key="sésame"))
    path.write_text("\n")
    with pytest.raises(SettingsError, match="empty"):
        load_key(Settings(snapshot_key_file=path))


def test_with_no_state_folder_the_key_lasts_for_one_run(tmp_path, monkeypatch, caplog):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "file"))
    assert load_key(Settings()) != load_key(Settings())
    assert "will not outlive this server" in caplog.text


def test_a_blank_key_is_refused():
    with pytest.raises(ValueError, match="only white space"):
        load_key(Settings(snapshot_key=" "))
