import pytest

import gymwire
import tests.like_local.envs  # noqa: F401
from tests.support.servers import ServerProcess


@pytest.fixture(scope="package")
def server(_own_environment):
    with ServerProcess(workers=2, imports="tests.like_local.envs") as process:
        yield process


@pytest.fixture(scope="package")
def two_servers(server):
    with ServerProcess(workers=1, imports="tests.like_local.envs") as other:
        yield gymwire.connect([server.address, other.address])
