import numpy as np
import pytest

from gymwire_server.cli.comparison import differences
from tests.cli.support import run_process

pytestmark = pytest.mark.slow

CHECKS = ["runs", "deterministic", "travels whole", "restores exactly"]

OWN_MODULE = """
import sys, gymnasium

class Narrow(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        print("chatter")
        return 0, {}

    def step(self, action):
        return 0, 0.0, False, False, {"served": "gymwire_server.cli" not in sys.modules}

gymnasium.register("Narrow-v0", Narrow)
"""


def findings(ask, env_id, *arguments):
    result = ask("check", env_id, "--steps", 24, "--json", *arguments)
    assert result.status == (0 if result.json()["passed"] else 1)
    return {finding["check"]: finding for finding in result.json()["findings"]}


@pytest.mark.parametrize(
    "env_id",
    ["test/Comings-v0", "classic/connect_four-v3", "gymwire/SignalingTurns-v0"],
)
def test_sound_games_pass(ask, env_id):
    assert {name: each["result"] for name, each in findings(ask, env_id).items()} == dict.fromkeys(
        CHECKS, "pass"
    )


@pytest.mark.parametrize(
    ("arguments", "check", "step", "field"),
    [
        ("cli/Faulty-v0 -a fault=clock", "deterministic", 5, "observation['place'][2]"),
        ("cli/Faulty-v0 -a fault=entropy", "deterministic", 5, "reward"),
        ("cli/Faulty-v0 -a fault=reset", "deterministic", 12, "observation['place'][1]"),
        ("cli/Lottery-v0", "deterministic", 2, "reward['steady']"),
        ("cli/Faulty-v0 -a fault=lock", "travels whole", 5, "info['lock']"),
        ("cli/Forgetful-v0", "restores exactly", 16, "observation['place'][1]"),
    ],
)
def test_a_fault_is_placed(ask, arguments, check, step, field):
    failed = [each for each in findings(ask, *arguments.split()).values() if each["result"] == "fail"]
    assert [(each["check"], each["step"], each["field"]) for each in failed] == [(check, step, field)]


def test_an_exception_is_reported_as_text(ask):
    result = ask("check", "cli/Faulty-v0", "-a", "fault=raise")
    assert result.status == 1
    assert (
        "FAIL  runs" in result.out and "at step 5: ZeroDivisionError: [bold red]x[/] \\x1b]0;" in result.out
    )
    assert "envs.py" in result.out and "\x1b" not in result.out


def test_a_clock_in_an_info_is_noted(ask):
    found = findings(ask, "cli/Faulty-v0", "-a", "fault=timer")
    assert [found[name]["result"] for name in CHECKS] == ["pass"] * 4
    assert (found["infos"]["result"], found["infos"]["field"]) == ("note", "info['now']")


def test_an_imported_file_is_compared_with_a_local_copy(tmp_path):
    (tmp_path / "narrow.py").write_text(OWN_MODULE)
    result = run_process("check", "Narrow-v0", "--import", tmp_path / "narrow.py", "--steps", 6, "--json")
    failed = [
        (each["check"], each["field"]) for each in result.json()["findings"] if each["result"] != "pass"
    ]
    assert (result.status, failed) == (1, [("travels whole", "info['served']")])


@pytest.mark.parametrize(
    "env_id",
    [
        "Taxi",
        "LunarLander",
        "Ant-v5",
        "ALE/Breakout",
        "MiniGrid-Empty-5x5",
        "mpe/simple_spread",
        "gymwire/GoRight",
    ],
)
def test_real_environments_pass(env_id):
    result = run_process("check", env_id, "--steps", 60)
    assert (result.status, result.out.count("\npass ")) == (0, 4), result
    assert "a run with no server" in result.out


@pytest.mark.parametrize(
    ("expected", "found", "field"),
    [
        (0.0, -0.0, "x"),
        (1, 1.0, "x"),
        (1, True, "x"),
        (np.float32(1), np.float64(1), "x"),
        (np.zeros(2, np.int8), np.zeros(2, np.uint8), "x"),
        (np.eye(2), np.array([[1, 0], [1e-300, 1]]), "x[1, 0]"),
        ({"a": 1, "b": 2}, {"b": 2, "a": 1}, "the key order of x"),
        ({"a": [1]}, {"a": [1, 2]}, "the length of x['a']"),
        ({}, {7: None}, "x[7]"),
        (np.array([None, "a"]), np.array([None, "b"]), "x[1]"),
        (np.array([np.nan]), np.array([np.nan]), None),
        (float("nan"), float("nan"), None),
    ],
)
def test_differences(expected, found, field):
    assert [each.field for each in differences(expected, found, "x")] == [field] * bool(field)
