import subprocess
import sys
import zipfile

import pytest

from tests.support.servers import ROOT

pytestmark = [pytest.mark.install, pytest.mark.timeout(900)]


def run(*command, cwd):
    done = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_package_runs_the_demo(tmp_path, source):
    requirement = f"git+file://{ROOT}"
    if source == "wheel":
        run(sys.executable, "-m", "build", "--outdir", tmp_path, ROOT, cwd=tmp_path)
        (requirement,) = tmp_path.glob("*.whl")
        names = zipfile.ZipFile(requirement).namelist()
        assert {"gymwire/protos/gymwire/v1/service.proto", "gymwire/py.typed"} <= set(names)
    run(sys.executable, "-m", "venv", "venv", cwd=tmp_path)
    run("venv/bin/pip", "install", "--quiet", requirement, cwd=tmp_path)
    assert "steps a second" in run("venv/bin/gymwire", "demo", cwd=tmp_path)
