import sys

import pytest

import gymwire
from tests.guest.support import GUESTS, INSIDE


@pytest.fixture(
    params=[
        pytest.param(sys.executable, marks=pytest.mark.slow),
        pytest.param(GUESTS["oldest"], marks=pytest.mark.guests),
    ],
    ids=["own", "3.7"],
)
def python(request):
    return request.param


@pytest.fixture(scope="module")
def server(_own_environment):
    with gymwire.serve(workers=1, step_timeout=8) as embedded:
        yield embedded


@pytest.fixture(autouse=True)
def _folder_with_old_envs(tmp_path, monkeypatch):
    (tmp_path / "old_envs.py").symlink_to(INSIDE / "old_envs.py")
    monkeypatch.chdir(tmp_path)
