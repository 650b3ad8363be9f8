"""The last release's client, server and snapshots each work with today's."""

import os
import subprocess
import sys

import gymnasium
import pytest

import gymwire
from tests.faults.support import Twins
from tests.snapshots.support import play, start_server, started
from tests.support.proxy import Proxy
from tests.support.release import unpack_release
from tests.support.servers import ROOT, ServerProcess

pytestmark = pytest.mark.slow
SPECS = [
    ("CartPole-v1", {}),
    ("Ant-v5", {}),
    ("ALE/Pong-v5", {}),
    ("LunarLander-v3", {"max_episode_steps": 9}),
    ("LunarLander-v3", {"max_episode_steps": 9, "pool": gymwire.PoolOptions(rebuild_on_reset=True)}),
    ("gymwire/GoRight-v0", {}),
    ("saved/Dice-v0", {}),
    ("saved/LockedDice-v0", {}),
    ("saved/LockedDice-v0", {"pool": gymwire.PoolOptions(rebuild_on_reset=True)}),
]
OLD_CLIENT = """
import sys, gymwire
assert "release" in gymwire.__file__
with gymwire.connect(sys.argv[1]) as client:
    for env_id in ("CartPole-v1", "LunarLander-v3", "saved/Walk-v0"):
        envs = client.make_vec(env_id, 2, max_episode_steps=9)
        envs.reset(seed=0)
        future = lambda pool: [pool.step([1, 0])[0].tolist() for _ in range(50)]
        future(envs)
        snapshot, fork = gymwire.Snapshot.from_bytes(envs.snapshot().to_bytes()), envs.fork()
        expected = future(envs)
        envs.restore(snapshot)
        assert future(envs) == future(fork) == expected
    gymwire.attach(sys.argv[2]).step(0)
"""
OLD_CLIENT_WITH_JSON = """
import sys, gymwire, pytest
assert "release" in gymwire.__file__
with gymwire.connect(sys.argv[1]) as client:
    env, envs = client.make("text/Desk-v0"), client.make_vec("text/Desk-v0", 2, nested=True)
    assert isinstance(env.action_space, gymwire.CustomSpace) and "'search'" in repr(env.action_space)
    env.reset(seed=0)
    call = env.action_space.sample()
    assert call in env.action_space and {"name": "fly"} not in env.action_space
    assert env.step(call)[0]["last"] == call
    with pytest.raises(gymwire.InvalidRequest, match="breaks the schema"):
        env.step({"name": "fly"})
    envs.reset(seed=0)
    assert [seen["steps"] for seen in envs.step(envs.action_space.sample())[0]] == [1, 1]
"""


@pytest.fixture(scope="module")
def release_path(tmp_path_factory):
    return unpack_release(tmp_path_factory.mktemp("release"))


@pytest.fixture(scope="module")
def old(release_path):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", release_path)
        server = start_server()
    with server, gymwire.connect(server.address, transport="auto") as client:
        yield client


@pytest.fixture(scope="module")
def new_server():
    with start_server() as server:
        yield server


@pytest.mark.parametrize(("env_id", "arguments"), SPECS)
def test_its_snapshots_restore_exactly(old, new_server, env_id, arguments):
    source = started(old.make(env_id, **arguments), 25)
    target = gymwire.make(env_id, address=new_server.address, **arguments)
    target.restore(gymwire.Snapshot.from_bytes(source.snapshot().to_bytes()))
    assert play(target.fork()) == play(target) == play(source)


def test_its_server_is_not_asked_for_what_it_would_ignore(old):
    with pytest.raises(gymwire.InvalidRequest, match="too old"):
        old.make("CartPole-v1", pool=gymwire.PoolOptions(global_seed=1))
    with pytest.raises(gymwire.InvalidRequest, match="too old"):
        started(old.make("CartPole-v1")).snapshot(verify=True)


def test_todays_client_searches_on_its_server(old):
    envs = old.make_vec("CartPole-v1", 4)
    envs.reset(seed=0)
    (observations, *_), children = envs.step_from(envs.snapshot([0], "server"), [0, 1, 0, 1])
    assert envs.restore(children[::-1])[0].tolist() == observations[::-1].tolist()
    assert children[0] == children[0:1] != children[1]
    with pytest.raises(gymwire.InvalidRequest, match="not reset yet"):
        envs.step_from(old.make("CartPole-v1").snapshot(), [0] * 4)
    assert envs.step([0] * 4)[1].all()
    with pytest.raises(gymwire.InvalidRequest, match="too old for make_aec_vec"):
        old.make_aec_vec("classic/tictactoe-v3", 2)


def test_todays_client_steps_its_server_over_grpc(old):
    for run in (
        Twins(old.make_vec("HalfCheetah-v5", 4), gymnasium.make_vec("HalfCheetah-v5", 4, "sync")),
        Twins(old.make("HalfCheetah-v5"), gymnasium.make("HalfCheetah-v5")),
    ):
        assert gymwire.transport_of(run.run(20).remote) == "grpc"
    with pytest.raises(gymwire.Unavailable, match="too old"):
        gymwire.connect(old._inner._access.addresses, transport="direct")


def test_a_run_fails_over_from_its_server_to_todays_and_on(old, new_server):
    """A replay must give the digests of the first run, whether its results were packed or not."""
    with (
        start_server() as next_server,
        Proxy(*old._inner._access.addresses) as proxy,
        gymwire.connect(proxy.address, transport="auto") as client,
    ):
        runs = [
            Twins(client.make_vec("Pendulum-v1", 4), gymnasium.make_vec("Pendulum-v1", 4, "sync")).run(40),
            Twins(client.make("CartPole-v1"), gymnasium.make("CartPole-v1")).run(40),
        ]
        for server in (new_server, next_server):
            proxy.lead_to(server.address)
            assert [gymwire.transport_of(run.run(40).remote) for run in runs] == ["direct"] * 2


def run_in_release(release_path, program, *arguments):
    done = subprocess.run(
        [sys.executable, "-c", program, *arguments],
        cwd=ROOT,
        env=os.environ | {"PYTHONPATH": release_path},
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr


def test_its_client_uses_todays_server_and_tickets(release_path, new_server):
    ticket = started(gymwire.make("CartPole-v1", address=new_server.address)).detach()
    run_in_release(release_path, OLD_CLIENT, new_server.address, ticket)


def test_its_client_takes_a_json_space_for_a_custom_one(release_path):
    with ServerProcess(workers=1, imports="tests.wire.text_envs") as server:
        run_in_release(release_path, OLD_CLIENT_WITH_JSON, server.address)
