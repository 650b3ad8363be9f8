"""Takes the checkpoints from which the front rebuilds a shard when its worker dies."""

from __future__ import annotations

from time import perf_counter

from gymwire.wire.checkpoint_schedule import CheckpointSchedule
from gymwire_server.blocks import Draft
from gymwire_server.shared_memory.shard_log import Checkpoint
from gymwire_server.worker.host import Host, Rows, Trouble
from gymwire_server.worker.pulse import Work, reraise_if_cancelled
from gymwire_server.worker.saving import CHECKPOINT, SALVAGE


class Checkpoints:
    """
    Attributes:
        has_log: False once the log has been given up, until a checkpoint starts it again.
        unrepeatable: Nobody may run this shard's operations again.
    """

    def __init__(self, host: Host, rows: Rows) -> None:
        self._host, self._rows = host, rows
        self._settings = host.factory.context.settings
        self.schedule = CheckpointSchedule(min_operations=256, min_seconds=1.0)
        self._max_bytes = self._settings.max_journal_bytes // 4
        self.has_log = True
        self.unrepeatable = False

    def needs_attention(self) -> bool:
        """False if `after` would only add the request to the schedule."""
        return (
            not self.has_log
            or self.unrepeatable
            or self._host.needs_review()
            or self.schedule.is_due(self._max_bytes)
        )

    def after(self, operation: str, size: int, seconds: float, is_urgent: bool) -> Work[Checkpoint | None]:
        """Notes a request that has run, and gives a checkpoint if one is due. It raises nothing.

        Args:
            is_urgent: The log alone could not rebuild what the request did.
        """
        self.schedule.add(size, seconds)
        try:
            trouble = (yield from self._host.review()) if self._host.needs_review() else None
        except BaseException as error:
            reraise_if_cancelled(error)
            trouble = Trouble(f"looking it over raised {error!r}", unrepeatable=False)
        if self.has_log:
            is_due = is_urgent or self.schedule.is_due(self._max_bytes)
        else:
            # What a lost slot keeps should include every assignment, and a restore may have mended the slot.
            is_due = is_urgent or self.schedule.is_due(0) or operation in ("call", "restore")
        if trouble is not None:
            self.unrepeatable = trouble.unrepeatable
            if is_due or self.has_log:
                return (yield from self._give_up(trouble))
        elif is_due:
            return (yield from self._take())
        return None

    def _take(self) -> Work[Checkpoint | None]:
        schedule, settings = self.schedule, self._settings
        started, snapshot = perf_counter(), Draft()
        try:
            yield from self._host.save(self._rows, snapshot, CHECKPOINT)
        except BaseException as error:
            reraise_if_cancelled(error)
            schedule.postpone(perf_counter() - started)
            is_full = (
                schedule.total_bytes > settings.max_journal_bytes
                or schedule.total_seconds > settings.max_replay_seconds
            )
            if is_full or not self.has_log:
                trouble = Trouble(f"the log is full, and {error}", unrepeatable=False, is_log_full=True)
                return (yield from self._give_up(trouble))
            return None
        schedule.restart(perf_counter() - started)
        self.has_log = True
        return Checkpoint(snapshot.encode())

    def _give_up(self, trouble: Trouble) -> Work[Checkpoint]:
        if self.has_log and not trouble.was_asked_for:
            env_id = self._host.plan.spec.id
            self._host.warnings.add(f"{env_id} can no longer be saved or recovered: {trouble.cause}")
        self.has_log = False
        started, salvage = perf_counter(), Draft()
        try:
            if not trouble.was_asked_for:
                yield from self._host.save(self._rows, salvage, SALVAGE)
        except BaseException as error:
            reraise_if_cancelled(error)
            salvage = Draft()
        self.schedule.postpone(perf_counter() - started)
        cause = "its log was full" if trouble.is_log_full else trouble.cause
        return Checkpoint(salvage.encode(), unrecoverable=cause)
