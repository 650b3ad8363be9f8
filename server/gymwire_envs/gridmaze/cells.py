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
    """One possible outcome of trying to enter a cell. The class methods make each kind.

    Attributes:
        kind: "welcome", "bounce back", "relative" or "absolute".
        probability: The chance of this outcome.
        row: The target's row. For a relative jump, the number of rows to move down.
        column: The target's column. For a relative jump, the number of columns to move right.

    Raises:
        ValueError: The kind is unknown, or another argument is not a number of the right kind.
    """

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
        """Makes a jump that lets the robot into the cell that it tried.

        Args:
            probability: The chance of this jump. Those of one cell must sum to 1.

        Returns:
            The jump.

        Raises:
            ValueError: An argument is not a number of the right kind.
        """
        return cls(WELCOME, probability)

    @classmethod
    def bounce_back(cls, probability: float = 1.0) -> Self:
        """Makes a jump that leaves the robot where it was.

        Args:
            probability: The chance of this jump. Those of one cell must sum to 1.

        Returns:
            The jump.

        Raises:
            ValueError: An argument is not a number of the right kind.
        """
        return cls(BOUNCE_BACK, probability)

    @classmethod
    def relative(cls, rows: int, columns: int, probability: float = 1.0) -> Self:
        """Makes a jump that is counted from the cell that the robot tried. It does not wrap around.

        Args:
            rows: How many rows down. A negative number goes up.
            columns: How many columns to the right. A negative number goes left.
            probability: The chance of this jump. Those of one cell must sum to 1.

        Returns:
            The jump.

        Raises:
            ValueError: An argument is not a number of the right kind.
        """
        return cls(RELATIVE, probability, row=rows, column=columns)

    @classmethod
    def absolute(cls, row: int, column: int, probability: float = 1.0) -> Self:
        """Makes a jump to a fixed cell.

        Args:
            row: The row of that cell.
            column: The column of that cell.
            probability: The chance of this jump. Those of one cell must sum to 1.

        Returns:
            The jump.

        Raises:
            ValueError: An argument is not a number of the right kind.
        """
        return cls(ABSOLUTE, probability, row=row, column=column)

    @property
    def has_target(self) -> bool:
        """Whether the jump is relative or absolute, so that its `row` and `column` count."""
        return self.kind in (RELATIVE, ABSOLUTE)

    def landing(self, tried: Position) -> Position | None:
        """Works out where this jump puts the robot.

        Args:
            tried: The `(row, column)` of the cell that the robot tried to enter.

        Returns:
            The `(row, column)` where it ends, or None if it bounces back to where it came from.
        """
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
        name: What renderings call the cell, in 1 to 32 printable characters.
        reward: What a step that ends in this cell pays.
        jumps: What trying to enter the cell leads to. With none, the robot enters.
        is_initial: Whether episodes start here. A maze has exactly one such cell.
        is_terminal: Whether an episode ends here.
        is_goal: Whether `info["is_success"]` is true here.
        is_open: Whether a move may try to enter the cell. A wall is closed.

    Raises:
        ValueError: An argument is invalid. The message names it.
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
        """Makes an ordinary cell.

        Args:
            reward: What a step that ends in this cell pays.
            jumps: What trying to enter the cell leads to. With none, the robot enters.

        Returns:
            The cell.

        Raises:
            ValueError: The reward is not a finite number, or `jumps` is not a list of `Jump`.
        """
        return cls("space", reward, jumps or ())

    @classmethod
    def start(cls, reward: float = -1.0, jumps: Jumps = None) -> Self:
        """Makes the cell in which episodes start. The robot may come back to it.

        Args:
            reward: What a step that ends in this cell pays.
            jumps: What trying to enter the cell leads to. With none, the robot enters.

        Returns:
            The cell.

        Raises:
            ValueError: The reward is not a finite number, or `jumps` is not a list of `Jump`.
        """
        return cls("start", reward, jumps or (), is_initial=True)

    @classmethod
    def goal(cls, reward: float = 10.0, jumps: Jumps = None) -> Self:
        """Makes a cell that ends the episode in success.

        Args:
            reward: What a step that ends in this cell pays.
            jumps: What trying to enter the cell leads to. With none, the robot enters.

        Returns:
            The cell.

        Raises:
            ValueError: The reward is not a finite number, or `jumps` is not a list of `Jump`.
        """
        return cls("goal", reward, jumps or (), is_terminal=True, is_goal=True)

    @classmethod
    def hole(cls, reward: float = -100.0, jumps: Jumps = None) -> Self:
        """Makes a cell that ends the episode in failure.

        Args:
            reward: What a step that ends in this cell pays.
            jumps: What trying to enter the cell leads to. With none, the robot enters.

        Returns:
            The cell.

        Raises:
            ValueError: The reward is not a finite number, or `jumps` is not a list of `Jump`.
        """
        return cls("hole", reward, jumps or (), is_terminal=True)

    @classmethod
    def bounce(cls, reward: float | None = None, jumps: Jumps = None) -> Self:
        """Makes a cell that the robot may try to enter, but that sends it back.

        A step pays the reward of the cell in which the robot ends. So a bounce pays the reward of the cell
        that the robot came from.

        Args:
            reward: What a step that ends in this cell pays, by default -1. It counts only if `jumps` can let
                the robot in.
            jumps: What trying to enter the cell leads to, in place of a certain bounce. An empty list lets
                the robot in.

        Returns:
            The cell.

        Raises:
            ValueError: The reward is not a finite number, or `jumps` is not a list of `Jump`.

        Warns:
            UserWarning: A reward was given, but the robot can never end in this cell.
        """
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
        """Makes a cell that no move may try to enter.

        Returns:
            The cell.
        """
        return cls("wall", is_open=False)

    @cached_property
    def can_stand(self) -> bool:
        """Whether the robot can ever be in this cell."""
        welcomes = not self.jumps or any(jump.kind == WELCOME and jump.probability > 0 for jump in self.jumps)
        return self.is_initial or (self.is_open and welcomes)

    @cached_property
    def always_welcomes(self) -> bool:
        """Whether none of the cell's jumps can send the robot elsewhere. A jump's target must be such a cell."""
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
