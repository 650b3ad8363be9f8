"""A user's script, whose classes reach the embedded server by value. Its annotations are only text."""

from __future__ import annotations

import gem
from openenv.core.env_server import Action, Environment, Observation, State

import gymwire


class Say(Action):
    text: str


class Heard(Observation):
    text: str


class Parrot(Environment):
    def reset(self) -> Heard:
        self.heard = ""
        return Heard(text="")

    def step(self, action: Say) -> Heard:
        self.heard += action.text
        return Heard(text=self.heard, reward=len(self.heard))

    @property
    def state(self) -> State:
        return State()


class Quiz(gem.Env):
    def reset(self, seed=None, task="1 + 1"):
        return task, {}

    def step(self, action):
        return "", float(action == "2"), True, False, {}


gem.register("mine:Quiz", Quiz)

parrot = gymwire.make(Parrot)
parrot.reset(seed=0)
parrot.step(Say(text="a"))
fork = parrot.fork()
assert fork.step({"text": "b"})[:2] == ({"metadata": {}, "text": "ab"}, 2)
assert parrot.step({"text": "c"})[0]["text"] == "ac"

for quiz in (gymwire.make(Quiz), gymwire.make("gem/mine:Quiz")):
    assert quiz.reset(options={"task": "4 - 2"}) == ("4 - 2", {})
    assert quiz.step("2")[1] == 1

# A deployed server would refuse this id.
assert gymwire.make("gem/rg:leg_counting").reset(seed=0) == gem.make("rg:leg_counting").reset(seed=0)
print("all is well")
