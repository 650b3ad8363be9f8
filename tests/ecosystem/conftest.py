import pytest

from tests.support.servers import ServerProcess


@pytest.fixture(scope="session")
def doors_address(_own_environment):
    """A second server, which also has the environments of this folder."""
    with ServerProcess(
        workers=2,
        imports="tests.support.envs,tests.ecosystem.envs",
        allow_wrappers="tests.ecosystem.envs:Tagged",
    ) as process:
        yield process.address
