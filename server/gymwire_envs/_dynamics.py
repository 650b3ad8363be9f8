"""What an environment must define to be run in batches."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt
from gymnasium import Space

from gymwire_envs import _checks

Array: TypeAlias = npt.NDArray[Any]
State: TypeAlias = dict[str, Array]
"""One array for each field, with one row for each slot."""


@dataclass(frozen=True)
class Field:
    """One entry of a slot's state. The bounds are inclusive, and broadcast against `shape`."""

    dtype: type[np.generic]
    low: int | Array = 0
    high: int | Array = 1
    initial: int = 0
    shape: tuple[int, ...] = ()

    def allocate(self, rows: int) -> Array:
        return np.full((rows, *self.shape), self.initial, self.dtype)

    def check(self, name: str, values: Any, rows: int) -> None:
        shape = (rows, *self.shape)
        if not isinstance(values, np.ndarray) or values.dtype != self.dtype or values.shape != shape:
            is_array = isinstance(values, np.ndarray)
            got = f"{values.dtype} {values.shape}" if is_array else _checks.shown(values)
            raise ValueError(f"{name} must be an array of {np.dtype(self.dtype)} {shape}, got {got}")
        # A bool array built from raw bytes can hold values that are neither True nor False.
        numbers = values.view(np.uint8) if self.dtype is np.bool_ else values
        inside = (numbers >= self.low) & (numbers <= self.high)
        if not inside.all():
            raise ValueError(f"{name} must be from {self.low} to {self.high}, got {numbers[~inside][0]}")

    def one_row(self, name: str, value: Any) -> Array:
        """Convert a plain value to an array of one row. The result must still pass `check`."""
        if self.shape:
            return np.asarray(value)[None]
        if self.dtype is np.bool_:
            return np.array([_checks.flag(name, value)])
        return np.array([_checks.integer(name, value, int(self.low), int(self.high))], self.dtype)


class Dynamics(ABC):
    """The rules of an environment, applied to every row of a `State`.

    An instance holds only arguments and tables, so batches and views can share it. Methods change the state's
    arrays in place, and return arrays that share no memory with them.
    """

    fields: dict[str, Field]
    observation_space: Space[Any]
    num_actions: int

    @abstractmethod
    def start(self, state: State) -> None:
        """Begin an episode."""

    @abstractmethod
    def advance(self, state: State, actions: Array) -> tuple[Array, Array]:
        """Take one step, and return rewards and terminations. Must be harmless on rows that have ended."""

    @abstractmethod
    def observe(self, state: State) -> Array:
        """The current observations."""

    def infos(self, state: State) -> dict[str, Array]:
        return {}

    def read_options(self, options: dict[str, Any]) -> dict[str, int]:
        """Check the options of a reset, and return the fields that they override after `start`."""
        return {}

    def refusal(self, state: State, actions: Array, ignored: Array | None) -> tuple[int, str] | None:
        """Return the first row whose action is in the action space but illegal now, with the reason; or None.

        Rows that are True in `ignored` are about to be reset, so their actions do not matter.
        """
        return None

    def check_state(self, state: State) -> None:  # noqa: B027
        """Raise ValueError for a state that is impossible even though each field is within its bounds."""


def take_rows(state: State, rows: Array) -> State:
    return {name: values.take(rows, 0) for name, values in state.items()}


def put_rows(state: State, rows: Array | slice, source: State) -> None:
    for name, values in source.items():
        state[name][rows] = values
