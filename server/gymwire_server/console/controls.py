"""Describes an action space as choices that a page can offer, and builds the action that was chosen."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium.spaces import Discrete, MultiBinary, MultiDiscrete

from gymwire import InvalidRequest
from gymwire_server.cli.terminal import short
from gymwire_server.console.displays import shown_text
from gymwire_server.console.turns import Actor

_MAX_BUTTONS = 64
_MAX_LISTED = 512
_MAX_ENTRIES = 64


class Control:
    """One agent's actions. An action is made of one number for each of `ranges`.

    Args:
        actor: The agent, with the observation and info that may hold its `action_mask`.
        names: What some actions of a `Discrete` space are called.

    Raises:
        InvalidRequest: The actions are not discrete.
    """

    def __init__(self, actor: Actor, names: Mapping[int, str]) -> None:
        space = actor.action_space
        self._space, self._names = space, names
        if isinstance(space, Discrete):
            self._ranges = [range(int(space.start), int(space.start + space.n))]
        elif isinstance(space, MultiDiscrete):
            pairs = zip(space.start.flat, space.nvec.flat, strict=True)
            self._ranges = [range(int(start), int(start) + int(size)) for start, size in pairs]
        elif isinstance(space, MultiBinary):
            self._ranges = [range(2)] * int(np.prod(space.shape))
        else:
            raise InvalidRequest(
                f"the console plays Discrete, MultiDiscrete and MultiBinary actions, but these are {short(space)}"
            )
        if len(self._ranges) > _MAX_ENTRIES:
            raise InvalidRequest(f"the console plays actions of at most {_MAX_ENTRIES} numbers")
        self._legal = self._read_mask(actor)

    def choices(self) -> list[dict[str, Any]]:
        """For each number: its range, its options unless there are too many, and whether they fit on buttons."""
        legal = self._legal
        choices = []
        for numbers in self._ranges:
            offered: Sequence[int] = numbers
            if len(numbers) > _MAX_BUTTONS and legal is not None:
                offered = legal
            options = None
            if len(offered) <= _MAX_LISTED:
                options = [
                    {"value": number, "name": self._name(number), "legal": legal is None or number in legal}
                    for number in offered
                ]
            has_buttons = len(offered) <= _MAX_BUTTONS
            choices.append(
                {"low": numbers[0], "high": numbers[-1], "options": options, "has_buttons": has_buttons}
            )
        return choices

    def action(self, numbers: Any) -> Any:
        if not isinstance(numbers, list) or len(numbers) != len(self._ranges):
            raise InvalidRequest(f"an action takes {len(self._ranges)} numbers, but got {short(numbers)}")
        for number, allowed in zip(numbers, self._ranges, strict=True):
            if type(number) is not int or number not in allowed:
                raise InvalidRequest(
                    f"expected a whole number from {allowed[0]} to {allowed[-1]}, but got {short(number)}"
                )
        if self._legal is not None and numbers[0] not in self._legal:
            raise InvalidRequest(f"the action {self._name(numbers[0])} is not legal here")
        if isinstance(self._space, Discrete):
            return numbers[0]
        return np.array(numbers, self._space.dtype).reshape(self._space.shape)

    def label(self, numbers: list[int]) -> str:
        return ",".join(map(self._name, numbers))

    def _name(self, number: int) -> str:
        if isinstance(self._space, Discrete) and number in self._names:
            return shown_text(self._names[number][:40])
        return str(number)

    def _read_mask(self, actor: Actor) -> list[int] | None:
        """The actions that an `action_mask` allows, or None if there is no mask."""
        if not isinstance(self._space, Discrete):
            return None
        (numbers,) = self._ranges
        for holder in (actor.observation, actor.info):
            mask = holder.get("action_mask") if isinstance(holder, Mapping) else None
            if isinstance(mask, np.ndarray | list | tuple) and len(mask) == len(numbers):
                return [number for number, is_legal in zip(numbers, mask, strict=True) if np.any(is_legal)]
        return None
