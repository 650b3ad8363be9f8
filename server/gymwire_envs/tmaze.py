"""Bakker's T-maze: remember a cue along a corridor, then turn the way it pointed."""

from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete

from gymwire_envs import _canvas as paint
from gymwire_envs import _checks, _random
from gymwire_envs._dynamics import Array, Dynamics, Field, State
from gymwire_envs._single import RENDER_MODES, BatchedEnv

MAX_CORRIDOR_LENGTH = 1_000_000
UP, DOWN = 0, 1
_UNDECIDED = -1
_MAX_DRAWN_CELLS = 15

# Rows: the start with the cue up, the start with the cue down, the corridor, the junction.
_OBSERVATIONS = np.array([[1, 1, 0], [-1, 1, 0], [0, 1, 0], [0, 0, 1]], np.float32)


class TMazeDynamics(Dynamics):
    action_space = Discrete(2)

    def __init__(self, corridor_length: int) -> None:
        self.length = _checks.integer("corridor_length", corridor_length, 1, MAX_CORRIDOR_LENGTH)
        self.observation_space = Box(np.array([-1, 0, 0], np.float32), np.ones(3, np.float32))
        self.fields = {
            "correct_action": Field(np.int64, UP, DOWN),
            "position": Field(np.int64, 0, self.length),
            "turn": Field(np.int64, _UNDECIDED, DOWN, initial=_UNDECIDED),
        }

    def start(self, state: State) -> None:
        state["correct_action"][:] = _random.uniform(state) < 0.5
        state["position"].fill(0)
        state["turn"].fill(_UNDECIDED)

    def advance(self, state: State, actions: Array) -> tuple[Array, Array]:
        at_junction = state["position"] == self.length
        state["position"] += ~at_junction  # Every row that is still in the corridor moves on by one.
        rewards = np.zeros(len(actions))
        if np.count_nonzero(at_junction):
            rows = (at_junction & (state["turn"] == _UNDECIDED)).nonzero()[0]
            state["turn"][rows] = turns = actions[rows]
            rewards[rows] = np.where(turns == state["correct_action"][rows], 1.0, -1.0)
        return rewards, at_junction

    def observe(self, state: State) -> Array:
        position = state["position"]
        # The row of _OBSERVATIONS: at the start 0 or 1 by the cue, then 2, and at the junction 3.
        after_start = (position == self.length) + 2
        return _OBSERVATIONS.take(np.where(position, after_start, state["correct_action"]), 0)

    def check_state(self, state: State) -> None:
        if ((state["turn"] != _UNDECIDED) & (state["position"] != self.length)).any():
            raise ValueError("position must be the junction once a turn has been taken")


