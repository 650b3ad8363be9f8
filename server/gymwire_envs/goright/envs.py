"""GoRight and Double GoRight."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gymwire_envs import _checks
from gymwire_envs._dynamics import Array, Transitions
from gymwire_envs._single import RENDER_MODES, BatchedEnv
from gymwire_envs.goright import rendering
from gymwire_envs.goright.dynamics import STARTS, GoRightDynamics
from gymwire_envs.goright.rules import DOUBLE_RULES, LEFT, RIGHT, STATUSES, Situation, single_prize

MAX_LIGHTS = 256


class _CorridorEnv(BatchedEnv[GoRightDynamics]):
    """The attributes give the exact state, free of the observation's offsets."""

    metadata: dict[str, Any] = {  # noqa: RUF012
        "render_modes": RENDER_MODES,
        "render_fps": 4,
        "play_keys": {"left": LEFT, "right": RIGHT},
        "play_attributes": ["position", "status", "previous_status", "lights"],
    }
    _title: str

    @property
    def num_lights(self) -> int:
        """The number of prize lights."""
        return self._dynamics.corridor.num_lights

    @property
    def noise(self) -> bool:
        """Whether observations have random offsets."""
        return self._dynamics.noise

    @property
    def show_previous_status(self) -> bool:
        """Whether observations and renderings include the previous status."""
        return self._dynamics.show_previous_status

    @property
    def position(self) -> int:
        """The agent's exact position. Setting it turns the lights off."""
        return self._situation.position

    @position.setter
    def position(self, position: int) -> None:
        corridor = self._dynamics.corridor
        self._change(position=_checks.integer("position", position, corridor.first, corridor.last), lights=0)

    @property
    def status(self) -> int:
        """The exact status: 0, 5 or 10. It can be set."""
        return self._situation.status

    @status.setter
    def status(self, status: int) -> None:
        self._change(status=_checks.one_of("status", status, STATUSES))

    @property
    def previous_status(self) -> int:
        """The status one step ago: 0, 5 or 10. It can be set."""
        return self._situation.previous_status

    @previous_status.setter
    def previous_status(self, status: int) -> None:
        self._change(previous_status=_checks.one_of("previous_status", status, STATUSES))

    @property
    def lights(self) -> list[int]:
        """A 0 or a 1 for each light. At a prize it can be set to all off, all on, or one light on."""
        return self._dynamics.corridor.lamps(self._situation.lights)

    @lights.setter
    def lights(self, lights: Sequence[int]) -> None:
        lamps = np.asarray(lights)
        if lamps.shape != (self.num_lights,) or not np.isin(lamps, (0, 1)).all():
            raise ValueError(f"lights must be {self.num_lights} zeros and ones, got {_checks.shown(lights)}")
        bits = sum(1 << index for index, lamp in enumerate(lamps) if lamp)
        if self._situation._replace(lights=bits) not in self._dynamics.tables.numbers:
            raise ValueError(f"lights cannot be {_checks.shown(lights)} at position {self.position}")
        self._change(lights=bits)

    @property
    def state(self) -> int:
        """The number of the exact state, which indexes `P` and `states`. It can be set.

        It holds all that the next steps depend on, except the observation's noise and the step count.
        """
        return self._read("situation")

    @state.setter
    def state(self, state: int) -> None:
        self._write(situation=_checks.integer("state", state, 0, len(self._dynamics.tables.situations) - 1))

    @property
    def states(self) -> list[dict[str, Any]]:
        """What each state's number means: a dict of `position`, `status`, `previous_status` and `lights`.

        Under Double GoRight's "described" rules it also has `next_light`: the index of the light that
        turns on when the agent next arrives at a prize without winning it.
        """
        corridor, states = self._dynamics.corridor, []
        for situation in self._dynamics.tables.situations:
            state = {
                "position": situation.position,
                "status": situation.status,
                "previous_status": situation.previous_status,
                "lights": corridor.lamps(situation.lights),
            }
            if corridor.hints:
                state["next_light"] = situation.next_hint
            states.append(state)
        return states

    @property
    def initial_state_distrib(self) -> Array:
        """For each state, the probability that a reset starts in it. The name is FrozenLake's."""
        probabilities = np.zeros(len(self._dynamics.tables.situations))
        probabilities[:STARTS] = 1 / STARTS
        return probabilities

    @property
    def P(self) -> Transitions:
        """The transition table. `P[state][action]` lists `(probability, next state, reward, terminated)`."""
        return self._dynamics.transitions

    @property
    def _situation(self) -> Situation:
        return self._dynamics.tables.situations[self.state]

    def _change(self, **changes: int) -> None:
        self._write(situation=self._dynamics.tables.numbers[self._situation._replace(**changes)])

    def _text(self) -> str:
        return rendering.text(self._dynamics.corridor, self._situation, self.show_previous_status)

    def _picture(self) -> Array:
        return rendering.picture(
            self._title, self._dynamics.corridor, self._situation, self.show_previous_status
        )


class GoRight(_CorridorEnv):
    """A corridor in which moving right costs 1, until the agent lights the prize of 3 at its end.

    The observation is `[position, status, lights...]`. Action 0 moves left, and action 1 moves right.

    Args:
        num_lights: The number of prize lights, from 1 to 256.
        noise: Whether to add small offsets to the observation. They are drawn once for each episode.
        show_previous_status: Whether the observation ends with the previous status, and renderings show it.
        seed: Seeds the episodes until a reset gives another seed.
        render_mode: "ansi" for text, "rgb_array" for a picture, or None.

    Raises:
        ValueError: An argument is invalid. The message names it.
    """

    _title = "GoRight"

    def __init__(
        self,
        num_lights: int = 2,
        *,
        noise: bool = True,
        show_previous_status: bool = False,
        seed: int | None = None,
        render_mode: str | None = None,
    ) -> None:
        corridor = single_prize(_checks.integer("num_lights", num_lights, 1, MAX_LIGHTS))
        super().__init__(GoRightDynamics(corridor, noise, show_previous_status), seed, render_mode)


class DoubleGoRight(_CorridorEnv):
    """GoRight with two lights, a prize of 3 at position 10, and a prize of 6 at position 20.

    Args:
        rules: "described" follows the game's published description, and "reference" follows its author's
            code.
        noise: Whether to add small offsets to the observation. They are drawn once for each episode.
        show_previous_status: Whether the observation ends with the previous status, and renderings show it.
        seed: Seeds the episodes until a reset gives another seed.
        render_mode: "ansi" for text, "rgb_array" for a picture, or None.

    Raises:
        ValueError: An argument is invalid. The message names it.
    """

    _title = "Double GoRight"

    def __init__(
        self,
        rules: str = "described",
        *,
        noise: bool = True,
        show_previous_status: bool = False,
        seed: int | None = None,
        render_mode: str | None = None,
    ) -> None:
        self._rules: str = _checks.one_of("rules", rules, DOUBLE_RULES)
        super().__init__(GoRightDynamics(DOUBLE_RULES[rules], noise, show_previous_status), seed, render_mode)

    @property
    def rules(self) -> str:
        """The rules in use: "described" or "reference"."""
        return self._rules
