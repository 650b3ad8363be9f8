"""The entries of a maze's legend: a cell written as a line of text or as a dict."""

import re
from collections.abc import Callable
from typing import Any

from gymwire_envs import _checks
from gymwire_envs.gridmaze.cells import FLAGS, Cell, Jump

_KINDS: dict[str, Callable[..., Cell]] = {
    kind: getattr(Cell, kind) for kind in ("space", "start", "goal", "hole", "bounce", "wall")
}
_MINUS_SIGNS = str.maketrans("\u2212\u2013", "--")
_NUMBER = re.compile(r"([+-]?(?:\d+(?:\.\d*)?|\.\d+)(?:e[+-]?\d+)?)(?:/(\d+)|(%))?")
_JUMP = re.compile(
    r"(welcome|bounce[ _-]?back|(relative|absolute) ?\( ?([+-]?\d+) ?, ?([+-]?\d+) ?\)) ?(\S*)"
)
_BETWEEN_JUMPS = re.compile(r"[,;](?= ?[a-z])")
_FLAG_WORDS = {flag.removeprefix("is_"): (flag, True) for flag in FLAGS} | {"closed": ("is_open", False)}


def cell_to_data(cell: Cell) -> dict[str, Any]:
    jumps = [
        {"kind": jump.kind, "probability": jump.probability}
        | ({"row": jump.row, "column": jump.column} if jump.has_target else {})
        for jump in cell.jumps
    ]
    flags = {flag: getattr(cell, flag) for flag in FLAGS}
    return {"kind": "custom", "name": cell.name, "reward": cell.reward, "jumps": jumps, **flags}


def read_cell(entry: Any) -> Cell:
    data = _read_definition(entry) if isinstance(entry, str) else entry
    settings = _tidied(_checks.record("a cell", data, ["kind"], ["name", "reward", "jumps", *FLAGS]))
    kind = _checks.one_of("kind", settings.pop("kind"), [*_KINDS, "custom"])
    if settings.get("jumps") is not None:
        if not isinstance(settings["jumps"], list | tuple):
            raise ValueError(f"jumps must be a list, got {_checks.shown(settings['jumps'])}")
        settings["jumps"] = [_jump_from_data(jump) for jump in settings["jumps"]]
    if kind == "custom":
        return Cell(**_checks.record("a custom cell", settings, ["name"], settings))
    allowed = () if kind == "wall" else ("reward", "jumps")
    for key in settings:
        if key not in allowed:
            raise ValueError(f"a {kind} cannot set {key}; a custom cell can")
    return _KINDS[kind](**settings)


def _jump_from_data(data: Any) -> Jump:
    jump = Jump(**_tidied(_checks.record("a jump", data, ["kind"], ["probability", "row", "column"])))
    _checks.record(
        f"a {jump.kind} jump", data, ["row", "column"] if jump.has_target else [], ["kind", "probability"]
    )
    return jump


def _tidied(data: dict[str, Any]) -> dict[str, Any]:
    """Undo the habits of people and of JSON writers: capitals, numbers in quotes, 1.0 for 1."""
    tidy = data | {"kind": _keyword(data["kind"])}
    for key in ("reward", "probability", "row", "column"):
        if isinstance(tidy.get(key), str):
            tidy[key] = _read_number(key, tidy[key])
        if isinstance(tidy.get(key), float) and tidy[key].is_integer():
            tidy[key] = int(tidy[key])
    return tidy


def _keyword(word: Any) -> Any:
    """A keyword as we spell it, whatever its case and whatever joins its words."""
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
    if jumps := jumps.strip(" ,;").lower().translate(_MINUS_SIGNS):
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
    return float(match[1]) / float(match[2] or (100 if match[3] else 1))
