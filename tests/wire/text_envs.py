"""Environments whose actions are tool calls or text, and whose results are JSON values or dataclasses."""

import dataclasses
import enum
import sys

import gymnasium
import numpy as np
import pettingzoo
from gymnasium import spaces
from pettingzoo.utils import parallel_to_aec

from gymwire import Json


def tool(name, **arguments):
    parameters = {"properties": arguments, "required": list(arguments), "additionalProperties": False}
    return {
        "type": "object",
        "properties": {"name": {"const": name}, "arguments": {"type": "object", **parameters}},
        "required": ["name", "arguments"],
    }


TOOLS = {
    "oneOf": [
        tool("search", query={"type": "string"}),
        tool("add", terms={"type": "array", "items": {"$ref": "#/$defs/term"}}),
    ],
    "$defs": {"term": {"type": "integer", "minimum": 0, "maximum": 2**70}},
}
SEARCH = {"name": "search", "arguments": {"query": "tides"}}
BAD_SUM = {"name": "add", "arguments": {"terms": [1, "two"]}}


class Desk(gymnasium.Env):
    """Shows the last action, and pays at random."""

    def __init__(self, schema=TOOLS, nested=False):
        self.observation_space, self.action_space = Json(), Json(schema)
        if nested:
            self.action_space = spaces.Dict(turn=spaces.Tuple([spaces.Discrete(2), self.action_space]))
        self.steps = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return {"steps": 0, "last": None}, {}

    def step(self, action):
        assert action in self.action_space
        self.steps += 1
        return {"steps": self.steps, "last": action}, self.np_random.random(), self.steps == 5, False, {}

    def offer(self, schema):
        self.action_space = Json(schema)

    def has_imported(self, module):
        return module in sys.modules


class Chat(gymnasium.Env):
    def __init__(self, classic=False):
        self.observation_space = Json({"type": "string"})
        self.action_space = spaces.Text(10) if classic else Json({"type": "string"})

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return "", {}

    def step(self, action):
        return action, 0.0, False, False, {}


class Meeting(pettingzoo.ParallelEnv):
    metadata = {"name": "meeting"}  # noqa: RUF012
    possible_agents = ["ada", "bo"]  # noqa: RUF012
    render_mode = None

    def __init__(self):
        self.tools, self.anything, self.steps = Json(TOOLS), Json(), 0

    def observation_space(self, agent):
        return self.anything

    def action_space(self, agent):
        return self.tools

    def reset(self, seed=None, options=None):
        self.agents, self.steps = list(self.possible_agents), 0
        return dict.fromkeys(self.agents, "begin"), {agent: {} for agent in self.agents}

    def step(self, actions):
        self.steps += 1
        unfinished = dict.fromkeys(self.agents, False)
        seen = dict.fromkeys(self.agents, [self.steps, actions])  # noqa: RUF024
        infos = {agent: {} for agent in self.agents}
        return seen, dict.fromkeys(self.agents, 0.0), unfinished, unfinished, infos


class Mood(enum.Enum):
    CALM = "calm"


@dataclasses.dataclass
class Entry:
    text: str
    score: float
    mood: Mood = Mood.CALM


@dataclasses.dataclass
class Page:
    number: int
    entries: list[Entry]


class Diary(gymnasium.Env):
    """Keeps its state in a dataclass, and returns dataclasses. With `replayed`, it cannot be copied."""

    def __init__(self, replayed=False):
        self.observation_space = self.action_space = Json()
        self.handle = (index for index in range(1)) if replayed else None
        self.page = Page(0, [])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.page = Page(0, [])
        return self.page, {"options": options}

    def step(self, action):
        entry = Entry(repr(action), self.np_random.random())
        self.page = Page(self.page.number + 1, [*self.page.entries, entry])
        return self.page, 0.0, False, False, {"entry": entry}

    def latest(self):
        return [self.page.entries[-1]]

    def kinds(self):
        return [type(self.page).__name__, type(self.page.entries[0]).__name__]


class ClonedDiary(Diary):
    gymwire_snapshot = True

    def clone_state(self):
        return {"page": self.page}

    def restore_state(self, state):
        self.page = state["page"]


@dataclasses.dataclass
class Reading:
    position: np.ndarray
    note: str


class Gauge(Chat):
    """Its observation space is a Dict, for which it returns a dataclass."""

    def __init__(self):
        super().__init__()
        self.observation_space = spaces.Dict(position=spaces.Box(0, 1, (2,)), note=Json())

    def reset(self, *, seed=None, options=None):
        return Reading(np.ones(2, np.float32), f"seed {seed}"), {}


def modelled_diary():
    """Only the worker that builds this one imports Pydantic."""
    from tests.wire.text_models import ModelledDiary

    return ModelledDiary()


for _cls in (Desk, Chat, Diary, ClonedDiary, Gauge):
    gymnasium.register(f"text/{_cls.__name__}-v0", _cls, disable_env_checker=_cls is Gauge)
gymnasium.register("text/ModelledDiary-v0", modelled_diary)
pettingzoo.register("parallel", "text/Meeting-v0", Meeting)
pettingzoo.register("aec", "text/Meeting-v0", lambda: parallel_to_aec(Meeting()))
