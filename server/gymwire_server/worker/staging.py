"""Brings a saved state back into a slot, by copy or by replay.

A restore has two halves. Staging does all that can fail, and gives a `Commit` that finishes the work.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from gymwire.errors import SnapshotError
from gymwire.v1 import snapshots_pb2 as pb
from gymwire.v1.snapshots_pb2 import Operation
from gymwire_server import snapshot_methods
from gymwire_server.snapshot_methods.entropy import Entropy
from gymwire_server.worker.adapting import adapted_base, adapted_last, stage_adapted
from gymwire_server.worker.checked_resets import has_checked_resets
from gymwire_server.worker.directory_state import stage_with_files
from gymwire_server.worker.factory import METHODS, EnvFactory
from gymwire_server.worker.fitting import LIMIT, Differences
from gymwire_server.worker.history import Base, Birth
from gymwire_server.worker.pulse import Work, reraise_if_cancelled
from gymwire_server.worker.replay import load_base, replay
from gymwire_server.worker.slot import Slot
from gymwire_server.worker.slot_state import Saved

# Restores a state that has been checked, and gives the slot that now holds it.
Commit = Callable[[], Slot]


class DifferentReplayError(SnapshotError):
    """A replay gave other results than the original run."""


@dataclass
class Replacement:
    """The `Commit` of a replay. If it is never called, `new` must be closed."""

    old: Slot
    new: Slot

    def __call__(self) -> Slot:
        self.old.close()
        return self.new


def stage_copy(slot: Slot, saved: Saved, seed: int | None) -> Commit:
    """Does all that can fail, and changes nothing."""
    method = slot.method
    is_cloned = saved.block.origin.method == METHODS["clone_state"]
    is_fallback = saved.message is not saved.block.state
    has_other_method = not is_fallback and is_cloned != (method.name == "clone_state")
    if saved.base is None or has_other_method:
        raise SnapshotError(f"the snapshot was not taken by this server's method, {method.name}")
    if type(saved.global_random) is not int:
        # This raises for an invalid state, which must happen before the commit.
        snapshot_methods.GlobalRandom(saved.global_random)
    if seed is not None and not saved.takes_a_seed:
        snapshot_methods.check_reseed(slot.env)
        saved.takes_a_seed = True
    differences, base = slot.factory.check_fit(saved.block.origin), saved.base

    def stage_attributes() -> Callable[[], None]:
        return method.stage(slot.env, base) if differences is None else stage_adapted(slot, base, differences)

    if slot.folders is not None and saved.folders is not None:
        load = stage_with_files(slot, slot.folders, stage_attributes, saved.folders)
    else:
        load = partial(slot.examine, slot.examine(stage_attributes))
    # The commit may wait for the other shards, and must not keep the saved state alive meanwhile.
    message, last, global_random = saved.message, saved.last, saved.global_random

    def commit() -> Slot:
        slot.phase = pb.PHASE_FAILED
        load()
        slot.forget_past()
        slot.last = last if differences is None else adapted_last(slot, last, differences)
        slot.is_new = last is None
        if seed is None:
            slot.set_global_random(global_random)
            if message.HasField("entropy"):
                slot.entropy = Entropy(message.entropy)
        else:
            slot.perform(Operation.VERB_RESEED, seed)
        slot.phase = message.phase
        return slot

    return commit


def stage_replay(slot: Slot, number: int, saved: Saved, seed: int | None) -> Work[Commit]:
    """Replays on a new instance. The slot's own is closed only by the commit."""
    replayed = yield from _replay_saved(slot, number, saved, seed)
    return Replacement(old=slot, new=replayed)


def replay_in_place(slot: Slot, number: int, saved: Saved, seed: int | None) -> Work[Commit]:
    """For instances that cannot live side by side. If the replay then fails, the slot starts anew."""
    slot.close()
    try:
        replayed = yield from _replay_saved(slot, number, saved, seed)
    except BaseException as error:
        reraise_if_cancelled(error)
        slot.start_anew(Birth.fresh())
        slot.phase, slot.is_new = pb.PHASE_FAILED, False
        raise SnapshotError(f"{error}. The slot had to be closed first, and now needs a reset") from None
    return lambda: replayed


def _replay_saved(slot: Slot, number: int, saved: Saved, seed: int | None) -> Work[Slot]:
    factory, message = slot.factory, saved.message
    differences = factory.check_fit(saved.block.origin)
    if differences is None:
        replayed = yield from _checked_replay(factory, number, saved)
    else:
        replayed = yield from _replay_under_own_limit(slot, number, saved, differences)
    try:
        if seed is not None:
            replayed.perform(Operation.VERB_RESEED, seed)
    except BaseException:
        replayed.close()
        raise
    replayed.phase, replayed.last = message.phase, saved.last
    replayed.recorder.is_enabled = slot.recorder.is_enabled
    replayed.recorder.share = slot.recorder.share
    if not slot.recorder.is_enabled:
        replayed.recorder.history = None
    return replayed


def _checked_replay(factory: EnvFactory, number: int, saved: Saved) -> Work[Slot]:
    replayed = yield from _replay_from(factory, number, saved, saved.replay_base())
    try:
        assert replayed.recorder.history is not None
        if replayed.recorder.history.digest(replayed.env) != saved.message.digest:
            raise DifferentReplayError(
                f"replaying {factory.spec.id} gave other results than the original run (the digest differs), "
                "so it is not deterministic, or its simulator has changed. `gymwire check` finds where"
            )
    except BaseException:
        replayed.close()
        raise
    return replayed


def _replay_under_own_limit(slot: Slot, number: int, saved: Saved, differences: Differences) -> Work[Slot]:
    """The digest covers the truncations, so a first replay under the source's limit must prove the state."""
    if saved.message.needs_own_process:
        raise SnapshotError(
            "another max_episode_steps takes two replays, and its instances disturb each other"
        )
    factory, base = slot.factory, adapted_base(slot, saved.replay_base(), differences)
    arguments = factory.own_arguments | {LIMIT: differences.their_limit or -1}
    proven = yield from _checked_replay(EnvFactory(factory.context, factory.spec, arguments), number, saved)
    proven.close()
    return (yield from _replay_from(factory, number, saved, base))


def _replay_from(factory: EnvFactory, number: int, saved: Saved, base: Base | None) -> Work[Slot]:
    checked = has_checked_resets(factory.context, saved.message, saved.block.origin)
    return replay(factory, number, saved.birth, base, saved.message.operations, resets_are_checked=checked)


def stage_salvage(slot: Slot, saved: Saved) -> Commit:
    if slot.factory.check_fit(saved.block.origin) is not None:
        raise SnapshotError("what was salvaged from a lost slot can only go into one with the same arguments")
    if slot.folders is not None and saved.base is not None:
        raise SnapshotError("nothing can be salvaged into an environment with gymwire_directories")
    if not slot.is_new and saved.base is not None:
        raise SnapshotError("what was salvaged from a lost slot can only go into a new one")

    def commit() -> Slot:
        slot.phase = pb.PHASE_LOST
        if (base := saved.replay_base()) is not None:
            load_base(slot, base)
        return slot

    return commit
