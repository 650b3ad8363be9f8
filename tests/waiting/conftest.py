import pytest

from tests.support.servers import ServerProcess


@pytest.fixture(scope="package")
def server(_own_environment):
    with ServerProcess(workers=2, imports="tests.waiting.envs", allow_files="*") as process:
        yield process


@pytest.fixture(params=["waiting/Threaded-v0", "waiting/Awaited-v0"], ids=["threads", "async"])
def env_id(request):
    return request.param
