import re

import gymnasium
import pexpect
import pytest

import gymwire_envs  # noqa: F401
from tests.cli.support import COMMAND

BUILT_IN = [name for name in gymnasium.registry if name.startswith("gymwire/") and "Remote" not in name]


def scores(result):
    assert result.status == 0, result.err
    rows = re.findall(r"steps (\d+)   last reward (\S+)   return (\S+)", result.out)
    return [(int(steps), reward, float(total)) for steps, reward, total in rows]


@pytest.mark.parametrize("env_id", BUILT_IN)
def test_each_built_in_plays_as_it_does_locally(ask, env_id):
    local = gymnasium.make(env_id, render_mode="ansi")
    local.reset(seed=3)
    reward = local.step(1)[1]
    result = ask("play", env_id, "--seed", 3, keys="1\n")
    assert scores(result) == [(0, "-", 0), (1, f"{reward:g}", pytest.approx(reward))]
    for line in local.render().splitlines():
        assert line.rstrip() in result.out


def test_named_keys_discount_snapshot_and_reset(ask):
    result = ask("play", "gymwire/GoRight-v0", "--discount", 0.5, keys="bd\x1b[Cm\x1bOC?a b r q d")
    assert [(steps, total) for steps, _, total in scores(result)] == [
        *[(0, 0), (0, 0), (1, -1), (2, -1.5), (2, -1.5)],
        *[(3, -1.75), (4, -1.75), (2, -1.5), (0, 0)],
    ]
    assert re.findall(r"position  (\d)", result.out) == list("001223220")
    assert "no snapshot yet" in result.out


@pytest.mark.parametrize("name", ["GoRight", "GoRight10", "DoubleGoRight"])
def test_the_gorights_show_their_exact_values_and_no_noisy_observation(ask, name):
    local = gymnasium.make(f"gymwire/{name}-v0").unwrapped
    local.reset(seed=3)
    expected = []
    for _ in range(13):
        expected.append(
            f"position {local.position}   status {local.status}   "
            f"previous status {local.previous_status}   lights {local.lights}"
        )
        local.step(1)
    result = ask("play", f"gymwire/{name}-v0", "--seed", 3, keys="d" * 12)
    assert re.findall(r"position \d.*]", result.out) == expected
    assert "observation" not in result.out


def test_an_environment_that_names_no_attributes_shows_its_observation(ask):
    assert "observation 7" in ask("play", "gymwire/GridMaze-v0", keys="q").out


def test_named_attributes_stay_text_and_a_missing_one_does_not_end_the_game(ask):
    result = ask("play", "cli/Showy-v0", "-a", 'shown=["motto", "absent"]', keys="1\n")
    assert scores(result)[-1] == (1, "6", 6)
    assert re.search(r"motto '\[bold red].*   absent \(.*'absent'", result.out) and "\x1b" not in result.out


def test_play_attributes_must_be_a_list_of_names(ask):
    result = ask("play", "cli/Showy-v0", "-a", "shown=motto")
    assert result.status != 0 and "must be a list of attribute names" in result.err


def test_a_restore_brings_the_same_luck(ask):
    result = ask("play", "gymwire/GoRight-v0", keys="m" + "a" * 12 + "b" + "a" * 12)
    statuses = re.findall(r"previous status .*", result.out)
    assert len(statuses) == 27 and statuses[1:14] == statuses[14:]


def test_a_finished_episode_waits_for_a_reset(ask):
    result = ask("play", "CartPole-v1", "-a", "max_episode_steps=2", keys="0107r0")
    assert [steps for steps, _, _ in scores(result)] == [0, 1, 2, 2, 2, 0, 1]
    assert "over (truncated)" in result.out and "the actions are 0 to 1" in result.out


def test_a_refused_move_does_not_end_the_game(ask):
    result = ask("play", "gymwire/GridMaze-v0", "-a", "illegal_moves=error", "-a", "maze=# S . G", keys="ard")
    assert [steps for steps, _, _ in scores(result)] == [0, 0, 0, 1]
    assert "wall" in result.out


def test_many_actions_take_enter_and_frames_stay_text(ask):
    result = ask("play", "cli/Loud-v0", keys="11\n")
    assert scores(result)[-1] == (1, "16", 16)
    assert "red [bold red]x[/] \\x1b]0;title\\x07\\x1b[2J" in result.out and "\x1b" not in result.out


def test_in_a_terminal(cli_server, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    arguments = [*COMMAND[1:], "play", "gymwire/GoRight-v0", "--address", cli_server.address]
    with pexpect.spawn(COMMAND[0], arguments, timeout=60) as screen:
        screen.expect("q quit")
        assert not screen.getecho()
        for key, shown in [
            ("\x1b[C", "position  1"),
            ("m", "taken"),
            ("d", "return -1.9"),
            ("b", "position  1"),
        ]:
            screen.send(key)
            screen.expect_exact(shown)
        screen.sendintr()
        screen.expect("interrupted")
        assert screen.getecho()
        screen.expect(pexpect.EOF)
        assert screen.wait() == 130


def test_a_reward_with_several_objectives_counts_as_their_sum(ask):
    assert scores(ask("play", "cli/TwoGoals-v0", keys="1")) == [(0, "-", 0), (1, "3", 3)]
