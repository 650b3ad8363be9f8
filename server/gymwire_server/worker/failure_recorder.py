"""Makes a record of each failure from the shard's log, and sends it along with the error.

The record cannot wait until a user asks for it. By then the log may have restarted, or the pool may be gone.
"""

from __future__ import annotations

import logging
import weakref
from collections.abc import Sequence
from dataclasses import dataclass, field
from time import perf_counter
from typing import ClassVar

from gymwire.errors import SlotFailure, SnapshotError
from gymwire.v1.errors_pb2 import SlotRecord
from gymwire.v1.failures_pb2 import FailureRecord
from gymwire.v1.service_pb2 import StreamRequest, StreamResponse
from gymwire.v1.snapshots_pb2 import Snapshot
from gymwire.wire.fields import field_header
from gymwire.wire.status import printable
from gymwire.wire.values import EXACT_ENCODER
from gymwire_server.failure_records import RECOVERY_IS_OFF, new_record, record_construction, row_of, seal
from gymwire_server.shared_memory.shard_log import ShardLog
from gymwire_server.worker.apis.driver import Result
from gymwire_server.worker.digest import Hasher, feed
from gymwire_server.worker.host import Host
from gymwire_server.worker.list_host import ListHost
from gymwire_server.worker.pulse import Work
from gymwire_server.worker.reporter import CANNOT_BE_SENT
from gymwire_server.worker.slot_requests import entry_for, state_at
from gymwire_server.worker_protocol import NO_SLOT, Task

log = logging.getLogger("gymwire")
_MAX_SLOTS_A_REPLY = 16
_MAX_BYTES_A_REPLY = 64 << 20
_MAX_KEPT_BYTES = 4 << 20
# Records may take this long at once, and after that this share of a worker's time.
_BURST_SECONDS, _SHARE = 0.5, 0.1
# A record's bytes count as time too, since they must be sent, and a client may keep all of its errors.
_SECONDS_A_BYTE = 2e-8
_MAX_KINDS = 32
_TOO_MANY = f"only the first {_MAX_SLOTS_A_REPLY} slots that fail together on one worker are recorded"
_TOO_OFTEN = (
    "this pool fails so often that recording every failure would slow it down, so the server skipped this "
    "one. Save the first error of this kind, or one that comes after a pause"
)
_NO_TIME_LEFT = "other slots failed in the same call, and recording those used up the time. Save one of them"


def last_view(host: Host, row: int) -> Result | None:
    """A row's last observation, as a reset would report it."""
    return host.listed(host.observe([row]))[0]


def digest_of_view(host: Host, view: Result | None) -> int | None:
    if view is None:
        return None
    hasher = Hasher()
    feed(hasher, host.factory.driver.digest_fields(view))
    return hasher.intdigest()


class _Allowance:
    """Limits the time that one shard spends on records. The shards that make records share `_SHARE`."""

    _in_use: ClassVar[weakref.WeakSet[_Allowance]] = weakref.WeakSet()

    def __init__(self) -> None:
        self._seconds = _BURST_SECONDS
        self._updated = perf_counter()

    def is_used_up(self) -> bool:
        self._in_use.add(self)
        now = perf_counter()
        earned = (now - self._updated) * _SHARE / len(self._in_use)
        self._seconds, self._updated = min(self._seconds + earned, _BURST_SECONDS), now
        return self._seconds <= 0

    def spend(self, seconds: float) -> None:
        self._seconds -= seconds


@dataclass
class _RowLog:
    """One row's share of the log, as far as that has been read. The row's next failure goes on from here.

    Attributes:
        restarts: How often the log had restarted when it was read.
        end: How much of the log has been read.
        entries: Encoded, as fields of a `FailureRecord`.
        has_start: It starts from a state, and not from a new environment.
    """

    restarts: int
    end: int = 0
    checkpoint: bytes = b""
    entries: bytearray = field(default_factory=bytearray)
    has_start: bool = False

    @property
    def size(self) -> int:
        return len(self.checkpoint) + len(self.entries)

    def start_from(self, checkpoint: bytes) -> None:
        self.checkpoint, self.entries, self.has_start = checkpoint, bytearray(), True

    def add(self, entry: FailureRecord.Entry) -> None:
        if entry.state and not entry.was_skipped:
            # A restored state makes all that came before it needless.
            self.start_from(b"")
        self.entries += _as_field(entry)


def _as_field(entry: FailureRecord.Entry) -> bytes:
    encoded = entry.SerializeToString()
    return field_header(FailureRecord.ENTRIES_FIELD_NUMBER, len(encoded)) + encoded


