import numpy as np
import pytest
from gymnasium.spaces import MultiDiscrete
from pettingzoo import ParallelEnv

from gymwire_envs import AgentLayout, Communicating, JointEnv, Signaling, place_message, split_action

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
