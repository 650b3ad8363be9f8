"""Solves a GridMaze by value iteration, and draws it with its values and policy."""

from __future__ import annotations

from typing import Any

import numpy as np

from gymwire import InvalidRequest
from gymwire_envs import GridMaze, Maze
from gymwire_envs.gridmaze import picture
from gymwire_envs.gridmaze.grid import ACTIONS
from gymwire_envs.gridmaze.overlay import Overlay

Array = np.ndarray[Any, Any]

_TOLERANCE = 1e-7
# Actions whose values are this close are drawn as equally good.
_TIE = 1e-5
# Bounds the time spent on a maze whose values grow for ever.
_MAX_UPDATES = 200_000_000
_MAX_SWEEPS = 50_000


class MazeValues:
    def __init__(self, maze: Maze) -> None:
        self._maze = maze
        self._solved: tuple[float, Overlay] | None = None

    def draw(self, position: tuple[int, int], discount: float) -> Array:
        if self._solved is None or self._solved[0] != discount:
            action_values = optimal_action_values(self._maze, discount)
            values = action_values.max(1)
            best = [np.flatnonzero(row >= row.max() - _TIE).tolist() for row in action_values]
            self._solved = discount, Overlay(self._maze, values=values, policy=best)
        return picture.draw(self._maze, self._solved[1], position)


def optimal_action_values(maze: Maze, discount: float) -> Array:
    """Gives a row for each cell. A move into a wall has the value -inf, so that it is never the best.

    Raises:
        InvalidRequest: The values do not settle, as when a loop pays for ever and nothing is discounted.
    """
    table = GridMaze(maze).P
    outcomes = [
        (state * len(ACTIONS) + action, *outcome)
        for state, by_action in table.items()
        for action, listed in by_action.items()
        for outcome in listed
    ]
    moves, chances, successors, rewards, _ = map(np.array, zip(*outcomes, strict=True))
    penalty = np.zeros((len(table), len(ACTIONS)))
    for position, _ in maze.items():
        if legal := maze.legal_actions(position):
            penalty[maze.observation(position)] = [0 if action in legal else -np.inf for action in ACTIONS]
    values = np.zeros(len(table))
    for _ in range(min(_MAX_SWEEPS, _MAX_UPDATES // len(outcomes))):
        # Terminal cells lead to themselves and pay nothing, so their values stay 0.
        gains = chances * (rewards + discount * values[successors])
        action_values: Array = np.bincount(moves, gains).reshape(penalty.shape) + penalty
        before, values = values, action_values.max(1)
        if np.abs(values - before).max() < _TOLERANCE:
            return action_values
    raise InvalidRequest(f"the values of this maze do not settle at discount {discount:g}: try a lower one")
