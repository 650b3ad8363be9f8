"""Saves the slots of one shard, each by the method that is safe for it."""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence
from time import perf_counter

from gymwire.errors import SnapshotError
from gymwire.v1 import snapshots_pb2 as pb
from gymwire.v1.service_pb2 import TakeSnapshotRequest
from gymwire_server import snapshot_methods
from gymwire_server.blocks import Draft, Payloads
from gymwire_server.snapshot_methods import inspection
from gymwire_server.worker import directory_state, slot_state, trust
from gymwire_server.worker.assessor import Assessor, snapshot_notes
from gymwire_server.worker.cutting import cut_history
from gymwire_server.worker.directory_trust import missed_state
from gymwire_server.worker.heap import Trimmer
from gymwire_server.worker.history import History
from gymwire_server.worker.pulse import Work
from gymwire_server.worker.slot import Slot
from gymwire_server.worker.slot_folders import SlotFolders
from gymwire_server.worker.slot_state import Written
from gymwire_server.worker.state_digests import write_digest
from gymwire_server.worker.trust import Assessment
from gymwire_server.worker_protocol import ShardPlan

Purpose = TakeSnapshotRequest.Purpose
ANY_USE, CHECKPOINT = TakeSnapshotRequest.PURPOSE_UNSPECIFIED, TakeSnapshotRequest.PURPOSE_CHECKPOINT
SALVAGE = TakeSnapshotRequest.PURPOSE_SALVAGE
OVERFLOW = "its operations have passed the server's max_journal_bytes or max_replay_seconds"
_LARGE_BYTES = 10_000_000
# A pool that has done this much is likely to last, so its trial starts, in the background.
_OPERATIONS_BEFORE_TRIAL, _SECONDS_BEFORE_TRIAL = 200, 0.5
# A cut replays two episodes. Checkpoints wait for this many, so that cuts take 1% of the work.
_EPISODES_BETWEEN_CUTS = 200
_SECONDS_FOR_EVIDENCE = 0.5


