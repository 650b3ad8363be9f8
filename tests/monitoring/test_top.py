"""`gymwire top` shows returns and errors."""

import json
import subprocess

import pytest

import gymwire
from gymwire_server.cli.survey import Survey
from tests.cli.support import COMMAND
from tests.monitoring.envs import QUIET, RAISE, TALKER
from tests.support.release import unpack_release
from tests.support.servers import ServerProcess


def top(server, *flags):
    command = [*COMMAND, "top", "--once", "--interval", "0.05", "--address", server.address, *flags]
    return subprocess.run(command, capture_output=True, text=True, check=True, timeout=60).stdout


def play_episodes(env, count):
    for _ in range(count):
        env.reset()
        for _ in range(4):
            env.step(QUIET)


@pytest.mark.slow
def test_top_shows_the_mean_return_and_the_errors(server, client, watcher):
    env = client.make(TALKER, reward="vector")
    play_episodes(env, 2)
    with pytest.raises(gymwire.EnvError):
        env.step(RAISE)
    label = watcher.pool().label
    (row,) = json.loads(top(server, "--json"))
    (pool,) = [pool for pool in row["pools"] if pool["label"] == label]
    assert [pool[key] for key in ("episodes", "mean_return", "mean_length", "errors")] == [2, 12, 4, 1]
    assert [row["latest_errors"][-1][key] for key in ("pool", "slot", "type")] == [label, 0, "KeyError"]
    lines = top(server).splitlines()
    assert next(line for line in lines if line.startswith(label)).split()[5:7] == ["12", "1"]
    assert lines[-1].endswith(f"{label} slot 0  {TALKER}  KeyError: 'cursed'")


def test_the_mean_return_follows_the_latest_episodes(client, watcher):
    env, survey = client.make(TALKER, reward="vector"), Survey(client._inner._access)

    def mean_return():
        return survey.look()[0]["pools"][-1]["mean_return"]

    assert mean_return() is None
    play_episodes(env, 50)
    assert mean_return() == 12
    env.set_attr("reward", None)
    play_episodes(env, 50)
    assert mean_return() == 8
    play_episodes(env, 50)
    assert mean_return() == mean_return() == 4


@pytest.mark.slow
def test_top_works_with_the_released_server(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("PYTHONPATH", unpack_release(tmp_path))
        old = ServerProcess(workers=1, imports=None)
    with old, gymwire.connect(old.address, transport="grpc") as client, client.make("CartPole-v1"):
        (row,) = json.loads(top(old, "--json", "--transport", "grpc"))
        assert (row["latest_errors"], row["pools"][0]["errors"]) == (None, None)
        assert "CartPole-v1" in top(old, "--transport", "grpc")
