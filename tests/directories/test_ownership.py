"""Each instance has a folder of its own, and none is left behind."""

import os
import shutil
import signal

import psutil
import pytest

import gymwire
from gymwire import PoolOptions
from tests.directories.support import folder_of, run, start_server, started, tree
from tests.support.proxy import Proxy
from tests.support.servers import eventually

ELSEWHERE = PoolOptions(process_per_slot=True)


@pytest.fixture
def fixed(home):
    yield home / "fixed"
    # Closing a pool does not wait for its worker.
    eventually(lambda: not any(str(home / "fixed") in os.readlink(note) for note in claims_in(home)))
    shutil.rmtree(home / "fixed")


def claims_in(home):
    return list(home.glob("tmp/gymwire-state-*/claims/*"))


@pytest.mark.filterwarnings("ignore:no random step")
@pytest.mark.parametrize("pool", [None, ELSEWHERE])
def test_a_second_instance_with_a_fixed_path_gets_a_private_copy(client, fixed, pool):
    with started(client, "Fixed", "self.notes[0].write_text('first')") as first:
        assert folder_of(first) == fixed
        before = tree(fixed)
        with started(client, "Fixed", pool=pool) as second, first.fork() as fork:
            folders = [folder_of(second), folder_of(fork)]
            for env, folder in zip((second, fork), folders, strict=True):
                assert tree(folder) == before
                run(env, "self.notes[0].write_text('other')")
                assert (folder / "notes").read_text() == "other"
        eventually(lambda: not any(folder.exists() for folder in folders))
        first.snapshot(verify=True)
        assert tree(fixed) == before
    assert (fixed / "notes").read_text() == "first"


@pytest.mark.parametrize("wipes", ["in Python", "in a shell"])
def test_a_constructor_is_stopped_before_it_wipes_anothers_folder(client, fixed, wipes):
    fixed.mkdir()
    with started(client, "Fixed", "sh('echo > notes')", wipes=wipes) as first:
        before = tree(fixed)
        for attempt in (first.fork, lambda: client.make("folders/Fixed-v0", wipes=wipes, pool=ELSEWHERE)):
            with pytest.raises(gymwire.InvalidRequest, match=r"another instance's folder.*mkdtemp"):
                attempt()
        assert tree(fixed) == before


def test_a_reset_is_stopped_before_it_wipes_anothers_folder(client, fixed):
    with started(client, "Fixed", "sh('echo > notes')", wipes="at a reset") as first, first.fork() as fork:
        with pytest.raises(gymwire.EnvError, match="another instance's folder"):
            fork.reset()
        assert os.listdir(fixed) == ["notes"]


@pytest.mark.filterwarnings("ignore")
def test_a_killed_workers_temporary_folders_are_removed_and_no_others(tmp_path):
    with start_server(tmp_path, workers=1) as server, gymwire.connect(server.address) as client:
        doomed = [
            started(client, name, "sh('echo one > file')") for name in ("Text", "OwnerAtReset", "Fixed")
        ]
        bystander = started(client, "Text", pool=ELSEWHERE)
        *temporary, lasting = map(folder_of, doomed)
        psutil.Process(run(doomed[0], "result = os.getpid()")).kill()
        started(client, "Owner")
        eventually(lambda: not any(folder.exists() for folder in temporary))
        assert (lasting / "file").exists() and folder_of(bystander).exists()


def test_a_drain_takes_files_and_kept_snapshots_to_another_server(server, home, tmp_path):
    with (
        start_server(tmp_path, workers=1) as old,
        Proxy() as spare,
        gymwire.connect(f"{old.address},{spare.address}") as client,
        started(client, "PathAtReset", "sh('echo one > file; ln -s $PWD/file link')") as env,
    ):
        handle, earlier = env.snapshot(keep="server"), tree(folder_of(env))
        run(env, "(folder / 'random').write_bytes(os.urandom(300_000))")
        before = tree(folder_of(env))
        spare.lead_to(server.address)
        old.process.send_signal(signal.SIGTERM)
        eventually(lambda: run(env, "pass") or old.process.poll() is not None)
        assert folder_of(env).is_relative_to(home) and tree(folder_of(env)) == before
        env.restore(handle)
        assert tree(folder_of(env)) == earlier


@pytest.mark.filterwarnings("ignore")
def test_a_slot_takes_its_files_along_when_its_worker_is_replaced(tmp_path):
    with (
        start_server(tmp_path, workers=1, max_worker_bytes="200MiB") as server,
        gymwire.connect(server.address) as client,
        started(client, "Text", "(folder / 'random').write_bytes(os.urandom(100))") as env,
    ):
        old, before = folder_of(env), tree(folder_of(env))
        worker = run(env, "os.ballast = b'x' * (200 << 20); result = os.getpid()")
        eventually(lambda: run(env, "result = os.getpid()") != worker, seconds=60)
        assert tree(folder_of(env)) == before
        eventually(lambda: not old.exists())


def test_an_instance_that_timed_out_does_not_remove_its_successors_folder(tmp_path):
    with (
        start_server(tmp_path, workers=1, step_timeout=1) as server,
        gymwire.connect(server.address) as client,
        started(client, "FixedAndTidy", pool=PoolOptions(thread_per_slot=True)) as env,
    ):
        os.mkfifo(gate := tmp_path / "gate")
        with pytest.raises(gymwire.EnvError, match="StepTimeout"):
            run(env, f"open({str(gate)!r}).close()")
        env.reset()
        run(env, "self.notes[0].write_text('kept')")
        gate.write_text("")
        eventually((tmp_path / "closed").exists)
        assert (tmp_path / "fixed/notes").read_text() == "kept"
