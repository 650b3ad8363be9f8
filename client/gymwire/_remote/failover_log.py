"""The client's own record of a part, from which another server can rebuild it."""

from __future__ import annotations

import math
import time
from collections.abc import Sequence
from typing import NamedTuple

from gymwire._remote.call import Call
from gymwire._remote.snapshot_data import Selection, SnapshotData
from gymwire.v1 import service_pb2 as pb
from gymwire.wire.checkpoint_schedule import CheckpointSchedule
from gymwire.wire.log import LOGGED_OPERATIONS, Log
from gymwire.wire.status import CRASHED, LOST, TIMED_OUT

# Restoring a handle invalidates the log until the next checkpoint, and tree search does so constantly.
# So such checkpoints are at least this far apart, and take at most this share of the time.
_GAP_SECONDS, _GAP_SHARE = 1.0, 0.01


class LogLimits(NamedTuple):
    max_bytes: int
    max_seconds: float


# The encoded request, the snapshots that it restores, and the size of its reply. The garbage collector
# stops visiting a plain tuple of such parts, but not a named one, and there may be millions.
LoggedCall = tuple[bytes, Sequence[Selection], int]


def bytes_held_by(data: SnapshotData) -> int:
    return len(data.file) + sum(len(content.data) for content in data.contents)


def slots_gone_in(response: pb.StreamResponse) -> list[int]:
    return [own.slot for own in response.error.failures if own.type in (LOST, CRASHED, TIMED_OUT)]


class FailoverLog(Log[SnapshotData, LoggedCall]):
    """Decides what goes into the log, and when it needs a new checkpoint."""

    def __init__(self, slots: range, limits: LogLimits) -> None:
        super().__init__()
        self.limits = limits
        self.salvage: SnapshotData | None = None
        """Once the log is given up: what the slots are to keep if they are lost."""
        self.is_exact = True
        """False after an operation that cannot be replayed, until the next checkpoint."""
        self._slots = slots
        self._urgent = False
        self._schedule = CheckpointSchedule(min_operations=4096, min_seconds=1.0)
        self._snapshots: set[SnapshotData] = set()
        # What a new environment draws from the OS's entropy, at its first reset, cannot be replayed.
        self._unseeded = set(slots)
        self._doubtful_steps = 0
        self._retry_at = 0.0

    def record(self, call: Call, response: pb.StreamResponse) -> None:
        if response.unrepeatable and self.is_exact:
            self.interrupt(urgent=True)
        if response.HasField("error"):
            if gone := slots_gone_in(response):
                self.interrupt(urgent=True)
                self._unseeded.update(gone)
            if not response.HasField(call.name):
                if call.selections and call.name == "step":
                    # The step may have been refused after its restore had run.
                    self.interrupt(urgent=True)
                return
        if call.name not in LOGGED_OPERATIONS:
            return
        if self.entries and self.entries[-1][0][0] is call.encoded:
            # Ctrl-C came just after this reply was recorded, so it was asked for again.
            return
        size = len(call.encoded)
        if call.selections:
            size += self._note_selections(call.selections)
        self._schedule.add(size, response.server_seconds)
        if call.name == "reset":
            slots = call.request.reset.slots or self._slots
            if not self._unseeded.isdisjoint(slots):
                self._unseeded.difference_update(slots)
                self._urgent = True
        elif self._doubtful_steps and call.name == "step":
            self._doubtful_steps -= 1
            self._urgent = True
        if self.is_exact:
            self.entries.append(((call.encoded, call.selections, call.reply_bytes), response.digest))

    def forget_unanswered(self, calls: Sequence[Call]) -> None:
        """Ctrl-C can come between recording a reply and marking its call as answered."""
        if self.entries and any(self.entries[-1][0][0] is call.encoded for call in calls):
            self.entries.pop()

    def _note_selections(self, selections: Sequence[Selection]) -> int:
        """The bytes of the snapshots that the log must now keep as well."""
        if not all(selection.data.file for selection in selections):
            # A handle dies with its server, and fetching it would cost what handles are there to save.
            self.interrupt(urgent=False)
        new = {selection.data for selection in selections if self.is_exact} - self._snapshots
        self._snapshots |= new
        return sum(map(bytes_held_by, new))

    def interrupt(self, urgent: bool) -> None:
        self.is_exact, self.entries, self._snapshots = False, [], set()
        self._urgent |= urgent

    def begin_lost(self) -> None:
        """The slots were made anew as lost. With on_lost="truncate" they reset within two steps."""
        self.interrupt(urgent=True)
        self._doubtful_steps = 2

    def for_replay(self) -> Log[SnapshotData, LoggedCall]:
        return self

    def is_due(self, are_slots_busy: bool = False) -> bool:
        """Whether it needs a checkpoint, which would have to wait for any slots that are busy."""
        if self.is_exact:
            is_too_long = self._schedule.total_seconds > self.limits.max_seconds
            return self._urgent or is_too_long or self._schedule.is_due(self.limits.max_bytes // 4)
        return self._urgent or self._schedule.is_due(0) or time.monotonic() > self._retry_at

    def _is_full(self) -> bool:
        schedule, limits = self._schedule, self.limits
        return schedule.total_bytes > limits.max_bytes or schedule.total_seconds > limits.max_seconds

    def restart(self, checkpoint: SnapshotData, cost: float) -> None:
        if not self.is_exact or self._retry_at == math.inf:
            self._retry_at = time.monotonic() + max(_GAP_SECONDS, cost / _GAP_SHARE)
        # Not exact in between, in case Ctrl-C comes here.
        self.is_exact = False
        self.checkpoint, self.entries, self._snapshots = checkpoint, [], set()
        self.salvage = None
        self.is_exact, self._urgent = True, False
        self._schedule.restart(cost)

    def postpone(self, cost: float) -> bool:
        """No checkpoint could be had. True if the log has just had to be given up."""
        self._schedule.postpone(cost)
        if given_up := self._is_full() and self.is_exact:
            self.interrupt(urgent=False)
        self._urgent, self._retry_at = False, math.inf
        return given_up
