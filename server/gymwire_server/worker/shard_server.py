"""Runs each request to a shard exactly once, whichever path it came by, and writes the shard's log."""

from __future__ import annotations

import logging
import time
from collections.abc import Sequence
from time import perf_counter

from gymwire.errors import (
    AtCapacity,
    EnvError,
    GymwireError,
    InvalidRequest,
    SnapshotError,
    TakenOver,
    Unavailable,
)
from gymwire.v1 import service_pb2 as pb
from gymwire.v1.errors_pb2 import Error
from gymwire.wire.fanout import check_slots
from gymwire.wire.log import LOGGED_OPERATIONS
from gymwire.wire.status import encode_error, slot_error
from gymwire_guest.streams import stop_buffering
from gymwire_server.blocks import Draft
from gymwire_server.shared_memory.counters import Counters
from gymwire_server.shared_memory.episode_table import EpisodeTable
from gymwire_server.shared_memory.shard_log import Checkpoint, ShardLog
from gymwire_server.shared_memory.shard_table import (
    FENCE,
    GRANT,
    HAS_CHANGED,
    LAST_DIRECT_USE,
    LAST_STEP_WAS_DIRECT,
    NEEDS_CHECK,
    STEP_NANOSECONDS,
    STEP_REQUESTS,
    STEPS,
)
from gymwire_server.worker.checkpoints import Checkpoints
from gymwire_server.worker.concurrent_host import ConcurrentHost
from gymwire_server.worker.episode_counter import EpisodeCounter
from gymwire_server.worker.error_reports import report_exception, report_failures
from gymwire_server.worker.factory import Context
from gymwire_server.worker.failure_recorder import FailureRecorder
from gymwire_server.worker.host import Report, Rows, failure_of
from gymwire_server.worker.list_host import ListHost
from gymwire_server.worker.pulse import Work, reraise_if_cancelled
from gymwire_server.worker.replies import Replies
from gymwire_server.worker.request_locks import RequestLocks
from gymwire_server.worker.requests import rows_used_by
from gymwire_server.worker.shard import Reply, Shard
from gymwire_server.worker.slot_checkpoints import SlotCheckpoints, with_last_states_only
from gymwire_server.worker_protocol import Handoff, Left, Outcome, ShardPlan, Task

log = logging.getLogger("gymwire")
# These may come by either path, so their sequence numbers are kept here. The front keeps those of the rest.
DIRECT_OPERATIONS = ("step", "reset")


class HangUp(Exception):
    """A direct connection must end, without its request having run."""

    def __init__(self, reason: GymwireError) -> None:
        self.reason = reason


def refusal_for(error: BaseException, slot: int) -> Outcome:
    """The outcome of a job that raised. Errors other than gymwire's own are the environment's."""
    if not isinstance(error, GymwireError):
        log.debug("a job raised", exc_info=error)
        error = slot_error([failure_of(max(0, slot), error)])
    return Outcome(refusal=encode_error(error).SerializeToString())


