import subprocess
import sys
from contextlib import suppress

import psutil
import pytest
from PIL import Image

import gymwire
from tests.examples.running import EXAMPLES, numbers_after, run
from tests.support.servers import eventually

SCRIPT = EXAMPLES / "go_explore.py"


def notes_in(path):
    with gymwire.Archive(path, read_only=True) as archive:
        archive.verify()
        return dict(archive.notes.items())


@pytest.mark.slow
@pytest.mark.timeout(300)
def test_go_explore_is_killed_and_goes_on_with_a_new_server(tmp_path):
    path = tmp_path / "montezuma.archive"
    first = psutil.Popen(
        [sys.executable, SCRIPT, "100000000"], cwd=tmp_path, stdout=subprocess.PIPE, text=True
    )
    try:
        assert numbers_after("cells:", first.stdout.readline()) == [1]
        eventually(lambda: len(notes_in(path)) > 20, seconds=120)
    finally:
        # Its server goes with it.
        for process in [first, *first.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        first.communicate()
    before = notes_in(path)

    counts = numbers_after("cells:", run(SCRIPT, tmp_path, flags=["16000"]))
    after = notes_in(path)
    assert counts == sorted(counts) and counts[0] == len(before) < counts[-1] == len(after)
    for cell, old in before.items():
        new = after[cell]
        assert new["found_at"] == old["found_at"] and new["chosen"] >= old["chosen"]
        assert (new["score"], -new["length"]) >= (old["score"], -old["length"])
    with Image.open(tmp_path / "go_explore.png") as picture:
        assert picture.format == "PNG" and len(picture.getcolors(1 << 24)) > 50
