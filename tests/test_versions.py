"""The floors are the tested ones, and a client and a server may differ in Python, NumPy and Gymnasium."""

import re
import subprocess
import sys
from importlib import metadata

import gymnasium
import numpy as np
import pytest
from packaging.requirements import Requirement

import gymwire
from tests.faults.support import kill
from tests.support.equality import assert_same
from tests.support.servers import ROOT, ServerProcess

NEWEST, LOWEST = (str(ROOT / f".venv-{name}/bin/python") for name in ("newest", "lowest"))
OTHER = NEWEST if sys.version_info < (3, 11) else LOWEST
REQUIRED = [Requirement(line) for line in metadata.requires("gymwire") if "extra ==" not in line]
LOCAL_RUN = """
import sys, gymnasium, numpy as np
envs = gymnasium.make_vec(sys.argv[1], 3, "sync")
envs.reset(seed=0)
steps = [envs.step(actions)[:4] for actions in np.load("plan.npy")]
np.savez("local.npz", *[np.array(part) for part in zip(*steps)])
"""
# Takes away what Windows lacks, and what is not installed there.
ON_WINDOWS = """
import asyncio, os, select, signal, socket, sys, gymnasium, pettingzoo, grpc
for name in ("fcntl", "resource", "termios", "pwd", "uvloop", "prometheus_client", "grpc_health", "grpc_reflection"):
    sys.modules[name] = None
for module, names in (
    (os, "fork register_at_fork getuid killpg setsid memfd_create sched_getaffinity sched_setaffinity sched_yield"),
    (select, "poll epoll POLLIN POLLOUT"),
    (signal, "SIGKILL SIGHUP SIGSTOP pthread_sigmask"),
    (socket, "AF_UNIX MSG_DONTWAIT MSG_NOSIGNAL TCP_USER_TIMEOUT TCP_QUICKACK"),
):
    for name in names.split():
        vars(module).pop(name, None)
sys.platform = "win32"
import gymwire, gymwire.aio
with gymwire.make_vec("CartPole-v1", 4, address=sys.argv[1]) as envs:
    envs.reset(seed=0)
    snapshot, first = envs.snapshot(), envs.step([0, 1, 0, 1])[0]
    envs.restore(snapshot)
    assert (envs.step([0, 1, 0, 1])[0] == first).all()
gymwire.make("CartPole-v1")
"""


def test_the_lowest_pins_are_the_declared_floors():
    pins = dict(re.findall(r"^(\S+)==(\S+)$", (ROOT / "requirements/lowest.txt").read_text(), re.MULTILINE))
    for requirement in REQUIRED:
        (floor,) = requirement.specifier
        assert pins[requirement.name] in (floor.version, f"{floor.version}.0")


def test_the_client_needs_nothing_that_windows_lacks(server):
    left_out = {
        one.name for one in REQUIRED if one.marker and not one.marker.evaluate({"sys_platform": "win32"})
    }
    assert {"uvloop", "prometheus-client", "grpcio-health-checking", "grpcio-reflection"} <= left_out
    command = [sys.executable, "-c", ON_WINDOWS, server.address]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert re.match(r"gymwire\.\w+\.\w+: .*Windows", done.stderr.splitlines()[-1]), done.stderr


@pytest.mark.versions
@pytest.mark.parametrize("transport", ["direct", "grpc"])
def test_a_server_on_other_versions_gives_what_runs_there(transport, tmp_path):
    with ServerProcess(workers=2, python=OTHER) as server:
        client = gymwire.connect(server.address, transport=transport)
        for env_id in ("CartPole-v1", "Pendulum-v1", "FrozenLake-v1", "HalfCheetah-v5", "LunarLander-v3"):
            envs = client.make_vec(env_id, 3)
            assert envs.single_observation_space == gymnasium.make(env_id).observation_space
            envs.action_space.seed(0)
            plan = np.array([envs.action_space.sample() for _ in range(120)])
            np.save(tmp_path / "plan.npy", plan)
            subprocess.run([OTHER, "-c", LOCAL_RUN, env_id], cwd=tmp_path, check=True)

            envs.reset(seed=0)
            steps = [envs.step(actions)[:4] for actions in plan[:40]]
            snapshot = gymwire.Snapshot.from_bytes(envs.snapshot().to_bytes())
            kill(server.workers())
            steps += [envs.step(actions)[:4] for actions in plan[40:]]
            with np.load(tmp_path / "local.npz") as local:
                assert_same([np.array(part) for part in zip(*steps, strict=True)], list(local.values()))
            envs.restore(snapshot)
            assert_same([envs.step(actions)[:4] for actions in plan[40:]], steps[40:])
            envs.close()
