"""An archive of format 1, which every later gymwire must open.

It was written once, by `python -m tests.archive.test_fixture`, which never replaces it.
"""

import json
import shutil
import sys
import tempfile
from importlib import metadata
from pathlib import Path

import numpy as np
import pytest

import gymwire
from tests.archive.support import start_server
from tests.directories import support as directories
from tests.snapshots.envs import BY_METHOD
from tests.snapshots.test_fixtures import future

FILE = Path(__file__).parent / "fixtures/format1.archive"
FACTS = FILE.with_suffix(".json")
ENVIRONMENTS = {
    "clone_state": BY_METHOD["clone_state"],
    ("clone_state", 2.0, True, None): BY_METHOD["clone_state"],
    b"adapter": BY_METHOD["adapter"],
    -(2**70): BY_METHOD["replay"],
    0.5: "gymwire/TMaze-v0",
}
NOTE = {"score": np.float32(1.5), "path": [1, 2], "cell": ("room", 3)}


def can_restore(snapshot):
    facts = snapshot.describe()
    has_same_versions = all(metadata.version(name) == version for name, version in facts["versions"].items())
    has_same_python = json.loads(FACTS.read_text())["python"] == sys.implementation.cache_tag
    return facts["payload"] == "data" or (has_same_versions and has_same_python)


def test_an_archive_of_format_1_opens_and_takes_more(path, states):
    digests = json.loads(FACTS.read_text())["digests"]
    with gymwire.Archive(shutil.copy(FILE, path)) as archive:
        assert {repr(key): state.digest for key, state in archive.items()} == digests
        assert archive.notes.read(list(ENVIRONMENTS)) == [NOTE] * len(ENVIRONMENTS)
        archive.put(range(64), states)
        archive.delete([*ENVIRONMENTS, "folder"])
        archive.verify()
        assert archive.read(range(64)) == states


@pytest.mark.parametrize("key", [*ENVIRONMENTS, "folder"], ids=repr)
def test_its_states_restore(client, key):
    with gymwire.Archive(FILE, read_only=True) as archive:
        snapshot = archive[key]
    with client.make(snapshot.describe()["environment"]) as env:
        if not can_restore(snapshot):
            with pytest.raises(gymwire.SnapshotError, match="version"):
                env.restore(snapshot)
            return
        env.restore(snapshot)
        if key == "folder":
            assert (directories.folder_of(env) / "file").read_text() == "kept"
        else:
            assert future(env) == json.loads(FACTS.read_text())["futures"][repr(key)]


def write_if_missing():
    if FILE.exists():
        return
    futures = {}
    with (
        tempfile.TemporaryDirectory() as home,
        start_server(Path(home)) as server,
        gymwire.connect(server.address) as client,
        gymwire.Archive(FILE) as archive,
    ):
        for seed, (key, name) in enumerate(ENVIRONMENTS.items()):
            with client.make(name) as env:
                env.reset(seed=seed)
                env.step(1)
                archive.put([key], env.snapshot(), [NOTE])
                futures[repr(key)] = future(env)
        with directories.started(client, "Text", "(folder / 'file').write_text('kept')") as env:
            archive["folder"] = env.snapshot()
        digests = {repr(key): state.digest for key, state in archive.items()}
    FACTS.write_text(
        json.dumps({"python": sys.implementation.cache_tag, "digests": digests, "futures": futures}) + "\n"
    )


if __name__ == "__main__":
    write_if_missing()
