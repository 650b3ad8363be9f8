"""Notices when an environment's spaces are no longer those that it was built with."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from gymnasium import spaces

from gymwire.v1.environments_pb2 import SlotSpaces
from gymwire.wire.json_space import Json
from gymwire_server.worker.slot import Slot

# Reading the bounds of a larger Box at every step would cost too much.
_MAX_BOUNDS_TO_READ = 256


class SpaceWatch:
    """Watches the slots of one shard.

    Args:
        slots: The host's own list, in which a restore may replace slots.
        first_slot: The number of the first.
    """

    def __init__(self, slots: list[Slot], first_slot: int) -> None:
        self._slots, self._first_slot = slots, first_slot
        factory = slots[0].factory
        self._api = factory.api
        self._steps_may_change = not factory.knowledge.is_tested
        self._as_built = self._encoded(0)
        self._summaries = [self._summary(row) for row in range(len(slots))]
        self._held = [_held_by(slot.simulator) for slot in slots]
        self._changed: dict[int, SlotSpaces] = {}

    def changed(self, rows: Sequence[int], after_step: bool) -> list[SlotSpaces]:
        """The spaces of those rows whose spaces differ from the first ones."""
        if not after_step or self._changed:
            self._look_at(rows)
        elif self._steps_may_change:
            self._look_at(rows if len(self._slots) == 1 else self._with_new_objects(rows))
        if not self._changed:
            return []
        return [self._changed[row] for row in rows if row in self._changed]

    def _with_new_objects(self, rows: Sequence[int]) -> list[int]:
        """A quick test for large pools. It misses a space that is changed in place, until the next reset."""
        slots, held, found = self._slots, self._held, []
        for row in rows:
            attributes, (observations, actions) = slots[row].simulator.__dict__, held[row]
            if (
                attributes.get("observation_space") is not observations
                or attributes.get("action_space") is not actions
            ):
                found.append(row)
        return found

    def _look_at(self, rows: Sequence[int]) -> None:
        for row in rows:
            self._held[row] = _held_by(self._slots[row].simulator)
            summary = self._summary(row)
            if summary == self._summaries[row]:
                continue
            self._summaries[row], message = summary, self._encoded(row)
            if message == self._as_built:
                self._changed.pop(row, None)
            else:
                message.slot = self._first_slot + row
                self._changed[row] = message

    def _summary(self, row: int) -> Any:
        return _summary_of(self._api.spaces(self._slots[row].env))

    def _encoded(self, row: int) -> SlotSpaces:
        message = SlotSpaces()
        self._api.write_spaces(message, self._slots[row].env)
        return message


def _held_by(simulator: Any) -> tuple[Any, Any]:
    attributes = simulator.__dict__
    return attributes.get("observation_space"), attributes.get("action_space")


def _summary_of(space: Any) -> Any:
    """Is quick to make and to compare, and differs once the space has changed."""
    kind = type(space)
    if kind is list or kind is tuple:
        return [_summary_of(part) for part in space]
    if kind is spaces.Discrete:
        return space.n, space.start
    if kind is spaces.Box and space.low.size <= _MAX_BOUNDS_TO_READ:
        return space.shape, space.low.tobytes(), space.high.tobytes()
    if kind is spaces.MultiDiscrete:
        return space.shape, space.nvec.tobytes(), space.start.tobytes()
    if isinstance(space, Json):
        return space.schema_text
    if kind is spaces.Dict:
        return [(key, _summary_of(part)) for key, part in space.spaces.items()]
    if kind is spaces.Tuple:
        return _summary_of(space.spaces)
    # Holding the object keeps its id from being used again. Its own `==` is never run.
    return id(space), space
