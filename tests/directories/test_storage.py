"""What has not changed is held once, on the server, on the client and in a file."""

import os
import pickle
import subprocess
import sys
from contextlib import suppress

import pytest

import gymwire
from gymwire._remote.link import Link
from gymwire.wire import snapshots
from tests.directories.support import folder_of, run, start_server, started, tree
from tests.support.raw_stream import RawStream, create
from tests.support.release import unpack_release
from tests.support.servers import eventually

MEGABYTE = 1_000_000
FILL = f"(folder / 'large').write_bytes(os.urandom({MEGABYTE}))"
OLD_CLIENT = """
import sys, gymwire
assert "release" in gymwire.__file__
with gymwire.connect(sys.argv[1]) as client, client.make("folders/Text-v0") as env:
    env.reset()
    env.step("(folder / 'large').write_bytes(os.urandom(3_000_000))")
    snapshot = env.snapshot()
    env.step("sh('rm large')")
    env.restore(snapshot)
    assert env.fork().step("result = os.path.getsize(folder / 'large')")[4]["result"] == 3_000_000
    snapshot.save(sys.argv[2])
"""


def test_an_account_pays_once_for_a_content_until_its_last_snapshot_is_freed(tmp_path):
    with (
        start_server(tmp_path, workers=1, max_snapshot_bytes=int(1.5 * MEGABYTE)) as server,
        gymwire.connect(server.address) as client,
        started(client, "Text", FILL) as env,
    ):
        handles = []
        for number in range(20):
            run(env, f"sh('echo {number} > small')")
            handles.append(env.snapshot(keep="server"))
        run(env, FILL)
        del handles[:-1]
        with pytest.raises(gymwire.AtCapacity, match="max_snapshot_bytes"):
            env.snapshot(keep="server")
        handles.clear()

        def fits():
            with suppress(gymwire.AtCapacity):
                return env.snapshot(keep="server")

        eventually(fits)


def test_freeing_some_slots_frees_their_contents(tmp_path):
    with (
        start_server(tmp_path, workers=1, max_snapshot_bytes=int(2.5 * MEGABYTE)) as server,
        gymwire.connect(server.address) as client,
        client.make_vec("folders/Text-v0", 2) as pool,
    ):
        pool.reset()
        pool.step([FILL, FILL])
        first = pool.snapshot(keep="server")[0]
        pool.step(["pass", FILL])
        assert len(pool.snapshot(keep="server").to_bytes()) > 2 * MEGABYTE
        pool.restore(first)


def test_the_client_downloads_only_what_it_lacks(client, monkeypatch):
    sizes, ask = [], Link.ask

    async def noting_sizes(link, name, request):
        reply = await ask(link, name, request)
        sizes.append(reply.ByteSize())
        return reply

    monkeypatch.setattr(Link, "ask", noting_sizes)
    filling = f"(folder / 'large').write_bytes(os.urandom({3 * MEGABYTE}))"
    # The log for failover would have brought the contents already.
    with started(client, "Text", filling, pool=gymwire.PoolOptions(failover=False)) as env:
        first = env.snapshot()
        assert sum(sizes) > 3 * MEGABYTE
        sizes.clear()
        run(env, "with open(folder / 'large', 'r+b') as file: file.write(b'changed')")
        second, expected = env.snapshot(), tree(folder_of(env))
        assert 0 < sum(sizes) < 300_000
        del first
    with started(client, "Text") as other:
        other.restore(pickle.loads(pickle.dumps(second)))
        assert tree(folder_of(other)) == expected


def test_a_file_holds_each_content_once_and_only_those_of_its_slots(client):
    with client.make_vec("folders/Text-v0", 3) as pool:
        pool.reset()
        pool.step([f"{FILL}; sh('cp large again')", FILL, "pass"])
        pool.restore(pool.snapshot([0]), env_ids=[2])
        fetched = pool.snapshot()
        for snapshot in (fetched, gymwire.Snapshot.from_bytes(fetched.to_bytes())):
            assert len(snapshot.to_bytes()) // MEGABYTE == 2
            assert len(snapshot[::2].to_bytes()) // MEGABYTE == 1
            assert snapshot[1].describe()["directory_bytes"] // MEGABYTE == 1
            pool.restore(gymwire.Snapshot.from_bytes(snapshot[1].to_bytes()))


def test_only_a_snapshot_with_folders_has_the_second_format(client):
    with client.make("folders/PathAtReset-v0") as empty, client.make("CartPole-v1") as plain:
        for env, version in ((empty, 2), (plain, 1)):
            snapshot = env.snapshot()
            repacked = snapshots.pack_snapshot(snapshots.unpack(snapshot.to_bytes()))
            assert snapshots.version_of(snapshot.to_bytes()) == snapshots.version_of(repacked) == version
            assert snapshot.describe()["format_version"] == version


def test_an_export_gives_no_content_of_another_snapshot(client, server):
    with started(client, "Text", FILL) as env, RawStream(server.address) as stream:
        handle = env.snapshot(keep="server")
        name = snapshots.unpack(handle.to_bytes()).contents[-1].name
        own = stream.ask(take_snapshot={"pool_id": create(stream, "folders/Text-v0")}).snapshot_id
        with pytest.raises(gymwire.InvalidRequest, match="a name that the snapshot does not"):
            stream.ask(export_snapshot={"snapshot_id": own, "content_names": name})


@pytest.mark.slow
def test_the_released_client_gets_whole_files(server, tmp_path):
    variables = os.environ | {"PYTHONPATH": unpack_release(tmp_path / "release")}
    subprocess.run(
        [sys.executable, "-c", OLD_CLIENT, server.address, tmp_path / "file"], env=variables, check=True
    )
    assert gymwire.Snapshot.load(tmp_path / "file").describe()["directory_bytes"] > 3_000_000
