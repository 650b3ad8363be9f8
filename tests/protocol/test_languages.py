"""The TypeScript and C++ examples, the grpcurl page and the stub template. See .ci/install-languages."""

import os
import re
import socket
import subprocess
import sys
from collections import Counter
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import gymwire
from gymwire.v1.direct_pb2 import Credentials, Greeting, Welcome
from gymwire.v1.service_pb2 import StreamRequest, StreamResponse
from gymwire.wire.frames import frame
from tests.protocol.cutter import Cutter, DirectTap
from tests.support.proxy import Proxy
from tests.support.servers import ROOT, ServerProcess

pytestmark = [pytest.mark.languages, pytest.mark.timeout(900)]
PATH = os.pathsep.join(
    [str(ROOT / ".tools/grpcurl/bin"), str(Path(sys.executable).parent), os.environ["PATH"]]
)
REFUSAL = "refused the action of slot 1 is 5, which is outside Discrete(2)"


def run(*command, cwd=ROOT, status=0, **variables):
    environment = os.environ | {"PATH": PATH} | variables
    result = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True, check=False)
    assert result.returncode == status, result.stdout + result.stderr
    return result


@pytest.fixture(scope="module")
def typescript():
    run("npm", "run", "build", cwd=ROOT / "examples/typescript")
    return ["node", ROOT / "examples/typescript/build/main.js"]


@pytest.fixture(scope="module")
def cpp():
    run("make", "-j2", cwd=ROOT / "examples/cpp")
    return [ROOT / "examples/cpp/build/client"]


@pytest.fixture(params=["typescript", "cpp"])
def example(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="module")
def trajectory(host):
    """What the examples must print: CartPole run in this process, and the game through the Python client."""
    envs = gymnasium.make_vec("CartPole-v1", 3, vectorization_mode="sync")
    observations, lines = envs.reset(seed=7)[0], []
    for _ in range(50):
        observations, rewards, terminated, _, _ = envs.step((observations[:, 2] > 0).astype(np.int64))
        lines.append(["step", *observations.ravel().tolist(), *rewards.tolist(), *terminated.tolist()])
    assert any(any(line[-3:]) for line in lines[30:-1]), "no episode ends after the snapshot"
    lines += [REFUSAL, *lines[30:]]
    with gymwire.make_aec("gymwire/SignalingTurns-v0", vocab=5, address=host.address) as game:
        for seed in range(3):
            game.reset(seed=seed)
            for agent in game.agent_iter():
                seen, reward, terminated, truncated, _ = game.last()
                lines.append([agent, *seen.tolist(), reward])
                token = seen.argmax() if agent == "speaker" else int(seen[0])
                game.step(None if terminated or truncated else np.array([token]))
    return lines


def parse(output):
    return [
        line if line.startswith("refused") else [line.split()[0], *map(float, line.split()[1:])]
        for line in output.splitlines()
    ]


def test_an_example_plays_as_python_does_and_cleans_up(example, host, foreign, trajectory):
    before = foreign.GetServerInfo().used_slots
    assert parse(run(*example, host.address).stdout) == trajectory
    assert foreign.GetServerInfo().used_slots == before


def test_typescript_survives_a_cut_before_and_after_every_request(typescript, host, foreign, trajectory):
    before = foreign.GetServerInfo()
    run(*typescript, host.address)
    calm = foreign.GetServerInfo()
    with Cutter(host.port) as cutter:
        assert parse(run(*typescript, cutter.address).stdout) == trajectory
    after = foreign.GetServerInfo()
    assert after.steps - calm.steps == calm.steps - before.steps > 0
    assert after.used_slots == before.used_slots
    assert len(cutter.lost_requests) == len(cutter.lost_replies) == len(cutter.arrivals)
    lost = {reply.WhichOneof("response") for reply in cutter.lost_replies}
    assert lost >= {"create_pool", "reset", "step", "take_snapshot", "restore", "close_pool", None}


@pytest.fixture
def run_tapped(cpp, host, foreign, trajectory):
    """Runs the C++ example through a `DirectTap`, checks that nothing changes, and gives its stderr."""

    def counted(address):
        before = foreign.GetServerInfo()
        result = run(*cpp, address)
        assert parse(result.stdout) == trajectory
        after = foreign.GetServerInfo()
        assert after.used_slots == before.used_slots
        return after.steps - before.steps, result.stderr

    def run_tapped(tap):
        with Proxy(host.address, direct=False) as proxy, DirectTap(proxy.host, host.direct_port, tap):
            steps, complaints = counted(proxy.address)
        assert counted(host.address) == (steps, "")
        return complaints

    return run_tapped


