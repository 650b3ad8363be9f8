"""Every kind of state comes back exactly, and takes little room."""

import asyncio

import numpy as np
import pytest

import gymwire
from gymwire._snapshot import from_blocks
from tests.archive.support import row_counts, start_server, walked
from tests.directories import support as directories
from tests.snapshots.envs import BY_METHOD
from tests.snapshots.support import frozen, play, started
from tests.snapshots.test_fixtures import FOLDER


def used_bytes(archive):
    facts = archive.describe()
    return facts["bytes"] - facts["free_bytes"]


def noisy(client, size, count, noise_seeds):
    """Handles to `count` states for each kind of noise."""
    with client.make_vec("archived/Noisy-v0", count, size=size) as envs:
        for noise_seed in noise_seeds:
            envs.reset(seed=0, options={"noise_seed": noise_seed})
            yield envs.snapshot(keep="server")


def check_round_trip(client, archive, name):
    with started(client.make(name)) as env:
        handle, exported = env.snapshot(keep="server"), env.snapshot()
        first, future = frozen(env.restore(exported)), play(env, 10)
        for snapshot in (handle, exported, None):
            # The last turn stores what the archive itself gave.
            snapshot = snapshot or archive["state"]  # noqa: PLW2901
            archive.clear()
            archive["state"] = snapshot
            assert archive["state"].digest == exported.digest
            assert frozen(env.restore(archive["state"])) == first and play(env, 10) == future
        assert not handle.portable


@pytest.mark.parametrize("name", [BY_METHOD["clone_state"], BY_METHOD["adapter"], "gymwire/TMaze-v0"])
def test_a_state_has_the_same_future(client, archive, name):
    check_round_trip(client, archive, name)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", [BY_METHOD["copy"], BY_METHOD["replay"], "ALE/MontezumaRevenge-v5", "Ant-v5", "LunarLander-v3"]
)
def test_a_state_of_a_simulator_has_the_same_future(client, archive, name):
    check_round_trip(client, archive, name)


@pytest.mark.parametrize("keep", ["server", "client"])
def test_slots_of_mixed_environments_in_any_order(client, archive, states, keep):
    with client.make_vec("gymwire/TMaze-v0", 300) as envs:
        envs.reset(seed=0)
        columns, future = envs.snapshot(keep=keep), play(envs, 5)
        order = np.random.default_rng(0).permutation(364)
        archive.put(order, (columns + states)[order])
        assert archive.read(range(364)) == columns + states
        envs.restore(archive.read(range(300)))
        assert play(envs, 5) == future
    assert len(archive.describe()["sources"]) == 2


def test_a_handle_that_has_lost_slots(client, archive):
    handle = walked(client, "saved/Cloning-v0", 8)
    kept, digests = handle[[6, 2]], [handle[6].digest, handle[2].digest]
    del handle
    archive.put([0, 1], kept)
    archive.put([2, 3], kept.export())
    assert [state.digest for state in archive.read(range(4))] == digests * 2


def test_snapshots_of_the_last_release_are_kept_byte_for_byte(archive):
    files = {path.stem: gymwire.Snapshot.load(path) for path in FOLDER.glob("*.snapshot")}
    archive.update(files)
    for name, snapshot in files.items():
        assert archive[name] == snapshot
        assert archive[name]._blocks() == snapshot._blocks()
        assert archive[name]._contents() == snapshot._contents()


def test_a_damaged_payload_is_refused(client, archive):
    (block,) = walked(client, BY_METHOD["adapter"], 1).export()._blocks()
    block.state.opaque.zstd = block.state.opaque.zstd[:-3]
    with pytest.raises(gymwire.SnapshotError, match="altered"):
        archive["a"] = from_blocks([block], {})


def test_folders_share_their_contents_and_free_them(client, archive):
    size = 300_000
    with directories.started(client, "Text", f"(folder / 'big').write_bytes(os.urandom({size}))") as env:
        trees = []
        for number in range(4):
            directories.run(env, f"(folder / 'small').write_text('{number}')")
            archive[number] = env.snapshot(keep=["server", "client"][number % 2])
            trees.append(directories.tree(directories.folder_of(env)))
        assert used_bytes(archive) < 1.3 * size
        del archive[0]
        for number, snapshot in enumerate(archive.read([1, 2, 3]), 1):
            env.restore(snapshot)
            assert directories.tree(directories.folder_of(env)) == trees[number]
    archive.delete([1, 2, 3])
    assert not row_counts(archive.path)


def test_states_are_compressed_against_each_other_from_the_second_on(client, archive):
    (handle,) = noisy(client, 100_000, 20, [0])
    for number, state in enumerate(handle):
        with gymwire.Archive(archive.path) as another_writer:
            another_writer[number] = state
    assert used_bytes(archive) < 160_000


@pytest.mark.slow
def test_compression_follows_states_that_drift(client, archive):
    for number, handle in enumerate(noisy(client, 10_000, 200, range(3))):
        archive.put([(number, slot) for slot in range(200)], handle)
    assert used_bytes(archive) < 600 * 10_000 / 2


def test_the_space_of_replaced_states_is_used_again(client, archive):
    sizes = []
    for handle in noisy(client, 50_000, 2, range(12)):
        archive.put([0, 1], handle)
        sizes.append(archive.path.stat().st_size)
    assert sizes[-1] < 400_000


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:the state of .* is over 10 MB")
@pytest.mark.parametrize(("size", "copies"), [(3_000_000, 1.2), (40_000_000, 3.1)])
def test_large_states(client, archive, size, copies):
    (handle,) = noisy(client, size, 3, [0])
    archive.put(range(3), handle)
    assert used_bytes(archive) < copies * size
    with client.make("archived/Noisy-v0", size=size) as env:
        env.restore(handle[2])
        future = play(env, 5)
        env.restore(archive[2])
        assert play(env, 5) == future


@pytest.mark.slow
def test_a_state_under_a_new_snapshot_key_replaces_its_equal(client, archive, tmp_path):
    archive["a"] = walked(client, BY_METHOD["adapter"], 1)
    with start_server(tmp_path, snapshot_key="another") as server, gymwire.connect(server.address) as other:
        archive["a"] = walked(other, BY_METHOD["adapter"], 1)
        with other.make(BY_METHOD["adapter"]) as env:
            env.restore(archive["a"])


@pytest.mark.slow
def test_a_handle_whose_server_has_gone_writes_nothing(archive, states, tmp_path):
    with start_server(tmp_path) as server, gymwire.connect(server.address, timeout=1) as other:
        handle = walked(other, "saved/Cloning-v0", 1, length=5)
        server.stop()
        with pytest.raises(gymwire.SnapshotError):
            archive.put([0, 1], [states[0], handle])
    assert len(archive) == 0


def test_handles_of_an_asyncio_client(server, archive):
    async def main():
        async with await gymwire.aio.make_vec("saved/Cloning-v0", 3, address=server.address) as envs:
            observations, _ = await envs.reset(seed=0)
            handle = await envs.snapshot(keep="server")
            with pytest.raises(gymwire.SnapshotError, match=r"gymwire\.aio\.put"):
                archive.put(range(3), handle)
            assert await gymwire.aio.put(archive, [0, 1, 1], handle, replace=False) == [True, True, False]
            restored, _ = await envs.restore(await asyncio.to_thread(archive.read, [1, 0, 0]))
            assert np.array_equal(restored, observations[[1, 0, 0]])

    asyncio.run(main())
