import pytest

from tests.directories.support import start_server


@pytest.fixture(scope="session")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("folders")


@pytest.fixture(scope="session")
def server(_own_environment, home):
    with start_server(home) as process:
        yield process
