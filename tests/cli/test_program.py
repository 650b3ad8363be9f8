"""What all commands do alike."""

import os
import shlex
import signal
import socket
import subprocess
import sys
from importlib import metadata

import click
import pytest

from gymwire_server.cli import main
from gymwire_server.cli.options import parse_arguments, parse_wrapper
from tests.cli.support import COMMAND, run_process
from tests.support.servers import ROOT

ALL_HELP = """
import contextlib, sys
from gymwire_server.cli import main
for arguments in [["--version"], ["--help"], ["bench"], *([name, "--help"] for name in main.commands)]:
    with contextlib.suppress(SystemExit):
        main(arguments)
print("loaded:", sorted({"numpy", "gymnasium", "grpc", "gymwire"} & set(sys.modules)))
"""


def test_help_loads_nothing_heavy():
    lines = subprocess.check_output([sys.executable, "-c", ALL_HELP], text=True).splitlines()
    assert lines[0] == f"gymwire {metadata.version('gymwire')}"
    assert lines[-1] == "loaded: []"


@pytest.mark.parametrize("name", main.commands)
def test_the_examples_in_help_and_docs_parse(run, name):
    examples = run(name, "--help").out.partition("Example")[2].partition("Options:")[0].splitlines()[1:]
    assert f"gymwire {name}" in examples[0]
    manual = "".join((ROOT / "docs" / page).read_text() for page in ("cli.md", "settings.md"))
    examples += [line for line in manual.splitlines() if line.startswith(f"$ gymwire {name}")]
    for line in filter(str.strip, examples):
        context = main.commands[name].make_context(name, shlex.split(line.partition(f"gymwire {name}")[2]))
        assert not context.args


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("descibe", "No such command"),
        ("describe", "Missing argument 'ID'"),
        ("describe CartPol-v1", "CartPole-v1"),
        ("describe CartPole-v1 --arg gravity", "NAME=VALUE"),
        ("describe CartPole-v1 --arg gravity=2", "gravity"),
        ("describe CartPole-v1 --arg x=[1,", "neither JSON"),
        ("describe CartPole-v1 --wrapper TimeLimit(9)", "key=value"),
        ("describe CartPole-v1 --wrapper RecordVideo", "RecordVideo"),
        ("describe CartPole-v1 --kind parallel", "single-agent"),
        ("describe gymwire/GridMaze-v0 --maze absent.txt", "cannot read absent.txt"),
        ("list --import my_envs", "gymwire serve"),
        ("list nothing-like-it", "nothing-like-it"),
        ("list --tls-ca absent.pem", "absent.pem"),
        ("list --timeout nan", "--timeout"),
        ("bench CartPole-v1 -n 0", "--num-envs"),
        ("bench gymwire/SignalingTurns-v0 -n 4", "no pools"),
        ("play Pendulum-v1", "Discrete"),
        ("play gymwire/Signaling-v0", "several agents"),
        ("play gymwire/TMaze-v0 --discount 2", "--discount"),
    ],
)
def test_a_mistake_is_one_line(ask, arguments, words):
    ask(*arguments.split()).assert_one_line(words)


@pytest.mark.parametrize("command", ["list", "top"])
def test_an_absent_server_is_one_line(run, command):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        run(command, "--address", address, "--timeout", 1).assert_one_line(address)


def test_a_missing_import_is_one_line():
    run_process("list", "--import", "absent_module").assert_one_line("absent_module")


def test_a_mistake_cannot_drive_the_terminal(run):
    result = run("snapshot", "a\x1b[2J\nb")
    result.assert_one_line("a\\x1b[2J b")


def test_bytes_that_are_not_text_are_one_line(ask):
    ask("describe", os.fsdecode(b"a\xff")).assert_one_line("not valid utf-8")


def test_arguments_keep_their_types():
    pairs = ["a=1", "b=1.0", "c=false", "d=None", "e=8x8", "f=(1, 2)", 'g={"k": [1]}', "h='7'", "i=x=y", "j="]
    expected = [1, 1.0, False, None, "8x8", (1, 2), {"k": [1]}, "7", "x=y", ""]
    assert repr(list(parse_arguments(pairs).values())) == repr(expected)
    assert parse_wrapper("my.wrappers:Shift(by=-1)") == ("my.wrappers:Shift", {"by": -1})
    with pytest.raises(click.BadParameter):
        parse_wrapper("Shift(by=print())")


@pytest.mark.parametrize("ending", ["interrupt", "closed pipe"])
def test_it_ends_quietly(cli_server, ending):
    command = [*COMMAND, "top", "--interval", "0.05"]
    variables = os.environ | {"GYMWIRE_ADDRESS": cli_server.address}
    with subprocess.Popen(command, env=variables, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline().startswith(b"1 server")
        if ending == "interrupt":
            process.send_signal(signal.SIGINT)
        else:
            process.stdout.close()
        expected = (b"error: interrupted", 130) if ending == "interrupt" else (b"", 1)
        assert (process.stderr.read().strip(), process.wait()) == expected


@pytest.mark.slow
def test_the_demo_needs_no_extras(tmp_path):
    for module in ("pygame", "mujoco", "ale_py", "Box2D", "minigrid", "mpe2", "cv2", "torch"):
        (tmp_path / f"{module}.py").write_text(f"raise ModuleNotFoundError('No module named {module}')")
    result = run_process("demo", cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(tmp_path)})
    assert (result.status, result.err) == (0, "")
    assert "repeat exactly" in result.out and "steps a second" in result.out
