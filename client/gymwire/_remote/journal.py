"""The client's own record of a part, from which another server can rebuild it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from gymwire._remote.link import Call
from gymwire._remote.states import Content, Pick
from gymwire.v1 import service_pb2 as pb
from gymwire.wire.spacing import Spacing
from gymwire.wire.status import CRASHED, LOST, TIMED_OUT

_CHANGING = frozenset(("step", "reset", "restore", "render", "call"))
_MAX_BYTES = 256 << 20
_MAX_REPLAY_SECONDS = 600


class Entry(NamedTuple):
    encoded: bytes
    picks: Sequence[Pick]
    digest: int


class Journal:
    """A checkpoint and the requests since, each with the digest of its results."""

    def __init__(self) -> None:
        self.checkpoint: Content | None = None
        self.entries: list[Entry] = []
        self.exact = True
        """False from something that cannot be run again until the next checkpoint."""
        self._urgent = False
        self._spacing = Spacing(min_operations=4096, min_seconds=1.0)

    def record(self, call: Call, response: pb.StreamResponse) -> None:
        failures = response.error.failures if response.HasField("error") else None
        if failures and any(failure.type in (LOST, CRASHED, TIMED_OUT) for failure in failures):
            self.interrupt(urgent=True)
        if call.name not in _CHANGING or (failures is not None and not response.HasField(call.name)):
            return
        self._spacing.add(len(call.encoded), response.server_seconds)
        if call.picks and not all(pick.content.file for pick in call.picks):
            # A handle dies with its server, and fetching it would cost what handles are there to save.
            self.interrupt(urgent=False)
        if call.name == "reset":
            # What a new environment drew from the OS's entropy cannot be replayed.
            self._urgent |= self.checkpoint is None and not self._spacing.has_tried
        if self.exact:
            self.entries.append(Entry(call.encoded, call.picks, response.digest))

    def interrupt(self, urgent: bool) -> None:
        self.exact, self.entries = False, []
        self._urgent |= urgent

    def is_due(self) -> bool:
        return self._urgent or self._spacing.is_due(_MAX_BYTES // 4 * self.exact)

    def restart(self, checkpoint: Content, cost: float) -> None:
        self.checkpoint, self.entries, self.exact, self._urgent = checkpoint, [], True, False
        self._spacing.restart(cost)

    def postpone(self, cost: float) -> bool:
        """No checkpoint could be had. True if the journal has just had to be given up."""
        self._urgent = False
        self._spacing.postpone(cost)
        full = self._spacing.total_bytes > _MAX_BYTES or self._spacing.total_seconds > _MAX_REPLAY_SECONDS
        if full and self.exact:
            self.interrupt(urgent=False)
            return True
        return False
