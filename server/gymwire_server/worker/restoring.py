"""Decides whether a snapshot can be restored exactly into a slot, and in which way."""

from __future__ import annotations

from collections.abc import Callable

from gymwire.errors import SnapshotError
from gymwire_server import snapshot_methods
from gymwire_server.snapshot_methods.code_hashes import changed_classes
from gymwire_server.worker import staging, trust
from gymwire_server.worker.assessor import Assessor
from gymwire_server.worker.directory_trust import shared_state
from gymwire_server.worker.pulse import Work
from gymwire_server.worker.slot import Slot
from gymwire_server.worker.slot_state import Saved
from gymwire_server.worker.staging import Commit
from gymwire_server.worker_protocol import ShardPlan


class Restorer:
    """`warn` sends a warning to the pool's client."""

    def __init__(self, plan: ShardPlan, assessor: Assessor, warn: Callable[[str], None]) -> None:
        self._plan = plan
        self._assessor = assessor
        self._warn = warn

    def stage(self, slot: Slot, number: int, saved: Saved, seed: int | None) -> Work[Commit]:
        """Does all that can fail. Call the assessor's `begin` first."""
        if changed := changed_classes(slot.factory.origin.code, saved.block.origin.code):
            self._warn(
                f"the source of {' and '.join(changed)} has changed since this snapshot was taken, so its "
                "future may differ from the original's"
            )
        try:
            if saved.message.salvage:
                return staging.stage_salvage(slot, saved)
            if slot.knowledge.declared == "none":
                raise snapshot_methods.StateError(slot.knowledge.declared_by)
            if slot.folders is not None or saved.folders is not None:
                return self._stage_with_folders(slot, saved, seed)
            if saved.message.needs_own_process:
                yield from self._check_own_process(slot, number)
                return (yield from staging.replay_in_place(slot, number, saved, seed))
            yield from self._check_nothing_is_shared(slot, number, saved)
            if not saved.replayed:
                self._check_copy(slot)
                return staging.stage_copy(slot, saved, seed)
            try:
                return (yield from staging.stage_replay(slot, number, saved, seed))
            except staging.DifferentReplayError:
                if saved.fallback is None:
                    raise
                self._warn(
                    f"a replay of {self._plan.spec.id} gave other results, so it was rebuilt from a copy "
                    "of its attributes that no trial has checked"
                )
                return staging.stage_copy(slot, saved.fallback, seed)
        except snapshot_methods.StateError as error:
            raise SnapshotError(f"the snapshot cannot be restored exactly: {error}") from None

    def _stage_with_folders(self, slot: Slot, saved: Saved, seed: int | None) -> Commit:
        if slot.folders is None or saved.folders is None or saved.replayed:
            raise snapshot_methods.StateError("of it and this environment, only one has gymwire_directories")
        commit = staging.stage_copy(slot, saved, seed)
        # Staging has found the present folders, so only now is it known which files lie outside them.
        if shared := shared_state(slot, self._assessor.changed_variables(slot)):
            raise snapshot_methods.StateError(shared)
        return commit

    def _check_own_process(self, slot: Slot, number: int) -> Work[None]:
        if not self._plan.has_own_process:
            raise snapshot_methods.StateError(
                "instances of it disturb each other, so the pool needs process_per_slot"
            )
        if slot.is_new:
            return
        yield from trust.finish_trial(slot, number)
        verdict = slot.knowledge.verdict
        if verdict is None or not verdict.restarts:
            raise snapshot_methods.StateError(
                "it keeps state in its process that no reset clears. Restore it into a new pool, or fork it"
            )

    def _check_nothing_is_shared(self, slot: Slot, number: int, saved: Saved) -> Work[None]:
        """Refuses if the slot keeps state in a shared variable or file, which a restore cannot roll back."""
        if trust.is_watched_guest(self._plan.spec) and (conflict := trust.guest_conflict([slot])):
            raise snapshot_methods.StateError(conflict)
        if not slot.knowledge.needs_trial:
            return
        changed = self._assessor.changed_variables(slot)
        if changed or trust.outside_conflict(slot):
            yield from trust.finish_trial_of_variables(slot, number, changed)
        conflict = trust.outside_conflict(slot) or slot.knowledge.outside_conflict
        # A checkpoint from before the trial is loaded into a new process, where nothing has changed yet.
        if changed or not saved.message.is_checkpoint:
            conflict = conflict or trust.process_conflict(slot, changed)
        if conflict:
            raise snapshot_methods.StateError(conflict)

    def _check_copy(self, slot: Slot) -> None:
        """Refuses a copy if the slot keeps state outside its attributes, which the copy cannot roll back."""
        assessment, verdict = self._assessor.assess(slot), slot.knowledge.verdict
        if not slot.knowledge.needs_trial or assessment.method != "replay" or slot.knowledge.obstacle:
            return
        if verdict is not None and verdict.finding == "copies":
            raise snapshot_methods.StateError(f"it is a copy of the attributes, and {assessment.reason}")
        if not slot.is_new and slot.footprint is not None and slot.footprint.doubt():
            raise snapshot_methods.StateError(f"it is a copy of the attributes, and {slot.footprint.doubt()}")
        # The server that took this snapshot trusted a copy. It may be an old version, which ran no trials.
        self._warn(
            f"this snapshot of {self._plan.spec.id} is a copy, and may not be exact: {assessment.reason}"
        )
