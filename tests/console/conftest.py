import pytest

from tests.console.support import IMPORTS, ConsoleProcess
from tests.support.servers import ServerProcess


@pytest.fixture(scope="module")
def server(_own_environment):
    with ServerProcess(workers=2, imports=IMPORTS) as process:
        yield process


@pytest.fixture(scope="module")
def _console(server):
    with ConsoleProcess("--address", server.address) as process:
        yield process


@pytest.fixture
def console(_console):
    yield _console
    for summary in _console.ask("games"):
        _console.ask("close", game=summary["game"])
