"""One snapshot that the server keeps."""

from __future__ import annotations

import asyncio
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from gymwire.errors import SnapshotError
from gymwire.wire.tensors import Array
from gymwire_server.front.lease import Lease
from gymwire_server.front.states import States

ENTRY_BYTES = 400
# Dropping slots takes time in proportion to those that stay, so it waits for this share to be freed.
_SHARE_WORTH_DROPPING = 1 / 8


@dataclass(eq=False)
class Upload:
    """A file on its way in."""

    size: int
    file: bytearray = field(default_factory=bytearray)
    reading: asyncio.Future[None] | None = None
    """Set once the last chunk has come."""


@dataclass(eq=False)
class Kept:
    """Its slots keep their numbers when others are freed.

    Attributes:
        size: The room that it takes by itself.
        content: The slots that it still has, in order.
        can_shrink: False for an upload, and once a download has begun, whose file must not change.
        slots: The numbers of the slots in `content`, if some have been dropped.
        downloads: Its file, until the last chunk has been asked for; by whether that has the contents.
    """

    id: str
    lease: Lease
    content: States | Upload
    is_evictable: bool = False
    can_shrink: bool = False
    slots: Array | None = None
    downloads: dict[bool, bytearray] = field(default_factory=dict)
    _is_freed: Array | None = None
    """For each slot that it has ever had."""

    @property
    def size(self) -> int:
        return self.content.size + ENTRY_BYTES

    @property
    def charge(self) -> tuple[int, States]:
        """The bytes that are its own, and its states, which other snapshots may hold too."""
        if isinstance(self.content, Upload):
            return self.size, States([])
        return ENTRY_BYTES, self.content

    @property
    def states(self) -> States:
        assert isinstance(self.content, States)
        return self.content

    def select(self, indexes: Sequence[int]) -> States:
        """The slots with these numbers; with none, all. Raises `SnapshotError` if one is freed or unknown."""
        if self._is_freed is None:
            return self.states.select(indexes) if indexes else self.states
        if not indexes or max(indexes) >= len(self._is_freed) or self._is_freed[indexes].any():
            raise SnapshotError("the snapshot does not have all of these slots, or they have been freed")
        if self.slots is not None:
            indexes = np.searchsorted(self.slots, indexes).tolist()
        return self.states.select(indexes)

    def free_slots(self, runs: Iterable[slice]) -> bool:
        """False if no slot is left."""
        if self._is_freed is None:
            self._is_freed = np.zeros(self.states.count, bool)
        for run in runs:
            self._is_freed[run] = True
        held = np.arange(self.states.count) if self.slots is None else self.slots
        staying = np.flatnonzero(~self._is_freed[held])
        if not len(staying):
            return False
        if len(held) - len(staying) >= _SHARE_WORTH_DROPPING * len(held):
            # A native vector environment cannot be split, and stays whole.
            with suppress(SnapshotError):
                self.content = self.states.select(staying.tolist())
                self.slots = held[staying]
        return True
