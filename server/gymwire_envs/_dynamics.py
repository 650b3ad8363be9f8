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
Transitions: TypeAlias = dict[int, dict[int, list[tuple[float, int, float, bool]]]]
"""FrozenLake's form: `P[state][action]` lists `(probability, next state, reward, terminated)`."""


@dataclass(frozen=True)
class Field:
    """One entry of a slot's state. A snapshot must keep to any bounds, which broadcast against `shape`."""

    dtype: type[np.generic]
    low: float | Array | None = None
    high: float | Array | None = None
    initial: float = 0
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
        low, high = self._bounds()
        if low is None and high is None:
            return
        inside = (True if low is None else numbers >= low) & (True if high is None else numbers <= high)
        if not np.all(inside):
            raise ValueError(f"{name} must be from {low} to {high}, got {numbers[np.logical_not(inside)][0]}")

    def _bounds(self) -> tuple[Any, Any]:
        if self.dtype is np.bool_:
            return 0, 1
        if np.dtype(self.dtype).kind not in "iu":
            return self.low, self.high
        limits = np.iinfo(self.dtype)  # type: ignore[type-var]
        return limits.min if self.low is None else self.low, limits.max if self.high is None else self.high

    def one_row(self, name: str, value: Any) -> Array:
        """Convert a plain value to an array of one row. The result must still pass `check`."""
        if self.shape:
            return np.asarray(value)[None]
        if self.dtype is np.bool_:
            return np.array([_checks.flag(name, value)])
        if np.dtype(self.dtype).kind == "f":
            if not isinstance(value, int | float | np.number):
                raise ValueError(f"{name} must be a number, got {_checks.shown(value)}")
            return np.array([value], self.dtype)
        return np.array([_checks.integer(name, value, *map(int, self._bounds()))], self.dtype)


class Dynamics(ABC):
    """The rules of an environment, applied to every row of a `State`.

    An instance holds only arguments and tables, so batches and views can share it. Methods change the state's
    arrays in place. Those of the built-ins also return arrays that share no memory with the state.

    Attributes:
        fields: All that a slot remembers.
        rows_per_call: If set, every call gets just so many rows, some of them padding. Compiled code, such
            as JAX's, is then compiled once, and gives a row the same result in a batch of any size.
    """

    fields: dict[str, Field]
    observation_space: Space[Any]
    action_space: Space[Any]
    rows_per_call: int | None = None

    @staticmethod
    def uniform(state: State, count: int = 1) -> Array:
        """Draw `count` numbers in [0, 1) for each row, from that slot's own generator."""
        # Imported here, since that module is built on this one.
        from gymwire_envs import _random

        return _random.uniforms(state, count)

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

    def read_options(self, options: dict[str, Any]) -> dict[str, Any]:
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
