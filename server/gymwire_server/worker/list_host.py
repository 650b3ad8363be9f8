"""Hosts a list of environments of any API. A native vector environment is a list of one."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from typing import Any

from gymwire.errors import GymwireError, SnapshotError
from gymwire.v1 import environments_pb2 as env_pb
from gymwire.v1 import snapshots_pb2 as pb
from gymwire.wire.status import slot_error
from gymwire_server.blocks import Draft, Payloads
from gymwire_server.snapshot_methods.global_random import state_after_seeding
from gymwire_server.worker import slot_state, staging, trust
from gymwire_server.worker.apis.base import AUTORESET
from gymwire_server.worker.apis.driver import Result
from gymwire_server.worker.assessor import Assessor, snapshot_notes
from gymwire_server.worker.copying import detached
from gymwire_server.worker.factory import Context, EnvFactory, NeedsLanes
from gymwire_server.worker.fork_guard import ForkGuard
from gymwire_server.worker.history import Birth
from gymwire_server.worker.host import (
    Actions,
    PerSlot,
    Report,
    Rows,
    Stacked,
    Trouble,
    Warnings,
    construction_error,
    failure_of,
)
from gymwire_server.worker.lane_slot import new_slot
from gymwire_server.worker.pulse import Work
from gymwire_server.worker.restoring import Restorer
from gymwire_server.worker.saving import ANY_USE, Purpose, Saver, why_no_history
from gymwire_server.worker.slot import STEP, Slot
from gymwire_server.worker.space_watch import SpaceWatch
from gymwire_server.worker.trust import Assessment
from gymwire_server.worker_protocol import IMPORTING, ShardPlan

Run = Callable[[Slot, Any], Result]
_RUNNING = pb.PHASE_RUNNING


class ListHost:
    def __init__(self, context: Context, plan: ShardPlan) -> None:
        self.plan = plan
        self._context = context
        self._pulse = context.pulse
        self._autoreset = plan.autoreset
        self._slots: list[Slot] = []
        self.failed_births: dict[int, Birth] = {}
        """By row: the random state in which a constructor has raised."""
        self.given_birth: Birth | None = None
        """For the replay of a failure: the random state to build in, and not a fresh one."""
        self._opened: slot_state.Saved | None = None
        self.warnings = Warnings()
        self._assessor = Assessor(plan.has_own_process)
        self._saver = Saver(plan, self._assessor, self.warnings.add)
        self._restorer = Restorer(plan, self._assessor, self.warnings.add)
        self._pulse.beat(IMPORTING)
        width = len(plan.slots) if plan.spec.traits.is_indivisible else 1
        first_arguments = plan.slot_arguments[0] if plan.slot_arguments else {}
        self.factory = EnvFactory(context, plan.spec, first_arguments, count=width)
        self._steps_ahead = self.factory.api.steps_ahead and not plan.spec.wrappers
        self._guard = ForkGuard(self.factory.knowledge, trust.is_watched_guest(plan.spec))

    def build(self) -> Work[None]:
        plan = self.plan
        yield from self._build_slots(len(plan.slots) // self.factory.count)
        self._autoreset = self.factory.api.autoreset(self.env(0), plan.autoreset)
        self._as_built = self.factory.api.as_built(self.env(0))
        self._spaces = SpaceWatch(self._slots, plan.slots.start)

    def _build_slots(self, count: int) -> Work[None]:
        for row in range(count):
            yield from self._pulse.enter(self.plan.slots[row])
            self._slots.append(self._new_slot(row, count))

    def _new_slot(self, row: int, count: int) -> Slot:
        plan, factory, birth = self.plan, self.factory, self.given_birth or Birth.fresh()
        if row > 0 and plan.slot_arguments:
            factory = EnvFactory(self._context, plan.spec, plan.slot_arguments[row])
        if plan.global_seed is not None:
            birth = birth._replace(global_random=state_after_seeding(plan.global_seed + plan.slots[row]))
        try:
            slot = new_slot(factory, birth, records=plan.recovery, share=1 / count)
        except NeedsLanes:
            raise
        except BaseException as error:
            self.failed_births[row] = birth
            raise construction_error(plan, plan.slots[row], error) from None
        if plan.lost:
            slot.phase = pb.PHASE_LOST
        return slot

    def has_failed_in_autoreset(self, row: int) -> bool:
        """Whether a step has ended the episode, and the reset that belongs to the same step has raised."""
        slot = self._slots[row]
        if self._autoreset != env_pb.AUTORESET_SAME_STEP or slot.last is None:
            return False
        return slot.phase == pb.PHASE_FAILED and slot.driver.is_over(slot.last)

    def birth(self, row: int) -> Birth:
        return self._slots[row].birth

    def origin(self, row: int) -> pb.Origin:
        return self._slots[row].factory.origin

    @property
    def has_directories(self) -> bool:
        return self.factory.knowledge.has_directories

    def env(self, row: int) -> Any:
        return self._slots[row].env

    def as_built(self) -> Any:
        return self._as_built

    def changed_spaces(self, rows: Rows, after_step: bool) -> list[env_pb.SlotSpaces]:
        return self._spaces.changed(rows, after_step)

    def assess(self) -> tuple[Assessment, list[str]]:
        self._assessor.begin()
        slot = self._slots[0]
        assessment = self._assessor.assess(slot)
        notes = [] if slot.is_new else snapshot_notes(slot)
        return assessment, notes

    def finish_trial(self) -> Work[None]:
        for row, slot in enumerate(self._slots):
            yield from trust.finish_trial(slot, self.plan.slots[row])

    def phases(self, rows: Rows) -> list[int]:
        slots = self._slots
        return [slots[row].phase for row in rows]

    def fail(self, rows: Rows) -> None:
        for row in rows:
            self._slots[row].phase = pb.PHASE_FAILED

    def needs_check(self) -> bool:
        can_step = {pb.PHASE_RUNNING}
        if self._autoreset != env_pb.AUTORESET_DISABLED:
            can_step.add(pb.PHASE_DONE)
        return not {slot.phase for slot in self._slots} <= can_step

    def needs_review(self, rows: Rows | None = None) -> bool:
        knowledge = self.factory.knowledge
        if knowledge.declared == "none":
            return True
        if knowledge.is_tested and not knowledge.needs_history and not self.plan.slot_arguments:
            return False
        for slot in self._slots if rows is None else map(self._slots.__getitem__, rows):
            recorder, footprint = slot.recorder, slot.footprint
            if recorder.is_over_limit or recorder.overflowed or slot.unrepeatable:
                return True
            if footprint is not None and footprint.needs_review:
                return True
        return False

    def review(self, rows: Rows | None = None) -> Work[Trouble | None]:
        knowledge, trouble = self.factory.knowledge, None
        if knowledge.declared == "none":
            return Trouble(knowledge.declared_by, unrepeatable=True, was_asked_for=True)
        for row in range(len(self._slots)) if rows is None else rows:
            slot = self._slots[row]
            if slot.recorder.is_over_limit or (slot.footprint is not None and slot.footprint.needs_review):
                yield from self._saver.review(slot, self.plan.slots[row])
            if slot.unrepeatable:
                trouble = Trouble(slot.unrepeatable, unrepeatable=True)
            elif slot.recorder.overflowed and trouble is None:
                trouble = Trouble(why_no_history(slot), unrepeatable=False, is_log_full=True)
        return trouble

    def addresses(self) -> set[str]:
        return {address for slot in self._slots if slot.footprint for address in slot.footprint.addresses}

    def has_fixed_files(self) -> bool:
        return any(slot.has_fixed_files for slot in self._slots)

    def check_reset(self, options: Any) -> None:
        """Only the environment knows its options."""

    def reset(self, rows: Rows, seeds: Sequence[Any], options: Any) -> Work[Report]:
        def reset(slot: Slot, given: tuple[Any, Any]) -> Result:
            seed, own_options = given
            return slot.reset(seed, copy.deepcopy(own_options))  # type: ignore[no-any-return]

        each_options = options if isinstance(options, PerSlot) else [options] * len(rows)
        work = self._each(rows, list(zip(seeds, each_options, strict=True)), run=reset, run_mid_episode=reset)
        return self._guarded(rows, work) if self._guard.is_needed and self._guard.is_fork else work

    def check_step(self, rows: Rows, actions: Actions) -> None:
        if isinstance(actions, Stacked) and self.factory.api.checks_batch_values:
            return
        for row, action in zip(rows, self._split(rows, actions), strict=True):
            slot = self._slots[row]
            self._check_action(row, slot.phase, slot.last, action)

    def _check_action(self, row: int, phase: int, last: Any, action: Any) -> None:
        if phase == pb.PHASE_RUNNING or (phase == pb.PHASE_DONE and not self._resets_automatically):
            slot = self._slots[row]
            where = f" in slot {self.plan.slots[row]}" if len(self.plan.pool_slots) > 1 else ""
            slot.driver.check(slot.env, last, action, where)

    def _check_step_from(self, rows: Rows, starts: list[slot_state.Start], actions: Actions) -> None:
        if isinstance(actions, Stacked):
            if self.factory.api.checks_batch_values:
                return
            lasts = (start.last for start in starts)
            actions = self.factory.api.split_batch(self.env(0), actions.batch, len(rows), lasts)
        for row, start, action in zip(rows, starts, actions, strict=True):
            self._check_action(row, start.phase, start.last, action)

    def has_same_spaces(self, rows: Rows, blocks: Sequence[pb.Block]) -> bool:
        """Whether these rows, and these states, are known to have the spaces that the pool began with."""
        api = self.factory.api
        if api.traits.has_agents and not api.possible_agents(self.env(0)):
            return False
        # Only a state that has a digest has had its spaces looked at.
        if any(block.state.has_changed_spaces or not block.digest for block in blocks):
            return False
        return not self._spaces.changed(rows, after_step=True)

    def step(self, rows: Rows, actions: Actions) -> Work[Report]:
        # A slot in mid-episode can skip `_advance`, unless its step may have to be followed by a reset.
        mid_episode: Run = Slot.finish_step if self._steps_ahead else type(self._slots[0]).step
        if self._autoreset == env_pb.AUTORESET_SAME_STEP:
            mid_episode = self._advance
        own = self._split(rows, actions)
        work = self._each(rows, own, self._advance, mid_episode)
        if self._steps_ahead:
            work = self._after_stepping_ahead(rows, own, work)
        return self._guarded(rows, work) if self._guard.is_needed else work

    def _after_stepping_ahead(self, rows: Rows, actions: list[Any], work: Work[Report]) -> Work[Report]:
        slots, first = self._slots, self.plan.slots.start
        moves = []
        for row, action in zip(rows, actions, strict=True):
            slot = slots[row]
            if slot.phase == _RUNNING:
                moves.append((first + row, slot.env, action))
            elif slot.phase == pb.PHASE_DONE and self._resets_automatically:
                moves.append((first + row, slot.env, AUTORESET))
        seconds = yield from self.factory.api.step_ahead(moves, self._pulse)
        # The recorder times only what is left of each step, but a replay would take all of it.
        for row in rows:
            if (history := slots[row].recorder.history) is not None:
                history.seconds += seconds / len(rows)
        return (yield from work)

    def replay_seconds(self, row: int) -> float:
        history = self._slots[row].recorder.history
        return 0.0 if history is None else history.seconds

    def slot_to_step_alone(self) -> Slot | None:
        """The first slot, if `step` would do no more to it than call `Slot.step`."""
        slot = self._slots[0]
        return slot if slot.phase == _RUNNING and not self._guard.is_needed else None

    def _guarded(self, rows: Rows, work: Work[Report]) -> Work[Report]:
        slots, first = [self._slots[row] for row in rows], self.plan.slots[rows[0]]
        error = yield from self._guard.before(slots, first)
        if error is None:
            report = yield from work
            error = yield from self._guard.after(slots, first)
            if error is None:
                return report
        self.fail(rows)
        return Report([], [], [failure_of(self.plan.slots[row], error) for row in rows])

    def check_unshared(self) -> Work[None]:
        if not self._guard.is_needed:
            return
        error = yield from self._guard.after(self._slots, self.plan.slots[0])
        if error is not None:
            raise error

    @property
    def _resets_automatically(self) -> bool:
        return self._autoreset in (env_pb.AUTORESET_NEXT_STEP, env_pb.AUTORESET_SAME_STEP)

    def _advance(self, slot: Slot, action: Any) -> Any:
        """Steps a slot in any phase. One whose episode is over is reset, and a lost one is truncated."""
        if slot.phase == pb.PHASE_RUNNING or (slot.phase == pb.PHASE_DONE and not self._resets_automatically):
            result = slot.step(action)
        elif slot.phase == pb.PHASE_DONE:
            return slot.driver.after_autoreset(slot.last, slot.reset())
        else:
            slot.last = result = slot.driver.after_loss(slot.env, slot.reset())
            slot.phase = pb.PHASE_DONE
        if slot.phase == pb.PHASE_DONE and self._autoreset == env_pb.AUTORESET_SAME_STEP:
            return slot.driver.with_final(detached(result), slot.reset())
        return result

    def _each(self, rows: Rows, inputs: Sequence[Any], run: Run, run_mid_episode: Run) -> Work[Report]:
        """Runs each row's slot on its input. A slot that raises fails, and the others go on."""
        results: list[Result] = []
        report = Report(rows, results)
        beat, slots, first = self._pulse.beat, self._slots, self.plan.slots.start
        for row, given in zip(rows, inputs, strict=True):
            if beat(first + row):
                yield from self._pulse.give_way(first + row)
            slot = slots[row]
            try:
                results.append(run_mid_episode(slot, given) if slot.phase == _RUNNING else run(slot, given))
            except BaseException as error:
                slot.phase = pb.PHASE_FAILED
                report.failures.append(failure_of(first + row, error))
        if report.failures:
            failed = {failure.slot - first for failure in report.failures}
            report.rows = [row for row in rows if row not in failed]
        return report

    def _split(self, rows: Rows, actions: Actions) -> list[Any]:
        if not isinstance(actions, Stacked):
            return actions
        # A generator, so that an API which does not need the last results pays nothing for each slot.
        lasts = (self._slots[row].last for row in rows)
        return self.factory.api.split_batch(self.env(0), actions.batch, len(rows), lasts)

    def observe(self, rows: Rows) -> Report:
        slots = [self._slots[row] for row in rows]
        views: list[Any] = [None if slot.last is None else slot.driver.view(slot.last) for slot in slots]
        return Report(rows, views)

    def listed(self, report: Report) -> list[Result]:
        assert isinstance(report.results, list)
        return report.results

    def perform(self, row: int, verb: pb.Operation.Verb, *arguments: Any) -> Any:
        if verb == STEP:
            return self._slots[row].step(*arguments)
        return self._slots[row].perform(verb, *arguments)

    def save(self, rows: Rows, snapshot: Draft, purpose: Purpose = ANY_USE) -> Work[None]:
        changed = []
        if purpose == ANY_USE:
            changed = self._spaces.changed(rows, after_step=self.factory.knowledge.is_tested)
        slots = [(self.plan.slots[row], self._slots[row]) for row in rows]
        return self._saver.save(slots, snapshot, purpose, {spaces.slot for spaces in changed})

    def stage(
        self,
        rows: Rows,
        blocks: Sequence[pb.Block],
        payloads: Payloads,
        seeds: Sequence[Any],
        next_actions: Actions | None = None,
    ) -> Work[Callable[[], None]]:
        """`next_actions` are checked against the states, which must have the same spaces as the rows."""
        commits: list[tuple[int, staging.Commit]] = []
        try:
            starts = yield from self._stage_each(rows, blocks, payloads, seeds, commits)
            if next_actions is not None:
                self._check_step_from(rows, starts, next_actions)
        except BaseException:
            for _, commit in commits:
                if isinstance(commit, staging.Replacement):
                    commit.new.close()
            raise
        if self._opened is not None and self._opened.is_large:
            self._opened = None
        # A snapshot that goes into new slots makes a fork, unless it is a checkpoint that replaces them.
        is_fork = any(self._slots[row].is_new for row in rows) and not blocks[0].state.is_checkpoint

        def commit_all() -> None:
            if is_fork and not self.plan.has_own_process:
                self._guard.is_fork = True
            failures = []
            for row, commit in commits:
                self._pulse.beat(self.plan.slots[row])
                try:
                    self._slots[row] = commit()
                except BaseException as error:
                    failures.append(failure_of(self.plan.slots[row], error))
            if failures:
                raise slot_error(failures)

        return commit_all

    def _stage_each(
        self,
        rows: Rows,
        blocks: Sequence[pb.Block],
        payloads: Payloads,
        seeds: Sequence[Any],
        commits: list[tuple[int, staging.Commit]],
    ) -> Work[list[slot_state.Start]]:
        self._assessor.begin()
        starts: dict[int, slot_state.Start] = {}

        def stage_one(index: int) -> Work[None]:
            row, seed = rows[index], seeds[index]
            number, slot = self.plan.slots[row], self._slots[row]
            yield from self._pulse.enter(number)
            self.factory.api.check_reseed(seed)
            block = blocks[index] if len(blocks) > 1 else blocks[0]
            # Rollouts, and restores of one state into many slots, reuse a block. Decode it only once.
            if self._opened is None or self._opened.block is not block:
                self._opened = slot_state.open_block(slot.factory, block, payloads)
            starts[index] = slot_state.Start(self._opened.message.phase, self._opened.last)
            try:
                commit = yield from self._restorer.stage(slot, number, self._opened, seed)
                commits.append((row, commit))
            except GymwireError:
                raise
            except Exception as error:
                raise SnapshotError(f"the snapshot cannot be restored: {error!r}") from None

        yield from self.for_each(stage_one, range(len(rows)))
        return [starts[index] for index in range(len(rows))]

    def for_each(self, work_for: Callable[[int], Work[None]], items: Sequence[int]) -> Work[None]:
        for item in items:
            yield from work_for(item)

    def close(self) -> Work[None]:
        self._guard.close()

        def close_one(row: int) -> Work[None]:
            yield from self._pulse.enter(self.plan.slots[row])
            self._slots[row].close()

        yield from self.for_each(close_one, range(len(self._slots)))