class TMaze(BatchedEnv[TMazeDynamics]):
    """A corridor with a cue at its start, which says which way to turn at its end.

    The observation is `[cue, corridor, junction]`. At the junction, action 0 turns up and action 1 turns
    down. In the corridor, both move the agent forward.

    Args:
        corridor_length: The number of moves before the turn, from 1 to 1,000,000.
        seed: Seeds the episodes until a reset gives another seed.
        render_mode: "ansi" for text, "rgb_array" for a picture, or None.

    Raises:
        ValueError: An argument is invalid. The message names it.
    """

    metadata: dict[str, Any] = {  # noqa: RUF012
        "render_modes": RENDER_MODES,
        "render_fps": 4,
        "play_keys": {"up": UP, "down": DOWN},
    }

    def __init__(
        self, corridor_length: int = 10, *, seed: int | None = None, render_mode: str | None = None
    ) -> None:
        super().__init__(TMazeDynamics(corridor_length), seed, render_mode)

    @property
    def corridor_length(self) -> int:
        """The number of moves before the turn."""
        return self._dynamics.length

    @property
    def cue(self) -> int:
        """This episode's cue: +1 for up, or -1 for down. It can be set."""
        return 1 if self.correct_action == UP else -1

    @cue.setter
    def cue(self, cue: int) -> None:
        self._write(correct_action=UP if _checks.one_of("cue", cue, [1, -1]) == 1 else DOWN)

    @property
    def correct_action(self) -> int:
        """The turn that pays +1 in this episode: 0 for up, or 1 for down."""
        return self._read("correct_action")

    @property
    def position(self) -> int:
        """The agent's cell, from 0 at the start to `corridor_length` at the junction. It can be set."""
        return self._read("position")

    @position.setter
    def position(self, position: int) -> None:
        self._write(position=position)

    @property
    def at_junction(self) -> bool:
        """Whether the agent has reached the end of the corridor."""
        return self.position == self.corridor_length

    # Neither rendering shows the cue after the start, so playing from the screen takes memory too.

    def _text(self) -> str:
        turn = self._read("turn")
        cells = ""
        for cell in self._drawn_cells():
            if cell is None:
                cells += " ~ "
            elif cell == self.position and turn == _UNDECIDED:
                cells += "[@]"
            else:
                cells += "[ ]"
        up, down = (" " * (len(cells) - 3) + ("[@]" if turn == arm else "[ ]") for arm in (UP, DOWN))
        return (
            f"{up}\n{cells}\n{down}\nposition {self.position} of {self.corridor_length}, {self._caption()}\n"
        )

    def _picture(self) -> Array:
        cells, turn, side = self._drawn_cells(), self._read("turn"), 60
        canvas = paint.Canvas(max(len(cells) * side + 150, 480), 290)
        canvas.heading("T-maze", self._caption())
        left, middle = (canvas.width - len(cells) * side) / 2 + side / 2 - 20, 170
        for index, cell in enumerate(cells):
            x = left + index * side
            if cell is None:
                canvas.text((x, middle), "...", 24, paint.GREY)
                continue
            fill = paint.PALE_BLUE if cell == 0 else paint.FLOOR
            canvas.box((x, middle), side - 4, side - 4, fill, paint.RULE, radius=6)
            if cell < self.corridor_length:
                canvas.text((x, middle + 44), str(cell), 15, paint.GREY)
            if cell == self.position and turn == _UNDECIDED:
                canvas.agent((x, middle), 15)
        x = left + (len(cells) - 1) * side
        canvas.text((x + 38, middle), "junction", 15, paint.GREY, align="l")
        for arm, name, y in ((UP, "up", middle - side), (DOWN, "down", middle + side)):
            if turn == _UNDECIDED:
                fill, label = paint.PALE_AMBER, "?"
            elif arm == self.correct_action:
                fill, label = paint.PALE_GREEN, "+1"
            else:
                fill, label = paint.PALE_RED, "-1"
            canvas.box((x, y), side - 4, side - 4, fill, paint.RULE, radius=6)
            canvas.text((x + 38, y), name, 15, paint.GREY, align="l")
            if arm == turn:
                canvas.agent((x, y), 18)
            canvas.text((x, y), label, 20, paint.WHITE if arm == turn else paint.SLATE)
        if self.position == 0:
            y = middle - side
            canvas.arrow((left, y + 19 * self.cue), (left, y - 19 * self.cue), paint.AMBER, 5)
            canvas.text((left + 20, y), "cue", 16, paint.SLATE, align="l")
        return canvas.pixels()

    def _caption(self) -> str:
        turn = self._read("turn")
        if turn != _UNDECIDED:
            return "the correct turn: +1" if turn == self.correct_action else "the wrong turn: -1"
        if self.position == 0:
            return f"the cue is {'up' if self.correct_action == UP else 'down'}"
        return "turn up or down" if self.at_junction else "the cue is hidden"

    def _drawn_cells(self) -> list[int | None]:
        """The positions to draw. A long corridor keeps its ends and the agent's part, with None for gaps."""
        length = self.corridor_length
        if length < _MAX_DRAWN_CELLS:
            return list(range(length + 1))
        inner = _MAX_DRAWN_CELLS - 2
        first = min(max(self.position - inner // 2, 1), length - inner)
        cells: list[int | None] = [0, *range(first, first + inner), length]
        if first > 1:
            cells[1] = None
        if first + inner < length:
            cells[-2] = None
        return cells