class ShardServer:
    def __init__(
        self, context: Context, plan: ShardPlan, row: memoryview, shard_log: ShardLog, counters: Counters
    ) -> None:
        self.shard = Shard(context, plan)
        self.plan = plan
        self._context, self.row, self._log, self._counters = context, row, shard_log, counters
        self.is_concurrent = bool(plan.spec.concurrency)
        self.replies = Replies(in_any_order=self.is_concurrent)
        self.locks = RequestLocks(plan)
        self._slot_checkpoints: SlotCheckpoints | None = None
        self.checkpoints = Checkpoints(self.shard.host, self.shard.all_rows)
        self._failures = FailureRecorder(self.shard.host, shard_log)
        self._max_reply_bytes = context.settings.max_unread_bytes
        self._is_measured = context.settings.metrics_port is not None
        self._has_untimed_step = False
        row[NEEDS_CHECK] = 1

    def build(self, episode_table: EpisodeTable | None) -> Work[None]:
        try:
            yield from self.shard.build()
        except EnvError as error:
            self._failures.record_construction(error.failures[0])
            raise
        host = self.shard.host
        self.episodes = EpisodeCounter(host, self.row, episode_table)
        if isinstance(host, ListHost) and (self.is_concurrent or host.has_directories):
            self._slot_checkpoints = SlotCheckpoints(host, self._log)

    @property
    def is_saved_by_slot(self) -> bool:
        return self._slot_checkpoints is not None

    def load(self, checkpoint: Checkpoint) -> Work[Outcome]:
        if checkpoint.snapshot:
            yield from self.shard.load(checkpoint.snapshot, self.shard.all_rows)
        if checkpoint.replies:
            self.replies = Replies.load(checkpoint.replies)
        return Outcome()

    def save(self, may_have_files: bool) -> Work[Outcome]:
        host, snapshot = self.shard.host, Draft()
        if not may_have_files and host.has_fixed_files():
            raise SnapshotError("it writes files, which a second instance might start anew")
        # Before its trial a state is saved as a replay, whose digests cannot see all of it.
        yield from host.finish_trial()
        yield from host.save(self.shard.all_rows, snapshot, pb.TakeSnapshotRequest.PURPOSE_MOVE)
        return Outcome(Checkpoint(snapshot.encode(), self.replies.save()))

    def replay(self, tasks: Sequence[Task]) -> Work[Outcome]:
        """Runs tasks from the log again, which also brings back their replies. Gives their digests."""
        digests, locks = [0] * len(tasks), RequestLocks(self.plan)
        tasks = with_last_states_only(tasks)

        def replay_one(index: int) -> Work[None]:
            task = tasks[index]
            envelope = pb.StreamRequest.FromString(task.request)
            operation = envelope.WhichOneof("request")
            with locks.holding(getattr(envelope, operation)):
                digests[index] = yield from self._replay(envelope, operation, task)

        yield from self.shard.host.for_each(replay_one, range(len(tasks)))
        return Outcome(digests)

    def _replay(self, envelope: pb.StreamRequest, operation: str, task: Task) -> Work[int]:
        started, digest = perf_counter(), 0
        if task.left is None:
            reply = yield from self.shard.run(envelope, operation, task._replace(is_from_log=True))
            self.checkpoints.schedule.add(task.size, perf_counter() - started)
            outcome, digest = self._outcome(reply, started), reply.response.digest
        else:
            states, outcome = task.left
            if states:
                yield from self.shard.load(list(states.values()), list(states))
        sequence = self._sequence_of(envelope, operation)
        self._note_if_whole_step(envelope, operation, task, sequence)
        self.replies.keep(sequence, task.serial, outcome, self.locks.queue_of(getattr(envelope, operation)))
        return digest

    def check(self, task: Task) -> Work[Outcome]:
        envelope = pb.StreamRequest.FromString(task.request)
        operation = envelope.WhichOneof("request")
        with self.locks.holding(getattr(envelope, operation)):
            if self.replies.find(self._sequence_of(envelope, operation), serial=0) is not None:
                return Outcome(has_run=True)
            yield from self.shard.check(envelope, operation, task)
        return Outcome()

    def run(self, task: Task) -> Work[Outcome]:
        """For a task from the front."""
        envelope = pb.StreamRequest.FromString(task.request)
        operation = envelope.WhichOneof("request")
        with self.locks.holding(getattr(envelope, operation)):
            sequence = self._sequence_of(envelope, operation)
            stored = self.replies.find(
                sequence, task.serial, self.locks.queue_of(getattr(envelope, operation))
            )
            if stored is not None:
                return stored
            return (yield from self._run_new(envelope, operation, task, sequence))

    def run_direct(
        self, raw: bytes, envelope: pb.StreamRequest, operation: str, handoff: Handoff, arrived: float
    ) -> Work[Outcome]:
        """Makes the checks that the front makes of a gRPC request, and runs it. Raises `HangUp`."""
        with self.locks.holding(getattr(envelope, operation)):
            return (yield from self._run_direct(raw, envelope, operation, handoff, arrived))

    def _run_direct(
        self, raw: bytes, envelope: pb.StreamRequest, operation: str, handoff: Handoff, arrived: float
    ) -> Work[Outcome]:
        row, request = self.row, getattr(envelope, operation)
        order = request.order
        if row[GRANT] != handoff.grant or order.epoch != handoff.epoch:
            raise HangUp(TakenOver("the pool was closed, taken over or given seats"))
        sequence = self.replies.sequence_of(order)
        outcome = self.replies.find(sequence, serial=0)
        if outcome is not None:
            return outcome
        if 0 < sequence <= row[FENCE] and not self.is_concurrent:
            raise HangUp(Unavailable(f"request {sequence}, or a later one, has come over gRPC"))
        if self.replies.bytes > self._max_reply_bytes:
            problem = f"unacknowledged replies have passed max_unread_bytes ({self._max_reply_bytes})"
            raise HangUp(AtCapacity(problem, "max_unread_bytes"))
        row[LAST_DIRECT_USE] = time.monotonic_ns()
        outcome = yield from self._run_new(envelope, operation, Task(raw), sequence)
        row[LAST_DIRECT_USE] = time.monotonic_ns()
        if self._is_measured:
            self._measure(request.slots, operation, outcome, arrived)
        return outcome

    def _sequence_of(self, envelope: pb.StreamRequest, operation: str) -> int:
        if operation not in DIRECT_OPERATIONS:
            return 0
        return self.replies.sequence_of(getattr(envelope, operation).order)

    def _run_new(
        self, envelope: pb.StreamRequest, operation: str, task: Task, sequence: int
    ) -> Work[Outcome]:
        started, host = perf_counter(), self.shard.host
        try:
            if task.is_direct:
                self._check_direct(envelope, operation)
            rows = rows_used_by(self.plan, getattr(envelope, operation)) if self.is_saved_by_slot else ()
            # A slot that timed out may still lack a new environment, if building one failed then.
            is_renewed = isinstance(host, ConcurrentHost) and host.replace_given_up(rows)
            if is_renewed:
                self.shard.needs_check = True
            reply = yield from self.shard.run(envelope, operation, task)
        except BaseException as error:
            reraise_if_cancelled(error)
            return self._keep_refusal(error, operation, sequence)
        self._note_if_whole_step(envelope, operation, task, sequence)
        if self._slot_checkpoints is None:
            outcome = yield from self._record(reply, operation, task, sequence, started)
        else:
            reply.needs_checkpoint |= is_renewed
            outcome = yield from self._record_by_slot(reply, rows, operation, task, sequence, started)
        self._tell_watchers(reply, operation)
        # The stored reply does without these. After a repeat, the front takes a snapshot of its own.
        return outcome._replace(states=reply.states_after) if reply.states_after else outcome

    def _tell_watchers(self, reply: Reply, operation: str) -> None:
        """Call it once the request is in the log. If the worker dies before that, the request runs again."""
        stop_buffering()
        if reply.restored is not None:
            self.episodes.note_restore(*reply.restored)
        if reply.reset is not None:
            self.episodes.note_reset(*reply.reset)
        if reply.stepped is not None:
            self.episodes.note_step(reply.stepped)
        if reply.failures:
            report_failures(self._context, self.plan, operation, reply.failures)

    def _keep_refusal(self, error: BaseException, operation: str, sequence: int) -> Outcome:
        report_exception(self._context, self.plan, operation, error)
        refused = refusal_for(error, self._context.pulse.slot)
        self.replies.keep(sequence, 0, refused)
        if self.is_concurrent:
            # A slot may have failed outside any step. Other shards must not take a step that this one refuses.
            self.shard.needs_check = True
            self.row[NEEDS_CHECK] = 1
        return refused

    def _note_if_whole_step(
        self, envelope: pb.StreamRequest, operation: str, task: Task, sequence: int
    ) -> None:
        """After a takeover, the front checks that the pool's other shards took it too."""
        if operation == "step" and task.is_direct and sequence and not envelope.step.slots:
            self.replies.note_whole_step(sequence, b"" if envelope.step.own_rows else task.request)

    def _record(
        self, reply: Reply, operation: str, task: Task, sequence: int, started: float
    ) -> Work[Outcome]:
        """The reply goes out only after this, so a caller never sees what a recovery would forget."""
        checkpoint, seconds = None, perf_counter() - started
        records = (yield from self._failures.record(reply.failures, task)) if reply.failures else b""
        if self.plan.recovery:
            checkpoint = yield from self.checkpoints.after(
                operation, task.size, seconds, reply.needs_checkpoint
            )
        outcome = self._outcome(reply, started)
        if records:
            outcome = outcome._replace(body=outcome.body + records, content_bytes=len(records))
        is_change = operation in LOGGED_OPERATIONS and not reply.changed_nothing
        if is_change:
            self.row[HAS_CHANGED] = 1
            self.replies.keep(sequence, task.serial, outcome)
        if checkpoint is not None:
            self.shard.has_checkpoint |= not checkpoint.unrecoverable
            self._log.restart(checkpoint._replace(replies=self.replies.save()))
        elif is_change and self.plan.recovery and self.checkpoints.has_log:
            self._log.append(task, reply.response.digest)
        if operation == "step":
            self._count_steps(reply.steps, task.is_direct)
        return outcome

    def _record_by_slot(
        self,
        reply: Reply,
        rows: Rows,
        operation: str,
        task: Task,
        sequence: int,
        started: float,
    ) -> Work[Outcome]:
        """`_record` for a shard whose slots have checkpoints of their own."""
        checkpoints, host = self._slot_checkpoints, self.shard.host
        assert checkpoints is not None
        seconds = perf_counter() - started
        records = (yield from self._failures.record(reply.failures, task)) if reply.failures else b""
        if isinstance(host, ConcurrentHost) and host.replace_given_up(rows):
            reply.needs_checkpoint = self.shard.needs_check = True
        if operation == "step":
            self._count_steps(reply.steps, task.is_direct)
        if operation not in LOGGED_OPERATIONS or reply.changed_nothing:
            return self._outcome(reply, started)
        states, contents = None, b""
        if self.plan.recovery and rows:
            is_urgent = reply.needs_checkpoint or operation == "restore" or bool(task.skip or task.states)
            states = yield from checkpoints.after(rows, task.size, seconds, is_urgent)
        if states and self.plan.checkpoints_in_replies:
            contents = checkpoints.report(states, reply.response)
        outcome = self._outcome(reply, started)
        if states or not rows:
            task = task._replace(states=(), left=Left(states or {}, outcome))
        if rest := contents + records:
            outcome = outcome._replace(body=outcome.body + rest, content_bytes=len(rest))
        self.row[HAS_CHANGED] = 1
        self.replies.keep(sequence, task.serial, outcome, rows[0] if rows and self.is_concurrent else 0)
        if self.plan.recovery:
            checkpoints.write(task, reply.response.digest, self.replies)
        return outcome

    def _count_steps(self, steps: int, is_direct: bool) -> None:
        self.row[STEPS] += steps
        self.row[LAST_STEP_WAS_DIRECT] = is_direct
        self._counters.stepped(steps)
        self._has_untimed_step = True

    def note_job_time(self, seconds: float) -> None:
        """Is told how long each job held the worker. If it was a step, the front learns the shard's pace."""
        if self._has_untimed_step and not self.is_concurrent:
            self._has_untimed_step = False
            self.row[STEP_NANOSECONDS] += int(seconds * 1e9)
            self.row[STEP_REQUESTS] += 1

    def record_shortcut(
        self, raw: bytes, sequence: int, body: bytes, digest: int, seconds: float, queued: float
    ) -> None:
        """`_record` for a step that a `Shortcut` has answered, and that needs no checkpoint."""
        self.replies.keep(sequence, 0, Outcome(body))
        if self.plan.recovery:
            self.checkpoints.schedule.add(len(raw), seconds)
            self._log.append((raw,), digest)
        self._count_steps(len(self.plan.slots), is_direct=True)
        self.note_job_time(seconds)
        self.row[LAST_DIRECT_USE] = time.monotonic_ns()
        if self._is_measured and self.plan.slots.start == self.plan.pool_slots.start:
            self._counters.answered("step", seconds)
            self._counters.queued(queued)

    def finish_shortcut(
        self, raw: bytes, sequence: int, rest: Work[Report], started: float, stepping: float
    ) -> Work[Outcome]:
        """Finishes a step that a `Shortcut` took up at `started`, and gave to the slots at `stepping`."""
        try:
            reply = self.shard.reply_to_whole_step((yield from rest), perf_counter() - stepping)
        except BaseException as error:
            reraise_if_cancelled(error)
            return self._keep_refusal(error, "step", sequence)
        outcome = yield from self._record(reply, "step", Task(raw), sequence, started)
        self._tell_watchers(reply, "step")
        self.row[LAST_DIRECT_USE] = time.monotonic_ns()
        if self._is_measured:
            self._measure((), "step", outcome, started)
        return outcome

    def _check_direct(self, envelope: pb.StreamRequest, operation: str) -> None:
        request = getattr(envelope, operation)
        if request.slots:
            check_slots(request.slots, self.plan.pool_slots, self.plan.spec.traits.is_indivisible)
        if envelope.release or (operation == "step" and (request.restore_first or request.snapshot_after)):
            raise InvalidRequest(
                "the front keeps the snapshots, so a request that names them must go over gRPC"
            )

    def _outcome(self, reply: Reply, started: float) -> Outcome:
        response, warnings = reply.response, self.shard.host.warnings.unsent
        self.row[NEEDS_CHECK] = needs_check = self.shard.needs_check or self.shard.always_needs_check
        if needs_check:
            response.needs_check = True
        if self.checkpoints.unrepeatable:
            response.unrepeatable = True
        if warnings and not reply.is_for_upkeep:
            response.warnings.extend(warnings)
            warnings.clear()
        if reply.failures:
            response.error.CopyFrom(encode_error(slot_error(reply.failures)))
        return Outcome(
            response.SerializeToString(),
            has_failures=bool(reply.failures),
            states=reply.states,
            started=started,
        )

    def _measure(self, slots: Sequence[int], operation: str, outcome: Outcome, arrived: float) -> None:
        if outcome.has_failures:
            self._counters.failed(pb.StreamResponse.FromString(outcome.body).error.reason)
        # A request to several shards counts once, on the one that has its first slot.
        first_slot = slots[0] if slots else self.plan.pool_slots.start
        if first_slot in self.plan.slots:
            self._counters.answered(operation, perf_counter() - arrived)
            if outcome.refusal:
                self._counters.failed(Error.FromString(outcome.refusal).reason)
            elif operation == "step":
                self._counters.queued(outcome.started - arrived)
