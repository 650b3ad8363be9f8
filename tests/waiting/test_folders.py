"""Folders through a worker's death, a drain and a lost server. No command may run a second time."""

import os
import signal

import pytest

import gymwire
from gymwire import PoolOptions
from tests.support.servers import ROOT, ServerProcess, eventually

LISTING = "sh find . -printf '%p %y %m %l\\n' | sort; cat notes answer.sql; sha256sum large"
ORDERS = "sql select * from orders"
pytestmark = pytest.mark.slow


@pytest.fixture
def start(tmp_path, monkeypatch):
    """A killed server leaves its folders behind, so they lie where pytest removes them."""
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    return lambda **settings: ServerProcess(workers=1, imports=ROOT / "examples/shell_agent.py", **settings)


@pytest.fixture(params=[False, True], ids=["in turns", "threads"])
def options(request):
    return PoolOptions(thread_per_slot=request.param)


def random_work(runs):
    """It can never give the same files again, and it counts how often it has run."""
    return (
        f"sh echo run >> $TMPDIR/{runs.name}; od -An -N8 -tx8 /dev/urandom >> notes; "
        "head -c 600000 /dev/urandom >> large; ln -sf notes link; mkdir -p empty; chmod 640 notes"
    )


def seen(envs):
    return [envs.step([command] * envs.num_envs)[0] for command in (LISTING, ORDERS)]


def test_eight_attempts_keep_their_files_when_the_worker_and_then_the_server_die(start, options, tmp_path):
    runs = tmp_path / "runs"
    with start() as server, gymwire.connect(server.address) as client:
        prefix = client.make("ShellTask-v0", pool=options)
        prefix.reset(seed=0)
        prefix.step(random_work(runs))
        prefix.step("sh echo 'select count(*) from orders' > answer.sql")
        attempts = client.make_vec("ShellTask-v0", 8, pool=options)
        attempts.restore(prefix.snapshot(keep="server"))
        attempts.step([random_work(runs)] * 8)
        attempts.step([f"sql insert into orders values ({slot}, random(), 'new')" for slot in range(8)])
        expected, of_prefix = seen(attempts), prefix.step(LISTING)[0]
        assert len(set(expected[0])) == len(set(expected[1])) == 8 and "./link l 777 notes" in of_prefix

        server.workers()[0].kill()
        assert seen(attempts) == expected
        attempts.step([random_work(runs)] * 8)
        expected = seen(attempts)

        server.kill()
        with start(port=server.port):
            assert seen(attempts) == expected and prefix.step(LISTING)[0] == of_prefix
            assert attempts.step(["submit"] * 8)[0] == ("6",) * 8
    assert runs.read_text() == "run\n" * 17


def test_folders_move_off_a_draining_server(start, options, tmp_path):
    runs = tmp_path / "runs"
    with start() as first, start() as second, gymwire.connect([first.address, second.address]) as client:
        envs = client.make_vec("ShellTask-v0", 4, pool=options)
        envs.reset(seed=0)
        envs.step([random_work(runs)] * 4)
        expected = seen(envs)
        first.process.send_signal(signal.SIGTERM)
        eventually(lambda: seen(envs) != expected or first.process.poll() is not None)
        assert seen(envs) == expected and first.process.poll() == 0
        # The client must still hold all that its log names.
        envs.step([random_work(runs)] * 4)
        expected = seen(envs)
        second.kill()
        with start(port=second.port):
            assert seen(envs) == expected
    assert runs.read_text() == "run\n" * 8


def test_a_long_log_is_cut_and_a_busy_neighbour_keeps_no_step_waiting(start, tmp_path):
    runs, go = tmp_path / "runs", "$TMPDIR/go"
    with start() as server, gymwire.connect(server.address) as client:
        envs = client.make_vec("ShellTask-v0", 2, pool=PoolOptions(thread_per_slot=True))
        envs.reset(seed=0)
        envs.send([f"sh until test -e {go}; do sleep 0.1; done; echo done"], [0])

        def run(command):
            envs.send([command], [1])
            return envs.recv()[0]

        for _ in range(20):
            run("sh rm -f large")
            run(random_work(runs))
        expected = run(LISTING)
        logs = [path for path in os.scandir(f"/proc/{server.process.pid}/fd") if "logs" in os.readlink(path)]
        assert 512 * logs[0].stat().st_blocks < 5_000_000
        server.workers()[0].kill()
        assert run(LISTING) == expected
        server.kill()
        with start(port=server.port):
            assert run(LISTING) == expected
            (tmp_path / "go").touch()
            assert envs.recv()[0] == ("done\n",)
    assert runs.read_text() == "run\n" * 20


def test_only_a_slot_that_cannot_be_saved_is_lost(start, options):
    with start() as server, gymwire.connect(server.address) as client:
        envs = client.make_vec("ShellTask-v0", 2, pool=options)
        envs.reset(seed=0)
        with pytest.warns(UserWarning, match="cannot be recovered just now.*running"):
            envs.step(["sh echo kept > notes", "sh sleep 30 >/dev/null 2>&1 &"])
        server.workers()[0].kill()
        with pytest.raises(gymwire.EnvLost) as caught:
            envs.step(["sh cat notes"] * 2)
        assert caught.value.slots == [1]
        envs.reset(env_ids=[1])
        assert envs.step(["sh cat notes", "sh ls"])[0] == ("kept\n", "orders.csv\nshop.db\n")
