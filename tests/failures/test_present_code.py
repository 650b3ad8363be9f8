"""A script fails in several ways, and is then mended. Each replay must say truly which code and state it ran."""

import re
import subprocess
import sys

import pytest

from tests.cli.support import run_process
from tests.failures.support import DID_NOT_HAPPEN, REPEATED

pytestmark = pytest.mark.slow

STRANGER = {"GYMWIRE_SNAPSHOT_KEY": "another key"}
BUG, MENDED = "self.prices[item]", "self.prices.get(item, 1)"
SCRIPT = """
import functools
import os

import gymnasium
import numpy as np

import gymwire


class Till:
    sales = 0


class Shop(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 1, (2,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, at=3, size=2):
        self.prices = {"apple": 1}
        self.at, self.size, self.till = at, size, Till()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(2, np.float32), {}

    def step(self, action):
        self.till.sales += 1
        item = "pear" if self.till.sales == self.at else "apple"
        return np.zeros(self.size, np.float32), self.prices[item], False, False, {}

    @classmethod
    def opened(cls):
        return cls()


class Tax(gymnasium.RewardWrapper):
    def __init__(self, env, share):
        super().__init__(env)
        self.share = share

    def reward(self, reward):
        return reward / (self.share - 2)


class Closed(Shop):
    def step(self, action):
        raise RuntimeError(f"closed in process {os.getpid()}")


def make_shop(at=3):
    print("make_shop was called")
    return Shop(at)


def taxed(env):
    return Tax(env, share=2)


def save(name, maker, from_state=False, **keywords):
    try:
        with gymwire.make_vec(maker, 2, **keywords) as shops:
            shops.reset(seed=0)
            if from_state:
                shops.step([0, 1])
                shops.restore(shops.snapshot())
            for _ in range(5):
                shops.step([0, 1])
    except gymwire.EnvError as error:
        error.save(f"{name}.failure")


if __name__ == "__main__":
    gymnasium.register("Shop-v0", make_shop, kwargs={"at": 2}, max_episode_steps=9)
    save("function", make_shop, at=3)
    save("partial", functools.partial(make_shop, 2))
    save("method", Shop.opened)
    save("registered", "Shop-v0")
    save("lambda", lambda: Shop())
    save("wrapper_function", "CartPole-v1", wrappers=[taxed])
    save("wrapper_arguments", "CartPole-v1", wrappers=[(Tax, {"share": 2})])
    save("state", make_shop, from_state=True)
    save("message", Closed)
    save("shape", Shop, size=3)
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory, _own_environment):
    folder = tmp_path_factory.mktemp("shop")
    (folder / "shop.py").write_text(SCRIPT)
    subprocess.run([sys.executable, "shop.py"], cwd=folder, check=True, timeout=200)
    return folder


@pytest.fixture
def script(folder):
    (folder / "shop.py").write_text(SCRIPT)
    return folder / "shop.py"


@pytest.fixture
def again(command, folder):
    def run(name, *arguments, **variables):
        return command("replay", folder / f"{name}.failure", *arguments, **variables)

    return run


def mend(script):
    script.write_text(SCRIPT.replace(BUG, MENDED).replace("self.share - 2", "self.share / 2.0"))


@pytest.mark.parametrize(
    "name", ["function", "partial", "method", "registered", "wrapper_function", "wrapper_arguments", "state"]
)
def test_import_runs_the_present_code(again, script, name):
    mend(script)
    old = again(name)
    assert old.status == REPEATED, old
    assert "give its script with --import" in old.err
    present = again(name, "--import", script)
    assert present.status == DID_NOT_HAPPEN, present
    assert "comes from the file" not in present.err


def test_an_unsigned_file_cannot_name_a_function(again, script):
    mend(script)
    refused = again("function", "--import", script, **STRANGER)
    refused.assert_one_line("local/make_shop-v0", "--maker NAME")
    assert "--import" not in refused.err
    assert "make_shop was called" not in refused.out
    named = again("function", "--import", script, "--maker", "make_shop", **STRANGER)
    assert named.status == DID_NOT_HAPPEN, named
    assert "make_shop was called" in named.out

    refused = again("wrapper_function", "--import", script, **STRANGER)
    option = re.search(r"--maker '(local/taxed#\w+)'=NAME", refused.err)[1] + "=taxed"
    assert (
        again("wrapper_function", "--import", script, "--maker", option, **STRANGER).status == DID_NOT_HAPPEN
    )


def test_present_code_that_cannot_be_found(again, script):
    mend(script)
    result = again("lambda", "--import", script)
    assert result.status == REPEATED
    assert "present code cannot be found" in result.err
    assert "--import" not in result.err
    assert again("lambda", "--import", script, "--maker", "make_shop").status == DID_NOT_HAPPEN

    script.write_text(SCRIPT.replace("make_shop", "renamed"))
    result = again("function", "--import", script)
    assert f"not found in {script}" in result.err
    assert "--import" not in result.err


def test_a_maker_keeps_the_registered_arguments(again, script):
    assert again("registered", "--import", script, "--maker", "make_shop").status == REPEATED


def test_mistaken_makers(again, script):
    again("function", "--import", script, "--maker", "missing").assert_one_line("--maker missing")
    again("function", "--import", script, "--maker", "other=taxed").assert_one_line("not other")
    assert "twice" in again("function", "--maker", "Shop", "--maker", "make_shop").err


def test_a_fix_in_the_constructor(again, script):
    script.write_text(SCRIPT.replace('{"apple": 1}', '{"apple": 1, "pear": 2}'))
    new = again("function", "--import", script)
    assert new.status == DID_NOT_HAPPEN, new
    assert re.search("starts from +a new environment", new.out)
    restored = again("state", "--import", script)
    assert restored.status == REPEATED, restored
    assert re.search("starts from +a state that was saved after the constructor ran", restored.out)
    assert "attributes in the saved state come from the file" in restored.out


def test_a_state_of_a_class_that_the_program_imported(again, folder, script):
    program = "import shop; shop.save('imported', shop.make_shop, from_state=True)"
    subprocess.run([sys.executable, "-c", program], cwd=folder, check=True, timeout=100)
    mend(script)
    for result in (again("imported"), again("imported", "--import", script)):
        assert result.status == DID_NOT_HAPPEN, result


def test_old_code_shows_its_own_lines_or_none(again, script):
    script.write_text(SCRIPT + "# This moves no line.\n")
    same = again("function")
    assert BUG in same.err
    assert "has changed" not in same.err
    for changed in ("# moved\n" * 40 + SCRIPT, SCRIPT.replace(BUG, MENDED), "def broken(:\n" * 40):
        script.write_text(changed)
        result = again("function")
        assert result.status == REPEATED
        assert f"{script} has changed since the failure" in result.err
        assert "line 30, in step\nKeyError" in result.err


def test_old_code_without_source_is_known_by_its_line_number(again, script):
    script.write_text("# moved\n" + SCRIPT)
    assert again("message").status == REPEATED


def test_a_checkpoint_that_falls_back_on_its_copy(again, script):
    other_start = SCRIPT.replace("return np.zeros(2,", "return np.ones(2,")
    script.write_text(other_start.replace('{"apple": 1}', '{"apple": 1, "pear": 2}'))
    result = again("function", "--import", script)
    assert "its copy of the state was restored" in result.out, result
    assert "attributes in the saved state come from the file" in result.out
    script.write_text(SCRIPT)
    assert "from the file" not in again("function", "--import", script).out


def test_the_debugger_shows_no_wrong_lines(folder, script):
    script.write_text("# moved\n" * 40 + SCRIPT)
    result = run_process("replay", folder / "function.failure", "--pdb", input="list\np item\n", timeout=60)
    assert "'pear'" in result.out
    assert "# moved" not in result.out + result.err


def test_the_debugger_reaches_an_environment_whose_result_was_refused(folder, script):
    typed = "p ('size', failed_env.unwrapped.size, failed_env.unwrapped.till.sales)\n"
    result = run_process("replay", folder / "shape.failure", "--pdb", input=typed, timeout=60)
    assert "`failed_env` is the environment" in result.out
    assert "('size', 3, 1)" in result.out


def test_gymnasiums_warnings_have_no_colour_codes(again, script):
    result = again("shape")
    assert "not within the observation space" in result.err
    assert "[33m" not in result.err
