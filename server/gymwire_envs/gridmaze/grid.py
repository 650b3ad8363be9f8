"""A rectangle of cells: how moves work in it, and what makes it a valid maze."""

import math
from collections.abc import Callable, Iterator
from typing import Any

from gymwire_envs import _checks
from gymwire_envs.gridmaze.cells import Cell, Position

MAX_CELLS = 65_536
MAX_JUMPS = 262_144

LEFT, UP, DOWN, RIGHT = ACTIONS = range(4)
ACTION_NAMES = ("left", "up", "down", "right")
STEPS = ((0, -1), (-1, 0), (1, 0), (0, 1))

_ROUNDING = 1e-5


def name_of(position: Position) -> str:
    return f"cell ({position[0]}, {position[1]})"


class Grid:
    def __init__(
        self, rows: int, columns: int, *, border: Cell | None = None, inside: Cell | None = None
    ) -> None:
        """A border of walls around spaces, unless other cells are given."""
        rows, columns = _checks.integer("rows", rows, 1), _checks.integer("columns", columns, 1)
        if rows * columns > MAX_CELLS:
            raise ValueError(f"rows times columns must be at most {MAX_CELLS}, got {rows} by {columns}")
        edge = Cell.wall() if border is None else _checked_cell("border", border)
        middle = Cell.space() if inside is None else _checked_cell("inside", inside)
        self._cells = [
            [middle if 0 < row < rows - 1 and 0 < column < columns - 1 else edge for column in range(columns)]
            for row in range(rows)
        ]

    @property
    def rows(self) -> int:
        """The number of rows."""
        return len(self._cells)

    @property
    def columns(self) -> int:
        """The number of columns."""
        return len(self._cells[0])

    def __getitem__(self, position: Position) -> Cell:
        row, column = self._checked(position)
        return self._cells[row][column]

    def __setitem__(self, position: Position, cell: Cell) -> None:
        row, column = self._checked(position)
        self._cells[row][column] = _checked_cell(name_of(position), cell)

    def __eq__(self, other: object) -> bool:
        return self._cells == other._cells if isinstance(other, Grid) else NotImplemented

    __hash__ = None  # type: ignore[assignment]

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {self.rows} by {self.columns}>"

    def items(self) -> Iterator[tuple[Position, Cell]]:
        """Goes through the cells row by row, which is the order of their observations.

        Yields:
            Each `(row, column)` with its cell.
        """
        for row, cells in enumerate(self._cells):
            for column, cell in enumerate(cells):
                yield (row, column), cell

    def observation(self, position: Position) -> int:
        """Converts a position to the number that the robot observes there.

        Args:
            position: `(row, column)`.

        Returns:
            `row * columns + column`.

        Raises:
            ValueError: The position is not in the maze.
        """
        row, column = self._checked(position)
        return row * self.columns + column

    def neighbour(self, position: Position, action: int) -> Position:
        """Finds the cell that a move tries to enter. Moves wrap around at the edges.

        Args:
            position: The `(row, column)` that the move starts from.
            action: 0 left, 1 up, 2 down or 3 right.

        Returns:
            That cell's `(row, column)`, even if it is a wall.
        """
        rows, columns = STEPS[action]
        return (position[0] + rows) % self.rows, (position[1] + columns) % self.columns

    def legal_actions(self, position: Position) -> list[int]:
        """Lists the moves that do not run into a wall.

        Args:
            position: The `(row, column)` that the moves start from.

        Returns:
            The actions, in ascending order.
        """
        return [action for action in ACTIONS if self[self.neighbour(position, action)].is_open]

    def validate(self) -> None:
        """Checks that an environment can run on this maze.

        Raises:
            ValueError: There is not exactly one start, the start is terminal, or the jumps are invalid or too
                many. The message names the cell at fault.
        """
        self._validate(name_of)

    def _validate(self, describe: Callable[[Position], str]) -> None:
        starts = [position for position, cell in self.items() if cell.is_initial]
        if not starts:
            raise ValueError("the maze has no start cell")
        if len(starts) > 1:
            raise ValueError(f"{describe(starts[1])}: a second start, after {describe(starts[0])}")
        if self[starts[0]].is_terminal:
            raise ValueError(f"{describe(starts[0])}: the start cannot be terminal")
        if sum(len(cell.jumps) for _, cell in self.items()) > MAX_JUMPS:
            raise ValueError(f"the maze has more than {MAX_JUMPS} jumps")
        for position, cell in self.items():
            if not cell.jumps:
                continue
            problem = self._jump_problem(position, cell)
            if problem:
                raise ValueError(f"{describe(position)}: {problem}")

    def _jump_problem(self, position: Position, cell: Cell) -> str | None:
        for jump in cell.jumps:
            if not 0 <= jump.probability <= 1 + _ROUNDING:
                return f"the probability of the jump '{jump}' is not from 0 to 1"
        total = math.fsum(jump.probability for jump in cell.jumps)
        if abs(total - 1) > _ROUNDING:
            return f"the probabilities of its jumps sum to {total:.10g}, not 1"
        for jump in cell.jumps:
            target = jump.landing(position)
            if target is None or not jump.has_target:
                continue
            leads = f"the jump '{jump}' leads to {name_of(target)}"
            if not self._contains(*target):
                return f"{leads}, which is outside the maze"
            if not (self[target].is_open and self[target].can_stand):
                return f"{leads}, a {self[target].name} that cannot be entered"
            if not self[target].always_welcomes:
                return f"{leads}, which does not always welcome"
        return None

    def _contains(self, row: int, column: int) -> bool:
        return 0 <= row < self.rows and 0 <= column < self.columns

    def _checked(self, position: Any) -> Position:
        if not (
            isinstance(position, tuple | list)
            and len(position) == 2
            and all(map(_checks.is_integer, position))
        ):
            raise ValueError(f"a position must be (row, column), got {_checks.shown(position)}")
        row, column = int(position[0]), int(position[1])
        if not self._contains(row, column):
            raise OutsideMaze(f"{name_of((row, column))} is outside a maze of {self.rows} by {self.columns}")
        return row, column


class OutsideMaze(IndexError, ValueError):
    """A position is outside the maze. Callers may catch it as either a bad index or a bad argument."""


def _checked_cell(name: str, cell: Any) -> Cell:
    if not isinstance(cell, Cell):
        raise ValueError(f"{name} must be a Cell, got {_checks.shown(cell)}")
    return cell
