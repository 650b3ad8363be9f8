import pytest

from tests.protocol.foreign import Foreign
from tests.support.servers import ServerProcess


@pytest.fixture(scope="package")
def host(_own_environment):
    """A server of these tests' own, which count its steps and pools."""
    with ServerProcess(workers=2, imports="tests.protocol.envs", max_slots=500) as process:
        yield process


@pytest.fixture
def foreign(host):
    with Foreign(host.address) as client:
        yield client
        client.close_pools()