class Saver:
    """`warn` sends a warning to the pool's client."""

    def __init__(self, plan: ShardPlan, assessor: Assessor, warn: Callable[[str], None]) -> None:
        self._plan = plan
        self._assessor = assessor
        self._warn = warn
        self._trimmer = Trimmer()
        self._snapshots = 0
        self._save_started = 0.0
        self._has_warned_of_size = False

    def save(
        self,
        slots: Sequence[tuple[int, Slot]],
        draft: Draft,
        purpose: Purpose,
        with_changed_spaces: Container[int] = (),
    ) -> Work[None]:
        self._assessor.begin()
        self._trimmer.begin()
        self._save_started = perf_counter()
        if purpose == ANY_USE:
            # All at once, so that slots with different arguments share one trial process.
            for _, slot in slots:
                trust.start_trial(slot)
            self._snapshots += 1
        for number, slot in slots:
            yield from slot.factory.context.pulse.enter(number)
            try:
                block = draft.add_block()
                if purpose == SALVAGE:
                    slot_state.save_salvage(slot, block, draft.payloads)
                else:
                    written = yield from self._save(slot, number, block, draft.payloads, purpose)
                if purpose == ANY_USE:
                    write_digest(slot, block, written.source, written.last_digest)
                block.state.is_checkpoint = purpose != ANY_USE
                block.state.has_changed_spaces = number in with_changed_spaces
            except snapshot_methods.StateError as error:
                raise SnapshotError(f"{self._plan.spec.id} cannot be saved exactly: {error}") from None
        # Finding notes means walking every object, which is too slow for a tree search's thousands of
        # snapshots. So only the first eight are inspected, and then those whose number is a power of two.
        is_inspected = self._snapshots <= 8 or self._snapshots.bit_count() == 1
        if purpose == ANY_USE and slots and is_inspected:
            for note in snapshot_notes(slots[self._snapshots % len(slots)][1]):
                self._warn(f"{self._plan.spec.id}: {note}")

    def _save(
        self, slot: Slot, number: int, block: pb.Block, payloads: Payloads, purpose: Purpose
    ) -> Work[Written]:
        if slot.folders is not None and slot.knowledge.declared != "none":
            return self._save_with_folders(slot, slot.folders, block, payloads)
        history = slot.recorder.history
        if slot.knowledge.needs_trial:
            if purpose == ANY_USE or self._assessor.changed_variables(slot):
                yield from trust.finish_trial_of_variables(
                    slot, number, self._assessor.changed_variables(slot)
                )
            elif history is None or _has_lasted(history):
                trust.start_trial(slot)
        assessment = self._assessor.assess(slot)
        if assessment.method == "none":
            raise snapshot_methods.StateError(assessment.reason)
        if assessment.is_random and purpose == ANY_USE:
            raise snapshot_methods.StateError(
                "two runs with the same seed and actions differ, so it is not deterministic. `gymwire check` "
                "finds where. To save it all the same, use snapshot_method='copy'"
            )
        # A replay checks itself, so a checkpoint prefers it to a copy that has had no trial yet.
        is_tentative = (
            assessment.basis == "untested" and assessment.method != "replay" and history is not None
        )
        if assessment.method != "replay" and not is_tentative:
            try:
                return self._check_size(slot, slot_state.save_copy(slot, block, payloads))
            except snapshot_methods.StateError:
                if not self._can_replay_instead(slot):
                    raise
                block.Clear()
        written = yield from self._save_replay(slot, number, block, payloads, purpose, assessment)
        if is_tentative:
            self._add_fallback(slot, block, payloads)
        return written

    def _save_with_folders(
        self, slot: Slot, folders: SlotFolders, block: pb.Block, payloads: Payloads
    ) -> Written:
        # This comes first, since clone_state() may write to the files, and since it finds the present folders.
        captured = directory_state.capture_attributes(slot, folders)
        if missed := missed_state(slot, self._assessor.changed_variables(slot)):
            raise snapshot_methods.StateError(missed)
        return self._check_size(slot, slot_state.save_folders(slot, folders, captured, block, payloads))

    def _can_replay_instead(self, slot: Slot) -> bool:
        """Call this when a copy fails on a part that has appeared since the slot was inspected."""
        if slot.knowledge.declared or slot.knowledge.method.name == "clone_state":
            return False
        slot.knowledge.copy_failed_late = True
        return slot.recorder.history is not None

    def _save_replay(
        self,
        slot: Slot,
        number: int,
        block: pb.Block,
        payloads: Payloads,
        purpose: Purpose,
        assessment: Assessment,
    ) -> Work[Written]:
        history = slot.recorder.history
        if history is None:
            if slot.recorder.is_enabled and not slot.recorder.overflowed:
                slot.knowledge.copy_failed_late = True
            raise snapshot_methods.StateError(
                f"it can only be replayed ({assessment.reason}), and {why_no_history(slot)}"
            )
        if _allows_second_instance(assessment) and (purpose != CHECKPOINT or self._is_cut_due(slot, history)):
            yield from cut_history(slot, number)
        block.state.needs_own_process = assessment.needs_own_process
        return slot_state.save_replay(slot, block, history, payloads)

    def _is_cut_due(self, slot: Slot, history: History) -> bool:
        if history.resets >= _EPISODES_BETWEEN_CUTS or slot.recorder.fullness(history) > 0.5:
            return True
        # Each cut also gathers evidence, which is worth having soon while there is little or it is weak.
        evidence = slot.knowledge.episodes
        has_time = perf_counter() - self._save_started < _SECONDS_FOR_EVIDENCE
        return has_time and (not evidence.suffices or evidence.is_weak)

    def _add_fallback(self, slot: Slot, block: pb.Block, payloads: Payloads) -> None:
        try:
            self._check_size(slot, slot_state.save_copy(slot, block, payloads, as_fallback=True))
        except snapshot_methods.StateError:
            block.state.ClearField("fallback")

    def _check_size(self, slot: Slot, written: Written) -> Written:
        self._trimmer.note(written.size)
        if written.size > _LARGE_BYTES and not self._has_warned_of_size:
            self._has_warned_of_size = True
            largest = inspection.largest_attribute(slot.env)
            advice = "if that never changes, name it in the class's gymwire_shared"
            if largest.endswith("recorded_frames"):
                advice = "RecordVideo keeps the video under way there, and its video_length limits that"
            self._warn(
                f"the state of {self._plan.spec.id} is over 10 MB, which every snapshot and checkpoint "
                f"copies. Its largest attribute is `{largest}`: {advice}"
            )
        return written

    def review(self, slot: Slot, number: int) -> Work[None]:
        """Deals with a history that is too long, and with what the slot has newly touched outside."""
        self._assessor.begin()
        footprint, history = slot.footprint, slot.recorder.history
        if footprint is not None and footprint.needs_review:
            slot.track_folders_for_review()
            footprint.needs_review = False
            yield from trust.finish_trial(slot, number)
            slot.unrepeatable = trust.outside_conflict(slot)
            if slot.unrepeatable and slot.folders is None:
                slot.knowledge.outside_conflict = slot.unrepeatable
        if slot.recorder.is_over_limit and history is not None:
            yield from trust.finish_trial(slot, number)
            assessment = self._assessor.assess(slot)
            if assessment.method == "replay" and _allows_second_instance(assessment):
                yield from cut_history(slot, number)
            if slot.recorder.fullness(history) > 1:
                slot.recorder.history = None
                slot.recorder.overflowed = assessment.method == "replay"
        slot.recorder.is_over_limit = False


def why_no_history(slot: Slot) -> str:
    if not slot.recorder.is_enabled:
        return "recovery is off for it, so its operations are not kept"
    if not slot.recorder.overflowed:
        return "that came to light after its operations were dropped. Set gymwire_snapshot = 'replay' on its class"
    failure = slot.knowledge.episodes.failure or "too few episodes have ended"
    return (
        f"{OVERFLOW}. They cannot be cut to one episode, since {failure}. Raise those limits, or make the "
        "pool with PoolOptions(rebuild_on_reset=True), which builds a new simulator for each episode"
    )


def _has_lasted(history: History) -> bool:
    return len(history.operations) >= _OPERATIONS_BEFORE_TRIAL or history.seconds >= _SECONDS_BEFORE_TRIAL


def _allows_second_instance(assessment: Assessment) -> bool:
    """Whether a second instance is known to leave the slot alone."""
    return assessment.basis in ("tested", "declared") and not assessment.needs_own_process
