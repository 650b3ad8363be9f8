"""`bench` and `top`."""

import socket
import threading

import pexpect
import pytest

import gymwire
from tests.cli.support import COMMAND


@pytest.mark.parametrize(
    ("env_id", "slots"),
    [("CartPole-v1", 16), ("gymwire/Signaling-v0", 16), ("classic/tictactoe", 1)],
)
def test_bench_takes_every_kind(ask, step_path, env_id, slots):
    report = ask("bench", env_id, "--seconds", 0.2, "--json").json()
    assert (report["num_envs"], report["transport"]) == (slots, step_path)
    assert report["steps_per_second"] == pytest.approx(slots * report["calls"] / report["seconds"])
    assert 0 < report["p50_seconds"] <= report["p99_seconds"]
    assert min(report["seconds_per_call"].values()) > 0
    assert sum(report["seconds_per_call"].values()) == pytest.approx(report["seconds"] / report["calls"])


@pytest.mark.parametrize(("asked", "used"), [("auto", "direct"), ("grpc", "grpc")])
def test_describe_and_bench_name_the_transport(ask, asked, used):
    for command in (["describe", "CartPole-v1"], ["bench", "CartPole-v1", "--seconds", 0.01]):
        assert ["transport", used] in [
            line.split()[:2] for line in ask(*command, "--transport", asked).out.splitlines()
        ]


def test_bench_gives_sleep_to_the_environment(ask):
    report = ask("bench", "cli/Sleepy-v0", "-n", 1, "--seconds", 0.1, "--json").json()
    assert report["seconds_per_call"]["environment"] >= 0.02


def test_bench_counts_the_bytes(ask):
    # A step carries four float32, a float64, two flags and an int64 action.
    report = ask("bench", "CartPole-v1", "-n", 256, "--seconds", 0.1, "--json").json()
    assert 16 < report["bytes_per_step"] < 100
    assert "network and client" in ask("bench", "CartPole-v1", "--seconds", 0.01).out


def test_top_tells_busy_from_idle(ask, cli_server, step_path):
    done = threading.Event()

    def work():
        while not done.is_set():
            busy.step(busy.action_space.sample())

    with gymwire.connect(cli_server.address) as client:
        busy = client.make_vec("Acrobot-v1", 3)
        idle = client.make_vec("MountainCar-v0", 2)
        busy.reset()
        idle.reset()
        idle.step([0, 0])
        (thread := threading.Thread(target=work)).start()
        try:
            (server,) = ask("top", "--once", "--json").json()
        finally:
            done.set()
            thread.join()
    pools = {pool["environment"]: pool for pool in server["pools"]}
    assert pools["MountainCar-v0"]["transport"] == step_path
    assert (server["state"], server["workers"]) == ("serving", 2)
    assert server["steps_per_second"] > 0 and pools["Acrobot-v1"]["steps_per_second"] > 0
    assert [pools["MountainCar-v0"][key] for key in ("slots", "steps", "steps_per_second")] == [2, 2, 0]


def test_top_shows_a_server_that_is_down(ask, cli_server):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        down = f"127.0.0.1:{unused.getsockname()[1]}"
        shown = ask("top", "--once", "--interval", 0.05, "--address", down).out
    rows = [line.split()[:2] for line in shown.splitlines()]
    assert [down, "unreachable"] in rows and [cli_server.address, "serving"] in rows


def test_top_follows_a_new_pool_in_a_terminal(cli_server, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    arguments = [*COMMAND[1:], "top", "--interval", "0.1", "--address", cli_server.address]
    with pexpect.spawn(COMMAND[0], arguments, timeout=60, dimensions=(30, 100)) as screen:
        screen.expect("q quits")
        with gymwire.make("Pendulum-v1", address=cli_server.address):
            screen.expect("Pendulum-v1")
        screen.send("q")
        screen.expect(pexpect.EOF)
        assert screen.wait() == 0