class FailureRecorder:
    def __init__(self, host: Host, shard_log: ShardLog) -> None:
        self._host, self._log = host, shard_log
        self._context = host.factory.context
        settings = self._context.settings
        self._max_bytes = min(_MAX_BYTES_A_REPLY, settings.max_unread_bytes // 4)
        self._allowance = _Allowance()
        self._kinds: set[int] = set()
        self._row_logs: dict[int, _RowLog] = {}

    def record(self, failures: Sequence[SlotFailure], task: Task) -> Work[bytes]:
        """Gives the records as an encoded `StreamResponse`. Call it before the task is added to the log."""
        plan, response = self._host.plan, StreamResponse()
        if not plan.failure_records:
            return b""
        was_used_up = self._allowance.is_used_up()
        room = self._max_bytes
        for index, failure in enumerate(failures):
            record = response.error.records.add(slot=failure.slot)
            if not plan.recovery:
                record.problem = RECOVERY_IS_OFF
            elif index >= _MAX_SLOTS_A_REPLY:
                record.problem = _TOO_MANY
            # A rare failure must not go unrecorded because a frequent one has used up the allowance.
            elif self._note_kind(failure) or not self._allowance.is_used_up():
                yield from self._fill(record, failure, task, room)
                room -= len(record.file)
            else:
                record.problem = _TOO_OFTEN if was_used_up else _NO_TIME_LEFT
        return response.SerializeToString()

    def record_construction(self, failure: SlotFailure) -> None:
        host, birth = self._host, None
        if isinstance(host, ListHost):
            birth = host.failed_births.get(row_of(host.plan, failure.slot))
        record_construction(host.plan, self._context.settings, self._context.signer, failure, birth)

    def _note_kind(self, failure: SlotFailure) -> bool:
        """True if this is the first failure of its kind."""
        kind = _kind_of(failure)
        if kind in self._kinds or len(self._kinds) >= _MAX_KINDS:
            return False
        self._kinds.add(kind)
        return True

    def _fill(self, record: SlotRecord, failure: SlotFailure, task: Task, room: int) -> Work[None]:
        """The request has run, and its reply must go out, so this raises nothing."""
        started = perf_counter()
        try:
            record.file = yield from self._file_for(failure, task, room)
        except SnapshotError as error:
            record.problem = printable(str(error))
        except Exception as error:
            log.warning("a failure of %s cannot be recorded", self._host.plan.spec.id, exc_info=error)
            record.problem = f"recording it raised {type(error).__name__} on the server"
        self._allowance.spend(perf_counter() - started + len(record.file) * _SECONDS_A_BYTE)

    def _file_for(self, failure: SlotFailure, task: Task, room: int) -> Work[bytes]:
        host, row = self._host, row_of(self._host.plan, failure.slot)
        record = new_record(host.plan, self._context.settings, failure)
        record.origin.CopyFrom(host.origin(row) if isinstance(host, ListHost) else host.factory.origin)
        last = entry_for(host, row, task, digest=None)
        assert last is not None
        last.was_skipped = False
        if last.state and StreamRequest.FromString(last.request).HasField("step"):
            # A step from a state depends on nothing before it.
            entries = b""
        else:
            if not self._has_replaced_observation(failure, row):
                self._add_observation_digest(record, row)
            row_log = yield from self._read_row(row)
            record.checkpoint, entries = row_log.checkpoint, bytes(row_log.entries)
            if not row_log.has_start and isinstance(host, ListHost):
                EXACT_ENCODER.value(record.birth, tuple(host.birth(row)))
        # Encoded messages that are joined are read as one.
        file = seal(record.SerializeToString() + entries + _as_field(last), self._context.signer)
        if len(file) > room:
            raise SnapshotError(
                f"its record has {len(file):,} bytes, and one reply has room for {self._max_bytes:,} bytes "
                "of records in all"
            )
        return file

    def _has_replaced_observation(self, failure: SlotFailure, row: int) -> bool:
        """Whether the environment gave a result before the failure, so that the earlier observation is gone."""
        if failure.message.startswith(CANNOT_BE_SENT):
            return True
        return isinstance(self._host, ListHost) and self._host.has_failed_in_autoreset(row)

    def _add_observation_digest(self, record: FailureRecord, row: int) -> None:
        try:
            digest = digest_of_view(self._host, last_view(self._host, row))
        except Exception:
            # The observation may be the very thing that is wrong.
            return
        if digest is not None:
            record.observation_digest = digest

    def _read_row(self, row: int) -> Work[_RowLog]:
        """Raises `SnapshotError` if the log does not lead to the row's state."""
        row_log = self._row_logs.pop(row, None)
        # In a log with folders, a later state may name file contents that only an earlier one holds.
        if row_log is None or row_log.restarts != self._log.restarts or self._host.has_directories:
            row_log = _RowLog(self._log.restarts)
        if self._log.size - row_log.end > self._context.settings.max_journal_bytes:
            raise SnapshotError("the saved states of its pool are larger than the server's max_journal_bytes")
        unread = self._log.read(start=row_log.end)
        row_log.end = self._log.size
        if (checkpoint := unread.checkpoint) is not None:
            if checkpoint.unrecoverable:
                raise SnapshotError(f"the server no longer keeps its operations: {checkpoint.unrecoverable}")
            if checkpoint.snapshot:
                row_log.start_from(state_at(checkpoint.snapshot, row))
        for task, digest in self._from_last_state(row, row_log, unread.entries):
            yield from self._context.pulse.enter(NO_SLOT)
            if task.left is None and (entry := entry_for(self._host, row, task, digest)) is not None:
                row_log.add(entry)
        self._keep(row, row_log)
        return row_log

    @staticmethod
    def _from_last_state(
        row: int, row_log: _RowLog, entries: list[tuple[Task, int | None]]
    ) -> list[tuple[Task, int | None]]:
        """If the row has checkpoints of its own, starts from the last. Gives the entries that follow."""
        for index in reversed(range(len(entries))):
            left = entries[index][0].left
            if left is not None and row in left.states:
                state = state_at([left.states[row]], 0)
                if Snapshot.FromString(state).blocks[0].state.salvage:
                    raise SnapshotError(
                        "the slot's state could not be saved, and its operations are not kept"
                    )
                row_log.start_from(state)
                return entries[index + 1 :]
        return entries

    def _keep(self, row: int, row_log: _RowLog) -> None:
        kept = self._row_logs
        kept[row] = row_log
        size = sum(own.size for own in kept.values())
        while size > _MAX_KEPT_BYTES or len(kept) > 4 * _MAX_SLOTS_A_REPLY:
            size -= kept.pop(next(iter(kept))).size


def _kind_of(failure: SlotFailure) -> int:
    """Failures are of one kind if they have the same type, and were raised by the same line."""
    places = [line for line in failure.traceback.splitlines() if line.startswith('  File "')]
    return hash((failure.type, *places[-1:]))
