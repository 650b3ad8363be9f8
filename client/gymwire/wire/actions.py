"""Checks and splits actions. Nothing is cast or clipped: an action arrives as it was given."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from gymwire.errors import InvalidRequest
from gymwire.wire.json_space import Json
from gymwire.wire.plain_data import is_record, record_data
from gymwire.wire.spaces import ARRAY_SPACES, AnySpace
from gymwire.wire.tensors import Array
from gymwire.wire.values import foreign_array

# Given a row of a batch, returns what an error message should call its action.
Namer = Callable[[int], str]
_PLAIN_SCALARS = frozenset({str, int, float, bool, type(None)})


def check_action(space: AnySpace, action: Any, name: str) -> None:
    """Raises `InvalidRequest` unless `action` has the structure, discrete ranges and schemas of `space`.

    The bounds of a `Box` are not checked. `name` is what the error calls the action.
    """
    # A fast path for the most common action, which needs no array.
    is_integer = type(space) is spaces.Discrete and type(action) in (int, np.int64)
    if is_integer and 0 <= int(action) - int(space.start) < int(space.n):  # type: ignore[attr-defined]
        return
    if isinstance(space, Json):
        space.check(action, name)
    elif isinstance(space, ARRAY_SPACES):
        _check_rows(space, _as_array(action, name)[None], lambda _: name)
    elif isinstance(space, spaces.Dict | spaces.Tuple):
        for key, part in _parts(space, action, name):
            check_action(part, action[key], f"{name}[{key!r}]")
    elif isinstance(space, spaces.Text) and not isinstance(action, str):
        raise InvalidRequest(f"{name} must be text, but is a {type(action).__name__}")
    elif isinstance(space, spaces.Sequence) and _holds_json(space):
        _check_sequence(space, action, name)
    elif isinstance(space, spaces.OneOf) and _holds_json(space):
        _check_choice(space, action, name)


def check_batch(space: AnySpace, batch: Any, count: int, namer: Namer, values: bool = True) -> None:
    """Raises `InvalidRequest` unless `batch` holds `count` valid actions.

    Args:
        space: The space of one action.
        batch: The actions, batched as for a Gymnasium vector environment.
        count: How many actions there must be.
        namer: Names a row's action in the error.
        values: If False, only the structure and length of the batch are checked.
    """
    if isinstance(space, ARRAY_SPACES) and type(batch) is np.ndarray and batch.dtype.kind != "O":
        _check_length(batch, count)
        if values:
            _check_rows(space, batch, namer)
    elif isinstance(space, Json):
        _check_length(batch, count)
        if values:
            for row, action in enumerate(batch):
                # Naming an action takes longer than checking free text, so only a faulty one is named.
                if not space.contains(action):
                    space.check(action, namer(row))
    elif isinstance(space, spaces.Dict | spaces.Tuple):
        for key, part in _parts(space, batch, "the batch of actions"):
            check_batch(part, batch[key], count, lambda row: f"{namer(row)}[{key!r}]", values)  # noqa: B023
    else:
        _check_length(batch, count)
        if values:
            for row in range(count):
                check_action(space, batch[row], namer(row))


def take_rows(space: AnySpace, batch: Any, rows: slice | Sequence[int] | Array) -> Any:
    """Returns a batch of the given rows. `batch` must have passed `check_batch`."""
    if isinstance(space, spaces.Dict):
        return {key: take_rows(part, batch[key], rows) for key, part in space.spaces.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(take_rows(part, batch[index], rows) for index, part in enumerate(space.spaces))
    if isinstance(rows, slice) or isinstance(batch, np.ndarray):
        return batch[rows]
    return [batch[row] for row in rows]


def split_batch(space: AnySpace, batch: Any, count: int) -> list[Any]:
    """Splits a batch that passed `check_batch` into single actions, as `SyncVectorEnv` does."""
    if isinstance(space, spaces.Dict):
        keys = _batched_key_order(space)
        columns = [split_batch(space[key], batch[key], count) for key in keys]
        return [{key: column[row] for key, column in zip(keys, columns, strict=True)} for row in range(count)]
    if isinstance(space, spaces.Tuple):
        columns = [split_batch(part, batch[index], count) for index, part in enumerate(space.spaces)]
        return [tuple(column[row] for column in columns) for row in range(count)]
    return list(batch)


def to_numpy(batch: Any) -> Any:
    """Replaces Torch and JAX arrays, at any depth, with NumPy ones, and records with their data."""
    if type(batch) in _PLAIN_SCALARS or isinstance(batch, (np.ndarray, str)):
        return batch
    if isinstance(batch, dict):
        return {key: part if type(part) in _PLAIN_SCALARS else to_numpy(part) for key, part in batch.items()}
    if type(batch) in (list, tuple):
        return type(batch)(map(to_numpy, batch))
    if is_record(batch):
        return to_numpy(record_data(batch))
    array = foreign_array(batch)
    return batch if array is None else array


def _batched_key_order(space: spaces.Dict) -> list[Any]:
    """The order of the keys after Gymnasium has batched the space: sorted, where they can be."""
    try:
        return sorted(space.spaces) if getattr(space, "sort_keys", True) else list(space.spaces)
    except TypeError:
        return list(space.spaces)


def _parts(space: Any, action: Any, name: str) -> list[tuple[Any, AnySpace]]:
    if isinstance(space, spaces.Dict):
        if not isinstance(action, dict) or action.keys() != space.spaces.keys():
            wanted = f"{name} must be a dict with the keys {list(space.spaces)}"
            if isinstance(action, dict):
                raise InvalidRequest(f"{wanted}, but has the keys {list(action)}")
            raise InvalidRequest(f"{wanted}, but is a {type(action).__name__}")
        return list(space.spaces.items())
    if _length(action) != len(space.spaces):
        raise InvalidRequest(
            f"{name} must be a tuple of {len(space.spaces)} parts, but is {_describe(action)}"
        )
    return list(enumerate(space.spaces))


def _holds_json(space: AnySpace) -> bool:
    """A `Sequence` or `OneOf` is checked only if there is a schema in it to enforce."""
    if isinstance(space, spaces.Sequence):
        return _holds_json(space.feature_space)
    if isinstance(space, spaces.Dict):
        return any(map(_holds_json, space.spaces.values()))
    if isinstance(space, spaces.Tuple | spaces.OneOf):
        return any(map(_holds_json, space.spaces))
    return isinstance(space, Json)


def _check_sequence(space: spaces.Sequence, action: Any, name: str) -> None:
    feature = space.feature_space
    if space.stack:
        check_batch(feature, action, _row_count(feature, action, name), lambda row: f"{name}[{row}]")
    elif _length(action) is None:
        raise InvalidRequest(f"{name} must be a tuple or a list, but is {_describe(action)}")
    else:
        for index, item in enumerate(action):
            check_action(feature, item, f"{name}[{index}]")


def _row_count(space: AnySpace, batch: Any, name: str) -> int:
    """The length of a batch, going by its first column."""
    if isinstance(space, spaces.Dict | spaces.Tuple) and (parts := _parts(space, batch, name)):
        key, part = parts[0]
        return _row_count(part, batch[key], name)
    if (count := _length(batch)) is None:
        raise InvalidRequest(f"{name} must be a batch, but holds {_describe(batch)}")
    return count


def _check_choice(space: spaces.OneOf[Any], action: Any, name: str) -> None:
    if _length(action) != 2:
        raise InvalidRequest(f"{name} must be a tuple of an index and a sample, but is {_describe(action)}")
    index, sample = action
    if not isinstance(index, int | np.integer) or not 0 <= index < len(space.spaces):
        raise InvalidRequest(f"{name}[0] must be an index below {len(space.spaces)}, but is {index!r:.80}")
    check_action(space.spaces[index], sample, f"{name}[1]")


def _length(value: Any) -> int | None:
    if isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim):
        return len(value)
    return None


def _check_length(batch: Any, count: int) -> None:
    if _length(batch) != count:
        raise InvalidRequest(
            f"expected a batch of {count} actions, one for each slot, but got {_describe(batch)}"
        )


def _describe(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return f"an array of shape {value.shape}"
    if isinstance(value, list | tuple):
        return f"a {type(value).__name__} of {len(value)}"
    return f"a single {type(value).__name__}"


def _as_array(action: Any, name: str) -> Array:
    try:
        return np.asarray(action)
    except ValueError:
        raise InvalidRequest(f"{name} must be an array, but its rows differ in length") from None


def _check_rows(space: AnySpace, rows: Array, namer: Namer) -> None:
    if not len(rows):
        return
    if rows.shape[1:] != space.shape:
        raise InvalidRequest(
            f"{namer(0)} must have shape {space.shape} for {space}, but has {rows.shape[1:]}"
        )
    needs_integers = isinstance(space, spaces.Discrete | spaces.MultiDiscrete)
    if rows.dtype.kind not in ("biu" if needs_integers else "biuf"):
        wanted = "integers" if needs_integers else "numbers"
        raise InvalidRequest(f"{namer(0)} must be made of {wanted} for {space}, but is {rows[0]!r:.80}")
    if isinstance(space, spaces.Discrete):
        low, high = int(space.start), int(space.start) + int(space.n) - 1
        least, most = _extremes(rows)
        if low <= least and most <= high:
            return
        outside = (rows < low) | (rows > high)
    elif isinstance(space, spaces.MultiDiscrete):
        outside = (rows < space.start) | (rows > space.start + (space.nvec - 1))
    elif isinstance(space, spaces.MultiBinary):
        outside = (rows != 0) & (rows != 1)
    else:
        return
    if outside.any():
        row = int(np.argwhere(outside)[0][0])
        raise InvalidRequest(f"{namer(row)} is {rows[row].tolist()!r:.80}, which is outside {space}")


def _extremes(numbers: Array) -> tuple[int, int]:
    # For a short array, starting NumPy's reductions takes longer than Python does for all of it.
    if len(numbers) <= 128:
        listed = numbers.tolist()
        return min(listed), max(listed)
    return int(numbers.min()), int(numbers.max())
