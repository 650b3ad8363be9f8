import pytest

from tests.cluster.support import start, started
from tests.support.proxy import Proxy


@pytest.fixture(scope="session")
def _fleet(_own_environment):
    with started({"workers": 2}, {}, {}, {"snapshot_key": "another key"}) as servers:
        yield servers


@pytest.fixture(scope="session")
def trio(_fleet):
    """Three like servers, which tests leave running."""
    return _fleet[:3]


@pytest.fixture(scope="session")
def stranger(_fleet):
    """A server with another snapshot key."""
    return _fleet[3]


@pytest.fixture(scope="session")
def small(_own_environment, tmp_path_factory):
    """A server with six slots, a lease of two seconds, and version 2.0 of the test environments' package."""
    folder = tmp_path_factory.mktemp("packages")
    (folder / "tests-2.0.dist-info").mkdir()
    (folder / "tests-2.0.dist-info/METADATA").write_text("Metadata-Version: 2.1\nName: tests\nVersion: 2.0\n")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(folder), prepend=":")
        server = start(max_slots=6, lease_seconds=2)
    with server:
        yield server


@pytest.fixture
def proxy(trio):
    with Proxy(trio[0].address) as running:
        yield running
