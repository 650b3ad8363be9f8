"""Files of format version 1, which every later gymwire must open.

They were written once, by `python -m tests.snapshots.test_fixtures`, which never replaces one.
"""

import json
import sys
from importlib import metadata
from pathlib import Path

import pytest

import gymwire
from tests.snapshots.envs import BY_METHOD
from tests.snapshots.support import start_server

FOLDER = Path(__file__).parent / "fixtures"
KINDS = {
    "clone_state": (BY_METHOD["clone_state"], "clone_state", "data"),
    "adapter": (BY_METHOD["adapter"], "adapter", "opaque"),
    "copy": (BY_METHOD["copy"], "copy", "opaque"),
    "replay": (BY_METHOD["replay"], "replay", "data"),
    "columns": ("gymwire/TMaze-v0", "clone_state", "data"),
}


def future(env):
    """In whole numbers and exact fractions, so that it is the same on every machine."""
    steps = []
    for _ in range(30):
        observation, reward, terminated, truncated, _ = env.step(1)
        steps.append([observation.tolist(), reward, terminated, truncated])
        if terminated or truncated:
            steps.append(env.reset()[0].tolist())
    return steps


@pytest.mark.parametrize("kind", KINDS)
def test_a_file_of_version_1_opens_and_restores(client, kind):
    snapshot = gymwire.Snapshot.load(FOLDER / f"{kind}.snapshot")
    expected, facts = json.loads((FOLDER / f"{kind}.json").read_text()), snapshot.describe()
    assert (facts["environment"], facts["method"], facts["payload"]) == KINDS[kind]
    assert expected["facts"].items() <= facts.items()
    refusal = None
    if facts["payload"] == "opaque":
        if (version := facts["versions"]["gymnasium"]) != metadata.version("gymnasium"):
            refusal = f"needs version {version} of gymnasium"
        elif expected["python"] != sys.implementation.cache_tag:
            refusal = (
                f"is for .*{expected['python']}.*this is .*{sys.implementation.cache_tag}.*version of Python"
            )
    with client.make(facts["environment"]) as env:
        if refusal:
            with pytest.raises(gymwire.SnapshotError, match=refusal):
                env.restore(snapshot)
        else:
            assert env.restore(snapshot)[0].tolist() == expected["observation"]
            assert future(env) == expected["future"]


def write_missing():
    with start_server() as server, gymwire.connect(server.address) as client:
        for kind, (name, *_) in KINDS.items():
            if not (path := FOLDER / f"{kind}.snapshot").exists():
                with client.make(name) as env:
                    env.reset(seed=1)
                    observation = [env.step(1)[0] for _ in range(3)][-1]
                    (snapshot := env.snapshot()).save(path)
                    expected = {
                        "python": sys.implementation.cache_tag,
                        "facts": snapshot.describe(),
                        "observation": observation.tolist(),
                        "future": future(env),
                    }
                path.with_suffix(".json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    write_missing()
