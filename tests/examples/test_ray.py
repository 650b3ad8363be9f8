"""A real local Ray, which must stay on loopback."""

import contextlib
import pickle
from pathlib import Path

import gymnasium
import numpy as np
import psutil
import pytest

from tests.examples.running import EXAMPLES, number_after, numbers_after, run
from tests.support.equality import assert_same
from tests.support.servers import ServerProcess

pytestmark = [pytest.mark.trainers, pytest.mark.timeout(600)]
HERE = Path(__file__).parent


def run_on_loopback(script, folder, **variables):
    addresses = set()

    def note_sockets(process):
        with contextlib.suppress(psutil.NoSuchProcess):
            for member in [process, *process.children(recursive=True)]:
                for connection in member.net_connections():
                    addresses.update(end.ip for end in (connection.laddr, connection.raddr) if end)

    guard = {"PYTHONPATH": str(HERE / "loopback_only"), "LOOPBACK_ONLY_FOLDER": str(folder)}
    printed = run(script, folder, note_sockets, **guard, **variables)
    assert addresses
    assert addresses <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
    # This is the process that reports usage, even with the dashboard off.
    assert "dashboard.py" in (folder / "watched").read_text()
    assert not (folder / "stopped").exists(), (folder / "stopped").read_text()
    return printed


def test_the_actor_learner_job_learns(tmp_path):
    returns = numbers_after("mean return", run_on_loopback(EXAMPLES / "ray_actor_learner.py", tmp_path))
    assert returns[0] < 40
    assert returns[-1] >= 475


def test_rllib_learns_through_one_pool(tmp_path):
    returns = numbers_after("mean return", run_on_loopback(EXAMPLES / "rllib_ppo.py", tmp_path))
    assert returns[0] < 50
    assert returns[-1] >= 200


def test_actors_hand_over_snapshots_and_live_pools(tmp_path):
    with ServerProcess(workers=1, token="a token for tests") as server:
        printed = run_on_loopback(
            HERE / "ray_handover.py", tmp_path, SERVER=server.address, SECRET="a token for tests"
        )
    assert number_after("processes:", printed) == 3
    assert "refused: the environment was detached" in printed
    local = gymnasium.make_vec("Pendulum-v1", 3, "sync")
    local.reset(seed=5)
    expected = [local.step(np.ones((3, 1), np.float32)) for _ in range(4 * 70)]
    assert_same(pickle.loads((tmp_path / "legs.pickle").read_bytes()), expected)
