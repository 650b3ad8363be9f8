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
    """One entry of the state that `Dynamics` keep for each slot.

    Attributes:
        dtype: The NumPy type of its values, such as `np.float32`.
        low: The smallest value that a saved state may hold, or None for no bound. It broadcasts against
            `shape`.
        high: The largest such value, or None.
        initial: Its value before the first reset.
        shape: The shape of one slot's value.
    """

    dtype: type[np.generic]
    low: float | Array | None = None
    high: float | Array | None = None
    initial: float = 0
    shape: tuple[int, ...] = ()

    def allocate(self, rows: int) -> Array:
        """Makes this field's array.

        Args:
            rows: The number of slots.

        Returns:
            An array with one row for each slot, filled with `initial`.
        """
        return np.full((rows, *self.shape), self.initial, self.dtype)

    def check(self, name: str, values: Any, rows: int) -> None:
        """Checks that an array could be this field's.

        Args:
            name: What an error calls the field.
            values: The array.
            rows: The number of slots that it should have.

        Raises:
            ValueError: It has the wrong dtype or shape, or a value is out of bounds.
        """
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
        """Converts one slot's value to an array. The result must still pass `check`.

        Args:
            name: What an error calls the field.
            value: A number, or anything array-like if the field has a shape.

        Returns:
            An array of one row.

        Raises:
            ValueError: A single value has the wrong type, or is an integer that is out of bounds.
        """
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
    """The rules of an environment, applied to many slots at once. Subclass it for `register_batched`.

    An instance holds only arguments and tables, so batches and views can share it. Methods change the state's
    arrays in place. Those of the built-ins also return arrays that share no memory with the state.

    Attributes:
        fields: A `Field` for each thing that a slot remembers, by name.
        observation_space: The space of one slot's observations.
        action_space: The space of one slot's actions.
        rows_per_call: If set, every call gets exactly this many rows, some of them padding. Compiled code,
            such as JAX's, is then compiled once, and gives a row the same result in a batch of any size.
    """

    fields: dict[str, Field]
    observation_space: Space[Any]
    action_space: Space[Any]
    rows_per_call: int | None = None

    @staticmethod
    def uniform(state: State, count: int = 1) -> Array:
        """Draws random numbers, for each row from that slot's own generator.

        Args:
            state: The state that `start` or `advance` was given. It holds the generators, which move on.
            count: How many numbers to draw for each row.

        Returns:
            An array of shape (rows, count), with values from 0 up to but not including 1.
        """
        # Imported here, since that module is built on this one.
        from gymwire_envs import _random

        return _random.uniforms(state, count)

    @abstractmethod
    def start(self, state: State) -> None:
        """Begins an episode in every row.

        Args:
            state: The slots to reset. Change it in place.
        """

    @abstractmethod
    def advance(self, state: State, actions: Array) -> tuple[Array, Array]:
        """Takes one step in every row. Some rows may have ended already, and it must not fail on those.

        Args:
            state: The slots to step. Change it in place.
            actions: One action for each row.

        Returns:
            Two arrays with an entry for each row: the reward, and whether the episode terminated.
        """

    @abstractmethod
    def observe(self, state: State) -> Array:
        """Computes the current observations.

        Args:
            state: The slots to observe. Do not change it.

        Returns:
            One observation for each row.
        """

    def infos(self, state: State) -> dict[str, Array]:
        """Computes the infos that go with the current observations. By default there are none.

        Args:
            state: The slots to describe. Do not change it.

        Returns:
            For each key of the info, an array with an entry for each row.
        """
        return {}

    def read_options(self, options: dict[str, Any]) -> dict[str, Any]:
        """Reads the options of a reset. By default they are all ignored.

        Args:
            options: What was passed to `reset`, or an empty dict.

        Returns:
            Values by field name, which replace those that `start` has set.

        Raises:
            ValueError: Raise it for an invalid option. The reset is then refused.
        """
        return {}

    def refusal(self, state: State, actions: Array, ignored: Array | None) -> tuple[int, str] | None:
        """Looks for an action that is in the action space, but is illegal in the current state.

        Args:
            state: The slots that are about to step. Do not change it.
            actions: One action for each row.
            ignored: A mask of the rows that are about to be reset, so that their actions do not matter; or
                None.

        Returns:
            The first row that has an illegal action, and the reason. None if all are legal, which is the
            default.
        """
        return None

    def check_state(self, state: State) -> None:  # noqa: B027
        """Checks a state that is being restored, once each field has been found to be within its bounds.

        Args:
            state: The saved slots.

        Raises:
            ValueError: Raise it if the fields together make an impossible state. The restore is then refused.
        """


def take_rows(state: State, rows: Array) -> State:
    return {name: values.take(rows, 0) for name, values in state.items()}


def put_rows(state: State, rows: Array | slice, source: State) -> None:
    for name, values in source.items():
        state[name][rows] = values
