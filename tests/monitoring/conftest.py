import pytest

import gymwire
from tests.monitoring.support import Watcher, start_server


@pytest.fixture(scope="package")
def server(_own_environment):
    with start_server() as process:
        yield process


@pytest.fixture
def client(server):
    with gymwire.connect(server.address) as connected:
        yield connected


@pytest.fixture
def watcher(server):
    with Watcher(server.address) as stream:
        yield stream
