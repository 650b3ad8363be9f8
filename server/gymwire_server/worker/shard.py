"""Runs the requests of one pool on the slots that live in this worker."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from time import perf_counter
from typing import Any

from gymwire.errors import EnvError, GymwireError, InvalidRequest, SlotFailure, SnapshotError
from gymwire.v1 import environments_pb2 as env_pb
from gymwire.v1 import service_pb2 as pb
from gymwire.v1.snapshots_pb2 import (
    PHASE_DONE,
    PHASE_FAILED,
    PHASE_LOST,
    PHASE_UNSPECIFIED,
    Operation,
)
from gymwire.wire.status import slot_error
from gymwire_server.blocks import Blocks, Draft, decode_blocks, snapshot_pieces
from gymwire_server.worker import calls
from gymwire_server.worker.batched_host import BatchedHost
from gymwire_server.worker.checked_resets import has_checked_options, voucher_for_options
from gymwire_server.worker.concurrent_host import ConcurrentHost
from gymwire_server.worker.factory import Context
from gymwire_server.worker.host import (
    Actions,
    Host,
    PerSlot,
    Report,
    Rows,
    Stacked,
    failure_of,
    pick_actions,
    refuse_unready,
)
from gymwire_server.worker.list_host import ListHost
from gymwire_server.worker.pulse import Work, reraise_if_cancelled
from gymwire_server.worker.reporter import Reporter
from gymwire_server.worker.requests import Share, read_actions, read_options, read_seeds, share_of
from gymwire_server.worker.restored_steps import stage_for_step
from gymwire_server.worker.rollout import Rollout
from gymwire_server.worker.saving import ANY_USE
from gymwire_server.worker.trust import is_watched_guest
from gymwire_server.worker.verifying import check_guest_repeats, verify_snapshot
from gymwire_server.worker_protocol import NO_SLOT, ShardPlan, Task, request_decoder


class Reply:
    """
    Attributes:
        states: The snapshot that the request asked for.
        states_after: The snapshot that a step asked for, if it could be taken at once.
        steps: How many slots it stepped.
        needs_checkpoint: Running the request again would not give the same state.
        is_for_upkeep: The client asked for its own needs, and will show no warning that comes with it.
        restored: The rows that it restored, and the phase that this left each in.
        reset: The rows that it reset, and the options.
        stepped: What the rows that it stepped gave.
    """

    failures: Sequence[SlotFailure] = ()
    states: Blocks = ()
    states_after: Blocks = ()
    steps = 0
    restored: tuple[Rows, list[int]] | None = None
    reset: tuple[Rows, Any] | None = None
    stepped: Report | None = None
    needs_checkpoint = is_for_upkeep = changed_nothing = False

    def __init__(self) -> None:
        self.response = pb.StreamResponse()


# Each request is first checked, which changes nothing and gives the work that carries it out.
Ready = Callable[[Reply], Work[None]]


def new_host(context: Context, plan: ShardPlan) -> Host:
    if plan.spec.batched:
        return BatchedHost(context, plan)
    return ConcurrentHost(context, plan) if plan.spec.concurrency else ListHost(context, plan)


class Shard:
    """
    Attributes:
        needs_check: Some slot is in a phase in which it would refuse a step.
        always_needs_check: It can refuse actions that fit their space, and it has sibling shards.
    """

    def __init__(self, context: Context, plan: ShardPlan) -> None:
        self._context, self._plan = context, plan
        self.host = new_host(context, plan)
        self._whole_pool = share_of(plan, ())
        self.all_rows = self._whole_pool.rows
        self._own_rows = Share(self.all_rows, slice(None), plan.slots)
        self._checked: tuple[Task, Ready] | None = None
        self.needs_check = True
        self.always_needs_check = plan.spec.batched and plan.slots != plan.pool_slots
        self.has_checkpoint = False
        self._lost_phases = [] if plan.truncate_lost else [PHASE_LOST]
        self._blocked_phases = [*self._lost_phases, PHASE_UNSPECIFIED, PHASE_FAILED]
        if plan.autoreset == env_pb.AUTORESET_DISABLED:
            self._blocked_phases.append(PHASE_DONE)

    def build(self) -> Work[None]:
        yield from self.host.build()
        self._reporter = Reporter(self.host)

    def check(self, envelope: pb.StreamRequest, operation: str, task: Task) -> Work[None]:
        """The first half of a request that must happen on all shards or on none."""
        self._checked = None
        self._checked = task._replace(states=()), (yield from self._prepare(envelope, operation, task))

    def check_form(self, task: Task) -> Work[None]:
        """Checks only what holds of a step in any state, and allows agents to be missing."""
        request = pb.StreamRequest.FromString(task.request).step
        share = self._share_of_step(request)
        actions = read_actions(request, self.host, share, request_decoder(self._context.settings))
        if not isinstance(actions, Stacked):
            for row, action in zip(share.rows, actions, strict=True):
                yield from self._context.pulse.enter(self._plan.slots[row])
                self.host.factory.driver.check(self.host.env(row), None, action, "")

    def run(self, envelope: pb.StreamRequest, operation: str, task: Task) -> Work[Reply]:
        """Raises if the request is refused, and then nothing has changed."""
        checked, self._checked = self._checked, None
        if checked is not None and checked[0] == task._replace(states=()):
            ready = checked[1]
        elif operation == "step" and not task.states:
            ready = self._step(envelope.step, task)
        else:
            ready = yield from self._prepare(envelope, operation, task)
        reply = Reply()
        yield from ready(reply)
        # Looking at every slot would cost more than the step of one, and some of the others are in mid-step.
        if self._plan.spec.concurrency and operation == "step" and envelope.step.slots:
            self.needs_check = True
        else:
            self.needs_check = self.host.needs_check()
        return reply

    def load(self, snapshot: Blocks, rows: Rows) -> Work[None]:
        commit = yield from self.host.stage(rows, *decode_blocks(snapshot), [None] * len(rows))
        commit()
        # Steps look only for further changes.
        self.host.changed_spaces(rows, after_step=False)
        self.needs_check = True
        self.has_checkpoint |= len(rows) == len(self.all_rows)

    def _prepare(self, envelope: pb.StreamRequest, operation: str, task: Task) -> Work[Ready]:
        match operation:
            case "step" if task.states:
                return (yield from self._step_from(envelope.step, task))
            case "step":
                return self._step(envelope.step, task)
            case "reset":
                return self._reset(envelope.reset, task)
            case "restore":
                return (yield from self._restore(envelope.restore, task))
            case "observe":
                return self._observe(envelope.observe, task)
            case "render":
                return self._render(envelope.render, task)
            case "call":
                return self._call(envelope.call, task)
            case "take_snapshot":
                return self._take_snapshot(envelope.take_snapshot, task)
            case "rollout":
                return self._rollout(envelope.rollout, task)
        raise InvalidRequest(f"a worker cannot {operation}")

    def _share_of_step(self, request: pb.StepRequest) -> Share:
        if not request.slots:
            return self._own_rows if request.own_rows else self._whole_pool
        if request.own_rows:
            raise InvalidRequest("a step cannot have both own_rows and slots")
        return share_of(self._plan, request.slots)

    def _skipping(self, rows: Rows, task: Task) -> list[int]:
        """Fails the rows that crashed or hung on this task, and gives the positions of the others."""
        skipped = {failure.slot - self._plan.slots.start for failure in task.skip}
        self.host.fail([row for row in rows if row in skipped])
        return self._not_skipped(rows, task)

    def _not_skipped(self, rows: Rows, task: Task) -> list[int]:
        skipped = {failure.slot - self._plan.slots.start for failure in task.skip}
        return [index for index, row in enumerate(rows) if row not in skipped]

    def _step(self, request: pb.StepRequest, task: Task) -> Ready:
        host, share = self.host, self._share_of_step(request)
        actions = read_actions(request, host, share, request_decoder(self._context.settings))
        revives_lost_slot = False
        if self.needs_check:
            phases = host.phases(share.rows)
            refuse_unready(self._plan, share.rows, phases, self._blocked_phases)
            revives_lost_slot = PHASE_LOST in phases
        host.check_step(share.rows, actions)
        return self._checked_step(request, task, share, actions, revives_lost_slot)

    def _step_from(self, request: pb.StepRequest, task: Task) -> Work[Ready]:
        host, share = self.host, self._share_of_step(request)
        actions = read_actions(request, host, share, request_decoder(self._context.settings))
        rows, states, own_actions = share.rows, task.states, actions
        if task.skip:
            if sum(block.slots for block in states) != len(states):
                raise SnapshotError(f"restoring the snapshot failed: {slot_error(task.skip)}")
            kept = self._not_skipped(rows, task)
            rows, own_actions = [rows[index] for index in kept], pick_actions(host, actions, kept)
            states = states if len(states) == 1 else [states[index] for index in kept]
        commit = None
        if rows:
            commit = yield from stage_for_step(host, rows, states, own_actions, self._blocked_phases)
        # After a check, the task comes a second time. One copy of its states is enough.
        task = task._replace(states=())

        def restore_and_step(reply: Reply) -> Work[None]:
            failed: Sequence[SlotFailure] = ()
            try:
                if commit is not None:
                    commit()
            except EnvError as error:
                failed = error.failures
            phases = host.phases(share.rows)
            reply.restored = share.rows, phases
            revives_lost_slot = self._plan.truncate_lost and PHASE_LOST in phases
            own_task = task._replace(skip=(*task.skip, *failed))
            yield from self._checked_step(request, own_task, share, actions, revives_lost_slot)(reply)

        return restore_and_step

    def _checked_step(
        self, request: pb.StepRequest, task: Task, share: Share, actions: Actions, revives_lost_slot: bool
    ) -> Ready:
        host = self.host

        def step(reply: Reply) -> Work[None]:
            rows, own, started = share.rows, actions, perf_counter()
            # Its new episode starts from the OS's entropy, which no replay could repeat.
            reply.needs_checkpoint = revives_lost_slot
            if task.skip:
                kept = self._skipping(rows, task)
                rows, own = [rows[index] for index in kept], pick_actions(host, actions, kept)
            report = (yield from host.step(rows, own)) if rows else Report([], [])
            response = reply.response
            response.environment_seconds = perf_counter() - started
            reply.steps, reply.stepped = len(share.rows) * host.factory.count, report
            self._report(reply, response.step.results, report, task, request.packed_results)
            if request.snapshot_after and not (reply.failures or task.is_from_log or host.has_directories):
                reply.states_after = yield from self._try_to_save(rows)

        return step

    def _try_to_save(self, rows: Rows) -> Work[Blocks]:
        """The step has run, so this raises nothing. If it gives no states, the front asks again and learns why."""
        if is_watched_guest(self._plan.spec):
            return ()
        snapshot = Draft()
        try:
            yield from self.host.save(rows, snapshot)
        except BaseException as error:
            reraise_if_cancelled(error)
            return ()
        return snapshot.encode()

    def reply_to_whole_step(self, report: Report, seconds: float) -> Reply:
        """For a step that the caller has given to all of the host's rows."""
        reply = Reply()
        reply.steps, reply.response.environment_seconds = len(self.all_rows), seconds
        reply.stepped = report
        self._report(reply, reply.response.step.results, report, Task(b""), may_pack=True)
        self.needs_check = self.host.needs_check()
        return reply

    def _reset(self, request: pb.ResetRequest, task: Task) -> Ready:
        share, decoder = share_of(self._plan, request.slots), request_decoder(self._context.settings)
        seeds = read_seeds(request, self._plan, share, decoder)
        # Every shard checks the options of all, so that all refuse the request or none does.
        given = read_options(request, self._plan, share, decoder)
        env_id = self._plan.spec.id
        is_checked = task.is_from_log or has_checked_options(self._context, env_id, request)
        for position, each in enumerate(given):
            if not is_checked:
                slot = share.addressed[position] if request.slot_options else None
                self._context.policy.check_no_files(each, slot=slot)
            self.host.check_reset(each)
        options = PerSlot(given[share.positions]) if request.slot_options else given[0]

        def reset(reply: Reply) -> Work[None]:
            kept = self._skipping(share.rows, task)
            rows, own = [share.rows[index] for index in kept], [seeds[index] for index in kept]
            reply.needs_checkpoint = bool(task.skip)
            # What a new environment drew from the OS's entropy cannot be replayed.
            if not self.has_checkpoint or (None in own and self.needs_check):
                phases = self.host.phases(rows)
                reply.needs_checkpoint |= PHASE_UNSPECIFIED in phases or PHASE_LOST in phases
            own_options = PerSlot([options[index] for index in kept]) if request.slot_options else options
            report = (yield from self.host.reset(rows, own, own_options)) if rows else Report([], [])
            reply.reset = rows, own_options
            self._report(reply, reply.response.reset.results, self._widened(report, request.report_all), task)
            if any(given):
                reply.response.reset.voucher.CopyFrom(voucher_for_options(self._context, env_id, request))

        return reset

    def _restore(self, request: pb.RestoreRequest, task: Task) -> Work[Ready]:
        share = share_of(self._plan, request.slots)
        seeds = read_seeds(request, self._plan, share, request_decoder(self._context.settings))
        if task.skip:
            raise SnapshotError(f"restoring the snapshot failed: {slot_error(task.skip)}")
        blocks, payloads = decode_blocks(task.states)
        commit = (yield from self.host.stage(share.rows, blocks, payloads, seeds)) if share.rows else None
        # After a check, the task comes a second time. One copy of its states is enough.
        task = task._replace(states=())

        def restore(reply: Reply) -> Work[None]:
            yield from self._context.pulse.enter(NO_SLOT)
            try:
                if commit is not None:
                    commit()
                report = self.host.observe(share.rows) if share.rows else Report([], [])
            except EnvError as error:
                report = Report([], [], error.failures)
            if share.rows:
                reply.restored = share.rows, self.host.phases(share.rows)
            self._report(
                reply, reply.response.restore.results, self._widened(report, request.report_all), task
            )

        return restore

    def _widened(self, report: Report, everyone: bool) -> Report:
        """Adds the last observations of the rows that a request left alone."""
        if not everyone or len(report.rows) == len(self.all_rows):
            return report
        view = self.host.factory.driver.view
        failed = {failure.slot - self._plan.slots.start for failure in report.failures}
        own = dict(zip(report.rows, self.host.listed(report), strict=True))
        rows = [row for row in self.all_rows if row not in failed]
        lasts = zip(rows, self.host.listed(self.host.observe(rows)), strict=True)
        results: list[Any] = []
        for row, last in lasts:
            if row in own:
                results.append(own[row])
            else:
                results.append(None if last is None else view(last, infos=False))
        return Report(rows, results, report.failures)

    def _observe(self, request: pb.ObserveRequest, task: Task) -> Ready:
        rows = share_of(self._plan, request.slots).rows
        phases = self.host.phases(rows)
        refuse_unready(self._plan, rows, phases, [PHASE_LOST])

        def observe(reply: Reply) -> Work[None]:
            yield from self._context.pulse.enter(NO_SLOT)
            self._report(reply, reply.response.observe.results, self.host.observe(rows), task)
            reply.response.observe.finished_slots.extend(
                self._plan.slots[row] for row, phase in zip(rows, phases, strict=True) if phase == PHASE_DONE
            )

        return observe

    def _report(
        self, reply: Reply, results: env_pb.Results, report: Report, task: Task, may_pack: bool = False
    ) -> None:
        self._context.pulse.beat(NO_SLOT)
        reply.response.digest = self._reporter.write(results, report, may_pack, after_step=reply.steps > 0)
        if report.failures or task.skip:
            reply.failures = sorted([*task.skip, *report.failures])

    def _render(self, request: pb.RenderRequest, task: Task) -> Ready:
        planned: list[calls.Call] = [
            (row, Operation.VERB_RENDER, ()) for row in share_of(self._plan, request.slots).rows
        ]
        return lambda reply: self._run_calls(reply, planned, reply.response.render.frames, task)

    def _call(self, request: pb.CallRequest, task: Task) -> Ready:
        decoder = request_decoder(self._context.settings)
        if not request.space_path:
            planned = calls.read_calls(request, self.host, share_of(self._plan, request.slots), decoder)
            return lambda reply: self._run_calls(reply, planned, reply.response.call.values, task)

        def use_space(reply: Reply) -> Work[None]:
            if task.skip:
                raise slot_error(task.skip)
            reply.changed_nothing = True
            yield from self._context.pulse.enter(self._plan.slots.start)
            try:
                self._reporter.encoder.value(
                    reply.response.call.values.add(), calls.use_space(request, self.host, decoder)
                )
            except GymwireError:
                raise
            except BaseException as error:
                raise slot_error([failure_of(self._plan.slots.start, error)]) from None

        return use_space

    def _run_calls(self, reply: Reply, planned: list[calls.Call], values: Any, task: Task) -> Work[None]:
        rows = [row for row, _, _ in planned]
        refuse_unready(self._plan, rows, self.host.phases(rows), self._lost_phases)
        reply.failures = yield from calls.run_calls(
            planned, self.host, values, self._reporter.encoder, task.skip
        )

    def _take_snapshot(self, request: pb.TakeSnapshotRequest, task: Task) -> Ready:
        rows = share_of(self._plan, request.slots).rows
        if task.skip:
            raise SnapshotError(f"taking the snapshot failed: {slot_error(task.skip)}")
        if self.needs_check and not request.include_failed:
            try:
                refuse_unready(self._plan, rows, self.host.phases(rows), [PHASE_LOST, PHASE_FAILED])
            except InvalidRequest as error:
                raise SnapshotError(f"there is no state to save: {error}") from None
        if request.verify and not self._plan.recovery:
            raise SnapshotError("verifying a snapshot runs steps again, and recovery is off for this pool")

        def take(reply: Reply) -> Work[None]:
            snapshot = Draft()
            yield from self.host.save(rows, snapshot, request.purpose)
            reply.states, reply.is_for_upkeep = snapshot.encode(), request.purpose != ANY_USE
            if request.verify:
                yield from verify_snapshot(self.host, rows, b"".join(snapshot_pieces(reply.states)))
            elif request.purpose == ANY_USE and is_watched_guest(self._plan.spec):
                assert isinstance(self.host, ListHost)
                yield from check_guest_repeats(self.host, rows[0])
            if held := task.held_contents:
                reply.states = [
                    block._replace(contents=tuple(own for own in block.contents if own.name not in held))
                    for block in reply.states
                ]

        return take

    def _rollout(self, request: pb.RolloutRequest, task: Task) -> Ready:
        assert task.sequences is not None
        if task.skip:
            raise slot_error([task.skip[0]._replace(message=f"in a rollout: {task.skip[0].message}")])
        rollout = Rollout(self.host, request, task.sequences, request_decoder(self._context.settings))

        def play(reply: Reply) -> Work[None]:
            ends = Draft()
            yield from rollout.play(task.states, ends)
            self._context.pulse.beat(NO_SLOT)
            rollout.write(reply.response.rollout, self._reporter.encoder)
            reply.states = ends.encode()

        return play
