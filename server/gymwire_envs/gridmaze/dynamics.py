"""A maze as look-up tables over its cells."""

import functools
import itertools
from typing import TypeAlias

import numpy as np
from gymnasium.spaces import Discrete

from gymwire_envs import _checks, _random
from gymwire_envs._dynamics import Array, Dynamics, Field, State
from gymwire_envs.gridmaze.grid import ACTION_NAMES, ACTIONS, STEPS, Grid, name_of

Transitions: TypeAlias = dict[int, dict[int, list[tuple[float, int, float, bool]]]]

_BACK, _BY_CHANCE = -1, -2
_TICKS = 2**44


class GridMazeDynamics(Dynamics):
    num_actions = len(ACTIONS)

    def __init__(self, grid: Grid, illegal_moves: str) -> None:
        self.illegal_moves: str = _checks.one_of("illegal_moves", illegal_moves, ["stay", "error"])
        self._columns = grid.columns
        cells = [cell for _, cell in grid.items()]
        here = np.arange(len(cells))
        self._start = next(index for index, cell in enumerate(cells) if cell.is_initial)
        self.observation_space = Discrete(len(cells))
        self.fields = {"cell": Field(np.int64, 0, len(cells) - 1, initial=self._start)}

        self._reward = np.array([cell.reward for cell in cells])
        self._is_terminal = np.array([cell.is_terminal for cell in cells])
        self._is_goal = np.array([cell.is_goal for cell in cells])
        self._can_stand = np.array([cell.can_stand for cell in cells])
        board = here.reshape(grid.rows, grid.columns)
        self._tried = np.stack([np.roll(board, (-down, -right), (0, 1)).ravel() for down, right in STEPS], 1)
        self._legal = np.array([cell.is_open for cell in cells])[self._tried]
        self._masks = self._legal.astype(np.int8)

        self._outcomes: list[list[tuple[int, float]]] = [
            [
                (_BACK if (end := jump.landing(position)) is None else end[0] * grid.columns + end[1], chance)
                for jump, chance in cell.outcomes
            ]
            for position, cell in grid.items()
        ]
        # One sorted array holds the cumulative probabilities, each cell's in a span of its own, so that a
        # single search settles all the jumps of a step.
        self._thresholds = np.array(
            [
                tried * _TICKS + (_TICKS if index == len(outcomes) else min(round(total * _TICKS), _TICKS))
                for tried, outcomes in enumerate(self._outcomes)
                for index, total in enumerate(itertools.accumulate(chance for _, chance in outcomes), 1)
            ],
            np.int64,
        )
        self._landings = np.array([landing for outcomes in self._outcomes for landing, _ in outcomes])

        certain = np.array(
            [outcomes[0][0] if len(outcomes) == 1 else _BY_CHANCE for outcomes in self._outcomes]
        )
        ends = np.where(self._legal & ~self._is_terminal[:, None], certain[self._tried], _BACK)
        self._ends = np.where(ends == _BACK, here[:, None], ends).ravel()

    def start(self, state: State) -> None:
        state["cell"].fill(self._start)

    def advance(self, state: State, actions: Array) -> tuple[Array, Array]:
        cell = state["cell"]
        moves = len(ACTIONS) * cell + actions
        ends = self._ends[moves]
        rows = (ends == _BY_CHANCE).nonzero()[0]
        if len(rows):
            ticks = self._tried.take(moves[rows]) * _TICKS + (_random.uniform(state, rows) * _TICKS).astype(
                np.int64
            )
            landings = self._landings[self._thresholds.searchsorted(ticks, "right")]
            ends[rows] = np.where(landings == _BACK, cell[rows], landings)
        rewards = self._reward[ends]
        rewards[self._is_terminal[cell]] = 0
        cell[:] = ends
        return rewards, self._is_terminal[ends]

    def observe(self, state: State) -> Array:
        return state["cell"].copy()

    def infos(self, state: State) -> dict[str, Array]:
        # is_success comes with every step, because a time limit outside can make any step the last.
        return {"action_mask": self._masks.take(state["cell"], 0), "is_success": self._is_goal[state["cell"]]}

    def refusal(self, state: State, actions: Array, ignored: Array | None) -> tuple[int, str] | None:
        if self.illegal_moves != "error":
            return None
        allowed = self._legal.take(len(ACTIONS) * state["cell"] + actions)
        if ignored is not None:
            allowed |= ignored
        if allowed.all():
            return None
        row = int(allowed.argmin())
        cell, action = int(state["cell"][row]), int(actions[row])
        return row, (
            f"action {action} ({ACTION_NAMES[action]}) is illegal in {self._name(cell)}: "
            f"{self._name(self._tried[cell, action])} is a wall"
        )

    def check_state(self, state: State) -> None:
        standing = self._can_stand[state["cell"]]
        if not standing.all():
            raise ValueError(f"the robot cannot stand in {self._name(state['cell'][standing.argmin()])}")

    @functools.cached_property
    def transitions(self) -> Transitions:
        return {
            cell: {action: self._results(cell, action) for action in ACTIONS}
            for cell in range(len(self._reward))
        }

    def _results(self, cell: int, action: int) -> list[tuple[float, int, float, bool]]:
        if self._is_terminal[cell] or not self._can_stand[cell]:
            return [(1.0, cell, 0.0, True)]
        chances: dict[int, float] = {}
        for landing, chance in (
            self._outcomes[self._tried[cell, action]] if self._legal[cell, action] else [(_BACK, 1)]
        ):
            end = cell if landing == _BACK else landing
            chances[end] = chances.get(end, 0.0) + chance
        return [
            (chance, end, float(self._reward[end]), bool(self._is_terminal[end]))
            for end, chance in chances.items()
        ]

    def _name(self, cell: int) -> str:
        return name_of(divmod(int(cell), self._columns))
