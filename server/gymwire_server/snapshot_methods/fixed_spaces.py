"""Pickles an environment's spaces once, for as long as they stay as they are.

They are often most of a small state, and almost never change.
"""

import enum
import operator
from collections.abc import Callable, Iterable
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from gymwire.wire.tensors import compress
from gymwire_server.snapshot_methods.classes import read_attributes
from gymwire_server.snapshot_methods.graph import Writer
from gymwire_server.snapshot_methods.objects import ATOMS

_LEAVES = frozenset({spaces.Box, spaces.Discrete, spaces.MultiBinary, spaces.MultiDiscrete})
_MAX_BOUNDS_BYTES = 4 << 20


class Reuse(enum.Enum):
    """How much of one copy of an environment can serve for the next."""

    NONE = enum.auto()
    CHECKED = enum.auto()
    """All that is found to be unchanged."""
    TESTED = enum.auto()
    """The same, but its code is known not to write into a space's bounds, which can be large."""


class PickledSpaces(NamedTuple):
    """Snapshots hold it as a plain tuple."""

    digest: bytes
    compressed: bytes


class FixedSpaces:
    """Remembers what some spaces hold. Get one from `watch`.

    Attributes:
        parts: The ids of the objects inside the spaces that could be changed in place.
    """

    saved: PickledSpaces

    def __init__(self, watched: list[Any]) -> None:
        self._spaces = watched
        self._tables: list[dict[Any, Any]] = []
        self._held: list[Any] = []
        self._arrays: list[tuple[Any, bytes]] = []
        self.parts: set[int] = set()

    @classmethod
    def watch(cls, found: list[Any]) -> "FixedSpaces | None":
        """None unless all are of Gymnasium's plainest kinds, and have not been seeded or sampled."""
        fixed = cls(found)
        if not all(map(fixed._add, found)):
            return None
        if sum(len(content) for _, content in fixed._arrays) > _MAX_BOUNDS_BYTES:
            return None
        # A layer that holds a space from inside another may hold the other's table too, where no watch sees it.
        if not fixed.parts.isdisjoint(map(id, found)):
            return None
        fixed._held = fixed._in_tables()
        return fixed

    def _add(self, space: Any) -> bool:
        kind, attributes = type(space), dict(vars(space))
        inner: Iterable[Any] = ()
        if kind is spaces.Dict and space.spaces:
            self._tables.append(space.spaces)
            inner = attributes.pop("spaces").values()
        elif kind is spaces.Tuple:
            inner = attributes.pop("spaces")
        elif kind not in _LEAVES:
            return False
        self.parts.update(map(id, inner))
        self._tables.append(vars(space))
        for value in attributes.values():
            if _is_plain_array(value):
                self.parts.add(id(value))
                self._arrays.append((value, value.tobytes()))
            elif not _is_constant(value):
                return False
        return all(map(self._add, inner))

    def _in_tables(self) -> list[Any]:
        return [*chain.from_iterable(self._tables), *chain.from_iterable(map(dict.values, self._tables))]

    def are_unchanged(self, found: list[Any], reads_bounds: bool) -> bool:
        if not (_are_same(found, self._spaces) and _are_same(self._in_tables(), self._held)):
            return False
        # The lengths are equal, so this tests equality. Unlike `tobytes`, it copies nothing.
        return not reads_bounds or all(content.startswith(array) for array, content in self._arrays)


class SpaceCache:
    """The latest `FixedSpaces` of one environment."""

    def __init__(self, reuse: Reuse) -> None:
        self.is_enabled = reuse is not Reuse.NONE
        self._reads_bounds = reuse is not Reuse.TESTED
        self._fixed: FixedSpaces | None = None
        self._keys: list[Any] = []

    def get(self, found: list[Any], keys: list[Any], new_writer: Callable[[], Writer]) -> FixedSpaces | None:
        """None if these spaces, whose anchors have these keys, must be pickled anew with each state."""
        if not self.is_enabled:
            return None
        if (
            self._fixed is not None
            and keys == self._keys
            and self._fixed.are_unchanged(found, self._reads_bounds)
        ):
            return self._fixed
        self._fixed, self._keys = None, keys
        if (fixed := FixedSpaces.watch(found)) is not None:
            writer, content = new_writer(), with_attributes(found)
            pickled, digest = writer.write(content), writer.digest(content)
            if isinstance(pickled, bytes) and digest is not None:
                fixed.saved = PickledSpaces(digest.content, compress(pickled))
                self._fixed = fixed
        return self._fixed


def with_attributes(found: list[Any]) -> list[Any]:
    return [(space, read_attributes(space)) for space in found]


def _is_plain_array(value: Any) -> bool:
    return (
        type(value) is np.ndarray
        and value.base is None
        and value.dtype.kind in "biuf"
        and value.flags.c_contiguous
    )


def _is_constant(value: Any) -> bool:
    if type(value) is tuple:
        return all(map(_is_constant, value))
    return type(value) in ATOMS or isinstance(value, np.generic | np.dtype)


def _are_same(these: list[Any], those: list[Any]) -> bool:
    return len(these) == len(those) and all(map(operator.is_, these, those))
