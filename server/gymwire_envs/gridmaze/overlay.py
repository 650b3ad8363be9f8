"""Value, action-value and policy tables, checked and ready to be shown over a maze."""

from collections.abc import Callable, Mapping, Sequence, Set
from typing import Any, TypeVar

import numpy as np

from gymwire_envs import _checks
from gymwire_envs.gridmaze.cells import Position
from gymwire_envs.gridmaze.grid import ACTIONS, Grid

Entry = TypeVar("Entry")


class Overlay:
    """The tables to show over one maze. `values`, `q_values` and `policy` are None if they were not given."""

    def __init__(self, grid: Grid, values: Any = None, q_values: Any = None, policy: Any = None) -> None:
        self._grid = grid
        states = grid.rows * grid.columns
        self.values = _table("values", values, states, _value)
        self.q_values = _table("q_values", q_values, states, _action_values)
        self.policy = _table("policy", policy, states, _chosen_actions)
        self.is_empty = values is None and q_values is None and policy is None

    def value(self, position: Position) -> float | None:
        """The state's value, 0 where the table has none. None if there is nothing to show."""
        if self.values is None or not self._grid[position].can_stand:
            return None
        return self.values.get(self._grid.observation(position), 0.0)

    def action_values(self, position: Position) -> dict[int, float]:
        """The values of the legal moves, an equal share of 1 where the table has none."""
        if self.q_values is None or not self._acts_in(position):
            return {}
        legal = self._grid.legal_actions(position)
        known = self.q_values.get(self._grid.observation(position), {})
        return {action: known.get(action, 1 / len(legal)) for action in legal}

    def actions(self, position: Position) -> list[int] | None:
        """The policy's moves, empty where the table has none. None if there is nothing to show."""
        if self.policy is None or not self._acts_in(position):
            return None
        return self.policy.get(self._grid.observation(position), [])

    def _acts_in(self, position: Position) -> bool:
        cell = self._grid[position]
        return cell.can_stand and not cell.is_terminal


def _table(name: str, table: Any, size: int, read: Callable[[str, Any], Entry]) -> dict[int, Entry] | None:
    if table is None:
        return None
    if isinstance(table, np.ndarray):
        table = table.tolist()
    if isinstance(table, list | tuple) and len(table) == size:
        table = dict(enumerate(table))
    if not isinstance(table, Mapping):
        raise ValueError(f"{name} must be a dict or have {size} entries, got {_checks.shown(table)}")
    return {
        _checks.integer(f"a key of {name}", key, 0, size - 1): read(f"{name}[{key}]", entry)
        for key, entry in table.items()
        if entry is not None
    }


def _value(name: str, value: Any) -> float:
    # Solvers often mark impossible moves with -inf or NaN.
    return float(value) if isinstance(value, float | np.floating) else _checks.number(name, value)


def _action_values(name: str, entry: Any) -> dict[int, float]:
    return _table(name, entry, len(ACTIONS), _value) or {}


def _chosen_actions(name: str, entry: Any) -> list[int]:
    if isinstance(entry, np.ndarray):
        entry = entry.tolist()
    if isinstance(entry, Mapping) or _is_distribution(entry):
        return sorted(action for action, chance in _action_values(name, entry).items() if chance > 0)
    actions = entry if isinstance(entry, list | tuple | Set) else [entry]
    return sorted({_checks.integer(name, action, 0, len(ACTIONS) - 1) for action in actions})


def _is_distribution(entry: Any) -> bool:
    """Whether `entry` is four probabilities, and not a list of four tied actions.

    The four actions are integers that sum to 6, so floats, or integers that sum to 1, are probabilities.
    """
    if not isinstance(entry, Sequence) or len(entry) != len(ACTIONS):
        return False
    return not all(map(_checks.is_integer, entry)) or sum(entry) == 1
