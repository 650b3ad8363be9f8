"""Snapshots, restores, forks and rollouts carry the files exactly."""

import os
import sqlite3
import time
from contextlib import closing
from pathlib import Path

import pytest

import gymwire
from tests.directories.support import folder_of, run, started, tree
from tests.support.servers import eventually

KINDS = ["Text", "Owner", "NestedOwner", "PathAtReset", "OwnerAtReset", "Remade", "Logged"]
EVERYTHING = r"""
sh('mkdir -p a/b empty; echo one > a/b/one; ln a/b/one twin; mkfifo pipe; : > nothing; echo x > tool')
sh('chmod 751 tool; ln -s a/b relative; ln -s "$PWD/a/b/one" absolute; ln -s /etc outside; ln -s no broken')
(folder / 'large').write_bytes(os.urandom(700_000))
(folder / os.fsdecode(b'caf\xe9')).write_text('latin')
os.utime(folder / 'tool', ns=(5, 1_234_567_891))
"""


def let_files_age():
    """Until then, the server reads them again whatever their times say."""
    time.sleep(0.05)


@pytest.mark.parametrize("kind", KINDS)
def test_a_fork_has_the_same_files_in_a_folder_of_its_own(client, kind):
    with started(client, kind, EVERYTHING) as env:
        folder = folder_of(env)
        before = tree(folder)
        with env.fork() as fork:
            own = folder_of(fork)
            assert own != folder and tree(own) == before
            assert os.readlink(own / "absolute") == str(own / "a/b/one")
            assert fork.step("sh('echo two > absolute; rm large')")[0] == 2
            assert (own / "twin").read_text() == "two\n"
            fork.reset()
            latest = folder_of(fork)
        eventually(lambda: not own.exists() and not latest.exists())
        assert tree(folder) == before
    eventually(lambda: not folder.exists())


@pytest.mark.parametrize("keep", ["client", "server"])
def test_a_restore_undoes_any_change(client, keep):
    with started(client, "Text", EVERYTHING) as env:
        folder = folder_of(env)
        before = tree(folder)
        let_files_age()
        snapshot = env.snapshot(keep=keep)
        untouched = (folder / "large").stat()
        run(
            env,
            "sh('rm -r a pipe relative; echo > a; mkdir -p pipe/x relative; chmod 600 tool; echo >> twin')",
        )
        env.restore(snapshot)
        assert tree(folder) == before
        assert (folder / "large").stat().st_ctime_ns == untouched.st_ctime_ns


@pytest.mark.parametrize("kind", [*KINDS, "Database"])
def test_a_slot_can_be_saved_before_its_first_reset(client, kind):
    with client.make(f"folders/{kind}-v0") as new, started(client, kind, "sh('echo > file')") as env:
        folder = folder_of(env)
        env.restore(new.snapshot())
        assert not (folder / "file").exists()
        env.reset()
        assert run(env, "result = sh('echo works')") == b"works\n"


def test_a_restore_brings_back_a_folder_that_was_removed_or_replaced_by_a_link(client, tmp_path):
    (tmp_path / "precious").write_text("mine")
    with started(client, "Text", "sh('echo one > file')") as env:
        snapshot, before = env.snapshot(), tree(folder_of(env))
        run(env, "sh('rm -r $PWD')")
        removed = env.snapshot()
        env.restore(snapshot)
        assert tree(folder_of(env)) == before
        env.restore(removed)
        assert not folder_of(env).exists()
        run(env, f"os.symlink({str(tmp_path)!r}, folder)")
        with pytest.raises(gymwire.SnapshotError, match="is a file or a link"):
            env.snapshot()
        env.restore(snapshot)
        assert tree(folder_of(env)) == before
    assert os.listdir(tmp_path) == ["precious"]


def test_modes_that_forbid_reading_and_writing_are_kept(client):
    lock = "sh('mkdir -p a/b; echo secret > a/b/f; ln a/b/f g; chmod 0 a/b/f a/b; chmod 500 a .')"
    with started(client, "Text", lock) as env:
        assert not run(env, "result = os.access(folder / 'g', os.R_OK)")
        before, snapshot = tree(folder_of(env)), env.snapshot()
        assert tree(folder_of(env)) == before
        run(env, "sh('chmod 700 . a; mkdir -p a/c/d; chmod 0 a/c/d a/c a')")
        env.restore(snapshot)
        with env.fork() as fork:
            own = folder_of(fork)
            assert tree(own) == tree(folder_of(env)) == before
            assert run(fork, "result = sh('chmod 400 g; cat g')") == b"secret\n"
        eventually(lambda: not own.exists())


def test_a_restore_changes_nothing_through_links_that_lead_outside(client, tmp_path):
    (tmp_path / "file").write_text("mine")
    before = tree(tmp_path)
    with started(
        client, "SavesNothing", "sh('mkdir a; echo 1 > a/file; echo 2 > soft; echo 3 > hard')"
    ) as env:
        snapshot, saved = env.snapshot(), tree(folder_of(env))
        run(env, f"sh('rm -r *; ln -s {tmp_path} a; ln -s {tmp_path}/file soft; ln {tmp_path}/file hard')")
        env.restore(snapshot)
        assert tree(folder_of(env)) == saved
    assert tree(tmp_path) == before


