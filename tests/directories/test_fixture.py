"""A file of format version 2, which every later gymwire must open.

It was written once, by `python -m tests.directories.test_fixture`, which never replaces it.
"""

import json
import os
import sys
import tempfile
from importlib import metadata
from pathlib import Path

import pytest

import gymwire
from tests.directories.support import folder_of, run, start_server, started, tree
from tests.snapshots.test_fixtures import FOLDER

FILE, FACTS = FOLDER / "folders.snapshot", FOLDER / "folders.json"
FILLING = """
sh('mkdir a empty; echo one > a/one; ln a/one twin; ln -s $PWD/a/one link; mkfifo pipe; chmod 750 twin')
self.paths = [folder / 'a', f'cat {folder}/twin']
"""


def test_a_file_of_version_2_opens_and_restores(client):
    snapshot, expected = gymwire.Snapshot.load(FILE), json.loads(FACTS.read_text())
    facts = snapshot.describe()
    assert expected["facts"].items() <= facts.items() and facts["format_version"] == 2
    has_same_versions = all(metadata.version(name) == version for name, version in facts["versions"].items())
    with client.make(facts["environment"]) as env:
        if not has_same_versions or expected["python"] != sys.implementation.cache_tag:
            with pytest.raises(gymwire.SnapshotError, match="version"):
                env.restore(snapshot)
            return
        env.restore(snapshot)
        folder = folder_of(env)
        assert repr(tree(folder)) == expected["tree"]
        assert run(env, "result = list(map(str, self.paths))") == [f"{folder}/a", f"cat {folder}/twin"]


def write_if_missing():
    if os.path.exists(FILE):
        return
    with (
        tempfile.TemporaryDirectory() as home,
        start_server(Path(home)) as server,
        gymwire.connect(server.address) as client,
        started(client, "OwnerAtReset", FILLING) as env,
    ):
        (snapshot := env.snapshot()).save(FILE)
        expected = {
            "python": sys.implementation.cache_tag,
            "facts": snapshot.describe(),
            "tree": repr(tree(folder_of(env))),
        }
    FACTS.write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    write_if_missing()
