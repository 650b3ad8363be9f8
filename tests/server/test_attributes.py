"""Attributes and methods behave as those of the local environment, or say why not."""

import gymnasium
import numpy as np
import pettingzoo
import pytest

import gymwire
import gymwire_envs  # noqa: F401
from tests.support.equality import assert_same


@pytest.mark.parametrize(
    ("env_id", "name", "value"),
    [
        ("gymwire/TMaze-v0", "cue", -1),
        ("gymwire/TMaze-v0", "cue", 1),
        ("gymwire/GoRight-v0", "position", 7),
        ("gymwire/GoRight-v0", "previous_status", 10),
        ("gymwire/GridMaze-v0", "position", (1, 2)),
    ],
)
def test_a_built_in_takes_what_its_local_class_does(client, env_id, name, value):
    remote, local = client.make_vec(env_id, 3), gymnasium.make_vec(env_id, 3, "sync")
    for envs in (remote, local):
        envs.reset(seed=0)
        envs.set_attr(name, [value] * 3)
    twin = remote.fork()
    assert remote.get_attr(name) == twin.get_attr(name) == (value,) * 3
    for _ in range(12):
        assert_same(twin.step(np.ones(3, int)), local.step(np.ones(3, int)))


@pytest.mark.parametrize("name", ["correct_action", "np_random", "action_space"])
def test_a_built_in_refuses_what_its_state_does_not_hold(client, name):
    with pytest.raises(gymwire.InvalidRequest, match=name):
        client.make("gymwire/TMaze-v0").set_attr(name, 1)


@pytest.mark.parametrize("name", ["np_random", "np_random_seed"])
def test_a_built_in_makes_up_no_generator(client, name):
    envs = client.make_vec("gymwire/TMaze-v0", 2)
    envs.reset(seed=5)
    with pytest.raises(AttributeError, match="as one batch"):
        envs.get_attr(name)


@pytest.mark.parametrize("change", [("call", "set_hidden", 2), ("set_attr", "hidden", 2)])
def test_a_change_to_a_turn_based_game_shows(client, change):
    remote = client.make_aec("gymwire/SignalingTurns-v0", vocab=3, hidden=0)
    local = pettingzoo.make("aec", "gymwire/SignalingTurns-v0", vocab=3, hidden=0)
    for game in (remote, local):
        game.reset(seed=0)
        game.step([1])
    getattr(remote, change[0])(*change[1:])
    local.unwrapped.set_hidden(2)
    remote.wait()
    for game in (remote, remote.fork()):
        assert game.agent_selection == local.agent_selection == "speaker"
        assert_same(game.last(), local.last())
