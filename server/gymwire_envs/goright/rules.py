"""The rules of the GoRight corridors, for one exact state. The batch runs on tables built from these."""

import itertools
from dataclasses import dataclass
from typing import NamedTuple

LEFT, RIGHT = 0, 1
STATUSES = (0, 5, 10)
_LIGHTING_STATUS = 10
# The next status, by the previous status and the current one.
_NEXT_STATUS = {
    (0, 0): 5,
    (0, 5): 0,
    (0, 10): 5,
    (5, 0): 10,
    (5, 5): 10,
    (5, 10): 10,
    (10, 0): 0,
    (10, 5): 5,
    (10, 10): 0,
}


class Situation(NamedTuple):
    position: int
    lights: int
    """Bit i is light i."""
    next_hint: int
    """In a corridor with `hints`: which single light turns on when the agent next reaches an unlit prize."""
    previous_status: int
    status: int


@dataclass(frozen=True)
class Corridor:
    first: int
    last: int
    prizes: tuple[tuple[int, float], ...]
    """Position and reward of each prize."""
    num_lights: int
    lights_from_right: bool = False
    hints: bool = False

    @property
    def all_on(self) -> int:
        return (1 << self.num_lights) - 1

    def lamps(self, lights: int) -> list[int]:
        return [(lights >> index) & 1 for index in range(self.num_lights)]

    def situations(self) -> list[Situation]:
        """Every state that the rules can be applied to. An episode starts in one of the first nine."""
        at_prize = sorted({0, self.all_on, *(1 << index for index in range(self.num_lights))})
        return [
            Situation(
                position=position,
                lights=lights,
                next_hint=next_hint,
                previous_status=previous_status,
                status=status,
            )
            for position in range(self.first, self.last + 1)
            for lights in (at_prize if position in dict(self.prizes) else [0])
            for next_hint in range(self.num_lights if self.hints else 1)
            for previous_status, status in itertools.product(STATUSES, repeat=2)
        ]

    def follow(self, now: Situation, action: int) -> tuple[Situation, float]:
        """The next state and the reward."""
        prizes = dict(self.prizes)
        status = _NEXT_STATUS[now.previous_status, now.status]
        after = now._replace(previous_status=now.status, status=status)
        if action == RIGHT and now.lights == self.all_on:
            return after, prizes[now.position]

        position = min(now.position + 1, self.last) if action == RIGHT else max(now.position - 1, self.first)
        lights, next_hint = 0, now.next_hint
        if position in prizes:
            if position == now.position:
                lights = (now.lights << 1) & self.all_on if now.lights else 1
            elif status == _LIGHTING_STATUS and (action == RIGHT or self.lights_from_right):
                lights = self.all_on
            elif self.hints:
                lights, next_hint = 1 << next_hint, (next_hint + 1) % self.num_lights
        reward = -1.0 if action == RIGHT else 0.0
        return after._replace(position=position, lights=lights, next_hint=next_hint), reward


def single_prize(num_lights: int) -> Corridor:
    return Corridor(first=0, last=10, prizes=((10, 3.0),), num_lights=num_lights)


_TWO_PRIZES = ((10, 3.0), (20, 6.0))
DOUBLE_RULES = {
    "described": Corridor(
        first=1, last=21, prizes=_TWO_PRIZES, num_lights=2, lights_from_right=True, hints=True
    ),
    "reference": Corridor(first=0, last=20, prizes=_TWO_PRIZES, num_lights=2),
}
