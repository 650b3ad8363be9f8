"""A maze and its tables as text."""

from gymwire_envs.gridmaze.cells import Cell, Position
from gymwire_envs.gridmaze.grid import ACTIONS, Grid, name_of
from gymwire_envs.gridmaze.overlay import Overlay

_ARROWS = "←↑↓→"


def describe(grid: Grid, overlay: Overlay, robot: Position | None = None) -> str:
    jumps = [
        f"  {name_of(position)}: {', '.join(map(str, cell.jumps))}"
        for position, cell in grid.items()
        if cell.jumps
    ]
    table = [["", *map(str, range(grid.columns))]]
    for row in range(grid.rows):
        positions = [(row, column) for column in range(grid.columns)]
        table.append([str(row), *(_label(grid[position], position == robot) for position in positions)])
        table += [line for line in _table_lines(overlay, positions) if any(line[1:])]
        if not overlay.is_empty and row < grid.rows - 1:
            table.append([""] * (grid.columns + 1))
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    lines = ["  ".join(map(str.ljust, line, widths)).rstrip() for line in table]
    if jumps:
        lines = ["Jumps:", *jumps, "", *lines]
    return "\n".join(lines) + "\n"


def _label(cell: Cell, has_robot: bool) -> str:
    words = ["@"] if has_robot else []
    words.append(f"{cell.name}(JS)" if cell.jumps else cell.name)
    if cell.can_stand:
        words.append(f"{cell.reward:g}")
    if cell.is_terminal:
        words.append("T")
    elif cell.is_initial:
        words.append("I")
    return " ".join(words)


def _table_lines(overlay: Overlay, positions: list[Position]) -> list[list[str]]:
    values = [overlay.value(position) for position in positions]
    action_values = [overlay.action_values(position) for position in positions]
    lines = [["V", *map(_number, values)]]
    for action in ACTIONS:
        lines.append([f"Q {_ARROWS[action]}", *(_number(known.get(action)) for known in action_values)])
    lines.append(["policy", *(_arrows(overlay.actions(position)) for position in positions)])
    return lines


def _number(value: float | None) -> str:
    return "" if value is None else f"{value:.2f}"


def _arrows(actions: list[int] | None) -> str:
    if actions is None:
        return ""
    if not actions:
        return "?"
    return "".join(_ARROWS[action] for action in actions)


def screen(grid: Grid, robot: Position) -> str:
    """A compact board to play on: each cell's reward, marked with the first letter of a special kind."""
    labels = [[_short_label(grid[row, column]) for column in range(grid.columns)] for row in range(grid.rows)]
    width = max(len(label) for row in labels for label in row) + 2
    labels[robot[0]][robot[1]] = "[@]"
    lines = [
        "".join("#" * width if label == "#" else label.center(width) for label in row).rstrip()
        for row in labels
    ]
    return "\n".join([*lines, "", f"@ is at {name_of(robot)}: {_label(grid[robot], False)}"]) + "\n"


def _short_label(cell: Cell) -> str:
    if not cell.is_open and not cell.can_stand:
        return "#"
    letter = "" if cell.name == "space" else cell.name[0].upper()
    if not cell.can_stand:
        return letter or "*"
    return f"{letter}{cell.reward:+g}{'' if cell.always_welcomes else '*'}"
