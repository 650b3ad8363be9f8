"""Follows the spaces of slots that change them."""

from __future__ import annotations

from collections.abc import Iterable

from gymwire.v1.environments_pb2 import Description, SlotSpaces


class CurrentSpaces:
    """Each reply lists those of its slots whose spaces differ from the pool's description.

    Attributes:
        changed: By slot, with the slot's number cleared so that they can be compared.
    """

    def __init__(self, description: Description, size: int) -> None:
        self._size = size
        self.changed: dict[int, SlotSpaces] = {}
        self._described = SlotSpaces(agents=description.agents)
        if not description.agents:
            self._described.observation_space.CopyFrom(description.observation_space)
            self._described.action_space.CopyFrom(description.action_space)

    def note(self, slots: Iterable[int], listed: Iterable[SlotSpaces]) -> None:
        for slot in slots:
            self.changed.pop(slot, None)
        for entry in listed:
            own = self.changed[entry.slot] = SlotSpaces()
            own.CopyFrom(entry)
            own.slot = 0

    def of(self, slot: int) -> SlotSpaces:
        return self.changed.get(slot, self._described)

    def has_new_action_space(self) -> bool:
        return any(own.action_space != self._described.action_space for own in self.changed.values())

    def common(self) -> SlotSpaces | None:
        """The spaces of all slots, or None if they differ."""
        first = self.of(0)
        return first if all(self.of(slot) == first for slot in range(1, self._size)) else None
