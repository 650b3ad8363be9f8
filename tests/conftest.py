import os
import signal

import pytest
from hypothesis import settings

from tests.support.servers import ServerProcess

os.environ["SDL_VIDEODRIVER"] = os.environ["SDL_AUDIODRIVER"] = "dummy"
# OpenBLAS's threads otherwise spin for a tenth of a second in each process that imports NumPy.
os.environ["OPENBLAS_THREAD_TIMEOUT"] = "4"
# A run in the background inherits an ignored Ctrl-C, and would pass that on to the programs under test.
signal.signal(signal.SIGINT, signal.default_int_handler)
settings.register_profile("quick", max_examples=60, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


def pytest_addoption(parser):
    # Not "auto" by default, under which a broken direct path would go unnoticed.
    parser.addoption("--transport", choices=["direct", "grpc", "auto"], default="direct")


def pytest_collection_modifyitems(items):
    """Files with long timeouts go first, so that no core is left waiting for one of them at the end."""
    long_files = set()
    for item in items:
        marker = item.get_closest_marker("timeout")
        if marker and marker.args[0] >= 300:
            long_files.add(item.path)
    items.sort(key=lambda item: item.path not in long_files)


@pytest.fixture(scope="session")
def step_path(request):
    """The path that steps take in this run."""
    return "grpc" if request.config.getoption("transport") == "grpc" else "direct"


@pytest.fixture(scope="session", autouse=True)
def _own_environment(tmp_path_factory, request):
    """Tests neither read the user's settings nor write the user's snapshot key."""
    for name in [name for name in os.environ if name.startswith("GYMWIRE_")]:
        del os.environ[name]
    os.environ["GYMWIRE_TRANSPORT"] = request.config.getoption("transport")
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("state"))


@pytest.fixture(scope="session")
def server(_own_environment):
    """A server with two workers and default settings, for tests that leave it unharmed."""
    with ServerProcess(workers=2) as process:
        yield process


@pytest.fixture
def client(server):
    import gymwire

    with gymwire.connect(server.address) as connected:
        yield connected
