import contextlib
import os
import signal
import sys
import warnings

import pytest

from gymwire_server.cli import main
from tests.cli.support import Result
from tests.support.servers import ServerProcess


@pytest.fixture(scope="session")
def cli_server(_own_environment):
    with ServerProcess(workers=2, imports="tests.support.envs,tests.cli.envs") as process:
        yield process


@contextlib.contextmanager
def _piped_in(keys):
    saved, (read_end, write_end) = os.dup(0), os.pipe()
    os.write(write_end, keys.encode())
    os.close(write_end)
    os.dup2(read_end, 0)
    try:
        yield
    finally:
        os.dup2(saved, 0)
        os.close(saved)
        os.close(read_end)


@pytest.fixture
def run(capsys, monkeypatch):
    """Runs the command in this process, which spares it the imports."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(warnings, "formatwarning", warnings.formatwarning)
    handler = signal.getsignal(signal.SIGTERM)

    def run(*arguments, keys=""):
        with _piped_in(keys), pytest.raises(SystemExit) as ending:
            main(list(map(str, arguments)))
        return Result(ending.value.code or 0, *capsys.readouterr())

    yield run
    signal.signal(signal.SIGTERM, handler)


@pytest.fixture
def ask(run, cli_server):
    """Runs a command against the shared server."""
    return lambda *arguments, **options: run(*arguments, "--address", cli_server.address, **options)
