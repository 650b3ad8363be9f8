"""A maze that can be built, read, written and printed."""

import itertools
import os
import string
import sys
from typing import Any

from typing_extensions import Self

from gymwire_envs import _checks
from gymwire_envs._dynamics import Array
from gymwire_envs.gridmaze import picture, syntax, text
from gymwire_envs.gridmaze.cells import Cell, Position
from gymwire_envs.gridmaze.grid import Grid, name_of
from gymwire_envs.gridmaze.legend import cell_to_data, read_cell
from gymwire_envs.gridmaze.overlay import Overlay

_STANDARD_SYMBOLS = {
    "#": Cell.wall(),
    ".": Cell.space(),
    "S": Cell.start(),
    "G": Cell.goal(),
    "H": Cell.hole(),
    "B": Cell.bounce(),
}
_RESERVED = "=/{[`"

_DEFAULT = """
# # # # # #
# S . . . #
# . H 2 j #
# . 2 . H #
. . B . G .
# # # # # #

2 = space -2
j = space; relative(1, 0) 0.5, welcome 0.5
"""


class Maze(Grid):
    """Rows and columns of cells, read and set as `maze[row, column]`.

    >>> maze = Maze(3, 4)
    >>> maze[1, 1], maze[1, 2] = Cell.start(), Cell.goal()
    >>> maze.to_data()["grid"]
    ['####', '#SG#', '####']

    Args:
        rows: The number of rows.
        columns: The number of columns. A maze has at most 65,536 cells.
        border: The cell to put all around the edge. By default, a wall.
        inside: The cell to put everywhere else. By default, a space.

    Raises:
        ValueError: An argument is invalid. The message names it.
    """

    @classmethod
    def default(cls) -> Self:
        """Builds the maze that GridMaze uses when it is given none.

        Returns:
            A new maze of 6 by 6 cells, whose best undiscounted return is +5.
        """
        return cls.parse(_DEFAULT)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Reads a maze from a file.

        Args:
            path: A file in the text form or the JSON form.

        Returns:
            The maze.

        Raises:
            OSError: The file cannot be read.
            ValueError: It holds no valid maze. The message gives the path and, where it can, the line.
        """
        with open(path, "rb") as file:
            content = file.read(4 * syntax.MAX_CHARACTERS + 8)
        try:
            return cls.parse(syntax.decode(content))
        except ValueError as error:
            raise ValueError(f"{os.fspath(path)}: {error}") from None

    @classmethod
    def parse(cls, text: str) -> Self:
        """Reads a maze from a string.

        Args:
            text: The text form or the JSON form.

        Returns:
            The maze.

        Raises:
            ValueError: It is no valid maze. The message gives the cell and its line, where it can.
        """
        return cls.from_data(syntax.read(text))

    @classmethod
    def from_data(cls, data: Any) -> Self:
        """Reads a maze from plain data.

        Args:
            data: What `to_data` returns, or just a list of rows of symbols.

        Returns:
            The maze.

        Raises:
            ValueError: It is no valid maze. The message names the cell, where it can.
        """
        if isinstance(data, list | tuple):
            data = {"grid": data}
        _checks.record("a maze", data, ["grid"], ["legend"])
        legend = {} if data.get("legend") is None else data["legend"]
        if not isinstance(legend, dict):
            raise ValueError(f"legend must be a dict from symbol to cell, got {_checks.shown(legend)}")
        if not isinstance(data["grid"], list | tuple) or not data["grid"]:
            raise ValueError("a maze needs a grid of one row or more")
        lines = [syntax.line_of(row[0] if isinstance(row, list) and row else row) for row in data["grid"]]
        rows = [_symbols(row, index, lines[index]) for index, row in enumerate(data["grid"])]

        def describe(position: Position) -> str:
            row, column = position
            place = _on_line(name_of(position), lines[row])
            defined = syntax.line_of(legend.get(rows[row][column : column + 1]))
            return f"{place}, defined on line {defined}" if defined else place

        maze = cls(len(rows), len(rows[0]))
        cells = dict(_STANDARD_SYMBOLS)
        for symbol, definition in legend.items():
            place = _on_line(f"the definition of {_checks.shown(symbol)}", syntax.line_of(definition))
            try:
                cells[symbol], warning = _defined(symbol, definition)
            except ValueError as error:
                # Point at the first cell that uses the symbol, or else at its definition.
                use = _first_use(symbol, rows)
                if use is not None:
                    place = describe(use)
                raise ValueError(f"{place}: {error}") from None
            if warning is not None:
                _checks.warn(f"{place}: {warning}")
        for row, symbols in enumerate(rows):
            for column, symbol in enumerate(symbols):
                if symbol not in cells:
                    known = " ".join(itertools.islice(cells, 30))
                    raise ValueError(
                        f"{describe((row, column))}: unknown symbol {symbol!r}; "
                        f"the symbols are {known}, and a comment starts with //"
                    )
            if len(symbols) != maze.columns:
                raise ValueError(
                    f"{describe((row, min(len(symbols), maze.columns)))}: the row has {len(symbols)} "
                    f"cells and the first has {maze.columns}; blanks are not cells, so write . for a space"
                )
            maze._cells[row] = [cells[symbol] for symbol in symbols]
        maze._validate(describe)
        return maze

    def to_data(self) -> dict[str, Any]:
        """Converts the maze to plain data, which suits `json.dump`, `from_data` and `maze=`.

        Returns:
            A dict of "grid", which has a string of symbols for each row, and "legend", which defines the
            symbols that are not standard.
        """
        symbols = {cell: symbol for symbol, cell in _STANDARD_SYMBOLS.items()}
        letters = itertools.chain(
            string.ascii_lowercase, filter(str.isalpha, map(chr, range(0xC0, sys.maxunicode)))
        )
        legend = {}
        for _, cell in self.items():
            if cell not in symbols:
                symbols[cell] = next(letters)
                legend[symbols[cell]] = cell_to_data(cell)
        return {"grid": ["".join(symbols[cell] for cell in cells) for cells in self._cells], "legend": legend}

    def __gymwire_data__(self) -> dict[str, Any]:
        return self.to_data()

    def copy(self) -> Self:
        """Copies the maze.

        Returns:
            An equal maze, whose cells can be set without changing this one.
        """
        duplicate = type(self)(self.rows, self.columns)
        duplicate._cells = [list(cells) for cells in self._cells]
        return duplicate

    def format(self, values: Any = None, q_values: Any = None, policy: Any = None) -> str:
        """Writes the maze as text. Each table is a dict or an array, indexed by observation.

        Args:
            values: A number for each state.
            q_values: Four numbers for each state, or a dict by action.
            policy: For each state an action, a list of tied actions, or the probabilities of the actions.

        Returns:
            A list of the jumps and then the grid, with any tables under each row.

        Raises:
            ValueError: A table has the wrong size, or an entry is invalid.
        """
        return text.describe(self, Overlay(self, values, q_values, policy))

    def draw(self, values: Any = None, q_values: Any = None, policy: Any = None) -> Array:
        """Draws the maze as a picture. Each table is a dict or an array, indexed by observation.

        Args:
            values: A number for each state.
            q_values: Four numbers for each state, or a dict by action.
            policy: For each state an action, a list of tied actions, or the probabilities of the actions.

        Returns:
            An RGB picture, as a uint8 array of shape (height, width, 3).

        Raises:
            ValueError: A table has the wrong size, or an entry is invalid.
        """
        return picture.draw(self, Overlay(self, values, q_values, policy))

    def __str__(self) -> str:
        return self.format()


def as_maze(source: Any) -> Maze:
    """Build a validated, private `Maze` from any value that `maze=` accepts, or raise ValueError."""
    if source is None:
        return Maze.default()
    if isinstance(source, os.PathLike) or (
        isinstance(source, str) and "\n" not in source and source.lower().endswith((".txt", ".json", ".maze"))
    ):
        raise ValueError(f"maze takes no paths; pass Maze.load({os.fspath(source)!r})")
    if not isinstance(source, Maze | str | dict | list | tuple):
        raise ValueError(f"maze must be a Maze, text or plain data, got {_checks.shown(source)}")
    try:
        if isinstance(source, Maze):
            source.validate()
            return source.copy()
        return Maze.parse(source) if isinstance(source, str) else Maze.from_data(source)
    except ValueError as error:
        raise ValueError(f"maze: {error}") from None


def _first_use(symbol: Any, rows: list[str]) -> Position | None:
    for row, symbols in enumerate(rows):
        for column, found in enumerate(symbols):
            if found == symbol:
                return row, column
    return None


def _on_line(place: str, line: int | None) -> str:
    return place if line is None else f"{place} on line {line}"


def _symbols(row: Any, index: int, line: int | None) -> str:
    if isinstance(row, list | tuple) and all(isinstance(symbol, str) and len(symbol) == 1 for symbol in row):
        row = "".join(row)
    if not isinstance(row, str) or not row.strip():
        raise ValueError(
            f"{_on_line(f'row {index}', line)} must be a string of symbols, got {_checks.shown(row)}"
        )
    return "".join(row.split())


def _defined(symbol: Any, definition: Any) -> tuple[Cell, str | None]:
    if not isinstance(symbol, str) or len(symbol) != 1 or symbol.isspace() or symbol in _RESERVED:
        raise ValueError(f"a symbol must be one visible character other than {' '.join(_RESERVED)}")
    return read_cell(definition)
