"""Takes the checkpoints from which the front rebuilds a shard when its worker dies."""

from __future__ import annotations

from time import perf_counter
from typing import NamedTuple

from gymwire.v1.service_pb2 import StreamRequest
from gymwire.v1.snapshots_pb2 import Snapshot
from gymwire.wire.spacing import Spacing
from gymwire_server.worker.host import Host, Rows, Trouble
from gymwire_server.worker.pulse import Work
from gymwire_server.worker.saving import CHECKPOINT, SALVAGE
from gymwire_server.worker_protocol import Task

_JOURNAL_FULL = "its journal was full"


class Update(NamedTuple):
    """What the front is to keep from now on. The fields are those of `Outcome`."""

    checkpoint: bytes | None = None
    unrecoverable: str = ""


class Checkpoints:
    """
    Attributes:
        is_urgent: The journal alone could not rebuild the shard, so a checkpoint is due at once.
        unrepeatable: Nobody may run this shard's operations again.
    """

    def __init__(self, host: Host, rows: Rows) -> None:
        self._host, self._rows = host, rows
        self._settings = host.factory.context.settings
        self._spacing = Spacing(min_operations=256, min_seconds=1.0)
        self._is_journaled = True
        self.has_one = self.is_urgent = self.unrepeatable = False

    def after(self, task: Task, seconds: float) -> Work[Update]:
        """The request has run, so whatever goes wrong here must not pass for its refusal."""
        spacing, settings = self._spacing, self._settings
        spacing.add(len(task.request) + len(task.states), seconds)
        try:
            trouble = yield from self._host.review()
        except (Exception, SystemExit) as error:
            trouble = Trouble(f"looking it over raised {error!r}", unrepeatable=False)
        is_due = self.is_urgent or spacing.is_due(
            settings.max_journal_bytes // 4 if self._is_journaled else 0
        )
        if not self._is_journaled and not is_due:
            # What a lost slot keeps should include every assignment, and a restore may have mended the slot.
            is_due = StreamRequest.FromString(task.request).WhichOneof("request") in ("call", "restore")
        if trouble is not None:
            self.unrepeatable = trouble.unrepeatable
            return (yield from self._give_up(trouble)) if is_due or self._is_journaled else Update()
        if not is_due:
            return Update()
        self.is_urgent, started, snapshot = False, perf_counter(), Snapshot()
        try:
            yield from self._host.save(self._rows, snapshot, CHECKPOINT)
        except (Exception, SystemExit) as error:
            spacing.postpone(perf_counter() - started)
            is_full = (
                spacing.total_bytes > settings.max_journal_bytes
                or spacing.total_seconds > settings.max_replay_seconds
            )
            if is_full or not self._is_journaled:
                return (
                    yield from self._give_up(Trouble(f"the journal is full, and {error}", unrepeatable=False))
                )
            return Update()
        spacing.restart(perf_counter() - started)
        self._is_journaled = self.has_one = True
        return Update(snapshot.SerializeToString())

    def _give_up(self, trouble: Trouble) -> Work[Update]:
        if self._is_journaled and not trouble.was_asked_for:
            env_id = self._host.plan.spec.id
            self._host.warnings.add(f"{env_id} can no longer be saved or recovered: {trouble.cause}")
        self._is_journaled = self.is_urgent = False
        started, salvage = perf_counter(), Snapshot()
        try:
            if not trouble.was_asked_for:
                yield from self._host.save(self._rows, salvage, SALVAGE)
        except (Exception, SystemExit):
            salvage.Clear()
        self._spacing.postpone(perf_counter() - started)
        return Update(salvage.SerializeToString(), trouble.cause if trouble.unrepeatable else _JOURNAL_FULL)
