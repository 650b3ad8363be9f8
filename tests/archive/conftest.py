import pytest

import gymwire
from tests.archive.support import start_server, walked


@pytest.fixture(scope="session")
def server(_own_environment, tmp_path_factory):
    with start_server(tmp_path_factory.mktemp("folders")) as process:
        yield process


@pytest.fixture(scope="session")
def states(server):
    """One self-contained snapshot of 64 distinct small states."""
    with gymwire.connect(server.address) as client:
        return walked(client, "saved/Cloning-v0", 64).export()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "states.archive"


@pytest.fixture
def archive(path):
    with gymwire.Archive(path) as opened:
        yield opened
