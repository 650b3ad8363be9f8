"""The client's own record of a part, from which another server can rebuild it."""

from __future__ import annotations

import math
import time
from collections.abc import Sequence
from typing import NamedTuple

from gymwire._remote.link import Call
from gymwire._remote.snapshot_data import Selection, SnapshotData
from gymwire.v1 import service_pb2 as pb
from gymwire.wire.spacing import Spacing
from gymwire.wire.status import CRASHED, LOST, TIMED_OUT

_CHANGING = frozenset(("step", "reset", "restore", "render", "call"))
# A gap gets a checkpoint at once. A search makes gaps all the time, so its checkpoints are spaced out.
_MEND_SECONDS, _MEND_SHARE = 1.0, 0.01


class LogLimits(NamedTuple):
    max_bytes: int
    max_seconds: float


class Entry(NamedTuple):
    encoded: bytes
    selections: Sequence[Selection]
    digest: int
    reply_bytes: int


class FailoverLog:
    """A checkpoint and the requests since, each with the digest of its results."""

    def __init__(self, slots: range, limits: LogLimits) -> None:
        self.limits = limits
        self.checkpoint: SnapshotData | None = None
        self.salvage: SnapshotData | None = None
        """Once the log is given up: what the slots are to keep if they are lost."""
        self.entries: list[Entry] = []
        self.exact = True
        """False from something that cannot be run again until the next checkpoint."""
        self._slots = slots
        self._urgent = False
        self._spacing = Spacing(min_operations=4096, min_seconds=1.0)
        self._snapshots: set[SnapshotData] = set()
        # What a new environment draws from the OS's entropy, at its first reset, cannot be replayed.
        self._unseeded = set(slots)
        self._doubtful_steps = 0
        self._mend_at = 0.0

    def record(self, call: Call, response: pb.StreamResponse) -> None:
        if response.unrepeatable and self.exact:
            self.interrupt(urgent=True)
        failures = response.error.failures if response.HasField("error") else None
        if failures and (gone := [f.slot for f in failures if f.type in (LOST, CRASHED, TIMED_OUT)]):
            self.interrupt(urgent=True)
            self._unseeded.update(gone)
        if failures is not None and not response.HasField(call.name):
            if call.selections and call.name == "step":
                # The step may have been refused after its restore had run.
                self.interrupt(urgent=True)
            return
        if call.name not in _CHANGING:
            return
        if self.entries and self.entries[-1].encoded is call.encoded:
            # Ctrl-C came just after this reply was recorded, so it was asked for again.
            return
        size = len(call.encoded) + (self._note_selections(call.selections) if call.selections else 0)
        self._spacing.add(size, response.server_seconds)
        if call.name == "reset" and not self._unseeded.isdisjoint(
            slots := call.request.reset.slots or self._slots
        ):
            self._unseeded.difference_update(slots)
            self._urgent = True
        elif self._doubtful_steps and call.name == "step":
            self._doubtful_steps -= 1
            self._urgent = True
        if self.exact:
            self.entries.append(Entry(call.encoded, call.selections, response.digest, call.reply_bytes))

    def _note_selections(self, selections: Sequence[Selection]) -> int:
        """The bytes of the snapshots that the log must now keep as well."""
        if not all(selection.data.file for selection in selections):
            # A handle dies with its server, and fetching it would cost what handles are there to save.
            self.interrupt(urgent=False)
        new = {selection.data for selection in selections if self.exact} - self._snapshots
        self._snapshots |= new
        return sum(len(data.file) for data in new)

    def interrupt(self, urgent: bool) -> None:
        self.exact, self.entries, self._snapshots = False, [], set()
        self._urgent |= urgent

    def begin_lost(self) -> None:
        """The slots are new and lost. As truncations, they start again by themselves within two steps."""
        self.interrupt(urgent=True)
        self._doubtful_steps = 2

    def is_due(self) -> bool:
        if self.exact:
            is_too_long = self._spacing.total_seconds > self.limits.max_seconds
            return self._urgent or is_too_long or self._spacing.is_due(self.limits.max_bytes // 4)
        return self._urgent or self._spacing.is_due(0) or time.monotonic() > self._mend_at

    def restart(self, checkpoint: SnapshotData, cost: float) -> None:
        if not self.exact or self._mend_at == math.inf:
            self._mend_at = time.monotonic() + max(_MEND_SECONDS, cost / _MEND_SHARE)
        # Not exact in between, in case Ctrl-C comes here.
        self.exact = False
        self.checkpoint, self.entries, self._snapshots = checkpoint, [], set()
        self.salvage = None
        self.exact, self._urgent = True, False
        self._spacing.restart(cost)

    def postpone(self, cost: float) -> bool:
        """No checkpoint could be had. True if the log has just had to be given up."""
        self._spacing.postpone(cost)
        spacing, limits = self._spacing, self.limits
        full = spacing.total_bytes > limits.max_bytes or spacing.total_seconds > limits.max_seconds
        if given_up := full and self.exact:
            self.interrupt(urgent=False)
        self._urgent, self._mend_at = False, math.inf
        return given_up
