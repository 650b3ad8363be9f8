"""Checkpoints of single slots, for shards that are never at rest, or whose steps must not be run again.

A request's own slots are at rest just after it, so that is when they are saved. Their states go into the
log in place of the request, and into the reply for a client that keeps a log too.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from time import perf_counter

from gymwire.v1 import service_pb2 as pb
from gymwire.v1.snapshots_pb2 import PHASE_LOST
from gymwire.wire.checkpoint_schedule import CheckpointSchedule
from gymwire.wire.log import needed_slots
from gymwire.wire.values import ENCODER
from gymwire_server.blocks import Draft, EncodedBlock, snapshot_pieces
from gymwire_server.shared_memory.shard_log import Checkpoint, ShardLog
from gymwire_server.worker.concurrent_host import ConcurrentHost
from gymwire_server.worker.factory import METHODS
from gymwire_server.worker.host import Rows
from gymwire_server.worker.list_host import ListHost
from gymwire_server.worker.pulse import Work, reraise_if_cancelled
from gymwire_server.worker.replies import Replies
from gymwire_server.worker.requests import rows_used_by
from gymwire_server.worker.saving import CHECKPOINT
from gymwire_server.worker_protocol import Task

States = dict[int, EncodedBlock]
_MIN_GARBAGE_BYTES = 1 << 20


def _new_schedule() -> CheckpointSchedule:
    return CheckpointSchedule(min_operations=256, min_seconds=1.0)


class SlotCheckpoints:
    def __init__(self, host: ListHost, log: ShardLog) -> None:
        self._host, self._log = host, log
        self._settings = host.factory.context.settings
        self._count = len(host.plan.slots)
        self._whole_schedule = _new_schedule()
        """For requests to all slots. Saving them all together lets the log drop all that came before."""
        self._schedules = [_new_schedule() for _ in range(self._count)]
        self._lost: set[int] = set()
        """The rows that the log could not rebuild."""
        self._timed_out = host.unsaved_timeouts if isinstance(host, ConcurrentHost) else set()
        self._compacted_bytes = 0
        self._reported: dict[int, list[bytes]] = {}
        """For each row, the names of the contents in the last state that the client was sent."""
        self._client_contents: Counter[bytes] = Counter()

    def after(self, rows: Rows, size: int, seconds: float, is_urgent: bool) -> Work[States | None]:
        """Notes a request that has run, and gives the states of its rows if they are due. It raises nothing.

        Args:
            is_urgent: The request must not go into the log.
        """
        is_whole = len(rows) == self._count
        schedule = self._whole_schedule if is_whole else self._schedules[rows[0]]
        schedule.add(size, seconds)
        troubled = yield from self._troubled(rows)
        # A request to some of the slots would tie their logs together, and then none could ever be dropped.
        must_save = (
            self._host.has_directories
            or bool(troubled)
            or not self._lost.isdisjoint(rows)
            or not self._timed_out.isdisjoint(rows)
            or 1 < len(rows) < self._count
        )
        room = self._settings.max_journal_bytes // (1 if is_whole else self._count)
        if not (must_save or is_urgent or schedule.is_due(room // 4)):
            return None
        started = perf_counter()
        states, problems = yield from self._save([row for row in rows if row not in troubled])
        # Every slot of the shard is to be saved at this rate, and they all share one core.
        cost = (perf_counter() - started) * self._count / len(rows)
        is_full = schedule.total_bytes > room or schedule.total_seconds > self._settings.max_replay_seconds
        if problems and not (must_save or is_full):
            schedule.postpone(cost)
            return None
        schedule.restart(cost)
        for row in rows:
            self._schedules[row].restart(cost)
        self._lost.difference_update(states)
        self._timed_out.difference_update(rows)
        for row, cause in (troubled | problems).items():
            states[row] = self._lose(row, cause)
        return dict(sorted(states.items()))

    def _troubled(self, rows: Rows) -> Work[dict[int, str]]:
        """Why each of the rows that can be neither saved nor replayed cannot."""
        troubled = {}
        if self._host.needs_review(rows):
            for row in rows:
                try:
                    if (trouble := (yield from self._host.review([row]))) is not None:
                        troubled[row] = "" if trouble.was_asked_for else trouble.cause
                except BaseException as error:
                    reraise_if_cancelled(error)
                    troubled[row] = f"looking it over raised {error!r}"
        return troubled

    def _save(self, rows: list[int]) -> Work[tuple[States, dict[int, str]]]:
        """Also gives, for each row that cannot be saved, the reason."""
        draft = Draft()
        try:
            yield from self._host.save(rows, draft, CHECKPOINT)
            return dict(zip(rows, draft.encode(), strict=True)), {}
        except BaseException as error:
            reraise_if_cancelled(error)
            if len(rows) <= 1:
                return {}, dict.fromkeys(rows, str(error))
        states: States = {}
        problems: dict[int, str] = {}
        for row in rows:
            state, problem = yield from self._save([row])
            states |= state
            problems |= problem
        return states, problems

    def _lose(self, row: int, cause: str) -> EncodedBlock:
        """A state that restores the slot as lost."""
        if cause and row not in self._lost:
            self._host.warnings.add(
                f"a slot of {self._host.plan.spec.id} cannot be recovered just now: {cause}"
            )
        self._lost.add(row)
        draft = Draft()
        block = draft.add_block(count=1, origin=self._host.origin(row))
        block.origin.method = METHODS["replay"]
        block.state.salvage, block.state.phase = True, PHASE_LOST
        ENCODER.value(block.state.global_random, (False, 0))
        return draft.encode()[0]

    def report(self, states: States, response: pb.StreamResponse) -> bytes:
        """Puts the states into a reply. Gives the contents that the client lacks, encoded as more of that reply."""
        more, known = pb.StreamResponse(), self._client_contents
        for row, block in states.items():
            response.checkpoints.add(slot=self._host.plan.slots[row], block=_with_payloads(block))
            if not block.contents and row not in self._reported:
                continue
            for content in block.contents:
                if content.name not in known:
                    more.contents.add(name=content.name, data=content.data)
                known[content.name] += 1
            for name in self._reported.get(row, ()):
                known[name] -= 1
                if not known[name]:
                    del known[name]
            self._reported[row] = [content.name for content in block.contents]
        return more.SerializeToString()

    def write(self, task: Task, digest: int, replies: Replies) -> None:
        """Adds a request to the log, and now and then drops what later states have made needless."""
        if task.left is None:
            self._log.append(task, digest)
            return
        states = task.left.states
        if len(states) == self._count and not any(block.contents for block in states.values()):
            self._log.restart(Checkpoint((), replies.save()), [(task, None)])
        else:
            self._log.append(task, None)
            if self._log.size <= 2 * self._compacted_bytes + _MIN_GARBAGE_BYTES:
                return
            self._compact(replies)
        self._compacted_bytes = self._log.size

    def _compact(self, replies: Replies) -> None:
        log = self._log.read()
        checkpoint = log.checkpoint or Checkpoint(())
        if checkpoint.unrecoverable:
            return
        needed, independent = needed_slots([self._rows_of(task) for task, _ in log.entries])
        entries = []
        for (task, digest), rows in zip(log.entries, needed, strict=True):
            if rows and task.left is None:
                entries.append((task, digest))
            elif rows and task.left is not None:
                states = {row: block for row, block in task.left.states.items() if row in rows}
                entries.append((task._replace(left=task.left._replace(states=states)), None))
        snapshot = () if len(independent) == self._count else checkpoint.snapshot
        self._log.restart(Checkpoint(snapshot, replies.save()), entries)

    def _rows_of(self, task: Task) -> tuple[Rows, bool]:
        if task.left is not None:
            return list(task.left.states), True
        envelope = pb.StreamRequest.FromString(task.request)
        if envelope.reset.report_all:
            # Its digest covers the last observation of every row.
            return range(self._count), False
        return rows_used_by(self._host.plan, getattr(envelope, envelope.WhichOneof("request"))), False


def _with_payloads(block: EncodedBlock) -> bytes:
    """The block as a file would hold it. Its `message` has only stand-ins for its large fields."""
    _field_header, *pieces = snapshot_pieces([block], with_contents=False)
    return b"".join(pieces)


def with_last_states_only(tasks: Sequence[Task]) -> Sequence[Task]:
    """If no task is to run again, each slot needs only its last state."""
    lefts = [task.left for task in tasks if task.left is not None]
    if len(lefts) < len(tasks):
        return tasks
    needed, _ = needed_slots([(left.states, True) for left in lefts])
    return [
        task._replace(left=left._replace(states={row: left.states[row] for row in sorted(rows)}))
        for task, left, rows in zip(tasks, lefts, needed, strict=True)
    ]
