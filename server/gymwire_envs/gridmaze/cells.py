"""The cells of a maze, and the jumps that entering one can cause."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

from typing_extensions import Self

from gymwire_envs import _checks

Position: TypeAlias = tuple[int, int]

WELCOME, BOUNCE_BACK, RELATIVE, ABSOLUTE = JUMP_KINDS = ("welcome", "bounce back", "relative", "absolute")
FLAGS = ("is_initial", "is_terminal", "is_goal", "is_open")
_MAX_NAME_LENGTH = 32
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")
_MAX_COORDINATE = 2**31


@dataclass(frozen=True)
class Jump:
    """One possible outcome of trying a cell."""

    kind: str
    probability: float = 1.0
    row: int = 0
    column: int = 0

    def __post_init__(self) -> None:
        _checks.one_of("a jump's kind", self.kind, JUMP_KINDS)
        object.__setattr__(self, "probability", _checks.number("probability", self.probability))
        for name in ("row", "column"):
            coordinate = _checks.integer(name, getattr(self, name), -_MAX_COORDINATE, _MAX_COORDINATE)
            object.__setattr__(self, name, coordinate)

    @classmethod
    def welcome(cls, probability: float = 1.0) -> Self:
        """The robot enters the cell that it tried."""
        return cls(WELCOME, probability)

    @classmethod
    def bounce_back(cls, probability: float = 1.0) -> Self:
        """The robot stays where it was."""
        return cls(BOUNCE_BACK, probability)

    @classmethod
    def relative(cls, rows: int, columns: int, probability: float = 1.0) -> Self:
        """The robot lands this far from the cell that it tried, with no wrapping."""
        return cls(RELATIVE, probability, row=rows, column=columns)

    @classmethod
    def absolute(cls, row: int, column: int, probability: float = 1.0) -> Self:
        """The robot lands in this cell."""
        return cls(ABSOLUTE, probability, row=row, column=column)

    @property
    def has_target(self) -> bool:
        return self.kind in (RELATIVE, ABSOLUTE)

    def landing(self, tried: Position) -> Position | None:
        """Where the robot ends, or None if that is wherever it came from."""
        if self.kind == RELATIVE:
            return tried[0] + self.row, tried[1] + self.column
        if self.kind == ABSOLUTE:
            return self.row, self.column
        return tried if self.kind == WELCOME else None

    def __str__(self) -> str:
        target = f"({self.row}, {self.column})" if self.has_target else ""
        return f"{self.kind}{target} {self.probability:g}"


Jumps: TypeAlias = Sequence[Jump] | None


@dataclass(frozen=True)
class Cell:
    """A square of a maze. The constructor makes a custom cell, and the class methods make the usual kinds.

    Attributes:
        reward: Paid for each step that ends here.
        jumps: What trying the cell leads to. With none, the robot enters.
        is_open: Whether a move may try the cell. A wall is closed.
    """

    name: str
    reward: float = -1.0
    jumps: Sequence[Jump] = ()
    is_initial: bool = False
    is_terminal: bool = False
    is_goal: bool = False
    is_open: bool = True

    def __post_init__(self) -> None:
        name = self.name
        if not (
            isinstance(name, str)
            and name.strip()
            and not _CONTROL.search(name)
            and len(name) <= _MAX_NAME_LENGTH
        ):
            raise ValueError(
                f"name must be 1 to {_MAX_NAME_LENGTH} printable characters, got {_checks.shown(name)}"
            )
        jumps = () if self.jumps is None else self.jumps
        if not isinstance(jumps, list | tuple) or not all(isinstance(jump, Jump) for jump in jumps):
            raise ValueError(f"jumps must be a list of Jump, got {_checks.shown(jumps)}")
        object.__setattr__(self, "name", str(name))
        object.__setattr__(self, "reward", _checks.number("reward", self.reward))
        object.__setattr__(self, "jumps", tuple(jumps))
        for flag in FLAGS:
            object.__setattr__(self, flag, _checks.flag(flag, getattr(self, flag)))

    @classmethod
    def space(cls, reward: float = -1.0, jumps: Jumps = None) -> Self:
        return cls("space", reward, jumps or ())

    @classmethod
    def start(cls, reward: float = -1.0, jumps: Jumps = None) -> Self:
        return cls("start", reward, jumps or (), is_initial=True)

    @classmethod
    def goal(cls, reward: float = 10.0, jumps: Jumps = None) -> Self:
        return cls("goal", reward, jumps or (), is_terminal=True, is_goal=True)

    @classmethod
    def hole(cls, reward: float = -100.0, jumps: Jumps = None) -> Self:
        return cls("hole", reward, jumps or (), is_terminal=True)

    @classmethod
    def bounce(cls, reward: float | None = None, jumps: Jumps = None) -> Self:
        """Sends the robot back."""
        if jumps is None:
            jumps = (Jump.bounce_back(),)
        if reward is None:
            return cls("bounce", jumps=jumps)
        cell = cls("bounce", reward, jumps)
        if not cell.can_stand:
            _checks.warn(why_unpaid(cell))
        return cell

    @classmethod
    def wall(cls) -> Self:
        return cls("wall", is_open=False)

    @cached_property
    def can_stand(self) -> bool:
        """Whether the robot can ever be in this cell."""
        welcomes = not self.jumps or any(jump.kind == WELCOME and jump.probability > 0 for jump in self.jumps)
        return self.is_initial or (self.is_open and welcomes)

    @cached_property
    def always_welcomes(self) -> bool:
        return all(jump.kind == WELCOME or jump.probability == 0 for jump in self.jumps)

    @cached_property
    def outcomes(self) -> tuple[tuple[Jump, float], ...]:
        """The jumps that can happen, each with its probability rescaled so that they sum to 1."""
        jumps = [jump for jump in self.jumps if jump.probability > 0] or [Jump.welcome()]
        total = math.fsum(jump.probability for jump in jumps)
        return tuple((jump, jump.probability / total) for jump in jumps)


def why_unpaid(cell: Cell) -> str:
    """The warning for a bounce cell that was given a reward, although the robot cannot stand in it."""
    return (
        f"the reward {cell.reward:g} of this bounce cell has no effect: a step pays the reward of the cell "
        "in which the robot ends, and the robot never ends in this one. Leave the reward out, or give the "
        "cell a welcome jump"
    )