def test_a_change_that_keeps_the_size_and_the_time_is_saved(client):
    rewrite = "(folder / 'f').write_text({!r}); os.utime(folder / 'f', ns=(1, 1))"
    with started(client, "Text") as env:
        snapshots = []
        for digit in "0123456789":
            run(env, rewrite.format(digit))
            if digit == "8":
                let_files_age()
            snapshots.append(env.snapshot(keep="server"))
        for digit, snapshot in zip("0123456789", snapshots, strict=True):
            env.restore(snapshot)
            assert (folder_of(env) / "f").read_text() == digit


def test_a_write_through_a_memory_map_is_saved(client):
    mapping = "import mmap; sh('echo aa > f'); self.map = mmap.mmap(os.open(folder / 'f', os.O_RDWR), 0)"
    with started(client, "SavesNothing", f"{mapping}; self.map[0:1] = b'b'") as env:
        let_files_age()
        env.snapshot()
        run(env, "self.map[1:2] = b'c'")
        with env.fork() as fork:
            assert (folder_of(fork) / "f").read_text() == "bc\n"


def test_paths_in_the_attributes_lead_into_the_forks_own_folder(client):
    hold = """
import types
self.held = {str(folder / 'a'): [folder / 'b', types.SimpleNamespace(command=f'cd {folder} && ls')]}
self.others = (f'{folder}2', f'{folder}.txt', f'/var{folder}')
"""
    with started(client, "PathAtReset", hold) as env, env.fork() as fork:
        show = "result = repr(self.held), self.others"
        (held, others), own = run(env, show), str(folder_of(fork))
        assert run(fork, show) == (held.replace(str(folder_of(env)), own), others)


def test_a_wrappers_folder_is_saved_too(client):
    with started(client, "Logged") as env:
        logs = Path(env.get_attr("logs"))
        (logs / "line").write_text("one")
        (folder_of(env) / "link").symlink_to(logs / "line")
        with env.fork() as fork:
            assert (
                os.readlink(folder_of(fork) / "link") == fork.get_attr("logs") + "/line" != str(logs / "line")
            )
            assert (folder_of(fork) / "link").read_text() == "one"


@pytest.mark.parametrize("journal", ["delete", "wal"])
def test_a_class_can_keep_a_database_open(client, journal):
    insert = "self.db.execute('insert into rows values ({})')"
    rows = "result = list(self.db.execute('select * from rows'))"
    with started(client, "Database", insert.format(1), journal=journal) as env:
        let_files_age()
        snapshot = env.snapshot()
        run(env, insert.format(2))
        with env.fork() as fork:
            run(fork, insert.format(3))
            assert run(fork, rows) == [(1,), (2,), (3,)]
        assert run(env, rows) == [(1,), (2,)]
        env.restore(snapshot)
        assert run(env, rows) == [(1,)]


def test_a_snapshot_leaves_the_lock_on_a_database_in_place(client):
    lock = "import sqlite3; self.db = sqlite3.connect(folder / 'db'); self.db.execute('begin exclusive')"
    with started(client, "SavesNothing", f"{lock}; self.db.execute('create table t (a)')") as env:
        env.snapshot()
        env.snapshot()
        other = sqlite3.connect(folder_of(env) / "db", timeout=0)
        with closing(other), pytest.raises(sqlite3.OperationalError, match="locked"):
            other.execute("begin exclusive")


def test_rollouts_leave_the_folder_alone_and_keep_their_own_files(client):
    with started(client, "Counting") as env:
        env.step(2)
        before = tree(folder_of(env))
        rollout = env.rollout(env.snapshot(), [[1, 1], [2, 2]], observations=True, end_states=True)
        assert [list(each) for each in rollout.observations] == [[3, 4], [4, 6]]
        assert tree(folder_of(env)) == before
        again = env.rollout(rollout.end_states, [[1], [1]], observations=True)
        assert [list(each) for each in again.observations] == [[5], [7]]


@pytest.mark.filterwarnings("ignore:no random step of folders/Database")
@pytest.mark.parametrize("kind", ["Counting", "Database"])
def test_a_snapshot_can_be_verified(client, kind):
    with started(client, kind) as env:
        before = tree(folder_of(env))
        env.snapshot(verify=True)
        assert tree(folder_of(env)) == before


def test_each_slot_of_a_pool_has_its_own_files(client):
    with client.make_vec("folders/Counting-v0", 4) as pool:
        pool.reset(seed=0)
        pool.step([0, 1, 2, 1])
        snapshot = pool.snapshot()
        pool.restore([snapshot[2], snapshot[0], snapshot[2], snapshot[1]])
        assert pool.step([0, 0, 1, 0])[0].tolist() == [2, 0, 3, 1]
