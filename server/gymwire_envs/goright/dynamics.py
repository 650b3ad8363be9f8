"""A GoRight corridor as look-up tables over its numbered states."""

import functools

import numpy as np
from gymnasium.spaces import Box, Discrete

from gymwire_envs import _checks, _random
from gymwire_envs._dynamics import Array, Dynamics, Field, State, Transitions
from gymwire_envs.goright.rules import LEFT, RIGHT, STATUSES, Corridor

# An episode starts with any pair of statuses. Those situations are numbered first.
STARTS = len(STATUSES) ** 2
_STATUS_ENTRY = 1
_POSITION_NOISE, _STATUS_NOISE, _LIGHT_NOISE = 0.25, 1.25, 0.25


class Tables:
    """`successors` and `rewards` are indexed by `2 * situation + action`."""

    def __init__(self, corridor: Corridor) -> None:
        self.situations = corridor.situations()
        self.numbers = {situation: number for number, situation in enumerate(self.situations)}
        outcomes = [corridor.follow(now, action) for now in self.situations for action in (LEFT, RIGHT)]
        self.successors = np.array([self.numbers[after] for after, _ in outcomes], np.int64)
        self.rewards = np.array([reward for _, reward in outcomes])
        self.readings = np.array(
            [
                [now.position, now.status, *corridor.lamps(now.lights), now.previous_status]
                for now in self.situations
            ],
            np.float32,
        )


_tables = functools.lru_cache(maxsize=8)(Tables)


class GoRightDynamics(Dynamics):
    action_space = Discrete(2)

    def __init__(self, corridor: Corridor, noise: bool, show_previous_status: bool) -> None:
        self.corridor = corridor
        self.noise = _checks.flag("noise", noise)
        self.show_previous_status = _checks.flag("show_previous_status", show_previous_status)
        self.tables = _tables(corridor)

        # Which random draw offsets each entry of the observation. The previous status shares the status's.
        self._draw_of_entry = list(range(2 + corridor.num_lights))
        if show_previous_status:
            self._draw_of_entry.append(_STATUS_ENTRY)
        spreads = [_POSITION_NOISE, _STATUS_NOISE] + [_LIGHT_NOISE] * corridor.num_lights
        self._spread = np.array(spreads, np.float32)[self._draw_of_entry]
        if not self.noise:
            self._spread.fill(0)
        self._readings = np.ascontiguousarray(self.tables.readings[:, : len(self._spread)])
        self.observation_space = Box(
            self._readings.min(0) - self._spread, self._readings.max(0) + self._spread
        )
        self.fields = {"situation": Field(np.int64, 0, len(self._readings) - 1)}
        if self.noise:
            self.fields["offsets"] = Field(np.float32, -self._spread, self._spread, shape=self._spread.shape)

    def start(self, state: State) -> None:
        # Offsets are drawn even when unused, so a seed gives the same statuses with and without noise.
        draws = _random.uniforms(state, 3 + self.corridor.num_lights)
        state["situation"][:] = draws[:, -1] * STARTS
        if self.noise:
            state["offsets"][:] = (2 * draws[:, self._draw_of_entry] - 1) * self._spread

    def advance(self, state: State, actions: Array) -> tuple[Array, Array]:
        moves = 2 * state["situation"] + actions
        state["situation"][:] = self.tables.successors[moves]
        return self.tables.rewards[moves], np.zeros(len(actions), np.bool_)

    def observe(self, state: State) -> Array:
        observations: Array = self._readings.take(state["situation"], 0)
        if self.noise:
            observations += state["offsets"]
        return observations

    @functools.cached_property
    def transitions(self) -> Transitions:
        """Each list has one entry, because a step draws nothing at random."""
        successors = self.tables.successors.reshape(-1, 2).tolist()
        rewards = self.tables.rewards.reshape(-1, 2).tolist()
        return {
            state: {
                action: [(1.0, successors[state][action], rewards[state][action], False)]
                for action in (LEFT, RIGHT)
            }
            for state in range(len(successors))
        }
