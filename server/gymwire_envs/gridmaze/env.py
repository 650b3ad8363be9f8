"""The GridMaze environment."""

from typing import Any

from gymwire_envs import _checks
from gymwire_envs._dynamics import Array, Transitions
from gymwire_envs._single import RENDER_MODES, BatchedEnv
from gymwire_envs.gridmaze import picture, text
from gymwire_envs.gridmaze.cells import Position
from gymwire_envs.gridmaze.dynamics import GridMazeDynamics
from gymwire_envs.gridmaze.grid import ACTION_NAMES, ACTIONS
from gymwire_envs.gridmaze.maze import Maze, as_maze
from gymwire_envs.gridmaze.overlay import Overlay


class GridMaze(BatchedEnv[GridMazeDynamics]):
    """A robot in a maze of cells, each of which pays its own reward.

    The observation is `row * columns + column`. The actions are 0 left, 1 up, 2 down and 3 right.

    Args:
        maze: A `Maze`, its text or JSON form, or its plain data. It is never a path. By default,
            `Maze.default()`.
        illegal_moves: What a move into a wall does. "stay" leaves the robot in place, and "error" raises
            ValueError.
        tables: Tables for every rendering to show, as a dict of the arguments of `Maze.format`.
        seed: Seeds the episodes until a reset gives another seed.
        render_mode: "ansi" for text, "rgb_array" for a picture, or None.

    Raises:
        ValueError: An argument is invalid. The message names it.
    """

    metadata: dict[str, Any] = {  # noqa: RUF012
        "render_modes": RENDER_MODES,
        "render_fps": 4,
        "play_keys": dict(zip(ACTION_NAMES, ACTIONS, strict=True)),
    }

    def __init__(
        self,
        maze: Maze | str | dict[str, Any] | list[str] | None = None,
        *,
        illegal_moves: str = "stay",
        tables: dict[str, Any] | None = None,
        seed: int | None = None,
        render_mode: str | None = None,
    ) -> None:
        self._maze = as_maze(maze)
        if tables is None:
            tables = {}
        _checks.record("tables", tables, required=[], optional=["values", "q_values", "policy"])
        self._overlay = Overlay(self._maze, **tables)
        super().__init__(GridMazeDynamics(self._maze, illegal_moves), seed, render_mode)

    @property
    def maze(self) -> dict[str, Any]:
        """The maze as plain data, which `Maze.from_data` reads."""
        return self._maze.to_data()

    @property
    def rows(self) -> int:
        """The number of rows in the maze."""
        return self._maze.rows

    @property
    def columns(self) -> int:
        """The number of columns in the maze."""
        return self._maze.columns

    @property
    def illegal_moves(self) -> str:
        """What a move into a wall does: "stay" or "error"."""
        return self._dynamics.illegal_moves

    @property
    def position(self) -> Position:
        """The robot's `(row, column)`. It can be set to any cell that the robot can stand in."""
        return divmod(self._read("cell"), self.columns)

    @position.setter
    def position(self, position: Position) -> None:
        self._write(cell=self._maze.observation(position))

    @property
    def state(self) -> int:
        """The number of the robot's cell, which indexes `P`. In this environment it equals the observation."""
        return self._read("cell")

    @state.setter
    def state(self, state: int) -> None:
        self._write(cell=_checks.integer("state", state, 0, self.rows * self.columns - 1))

    @property
    def P(self) -> Transitions:
        """The transition table. `P[state][action]` lists `(probability, next state, reward, terminated)`."""
        return self._dynamics.transitions

    def render(self, values: Any = None, q_values: Any = None, policy: Any = None) -> Any:
        """Draws the maze and the robot. Tables, as `Maze.format` takes them, are shown for this call only.

        Args:
            values: A number for each state.
            q_values: Four numbers for each state, or a dict by action.
            policy: For each state an action, a list of tied actions, or the probabilities of the actions.

        Returns:
            Text if `render_mode` is "ansi", and a uint8 array of shape (height, width, 3) if it is
            "rgb_array". With no render mode it warns, and returns None.

        Raises:
            ValueError: A table has the wrong size, or an entry is invalid.
        """
        overlay = Overlay(self._maze, values, q_values, policy)
        if overlay.is_empty or self.render_mode is None:
            return super().render()
        if self.render_mode == "ansi":
            return text.describe(self._maze, overlay, self.position)
        return picture.draw(self._maze, overlay, self.position)

    def _text(self) -> str:
        if self._overlay.is_empty:
            return text.screen(self._maze, self.position)
        return text.describe(self._maze, self._overlay, self.position)

    def _picture(self) -> Array:
        return picture.draw(self._maze, self._overlay, self.position)
