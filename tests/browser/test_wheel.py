import subprocess
import sys

import pytest

from tests.browser.support import fact, start
from tests.console.support import ConsoleProcess
from tests.support.servers import ROOT

pytestmark = [pytest.mark.browser, pytest.mark.timeout(900)]


def test_it_runs_from_the_installed_wheel_with_no_server(page, expect, tmp_path, screenshot):
    def run(*command):
        subprocess.run(list(map(str, command)), cwd=tmp_path, check=True)

    run(sys.executable, "-m", "build", "--outdir", tmp_path, ROOT)
    run(sys.executable, "-m", "venv", "venv")
    run("venv/bin/pip", "install", "--quiet", "--no-compile", *tmp_path.glob("*.whl"))
    with ConsoleProcess(command=[tmp_path / "venv/bin/gymwire"], cwd=tmp_path) as console:
        page.goto(console.url)
        expect(page.locator("#servers")).to_contain_text("embeddedserving")
        screenshot("pools-empty")
        start(page, expect, console, "gymwire/GoRight-v0")
        page.keyboard.press("ArrowRight")
        expect(fact(page, "position")).to_have_text("1")