def test_cpp_steps_directly_and_gets_packed_results(run_tapped, foreign):
    listed, packed = set(), Counter()

    def watch(shard, message, framed):
        if isinstance(message, StreamResponse) and message.HasField("step"):
            listed.update((pool.environment_id, pool.direct) for pool in foreign.ListPools().pools)
            packed[shard] += sum(batch.columns.HasField("packed") for batch in message.step.results.batches)
        return framed

    assert run_tapped(watch) == ""
    assert listed == {("CartPole-v1", True), ("gymwire/SignalingTurns-v0", True)}
    # All 70 steps but the one after the refusal.
    assert packed == {0: 69, 1: 69}


# Of the CartPoles' requests, 1 is the reset, 20 is a step, and 54 is the step that is refused.
@pytest.mark.parametrize("request_id", [1, 20, 54])
@pytest.mark.parametrize("shard", [0, 1])
@pytest.mark.parametrize("kind", [StreamRequest, StreamResponse])
@pytest.mark.parametrize("passing", [0, 9])
def test_a_cut_of_a_direct_connection_changes_nothing_for_cpp(run_tapped, request_id, shard, kind, passing):
    cuts = []

    def cut(own_shard, message, framed):
        if isinstance(message, kind) and (own_shard, message.id) == (shard, request_id) and not cuts:
            cuts.append(message)
            return framed[:passing]
        return framed

    assert run_tapped(cut) == "a direct connection ended: going on over gRPC\n"


def test_cpp_goes_on_over_grpc_when_a_worker_hangs_up(run_tapped):
    def spoil_key(_, message, framed):
        is_key = isinstance(message, Credentials)
        return frame(Credentials(key=bytes(len(message.key))).SerializeToString()) if is_key else framed

    assert run_tapped(spoil_key).count("a direct connection ended") == 2


def test_cpp_sends_no_key_after_a_wrong_proof(run_tapped):
    seen = set()

    def spoil_proof(_, message, framed):
        seen.add(type(message))
        is_proof = isinstance(message, Welcome)
        return frame(Welcome(proof=bytes(len(message.proof))).SerializeToString()) if is_proof else framed

    assert run_tapped(spoil_proof).count("cannot reach the direct port") == 2
    assert seen == {Greeting, Welcome}


def test_cpp_uses_grpc_where_the_direct_port_is_closed_silent_or_off(cpp, host, trajectory):
    with Proxy(host.address, direct=False) as proxy:
        closed = run(*cpp, proxy.address)
        with socket.create_server((proxy.host, host.direct_port)):
            silent = run(*cpp, proxy.address)
    with ServerProcess(workers=1, direct=False) as server:
        off = run(*cpp, server.address)
    assert parse(closed.stdout) == parse(silent.stdout) == parse(off.stdout) == trajectory
    assert closed.stderr == silent.stderr == "cannot reach the direct port: going on over gRPC\n" * 2
    assert off.stderr == ""


def test_an_example_sends_its_token_and_reports_a_wrong_one(example, trajectory):
    with ServerProcess(workers=1, token="the right token") as guarded:
        assert parse(run(*example, guarded.address, GYMWIRE_TOKEN="the right token").stdout) == trajectory
        assert "token" in run(*example, guarded.address, status=1, GYMWIRE_TOKEN="another").stderr


def test_an_example_gives_up_on_an_absent_server(example):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        result = run(*example, f"127.0.0.1:{deaf.getsockname()[1]}", status=1)
    assert re.search("connect", result.stderr, re.IGNORECASE)
    assert len(result.stderr.splitlines()) == 1


def test_the_grpcurl_page_runs_as_written_and_prints_what_it_shows(host):
    blocks = re.findall(r"```console\n(.*?)```", (ROOT / "docs/grpcurl.md").read_text(), re.DOTALL)
    lines = "".join(blocks).splitlines()
    script = "\n".join(line[2:] for line in lines if line.startswith(("$ ", "> ")))
    shown = [line for line in lines if not line.startswith(("$ ", "> "))]
    result = run("bash", "-euc", script, GYMWIRE_ADDRESS=host.address)
    assert (result.stdout.splitlines(), result.stderr) == (shown, "")


def test_the_template_generates_stubs_for_four_languages(tmp_path):
    run("buf", "generate", "-o", tmp_path, cwd=ROOT / "protos")
    for file, text in {
        "cpp/gymwire/v1/service.grpc.pb.h": "class GymwireService",
        "csharp/Service.cs": "namespace Gymwire.V1",
        "go/gymwire/v1/service_grpc.pb.go": "package gymwirev1",
        "java/gymwire/v1/GymwireServiceGrpc.java": "package gymwire.v1;",
    }.items():
        assert text in (tmp_path / "build" / file).read_text()


def test_the_lock_file_holds_no_download_addresses():
    assert '"resolved"' not in (ROOT / "examples/typescript/package-lock.json").read_text()
