"""The errors that gymwire raises."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple


class GymwireError(Exception):
    """The base of every gymwire error.

    Attributes:
        refused_slots: From `recv`: the slots whose step was refused. They have not stepped, and no
            `recv` will give them until they are sent again.
    """

    refused_slots: Sequence[int] = ()


class InvalidRequest(GymwireError, ValueError):
    """The request is malformed or does not fit the pool's state. Nothing changed."""


class SnapshotError(GymwireError):
    """A snapshot cannot be taken, read or restored exactly. Nothing changed, unless it has `results`.

    Attributes:
        results: From `step_from`, if the step ran and its states could not be kept: what `step` returns.
    """

    results: Any = None


class ArchiveError(SnapshotError):
    """An archive is damaged, foreign, too new, locked or closed, or its disk is full. Nothing changed."""


class Unavailable(GymwireError):
    """No server could be reached in time."""


class Denied(GymwireError):
    """The token is missing or wrong, or the server's policy forbids the request."""


class AtCapacity(GymwireError):
    """A limit of the server is reached. `setting` names it."""

    def __init__(self, message: str, setting: str = "") -> None:
        super().__init__(message)
        self.setting = setting


class NoRoomAfterStep(AtCapacity, SnapshotError):
    """The step of `step_from` ran, but the server has no room for a handle to its states."""


class SeatTimeout(GymwireError, TimeoutError):
    """Another seat of a shared game stayed silent for too long."""


class SlotFailure(NamedTuple):
    """What went wrong in one slot."""

    slot: int
    type: str
    message: str
    traceback: str = ""


class _SlotError(GymwireError):
    """Some slots failed. The call took effect in the others.

    Attributes:
        failures: One entry for each slot that failed.
        results: For a vector pool, the results of the slots that did not fail: the call's usual tuple,
            followed by their slot numbers. None if every slot failed.
    """

    def __init__(self, message: str, failures: Sequence[SlotFailure] = ()) -> None:
        super().__init__(message)
        self.failures = list(failures)
        self.results: tuple[Any, ...] | None = None

    @property
    def slots(self) -> list[int]:
        """The slots that failed."""
        return [failure.slot for failure in self.failures]


class EnvError(_SlotError):
    """An environment raised, crashed or hung. The properties describe the first that did."""

    @property
    def slot(self) -> int:
        return self.failures[0].slot

    @property
    def type(self) -> str:
        return self.failures[0].type

    @property
    def message(self) -> str:
        return self.failures[0].message

    @property
    def traceback(self) -> str:
        return self.failures[0].traceback


class EnvLost(_SlotError):
    """The state of some slots could not be recovered exactly. A reset or restore brings them back."""


class UnknownPool(InvalidRequest):
    """The server has no such pool."""


class UnknownArgument(InvalidRequest, TypeError):
    """The constructor takes no such argument. Tools such as TorchRL catch `TypeError` to try without it."""


class TakenOver(InvalidRequest):
    """Another client now holds the pool."""


class Unauthenticated(Denied):
    """The token is missing or wrong."""


class UnknownAttribute(GymwireError, AttributeError):
    """The environment has no such attribute."""
