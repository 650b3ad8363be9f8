"""The errors that gymwire raises."""

from __future__ import annotations

import os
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
    """The request is malformed, or does not fit the pool's state. Nothing has changed.

    Examples are an action of the wrong shape, an unknown id, and a step before the first reset.
    """


class SnapshotError(GymwireError):
    """A snapshot or a failure cannot be saved, read or restored exactly.

    Nothing has changed, unless the error has `results`.

    Attributes:
        results: From `step_from`, if the step ran and its states could not be kept: what `step` returns.
            Otherwise None.
    """

    results: Any = None


class ArchiveError(SnapshotError):
    """An archive is damaged, foreign, too new, locked or closed, or its disk is full. Nothing has changed."""


class Unavailable(GymwireError):
    """No server could be reached in time, or none of those that answered could take the request."""


class Denied(GymwireError):
    """The token is missing or wrong, or the server's policy forbids the request. Nothing has changed."""


class AtCapacity(GymwireError):
    """The request would pass one of the server's limits.

    Args:
        message: The text of the error.
        setting: The name of the limit.

    Attributes:
        setting: The server's setting that holds the limit, such as "max_slots".
    """

    def __init__(self, message: str, setting: str = "") -> None:
        super().__init__(message)
        self.setting = setting


class NoRoomAfterStep(AtCapacity, SnapshotError):
    """The step of `step_from` ran, but the server has no room to keep its states. See the error's `results`."""


class SeatTimeout(GymwireError, TimeoutError):
    """Another seat of a shared game stayed silent for longer than its timeout."""


class _SlotFailureFields(NamedTuple):
    slot: int
    type: str
    message: str
    traceback: str = ""


class SlotFailure(_SlotFailureFields):
    """What went wrong in one slot. It is a named tuple of these four fields.

    Attributes:
        slot: The number of the slot in its pool.
        type: The name of the exception's class; or "WorkerCrash", "StepTimeout" or "EnvLost".
        message: The exception's message.
        traceback: The traceback on the server. It is empty after a crash or a hang, and for all but the
            first eight slots that fail in one call.
    """

    # These are attributes and not fields, so that a failure still unpacks into four values.
    _record = b""
    """The encoded `FailureFile` that the server sent."""
    _why_no_record = ""


class _SlotError(GymwireError):
    """Some slots failed. The call took effect in the others."""

    def __init__(self, message: str, failures: Sequence[SlotFailure] = ()) -> None:
        super().__init__(message)
        self.failures = list(failures)
        self.results: tuple[Any, ...] | None = None

    @property
    def slots(self) -> list[int]:
        """The numbers of the slots that failed."""
        return [failure.slot for failure in self.failures]


class EnvError(_SlotError):
    """An environment raised an exception, crashed its worker or hung.

    The call took effect in the other slots. A slot whose step or reset failed needs a reset or a restore.
    `slot`, `type`, `message` and `traceback` describe the first slot that failed.

    Args:
        message: The text of the error.
        failures: The slots that failed.

    Attributes:
        failures: One `SlotFailure` for each slot that failed.
        results: For a vector pool, the results of the slots that did not fail: the call's usual tuple,
            followed by their slot numbers. None if every slot failed.
    """

    def __init__(self, message: str, failures: Sequence[SlotFailure] = ()) -> None:
        super().__init__(message, failures)
        # Not a default on the class: Ray raises a subclass that looks up what it lacks in the original error.
        self._definitions: Sequence[bytes] = ()
        """What this program has sent to its embedded server, for it to build the environment."""

    @property
    def slot(self) -> int:
        """The number of the first slot that failed."""
        return self.failures[0].slot

    @property
    def type(self) -> str:
        """The name of the class of its exception; or "WorkerCrash" or "StepTimeout"."""
        return self.failures[0].type

    @property
    def message(self) -> str:
        """The message of its exception."""
        return self.failures[0].message

    @property
    def traceback(self) -> str:
        """The traceback of its exception on the server. It is empty after a crash or a hang."""
        return self.failures[0].traceback

    def save(self, path: str | os.PathLike[str], slot: int | None = None) -> None:
        """Writes a file from which `gymwire replay` runs the failure again.

        The file holds the slot's last checkpoint, and its operations from there up to the failure. The
        error has all of that already, so this needs no server. It works after the pool has been reset or
        closed, and in another process. The file holds either its old contents or the new, never a part.

        Args:
            path: The file to write.
            slot: Which of the failed `slots` to save. By default it is the first.

        Raises:
            InvalidRequest: That slot did not fail.
            SnapshotError: The server did not record this failure. The message says why.
            OSError: The file cannot be written.
        """
        # These modules import this one.
        from gymwire._files import write_atomically
        from gymwire.wire import failure_files
        from gymwire.wire.status import name_slots

        chosen = [failure for failure in self.failures if slot is None or failure.slot == slot]
        if not chosen:
            failed = name_slots(self.slots) if self.failures else "no slot"
            raise InvalidRequest(f"slot {slot!r} did not fail: this error is of {failed}")
        failure = chosen[0]
        if not failure._record:
            problem = failure._why_no_record or (
                "the server sent no record of it. A server that is older than this client may keep none"
            )
            raise SnapshotError(f"the failure of slot {failure.slot} cannot be saved: {problem}")
        write_atomically(path, failure_files.pack(failure._record, self._definitions))


class EnvLost(_SlotError):
    """The state of some slots could not be recovered exactly, after their worker or server went away.

    A reset or a restore brings those slots back.

    Args:
        message: The text of the error.
        failures: The slots that were lost, and any that failed in the same call.

    Attributes:
        failures: One `SlotFailure` for each of those slots. That of a lost slot has the type "EnvLost".
        results: For a vector pool whose other slots took the call, their results: the call's usual tuple,
            followed by their slot numbers. Otherwise None.
    """


class UnknownPool(InvalidRequest):
    """The server has no such pool: it was closed, its lease ended, or it is on another server."""


class UnknownArgument(InvalidRequest, TypeError):
    """The constructor takes no such argument. Tools such as TorchRL catch `TypeError` to try without it."""


class TakenOver(InvalidRequest):
    """Another client has attached to the pool, so this one can no longer use it."""


class Unauthenticated(Denied):
    """The token is missing or wrong."""


class UnknownAttribute(GymwireError, AttributeError):
    """Neither the environment nor any of its wrappers has the attribute or method that was asked for."""
