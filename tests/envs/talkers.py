"""A game with a targeted delivery, for a server to import."""

import pettingzoo
from gymnasium.spaces import Discrete

from gymwire_envs import AgentLayout, Communicating


class Whispers(Communicating, pettingzoo.ParallelEnv):
    """Only "b" hears messages. The first agent that is left finishes at each step."""

    metadata = {"name": "whispers"}  # noqa: RUF012
    render_mode = None
    _LAYOUT = AgentLayout(message_vocab=[2])

    def __init__(self):
        self.possible_agents = ["a", "b", "c"]
        self.declare_communication(dict.fromkeys(self.possible_agents, self._LAYOUT), delivery=["b"])

    def observation_space(self, agent):
        return Discrete(1)

    def action_space(self, agent):
        return self._LAYOUT.action_space()

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        return dict.fromkeys(self.agents, 0), {agent: {"delivery": self.delivery} for agent in self.agents}

    def step(self, actions):
        acted, self.agents = self.agents, self.agents[1:]
        terminations = {agent: agent not in self.agents for agent in acted}
        zeros, infos = dict.fromkeys(acted, 0), {agent: {} for agent in acted}
        return zeros, zeros, terminations, dict.fromkeys(acted, False), infos


pettingzoo.register("parallel", "talkers/Whispers-v0", Whispers)
