"""A maze as look-up tables over its cells."""

import functools

import numpy as np
from gymnasium.spaces import Discrete

from gymwire_envs import _checks, _random
from gymwire_envs._dynamics import Array, Dynamics, Field, State, Transitions
from gymwire_envs.gridmaze.cells import Cell, Position
from gymwire_envs.gridmaze.grid import ACTION_NAMES, ACTIONS, STEPS, Grid, name_of

# In place of a cell's number: the robot stays where it was, or its landing must be drawn at random.
_BACK, _BY_CHANCE = -1, -2
# Probabilities are stored as integers, in units of 1 / _TICKS.
_TICKS = 2**44


class GridMazeDynamics(Dynamics):
    action_space = Discrete(len(ACTIONS))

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
        # `_tried[cell, action]` is the neighbour that the action tries to enter.
        self._tried = np.stack([np.roll(board, (-down, -right), (0, 1)).ravel() for down, right in STEPS], 1)
        self._legal = np.array([cell.is_open for cell in cells])[self._tried]
        self._masks = self._legal.astype(np.int8)

        self._outcomes = [_outcomes_of(cell, position, grid.columns) for position, cell in grid.items()]
        self._thresholds = _thresholds_of(self._outcomes)
        self._landings = np.array([landing for outcomes in self._outcomes for landing, _ in outcomes])

        # `_ends[4 * cell + action]` is where the move ends, or _BY_CHANCE.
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
            draws = (_random.uniform(state, rows) * _TICKS).astype(np.int64)
            ticks = self._tried.take(moves[rows]) * _TICKS + draws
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
        is_legal = self._legal[cell, action]
        outcomes = self._outcomes[self._tried[cell, action]] if is_legal else [(_BACK, 1.0)]
        chances: dict[int, float] = {}
        for landing, chance in outcomes:
            end = cell if landing == _BACK else landing
            chances[end] = chances.get(end, 0.0) + chance
        return [
            (chance, end, float(self._reward[end]), bool(self._is_terminal[end]))
            for end, chance in chances.items()
        ]

    def _name(self, cell: int) -> str:
        return name_of(divmod(int(cell), self._columns))


def _outcomes_of(cell: Cell, position: Position, columns: int) -> list[tuple[int, float]]:
    """Where trying to enter `cell` can end, as a cell's number or _BACK, each with its probability."""
    outcomes = []
    for jump, chance in cell.outcomes:
        end = jump.landing(position)
        landing = _BACK if end is None else end[0] * columns + end[1]
        outcomes.append((landing, chance))
    return outcomes


def _thresholds_of(outcomes_by_cell: list[list[tuple[int, float]]]) -> Array:
    """The cumulative probabilities of all cells' outcomes, in one sorted array.

    Cell n has the range from `n * _TICKS` to `(n + 1) * _TICKS`, so one search resolves every jump of a step.
    """
    thresholds = []
    for cell, outcomes in enumerate(outcomes_by_cell):
        total = 0.0
        for _, chance in outcomes[:-1]:
            total += chance
            thresholds.append(cell * _TICKS + min(round(total * _TICKS), _TICKS))
        # The last outcome takes the rest of the range, whatever the rounding.
        thresholds.append((cell + 1) * _TICKS)
    return np.array(thresholds, np.int64)
