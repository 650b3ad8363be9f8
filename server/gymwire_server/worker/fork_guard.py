"""Reports shared state that first comes to light after a fork.

No trial can find a variable or a file that an environment first uses thousands of steps in. If a fork
and its parent then share it, neither can go on as if alone, so both must get an error.
"""

from __future__ import annotations

from collections.abc import Sequence

from gymwire.errors import SnapshotError
from gymwire_server.worker import trust
from gymwire_server.worker.knowledge import Knowledge
from gymwire_server.worker.pulse import Work
from gymwire_server.worker.slot import Slot


class ForkGuard:
    """There is one for each shard.

    Attributes:
        is_fork: Its slots began as copies of others, which may still be running.
    """

    def __init__(self, knowledge: Knowledge, is_guest: bool) -> None:
        self._knowledge, self._is_guest = knowledge, is_guest
        self._disturbances_seen = len(knowledge.disturbances)
        self.is_fork = False
        knowledge.open_shards += 1

    def close(self) -> None:
        self._knowledge.open_shards -= 1

    @property
    def is_needed(self) -> bool:
        knowledge = self._knowledge
        return (knowledge.is_watched or self._is_guest) and (
            self.is_fork or len(knowledge.disturbances) > self._disturbances_seen
        )

    def before(self, slots: Sequence[Slot], number: int) -> Work[SnapshotError | None]:
        """Gives the error with which the slots must fail, if a fork has changed what they share."""
        disturbances = self._knowledge.disturbances
        if len(disturbances) > self._disturbances_seen:
            self._disturbances_seen, self.is_fork = len(disturbances), False
            return SnapshotError(
                f"a fork or a rollout has changed this environment, since {disturbances[-1]}"
            )
        return (yield from self._find(slots, number, has_just_run=False))

    def after(self, slots: Sequence[Slot], number: int) -> Work[SnapshotError | None]:
        return self._find(slots, number, has_just_run=True)

    def _find(self, slots: Sequence[Slot], number: int, has_just_run: bool) -> Work[SnapshotError | None]:
        knowledge, reason = self._knowledge, ""
        # Variables are shared only within this process.
        changed = knowledge.changed_variables() if knowledge.open_shards > 1 else set()
        if not self.is_fork:
            return None
        if self._is_guest:
            reason = trust.guest_conflict(slots, with_variables=knowledge.open_shards > 1)
        for slot in slots:
            if changed or (slot.footprint is not None and slot.footprint.needs_review):
                slot.track_folders_for_review()
                yield from trust.finish_trial_of_variables(slot, number, changed)
                reason = reason or trust.outside_conflict(slot) or trust.process_conflict(slot, changed)
        if not reason:
            return None
        self.is_fork = False
        if has_just_run:
            knowledge.disturbances.append(reason)
            self._disturbances_seen = len(knowledge.disturbances)
        return SnapshotError(f"this copy shares state with its source, which may have changed too: {reason}")
