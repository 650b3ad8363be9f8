import pytest

import gymwire
from tests.search.support import start_server


@pytest.fixture(scope="session")
def server(_own_environment):
    with start_server(workers=2) as process:
        yield process


@pytest.fixture(scope="session")
def other_server(_own_environment):
    with start_server(workers=1) as process:
        yield process


@pytest.fixture
def other(other_server):
    with gymwire.connect(other_server.address) as connected:
        yield connected


@pytest.fixture
def both(server, other_server):
    with gymwire.connect([server.address, other_server.address]) as connected:
        yield connected
