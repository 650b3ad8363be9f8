"""A script's own class fails on the embedded server, which is gone by the time of the replay."""

import subprocess
import sys

import pytest

import gymwire
from tests.failures.envs import RAISE
from tests.failures.support import DID_NOT_HAPPEN, ENVS, REPEATED, assert_repeats, error_of, fall, read

SCRIPT = """
import multiprocessing

import gymnasium

import gymwire


class Cliff(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(9)

    def reset(self, *, seed=None, options=None):
        self.left = 4
        return 0, {}

    def step(self, action):
        self.left -= action
        return 0, 1 / self.left, False, False, {}


class Double(gymnasium.ActionWrapper):
    def action(self, action):
        return 2 * action


def train():
    with gymwire.make(Cliff, wrappers=[Double]) as env:
        env.reset()
        while True:
            env.step(1)


if __name__ == "__main__":
    try:
        with multiprocessing.get_context("fork").Pool(1) as pool:
            pool.apply(train)
    except gymwire.EnvError as error:
        error.save("bug.failure")
"""


@pytest.mark.slow
def test_a_scripts_class_from_another_process(command, path, tmp_path):
    script = tmp_path / "cliff_training.py"
    script.write_text(SCRIPT)
    subprocess.run([sys.executable, script], cwd=tmp_path, check=True, timeout=100)

    result = command("replay", path)
    assert result.status == REPEATED, result
    assert f'File "{script}", line 18, in step\n    return 0, 1 / self.left' in result.err

    stranger = {"GYMWIRE_SNAPSHOT_KEY": "another key"}
    command("replay", path, **stranger).assert_one_line("local/Cliff-v0", "--import", "--snapshot-key-file")
    assert command("replay", path, "--import", script, **stranger).status == REPEATED

    script.write_text(SCRIPT.replace("1 / self.left", "1 / max(self.left, 1)"))
    old_code = command("replay", path)
    assert old_code.status == REPEATED
    assert "the code of Cliff, with" in old_code.err
    assert "the code of Double, with" in old_code.err
    assert command("replay", path, "--import", script).status == DID_NOT_HAPPEN


@pytest.mark.slow
def test_only_the_embedding_program_has_its_definitions(command, path):
    with gymwire.serve(workers=1, port=0) as server:
        with gymwire.connect(server.address) as client:
            error = error_of(client.make, "Walk-v0", in_constructor=RAISE)
        # Under another name for its address, the client takes the server for someone else's.
        with gymwire.connect(server.address.replace("127.0.0.1", "localhost")) as client:
            outsiders = error_of(client.make, "Walk-v0", in_constructor=RAISE)
    error.save(path)
    assert_repeats(command("replay", path), error)
    outsiders.save(path)
    assert not read(path)[0].definitions
    command("replay", path).assert_one_line("--import")


@pytest.mark.slow
def test_an_environment_in_another_interpreter(command, path):
    with gymwire.serve(workers=1) as server, gymwire.connect(server.address) as client:
        error = fall(client.make(f"{ENVS}:Walk", pool=gymwire.PoolOptions(python=sys.executable)))
    error.save(path)
    result = command("replay", path)
    assert_repeats(result, error)
    assert "in misbehave" in result.err
    command("replay", path, GYMWIRE_SNAPSHOT_KEY="another key").assert_one_line("--snapshot-key-file")
