import json
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.cli.support import Result
from tests.failures.support import ENVS, start_server
from tests.support.servers import ROOT, SNAPSHOT_KEY


@pytest.fixture(scope="package")
def server(_own_environment):
    with start_server() as process:
        yield process


@pytest.fixture(scope="package")
def command(_own_environment):
    """Runs the `gymwire` command in a new process. Keywords are its environment's variables."""
    program = [sys.executable, "-m", "tests.failures.forking_command"]
    with subprocess.Popen(
        program, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as parent:

        def run(*arguments, **variables):
            with tempfile.TemporaryDirectory() as folder:
                print(
                    json.dumps([list(map(str, arguments)), variables, folder]), file=parent.stdin, flush=True
                )
                status = int(parent.stdout.readline())
                return Result(status, Path(folder, "out").read_text(), Path(folder, "err").read_text())

        yield run


@pytest.fixture
def path(tmp_path):
    return tmp_path / "bug.failure"


@pytest.fixture
def replay(command, path):
    """Saves an error, and replays it with the server's key and environments."""

    def run(error, *arguments, slot=None, **variables):
        error.save(path, slot=slot)
        variables = {"GYMWIRE_SNAPSHOT_KEY": SNAPSHOT_KEY, **variables}
        return command("replay", path, "--import", ENVS, *arguments, **variables)

    return run
