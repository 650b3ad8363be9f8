"""Runs examples as a user does."""

import contextlib
import os
import re
import sys
import tempfile
import time

import psutil

from tests.support.servers import ROOT

EXAMPLES = ROOT / "examples"
SECONDS = 580


def run(script, folder, meanwhile=lambda process: None, flags=(), **variables):
    """Gives what the script printed. `meanwhile` is called with its process once a second."""
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        process = psutil.Popen(
            [sys.executable, script, *flags],
            cwd=folder,
            env=os.environ | variables,
            stdout=output,
            stderr=errors,
        )
        status, deadline = "still running", time.monotonic() + SECONDS
        try:
            while status == "still running" and time.monotonic() < deadline:
                try:
                    status = process.wait(1)
                except psutil.TimeoutExpired:
                    meanwhile(process)
        finally:
            with contextlib.suppress(psutil.NoSuchProcess):
                for member in [*process.children(recursive=True), process]:
                    member.kill()
        output.seek(0)
        errors.seek(0)
        assert status == 0, output.read() + errors.read()
        return output.read()


def run_blocks(page, label, folder, **variables):
    """Runs those blocks of a page that need more than `tests/test_docs.py` has, as one script."""
    blocks = re.findall(rf"^```{label}\n(.*?)^```", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL)
    assert blocks
    (folder / "page.py").write_text("\n".join(blocks))
    return run(folder / "page.py", folder, **variables)


def numbers_after(label, printed):
    """The number that follows each occurrence of a label."""
    found = re.findall(re.escape(label) + r"\s*([-+]?\d+(?:\.\d+)?)", printed)
    assert found, printed
    return [float(number) for number in found]


def number_after(label, printed):
    (number,) = numbers_after(label, printed)
    return number
