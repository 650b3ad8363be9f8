"""A snapshot writes nothing outside the folder, even if it is signed with the server's own key."""

import hashlib
import os

import pytest

import gymwire
from gymwire.v1 import snapshots_pb2 as pb
from gymwire.wire import snapshots
from gymwire.wire.tensors import compress
from gymwire_server.signing import Signer
from gymwire_server.worker.directory_state import SEAL_HEADER
from tests.directories.support import folder_of, started, tree
from tests.support.servers import SNAPSHOT_KEY

SIGNER = Signer(SNAPSHOT_KEY.encode())
DATA = bytes(1 << 20)
NAME = hashlib.sha256(DATA).digest()


def entry(kind, path, **fields):
    return pb.FolderEntry(kind=f"KIND_{kind}", path=path, **{"mode": 0o700, **fields})


def file(path, names=NAME):
    return entry("FILE", path, content_names=names)


TOP = entry("FOLDER", b"")
# OUTSIDE stands for a folder of the test's own.
BAD = {
    "parent": ([TOP, file(b"../escaped")], "is not in a listed folder"),
    "listed parent": ([TOP, entry("FOLDER", b".."), file(b"../escaped")], "is no path inside"),
    "dot": ([TOP, entry("FOLDER", b".")], "is no path inside"),
    "absolute": ([TOP, file(b"OUTSIDE/escaped")], "is no path inside"),
    "null": ([TOP, file(b"a\0b")], "is no path inside"),
    "long": ([TOP, file(b"a" * 256)], "is too long"),
    "deep": ([TOP, *(entry("FOLDER", b"a" + b"/a" * depth) for depth in range(200))], "is too long"),
    "under a link": ([TOP, entry("SYMLINK", b"a", target=b"OUTSIDE"), file(b"a/escaped")], "not in a listed"),
    "twice": ([TOP, entry("SYMLINK", b"a", target=b"OUTSIDE/mine"), file(b"a")], "is listed twice"),
    "top is a link": ([entry("SYMLINK", b"", target=b"OUTSIDE"), file(b"a")], "comes before the folder"),
    "hard link outside": ([TOP, entry("HARD_LINK", b"a", target=b"OUTSIDE/mine")], "to no listed file"),
    "hard link to a link": (
        [TOP, entry("SYMLINK", b"a", target=b"OUTSIDE/mine"), entry("HARD_LINK", b"b", target=b"a")],
        "to no listed file",
    ),
    "link into no folder": ([TOP, entry("SYMLINK", b"a", target_folder=1)], "impossible target"),
    "no kind": ([TOP, entry("UNSPECIFIED", b"a")], "unknown kind or mode"),
    "device mode": ([TOP, entry("FIFO", b"a", mode=0o060600)], "unknown kind or mode"),
    "one huge file": ([TOP, file(b"a", NAME * 100_000)], "max_directory_bytes"),
    "many large files": ([TOP, *(file(b"%d" % number) for number in range(600))], "max_directory_bytes"),
    "unknown content": ([TOP, file(b"a", bytes(32))], "lacks the contents"),
}


def with_entries(snapshot, entries, signer=SIGNER):
    message = snapshots.unpack(snapshot.to_bytes())
    folder = pb.SavedFolder(attribute="workdir", held_as="HELD_AS_TEXT", entries=entries)
    manifest = compress(pb.Manifest(folders=[folder]).SerializeToString())
    name, (block,) = hashlib.sha256(manifest).digest(), message.blocks
    del message.contents[:]
    message.contents.extend([pb.Content(name=name, data=manifest), pb.Content(name=NAME, data=DATA)])
    block.content_names, block.state.folders.zstd = name + NAME, SEAL_HEADER + name
    if signer is not None:
        signer.seal(block.state.folders, block.state.folders.zstd, block.origin)
    return gymwire.Snapshot.from_bytes(snapshots.pack_snapshot(message))


@pytest.fixture
def env(client):
    with started(client, "Text", "sh('echo one > file')") as made:
        yield made


def test_a_good_manifest_of_this_making_is_restored_only_if_it_is_signed(env):
    with pytest.raises(gymwire.SnapshotError, match="signature does not hold"):
        env.restore(with_entries(env.snapshot(), [TOP, file(b"a")], signer=None))
    env.restore(with_entries(env.snapshot(), [TOP, file(b"a")]))
    assert os.listdir(folder_of(env)) == ["a"] and (folder_of(env) / "a").read_bytes() == DATA


@pytest.mark.parametrize("case", BAD)
def test_a_bad_manifest_changes_nothing(env, tmp_path, case):
    (tmp_path / "mine").write_text("mine")
    entries, message = BAD[case]
    entries = [pb.FolderEntry.FromString(each.SerializeToString()) for each in entries]
    for each in entries:
        each.path = each.path.replace(b"OUTSIDE", bytes(tmp_path))
        each.target = each.target.replace(b"OUTSIDE", bytes(tmp_path))
    folder = folder_of(env)
    before = tree(folder), tree(tmp_path)
    with pytest.raises(gymwire.SnapshotError, match=message):
        env.restore(with_entries(env.snapshot(), entries))
    assert (tree(folder), tree(tmp_path)) == before and not (folder.parent / "escaped").exists()
    assert env.step("pass")[0] == 2


def drop_last_content(message):
    del message.contents[-1]


def alter_last_content(message):
    message.contents[-1].data = b"two\n"


def drop_the_folders(message):
    message.blocks[0].state.ClearField("folders")


@pytest.mark.parametrize(
    ("change", "error"),
    [
        (drop_last_content, "lacks the contents"),
        (alter_last_content, "do not match their hash"),
        (drop_the_folders, "only one has gymwire_directories"),
    ],
)
def test_an_upload_must_bring_its_own_contents_though_the_server_has_them(env, change, error):
    handle = env.snapshot(keep="server")
    message = snapshots.unpack(handle.to_bytes())
    change(message)
    with pytest.raises(gymwire.SnapshotError, match=error):
        env.restore(gymwire.Snapshot.from_bytes(snapshots.pack_snapshot(message)))
