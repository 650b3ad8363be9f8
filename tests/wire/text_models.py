"""Pydantic models of tool calls, and an environment that is written with them."""

import datetime
from typing import Annotated, Literal

import gymnasium
from pydantic import BaseModel, Field

from gymwire import Json


class Write(BaseModel):
    tool: Literal["write"] = "write"
    text: str = Field(max_length=20)
    day: datetime.date | None = None


class Erase(BaseModel):
    tool: Literal["erase"] = "erase"
    first: int = Field(ge=0, alias="from")


class Call(BaseModel):
    command: Annotated[Write | Erase, Field(discriminator="tool")]


class Sheet(BaseModel):
    calls: list[Call] = []
    luck: float = 0.0


class ModelledDiary(gymnasium.Env):
    def __init__(self):
        self.observation_space = Json(Sheet.model_json_schema())
        self.action_space = Json(Call.model_json_schema())
        self.sheet = Sheet()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.sheet = Sheet()
        return self.sheet, {}

    def step(self, action):
        call = Call.model_validate(action)
        self.sheet = Sheet(calls=[*self.sheet.calls, call], luck=self.np_random.random())
        return self.sheet, 0.0, False, False, {"call": call}

    def kinds(self):
        return [type(self.sheet).__name__, type(self.sheet.calls[0]).__name__]
