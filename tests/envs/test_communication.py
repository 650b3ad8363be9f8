import copy
import json
import pickle

import numpy as np
import pytest
from gymnasium.spaces import MultiDiscrete
from pettingzoo import ParallelEnv

from gymwire_envs import (
    AgentLayout,
    Communicating,
    Delivery,
    JointEnv,
    Signaling,
    SignalingTurns,
    place_message,
    split_action,
)

SCOUT = AgentLayout(task_sizes=[5], message_vocab=[3, 2])


def team(**kwargs):
    env = Communicating()
    env.declare_communication(
        {"scout": SCOUT, 1: AgentLayout(message_obs_size=2), 2: AgentLayout()}, **kwargs
    )
    return env


def test_delivery():
    assert (team().delivery, team().recipients("scout"), team().recipients(2)) == (
        "broadcast",
        [1, 2],
        ["scout", 1],
    )
    assert (team(delivery=(1,)).delivery, team(delivery=[1]).recipients("scout")) == ([1], [1])
    for delivery in ("everyone", [3]):
        with pytest.raises(ValueError, match="delivery"):
            team(delivery=delivery)


@pytest.mark.parametrize("given", ["broadcast", [1], ["scout", 2], []])
def test_a_delivery_reaches_the_recipients_and_is_still_a_string_or_a_list(given):
    env, agents = team(delivery=given), ["scout", 1, 2]
    for delivery in (env.delivery, copy.deepcopy(env.delivery), pickle.loads(pickle.dumps(env.delivery))):
        for sender in agents:
            assert [agent for agent in agents if delivery.reaches(sender, agent)] == env.recipients(sender)
        assert isinstance(delivery, Delivery) and isinstance(delivery, type(given))
        assert (delivery, repr(delivery), json.dumps(delivery)) == (given, repr(given), json.dumps(given))
    assert team(delivery=env.delivery).delivery == given
    for pair in (("spy", 1), (1, "spy")):
        with pytest.raises(ValueError, match="unknown agent 'spy'"):
            env.delivery.reaches(*pair)


def test_active_agents_are_those_that_have_not_finished():
    both, at_once, in_turns = ["speaker", "listener"], Signaling(), SignalingTurns()
    assert at_once.active_agents == in_turns.active_agents == team().active_agents == []
    at_once.reset()
    in_turns.reset()
    in_turns.step([0])
    assert at_once.active_agents == in_turns.active_agents == both
    at_once.step({"speaker": [0], "listener": [0]})
    in_turns.step([0])
    assert at_once.active_agents == in_turns.active_agents == []
    assert in_turns.agents == both


def test_an_environment_may_keep_active_agents_of_its_own():
    env = team()
    env.active_agents = {"scout"}
    assert env.active_agents == {"scout"}


def test_an_agent_is_silent_and_deaf_by_default():
    assert (team().message_vocab(2), team().message_obs_size(2)) == ([], 0)
    with pytest.raises(ValueError, match="unknown agent 'spy'"):
        team().message_vocab("spy")


def test_split_action():
    assert SCOUT.action_space() == MultiDiscrete([5, 3, 2])
    assert [part.tolist() for part in team().split_action("scout", [4, 2, 0])] == [[4], [2, 0]]
    assert [part.tolist() for part in split_action([[4, 2, 0], [1, 0, 1]], SCOUT)] == [
        [[4], [1]],
        [[2, 0], [0, 1]],
    ]


@pytest.mark.parametrize(
    ("action", "message"),
    [
        ([4, 2, 2], "token 1 .* got 2"),
        ([-1, 0, 0], "task entry 0"),
        ([0, 0], "length 3"),
        ([0.5, 0, 0], "integer"),
    ],
)
def test_split_action_names_the_agent_and_the_entry(action, message):
    with pytest.raises(ValueError, match=f"agent 'scout': .*{message}"):
        team().split_action("scout", action)


@pytest.mark.parametrize("kwargs", [{"task_sizes": 3}, {"message_vocab": [0]}, {"message_obs_size": -1}])
def test_a_bad_layout_is_named(kwargs):
    with pytest.raises(ValueError, match=next(iter(kwargs))):
        AgentLayout(**kwargs)


def test_place_message():
    observation = np.full(4, -1, np.float32)
    assert place_message(observation, [7, 2], 1) is observation
    for offset in (3, -1):
        with pytest.raises(ValueError, match="offset"):
            place_message(observation, [0, 0], offset)
    assert observation.tolist() == [-1, 7, 2, -1]


def test_joint_view_of_the_signaling_game():
    joint = JointEnv(Signaling(hidden=1))
    assert [each.tolist() for each in joint.reset(seed=0)] == [[0, 1], [-1]]
    with pytest.raises(ValueError, match="speaker"):
        joint.step([[0]])
    observations, rewards, done = joint.step([[0], [1]])
    assert ([each.tolist() for each in observations], rewards, done) == ([[0, 1], [0]], [1, 1], True)
    assert joint.action_spaces == [MultiDiscrete([2])] * 2


class Relay(ParallelEnv):
    """Runner 1 takes over from runner 0, and each is paid its action. There is no `possible_agents`."""

    def reset(self, seed=None, options=None):
        self.agents = [0]
        return {0: "go"}, {0: {}}

    def step(self, actions):
        ((runner, action),) = actions.items()
        self.agents = [1] if runner == 0 else []
        observations = {runner: "done"} | dict.fromkeys(self.agents, "go")
        return observations, {runner: action}, {runner: True}, {runner: False}, {runner: {"ran": True}}


def test_joint_view_of_agents_that_come_and_go():
    joint = JointEnv(Relay())
    assert joint.reset() == ["go"]
    assert joint.step([5]) == (["done", "go"], [5, 0], False)
    assert joint.step([None, 7]) == ([None, "done"], [0, 7], True)
    assert joint.infos == [{}, {"ran": True}]
