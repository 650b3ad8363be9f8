import pytest

import gymwire
from tests.faults.envs import Fuses
from tests.faults.support import start_server


@pytest.fixture(scope="package")
def server():
    """One shared worker, so that every pool is a neighbour of every other."""
    with start_server(step_timeout=3) as process:
        yield process


@pytest.fixture
def client(server):
    with gymwire.connect(server.address) as connected:
        yield connected


@pytest.fixture
def fuses(tmp_path):
    own = Fuses(tmp_path)
    yield own
    own.disarm()
