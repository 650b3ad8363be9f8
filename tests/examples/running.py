"""Runs examples as a user does."""

import contextlib
import os
import re
import subprocess
import sys
import tempfile

import psutil

from tests.support.servers import ROOT

EXAMPLES = ROOT / "examples"


def run(script, folder, meanwhile=lambda process: None, seconds=280, **variables):
    """Gives what the script printed. `meanwhile` is called with its process a few times a second."""
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        process = psutil.Popen(
            [sys.executable, script], cwd=folder, env=os.environ | variables, stdout=output, stderr=errors
        )
        try:
            for _ in range(2 * seconds):
                with contextlib.suppress(psutil.TimeoutExpired, subprocess.TimeoutExpired):
                    status = process.wait(0.5)
                    break
                meanwhile(process)
            else:
                status = "still running"
        finally:
            with contextlib.suppress(psutil.NoSuchProcess):
                for member in [*process.children(recursive=True), process]:
                    member.kill()
        output.seek(0)
        errors.seek(0)
        assert status == 0, errors.read()
        return output.read()


def numbers_after(label, printed):
    """The number that follows each occurrence of a label."""
    found = re.findall(re.escape(label) + r"\s*([-+]?\d+(?:\.\d+)?)", printed)
    assert found, printed
    return [float(number) for number in found]


def number_after(label, printed):
    (number,) = numbers_after(label, printed)
    return number
