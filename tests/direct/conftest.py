import pytest

from tests.support.raw_stream import RawStream
from tests.support.servers import ServerProcess


@pytest.fixture(scope="package")
def server():
    imports = "tests.support.envs,tests.cluster.envs,tests.faults.envs"
    limits = {"max_message_bytes": 1 << 20, "max_unread_bytes": 4 << 20}
    with ServerProcess(workers=2, imports=imports, **limits) as process:
        yield process


@pytest.fixture
def stream(server):
    with RawStream(server.address) as opened:
        yield opened
