import socket
import subprocess
import tempfile

import pytest

import gymwire
from gymwire_server.cli.serve import flag_of
from gymwire_server.settings import Settings
from tests.cli.support import run_process
from tests.support.servers import ServerProcess


def test_each_setting_has_a_flag(run):
    shown = run("serve", "--help").out
    assert [name for name in Settings.model_fields if f"  {flag_of(name)} " not in shown] == []
    assert "--max-message-bytes SIZE" in shown and "128MiB" in shown and " TEXT " not in shown


@pytest.mark.slow
def test_a_file_variables_and_flags_on_a_unix_socket(run):
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        address = f"unix:{folder}/socket"
        flags = [
            "--config",
            "examples/gymwire.toml",
            "--host",
            address,
            "--max-slots",
            7,
            "--log-level",
            "debug",
        ]
        flags += ["--allow-envs", "cli/Loud-v0", "--allow-envs", "test/Echo-v0", "--snapshot-key", "hush-key"]
        flags += ["--import", "tests/cli/envs.py", "--import", "tests.support.envs"]
        with ServerProcess(*flags, token="hush-token", workers=1, max_slots=9) as server:
            assert server.address == address
            access = ["--address", address, "--token", "hush-token", "--json"]
            (seen,) = run("top", "--once", "--interval", 0.05, *access).json()
            assert (seen["workers"], seen["free_slots"]) == (1, 7)
            listed = {entry["id"] for entry in run("list", *access).json()}
            assert listed == {"cli/Loud-v0", "test/Echo-v0", "stacked-cartpole", "big-lake"}
            with gymwire.connect(address, token="hush-token") as client:
                assert client.make("stacked-cartpole").reset()[0].shape == (16,)
                assert client.make("big-lake", is_slippery=False).observation_space.n == 64
            refused = run("list", "--address", address, "--token", "hush-wrong")
            refused.assert_one_line("token")
            assert "hush" not in refused.err + server.log()
            run_process("serve", "--host", address).assert_one_line("already in use")


@pytest.mark.slow
def test_client_commands_speak_tls(run, tmp_path, monkeypatch):
    cert, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    request = "req -x509 -newkey rsa:2048 -nodes -days 1 -subj /CN=envs -addext subjectAltName=DNS:envs"
    subprocess.run(
        ["openssl", *request.split(), "-out", cert, "-keyout", key], check=True, capture_output=True
    )
    with ServerProcess("--tls-cert", cert, "--tls-key", key, "--tls-client-ca", cert, workers=1) as server:
        monkeypatch.setenv("GYMWIRE_ADDRESS", server.address)
        monkeypatch.setenv("GYMWIRE_TLS_SERVER_NAME", "envs")
        own = ["--tls-client-cert", cert, "--tls-client-key", key]
        assert "CartPole-v1" in run("describe", "CartPole-v1", "--tls-ca", cert, *own).out
        run("list", "--tls", *own).assert_one_line("cannot be trusted")


def test_a_port_in_use_is_one_line():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        run_process("serve", "--port", port).assert_one_line(f"127.0.0.1:{port}", "in use")


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--worker 2", "--workers"),
        ("--workers many", "'workers'"),
        ("--config absent.toml", "cannot read absent.toml"),
        ("--import folder/absent.py", "no such file"),
        ("--token my hush", "quote"),
        ("--tokn=hush", "--token"),
        ('--tenants {"a":{"token":"hush"', "not valid JSON"),
        ('--tenants {"a":"hush"}', "tenants.a"),
    ],
)
def test_a_mistake_is_one_line_without_secrets(run, flags, words):
    result = run("serve", "--port", 0, *flags.split())
    result.assert_one_line(words)
    assert "hush" not in result.err
