"""What a copy would miss is refused, with its cause, and so is a bad declaration."""

import os
import socket

import psutil
import pytest

import gymwire
from gymwire import PoolOptions, SnapshotError
from tests.directories.support import folder_of, run, start_server, started
from tests.support.servers import eventually, is_running

BACKGROUND = "result = int(sh('sleep 100 >/dev/null 2>&1 & echo $!'))"
OVERRULE = 'gymwire_snapshot = "copy"'


@pytest.mark.parametrize(
    ("cause", "cure", "message"),
    [
        (
            "import sqlite3; self.db = sqlite3.connect(folder / 'db')",
            "self.db.close(); del self.db",
            "holds a sqlite3.Connection in `db`.*clone_state",
        ),
        (
            "import subprocess; self.child = subprocess.Popen(['sleep', '100'])",
            "self.child.kill(); self.child.wait(); del self.child",
            "holds a subprocess.Popen in `child`",
        ),
        (
            "import socket; os.mknod(folder / 'plug', 0o140600)",
            "os.remove(folder / 'plug')",
            "holds the socket 'plug'",
        ),
        (
            "import tempfile; self.scratch = tempfile.mkdtemp()",
            "os.rmdir(self.scratch)",
            f"temporary file .* outside its gymwire_directories.*{OVERRULE}",
        ),
        ("os.makedirs(folder / ('a/' * 130))", "sh('rm -r a')", "nested more than 128 deep"),
    ],
)
def test_an_obstacle_counts_only_while_it_is_there(client, cause, cure, message):
    with started(client, "Text", cause) as env:
        with pytest.raises(SnapshotError, match=message):
            env.snapshot()
        run(env, cure)
        env.snapshot()


def test_a_running_process_is_refused_and_a_restore_ends_it(client):
    with started(client, "Text") as env:
        snapshot = env.snapshot()
        process = psutil.Process(run(env, BACKGROUND))
        with pytest.raises(SnapshotError, match=f"still running: .*{OVERRULE}"):
            env.snapshot()
        env.restore(snapshot)
        eventually(lambda: not is_running(process))
        env.snapshot()


def test_a_process_that_the_constructor_started_is_refused(client):
    # The second instance is built in another way, once the class is known.
    for _ in range(3):
        with started(client, "WithDaemon") as env, pytest.raises(SnapshotError, match="still running"):
            env.snapshot()


def test_the_pool_can_overrule_and_closing_ends_the_process(client):
    with started(client, "Text", pool=PoolOptions(snapshot_method="copy")) as env:
        process = psutil.Process(run(env, BACKGROUND))
        env.restore(env.snapshot())
        assert is_running(process)
    eventually(lambda: not is_running(process))


@pytest.mark.filterwarnings("ignore:.*can no longer be saved")
@pytest.mark.parametrize("use", ["open({0!r}, 'w').close(); open({0!r}).close()", "sh('echo > {0}')"])
def test_state_in_a_file_outside_is_refused(client, tmp_path, use):
    with started(client, "Text") as env:
        snapshot = env.snapshot()
        run(env, use.format(str(tmp_path / "state")))
        for attempt in (env.snapshot, lambda: env.restore(snapshot)):
            with pytest.raises(
                SnapshotError, match=f"keeps state in the file '{tmp_path}/state'.*{OVERRULE}"
            ):
                attempt()
    with started(client, "Text") as other:
        other.restore(snapshot)


@pytest.mark.filterwarnings("ignore:.*can no longer be saved")
def test_a_service_is_refused_even_after_a_child_has_run(client):
    with socket.create_server(("127.0.0.1", 0)) as service, started(client, "Text", "sh('true')") as env:
        host, port = service.getsockname()
        run(env, f"import socket; socket.create_connection({(host, port)}).close()")
        with pytest.raises(SnapshotError, match=f"talks to {host}:{port}.*{OVERRULE}"):
            env.snapshot()


@pytest.mark.filterwarnings("ignore:.*would not survive")
def test_a_changed_module_variable_is_refused(client):
    with started(client, "Tallying", pool=PoolOptions(process_per_slot=True)) as env:
        message = "TALLY` has changed.*gymwire_shared"
        with pytest.raises(SnapshotError, match=message):
            env.snapshot()


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("NoTuple", {}, r"gymwire_directories must be a tuple of names, such as \('workdir',\)"),
        ("Replayed", {}, "never replayed, but Replayed sets gymwire_snapshot = 'replay'"),
        ("Nested", {}, "`inner`.* lies in the folder of `workdir`"),
        ("Holding", {"kind": "number"}, "must be a str, a Path, a TemporaryDirectory or None, but is a int"),
        ("Holding", {"kind": "relative"}, "must be an absolute path"),
        ("Holding", {"kind": "shared"}, "must be a folder of its own"),
    ],
)
def test_a_bad_declaration_fails_the_constructor(client, name, arguments, message):
    with pytest.raises(gymwire.InvalidRequest, match=message):
        client.make(f"folders/{name}-v0", **arguments)


def test_a_misspelt_name_fails_the_first_reset(client):
    with (
        client.make("folders/Misspelt-v0") as env,
        pytest.raises(gymwire.EnvError, match=r"`work_dir`.* no attribute"),
    ):
        env.reset()


def test_a_client_cannot_choose_the_folder(client):
    with started(client, "Text") as env, pytest.raises(gymwire.InvalidRequest, match="gymwire_directories"):
        env.set_attr("workdir", None)


def test_the_limits_hold_for_saving_and_for_restoring(client, tmp_path):
    fillings = {
        "max_directory_bytes": "(folder / 'f').write_bytes(bytes(1001))",
        "max_directory_files": "sh('touch a b c d')",
    }
    with (
        start_server(tmp_path, workers=1, max_directory_bytes=1000, max_directory_files=3) as server,
        gymwire.connect(server.address) as tight,
    ):
        for setting, filling in fillings.items():
            with started(tight, "Text") as env, started(client, "Text", filling) as roomy:
                with pytest.raises(SnapshotError, match=setting):
                    env.restore(roomy.snapshot())
                assert not os.listdir(folder_of(env))
                run(env, filling)
                with pytest.raises(SnapshotError, match=setting):
                    env.snapshot()
