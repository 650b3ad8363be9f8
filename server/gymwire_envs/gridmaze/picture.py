"""A maze and its tables as a picture."""

import math

from gymwire_envs import _canvas as paint
from gymwire_envs._dynamics import Array
from gymwire_envs.gridmaze.cells import Cell, Position
from gymwire_envs.gridmaze.grid import STEPS, UP, Grid
from gymwire_envs.gridmaze.overlay import Overlay

_MAX_BOARD = 1500
_MIN_LABELLED_SIDE = 44
_LEFT, _TOP, _RIGHT, _BOTTOM = 52, 88, 28, 28
_PURPLE, _PALE_PURPLE = "#8a4f9e", "#ecdff1"


def draw(grid: Grid, overlay: Overlay, robot: Position | None = None) -> Array:
    return _Board(grid, overlay).draw(robot)


class _Board:
    def __init__(self, grid: Grid, overlay: Overlay) -> None:
        self.grid, self.overlay = grid, overlay
        self.has_tables = not overlay.is_empty
        if overlay.q_values is not None:
            wanted = 150
        elif self.has_tables:
            wanted = 120
        else:
            wanted = 84
        self.side = max(1, min(wanted, _MAX_BOARD // max(grid.rows, grid.columns)))
        self.font_size = min(16.0, self.side / 5.2)
        self.canvas = paint.Canvas(
            max(360, _LEFT + grid.columns * self.side + _RIGHT), _TOP + grid.rows * self.side + _BOTTOM
        )

    def draw(self, robot: Position | None) -> Array:
        notes = (
            (self.overlay.values, "state values in blue"),
            (self.overlay.q_values, "action values at the edges"),
            (self.overlay.policy, "policy as arrows"),
        )
        self.canvas.heading("GridMaze", ", ".join(note for table, note in notes if table is not None))
        self._axes()
        for position, cell in self.grid.items():
            self._tile(position, cell)
        if self.side >= _MIN_LABELLED_SIDE:
            for position, cell in self.grid.items():
                self._jumps(position, cell)
                if cell.can_stand and not cell.is_terminal:
                    self._wraps(position)
            for position, cell in self.grid.items():
                self._labels(position, cell, position == robot)
        if robot is not None:
            if self.has_tables and self.side >= _MIN_LABELLED_SIDE:
                self.canvas.agent(self._at(robot, 0.37, -0.36), 0.08 * self.side)
            else:
                self.canvas.agent(self._at(robot), max(3.0, 0.17 * self.side))
        return self.canvas.pixels()

    def _at(self, position: Position, down: float = 0, right: float = 0) -> paint.Point:
        """A point of a cell, measured from its centre in cell widths."""
        return _LEFT + (position[1] + 0.5 + right) * self.side, _TOP + (position[0] + 0.5 + down) * self.side

    def _axes(self) -> None:
        every = math.ceil(36 / self.side)
        for row in range(0, self.grid.rows, every):
            self.canvas.text((_LEFT - 10, self._at((row, 0))[1]), str(row), 15, paint.GREY, align="r")
        for column in range(0, self.grid.columns, every):
            self.canvas.text((self._at((0, column))[0], _TOP - 14), str(column), 15, paint.GREY)

    def _tile(self, position: Position, cell: Cell) -> None:
        fill, outline = _colours(cell)
        centre = self._at(position)
        if self.side < 16:
            # There is no room for an outline, so special cells are filled with its stronger colour.
            colour = fill if fill == paint.FLOOR else outline
            self.canvas.box(centre, self.side, self.side, colour)
        else:
            self.canvas.box(centre, self.side - 3, self.side - 3, fill, outline, radius=self.side / 16)

    def _jumps(self, position: Position, cell: Cell) -> None:
        for jump, probability in cell.outcomes:
            target = jump.landing(position)
            if target is None or target == position:
                continue
            # Arrows run between corners, which hold no text.
            start, end = self._at(position, 0.24, 0.39), self._at(target, -0.24, 0.39)
            if target[0] <= position[0]:
                start, end = self._at(position, -0.3, 0.36), self._at(target, -0.3, 0.36)
            self.canvas.disc(start, 3.5, _PURPLE)
            self.canvas.arrow(start, end, _PURPLE, 2.2)
            if len(cell.outcomes) <= 2:
                label = (start[0] - 7, start[1] + (0.12 * self.side if target[0] > position[0] else -8))
                self.canvas.text(label, f"{probability:.2g}", 0.8 * self.font_size, _PURPLE, align="r")

    def _labels(self, position: Position, cell: Cell, has_robot: bool) -> None:
        if not cell.is_open and not cell.can_stand:
            if cell.name != "wall":
                self._write(position, 0, 0, cell.name, paint.WHITE)
            return
        name = cell.name
        if name == "space":
            name = "" if cell.can_stand else "jump"
        reward = f"{cell.reward:+g}" if cell.can_stand else ""
        if self.has_tables and cell.can_stand:
            self._tables(position, f"{name} {reward}".strip())
        elif has_robot:
            self._write(position, -0.33, 0, name, paint.SLATE)
            self._write(position, 0.33, 0, reward, paint.SLATE)
        else:
            gap = 0.13 if name and reward else 0
            self._write(position, -gap, 0, name, paint.SLATE)
            self._write(position, gap, 0, reward, paint.INK, scale=1.15)

    def _tables(self, position: Position, caption: str) -> None:
        action_values = self.overlay.action_values(position)
        room = 0.32 if UP in action_values else 0.86
        corner = self._at(position, -0.39, -0.44)
        self.canvas.text(corner, caption, 0.85 * self.font_size, paint.GREY, align="l", fit=room * self.side)
        for action, worth in action_values.items():
            down, right = STEPS[action]
            self._write(position, 0.39 * down, 0.34 * right, _rounded(worth), paint.INK, scale=0.9, fit=0.24)
        value, actions = self.overlay.value(position), self.overlay.actions(position)
        if value is not None:
            drop = 0 if actions is None else 0.18
            self._write(position, drop, 0, _rounded(value), paint.BLUE, scale=1.25, fit=0.42)
        if actions is None:
            return
        if value is None:
            self._policy(position, actions, middle=0, reach=0.2)
        else:
            self._policy(position, actions, middle=-0.09, reach=0.16)

    def _policy(self, position: Position, actions: list[int], middle: float, reach: float) -> None:
        if not actions:
            self._write(position, middle, 0, "?", paint.SLATE, scale=1.25)
        # A lone arrow is centred, and tied ones spread from the centre.
        back, forth, stroke = (-0.75, 0.75, 1 / 46) if len(actions) == 1 else (0, 1, 1 / 60)
        for action in actions:
            down, right = (reach * step for step in STEPS[action])
            tail, tip = (self._at(position, middle + down * part, right * part) for part in (back, forth))
            self.canvas.arrow(tail, tip, paint.INK, stroke * self.side)

    def _wraps(self, position: Position) -> None:
        """Mark the moves that leave the board and come back on its other side."""
        for action in self.grid.legal_actions(position):
            down, right = STEPS[action]
            if self.grid.neighbour(position, action) != (position[0] + down, position[1] + right):
                x, y = self._at(position, 0.5 * down + 0.3 * abs(right), 0.5 * right + 0.3 * abs(down))
                self.canvas.arrow(
                    (x - 8 * right, y - 8 * down), (x + 16 * right, y + 16 * down), paint.GREY, 2
                )

    def _write(
        self,
        position: Position,
        down: float,
        right: float,
        text: str,
        colour: str,
        scale: float = 1,
        fit: float = 0.85,
    ) -> None:
        self.canvas.text(
            self._at(position, down, right), text, scale * self.font_size, colour, fit=fit * self.side
        )


def _rounded(value: float) -> str:
    if abs(value) < 10:
        return f"{value:.2f}"
    if abs(value) < 100:
        return f"{value:.1f}"
    return f"{value:.4g}"


def _colours(cell: Cell) -> tuple[str, str]:
    if cell.is_initial:
        return paint.PALE_BLUE, paint.BLUE
    if not cell.is_open:
        return paint.SLATE, paint.SLATE
    if cell.is_goal:
        return paint.PALE_GREEN, paint.GREEN
    if cell.is_terminal:
        return paint.PALE_RED, paint.RED
    if not cell.can_stand and not any(jump.has_target for jump in cell.jumps):
        return paint.PALE_AMBER, paint.AMBER
    if not cell.always_welcomes:
        return _PALE_PURPLE, _PURPLE
    return paint.FLOOR, paint.RULE
