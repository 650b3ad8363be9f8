"""Says how the slots of one shard can be saved, and what their snapshots cannot promise."""

from __future__ import annotations

from gymwire_server.snapshot_methods import inspection
from gymwire_server.snapshot_methods.declarations import unknown_shared_names
from gymwire_server.snapshot_methods.layers import all_layers
from gymwire_server.worker import trust
from gymwire_server.worker.knowledge import Knowledge
from gymwire_server.worker.slot import Slot
from gymwire_server.worker.trust import Assessment


class Assessor:
    """Applies `trust.assess`. Looking for changed variables is slow, so it looks once for each request."""

    def __init__(self, has_own_process: bool) -> None:
        self._has_own_process = has_own_process
        self._changed: dict[Knowledge, set[str]] = {}

    def begin(self) -> None:
        """Starts a request."""
        self._changed.clear()

    def assess(self, slot: Slot) -> Assessment:
        return trust.assess(slot, self.changed_variables(slot), self._has_own_process)

    def changed_variables(self, slot: Slot) -> set[str]:
        """The module and class variables that environments of the slot's spec have changed."""
        if slot.knowledge not in self._changed:
            self._changed[slot.knowledge] = slot.knowledge.changed_variables(thorough=True)
        return self._changed[slot.knowledge]


def snapshot_notes(slot: Slot) -> list[str]:
    """What a snapshot of this slot cannot promise."""
    knowledge, verdict = slot.knowledge, slot.knowledge.verdict
    if knowledge.is_tested:
        return []
    notes = []
    if unordered := inspection.unordered_set(slot.env):
        notes.append(
            f"it holds {unordered}, whose order a snapshot cannot keep. If the environment iterates "
            "over it, a restore or another process may give other results: use a dict or sort it"
        )
    for label in sorted(variable.label for variable in knowledge.variables if variable.is_large):
        notes.append(
            f"every snapshot and restore checks the large variable `{label}` for changes. If it never "
            "changes, name it in the class's gymwire_shared"
        )
    for name in unknown_shared_names(all_layers(slot.env)):
        notes.append(f"gymwire_shared lists `{name}`, and it has no attribute of that name")
    if knowledge.has_directories and knowledge.native_doubt:
        notes.append(f"{knowledge.native_doubt}. Only its attributes and its folders are saved")
    if verdict is not None and verdict.randomness == "resets":
        notes.append("its resets draw from the system's entropy, so a restore repeats only the episode")
    if verdict is not None and verdict.randomness == "steps":
        notes.append("two runs with the same seed and actions differ, so it cannot be restored exactly")
    return notes
