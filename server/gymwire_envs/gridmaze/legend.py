"""The entries of a maze's legend: a cell written as a line of text or as a dict."""

import dataclasses
import re
from collections.abc import Callable
from typing import Any

from gymwire_envs import _checks
from gymwire_envs.gridmaze.cells import FLAGS, Cell, Jump, why_unpaid

_KINDS: dict[str, Callable[..., Cell]] = {
    "space": Cell.space,
    "start": Cell.start,
    "goal": Cell.goal,
    "hole": Cell.hole,
    "bounce": Cell.bounce,
    "wall": Cell.wall,
}
_MINUS_SIGNS = str.maketrans("\u2212\u2013", "--")
_NUMBER = re.compile(r"([+-]?(?:\d+(?:\.\d*)?|\.\d+)(?:e[+-]?\d+)?)(?:/(\d+)|(%))?")
_JUMP = re.compile(
    r"(welcome|bounce[ _-]?back|(relative|absolute) ?\( ?([+-]?\d+) ?, ?([+-]?\d+) ?\)) ?(\S*)"
)
_BETWEEN_JUMPS = re.compile(r"[,;](?= ?[a-z])")
_FLAG_WORDS = {flag.removeprefix("is_"): (flag, True) for flag in FLAGS} | {"closed": ("is_open", False)}


def cell_to_data(cell: Cell) -> dict[str, Any]:
    jumps = [_jump_to_data(jump) for jump in cell.jumps]
    flags = {flag: getattr(cell, flag) for flag in FLAGS}
    return {"kind": "custom", "name": cell.name, "reward": cell.reward, "jumps": jumps, **flags}


def _jump_to_data(jump: Jump) -> dict[str, Any]:
    data: dict[str, Any] = {"kind": jump.kind, "probability": jump.probability}
    if jump.has_target:
        data.update(row=jump.row, column=jump.column)
    return data


def read_cell(entry: Any) -> tuple[Cell, str | None]:
    """Build a cell from a line of text or a dict, or raise ValueError. Also returns a warning, or None."""
    data = _read_definition(entry) if isinstance(entry, str) else entry
    settings = _normalised(_checks.record("a cell", data, ["kind"], ["name", "reward", "jumps", *FLAGS]))
    kind = _checks.one_of("kind", settings.pop("kind"), [*_KINDS, "custom"])
    if settings.get("jumps") is not None:
        if not isinstance(settings["jumps"], list | tuple):
            raise ValueError(f"jumps must be a list, got {_checks.shown(settings['jumps'])}")
        settings["jumps"] = [_jump_from_data(jump) for jump in settings["jumps"]]
    if kind == "custom":
        _checks.record("a custom cell", settings, required=["name"], optional=settings)
        return Cell(**settings), None
    allowed = () if kind == "wall" else ("reward", "jumps")
    for key in settings:
        if key not in allowed:
            raise ValueError(f"a {kind} cannot set {key}; a custom cell can")
    if kind == "bounce" and "reward" in settings:
        # Given the reward, `Cell.bounce` would warn by itself, but only our caller knows the entry's line.
        cell = dataclasses.replace(Cell.bounce(jumps=settings.get("jumps")), reward=settings["reward"])
        return cell, None if cell.can_stand else why_unpaid(cell)
    return _KINDS[kind](**settings), None


def _jump_from_data(data: Any) -> Jump:
    _checks.record("a jump", data, required=["kind"], optional=["probability", "row", "column"])
    jump = Jump(**_normalised(data))
    # Now that the kind is known, check that it has a target exactly if it needs one.
    target_keys = ["row", "column"] if jump.has_target else []
    _checks.record(f"a {jump.kind} jump", data, required=target_keys, optional=["kind", "probability"])
    return jump


def _normalised(data: dict[str, Any]) -> dict[str, Any]:
    """Accept common variations in hand-written and exported files: capitals, quoted numbers, 1.0 for 1."""
    result = data | {"kind": _keyword(data["kind"])}
    for key in ("reward", "probability", "row", "column"):
        if isinstance(result.get(key), str):
            result[key] = _read_number(key, result[key])
        if isinstance(result.get(key), float) and result[key].is_integer():
            result[key] = int(result[key])
    return result


def _keyword(word: Any) -> Any:
    """A keyword in lower case, with single spaces between its words."""
    return " ".join(re.split(r"[\s_-]+", word.strip().lower())) if isinstance(word, str) else word


def _read_definition(definition: str) -> dict[str, Any]:
    """`KIND [REWARD] [; JUMPS]` or `custom NAME [REWARD] [FLAGS] [; JUMPS]` as a cell's data."""
    head, _, jumps = " ".join(definition.split()).partition(";")
    kind, *words = head.split() or [""]
    cell: dict[str, Any] = {"kind": kind}
    if _keyword(kind) == "custom" and words:
        cell["name"] = words.pop(0)
    for word in words:
        key, value = _FLAG_WORDS.get(_keyword(word)) or ("reward", _read_number("reward", word))
        if key in cell:
            raise ValueError(f"{_checks.shown(word)} sets {key} a second time")
        cell[key] = value
    jumps = jumps.strip(" ,;").lower().translate(_MINUS_SIGNS)
    if jumps:
        cell["jumps"] = [_read_jump(jump.strip()) for jump in _BETWEEN_JUMPS.split(jumps)]
    return cell


def _read_jump(text: str) -> dict[str, Any]:
    match = _JUMP.fullmatch(text)
    if match is None:
        raise ValueError(
            f"cannot read the jump {_checks.shown(text)}; write welcome, bounce back, "
            "relative(ROWS, COLUMNS) or absolute(ROW, COLUMN), then a probability, with commas between"
        )
    whole, kind, row, column, probability = match.groups()
    jump: dict[str, Any] = {"kind": "welcome" if whole == "welcome" else "bounce back"}
    if kind:
        jump = {"kind": kind, "row": int(row), "column": int(column)}
    return jump | {"probability": _read_number("probability", probability or "1")}


def _read_number(name: str, text: str) -> float:
    match = _NUMBER.fullmatch(text.strip().lower().translate(_MINUS_SIGNS))
    if match is None or float(match[2] or 1) == 0:
        raise ValueError(
            f"cannot read the {name} {_checks.shown(text)}; write numbers as -2, 0.25, 1/4 or 25%"
        )
    number, denominator, percent_sign = match.groups()
    if denominator:
        return float(number) / float(denominator)
    return float(number) / 100 if percent_sign else float(number)
