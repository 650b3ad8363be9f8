"""Exceptions as `Error` messages."""

from __future__ import annotations

import re
from collections.abc import Sequence

from gymwire import errors
from gymwire.errors import SlotFailure
from gymwire.v1 import errors_pb2 as pb

LOST = "EnvLost"
CRASHED = "WorkerCrash"
TIMED_OUT = "StepTimeout"
# The settings of `AtCapacity` under which closing any pool may give room.
LIMITS_ON_POOLS = ("max_pools", "max_slots", "max_processes")

# Subclasses come before their bases. The last entry is the name of the gRPC status code.
_REASONS: tuple[tuple[type[errors.GymwireError], pb.Reason, str], ...] = (
    (errors.UnknownPool, pb.REASON_UNKNOWN_POOL, "NOT_FOUND"),
    (errors.TakenOver, pb.REASON_TAKEN_OVER, "FAILED_PRECONDITION"),
    (errors.InvalidRequest, pb.REASON_INVALID_REQUEST, "INVALID_ARGUMENT"),
    (errors.EnvError, pb.REASON_ENVIRONMENT_FAILED, "ABORTED"),
    (errors.EnvLost, pb.REASON_ENVIRONMENT_LOST, "DATA_LOSS"),
    (errors.SnapshotError, pb.REASON_SNAPSHOT, "FAILED_PRECONDITION"),
    (errors.Unavailable, pb.REASON_UNAVAILABLE, "UNAVAILABLE"),
    (errors.Unauthenticated, pb.REASON_UNAUTHENTICATED, "UNAUTHENTICATED"),
    (errors.Denied, pb.REASON_DENIED, "PERMISSION_DENIED"),
    (errors.AtCapacity, pb.REASON_AT_CAPACITY, "RESOURCE_EXHAUSTED"),
    (errors.UnknownAttribute, pb.REASON_UNKNOWN_ATTRIBUTE, "NOT_FOUND"),
    (errors.SeatTimeout, pb.REASON_SEAT_TIMEOUT, "DEADLINE_EXCEEDED"),
    (errors.GymwireError, pb.REASON_UNSPECIFIED, "INTERNAL"),
)
_TYPES = {reason: kind for kind, reason, _ in _REASONS}
STATUS_CODES = {reason: code for _, reason, code in _REASONS}
_UNKNOWN_ARGUMENT = re.compile(r"cannot make .* got an unexpected keyword argument ")
_MAX_TEXT = 16_000
_MAX_FAILURE_TEXT = 2000
# Thousands of slots often fail in the same way, so only the first few tracebacks are sent.
_MAX_TRACEBACKS = 8
_MAX_NAMED_SLOTS = 16


def printable(text: str, limit: int = _MAX_TEXT) -> str:
    """Cuts `text` to `limit` and escapes control characters, to be safe in a message, log or terminal."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in shortened(text, limit))


def shortened(text: str, limit: int) -> str:
    """Keeps the start and the end of a text that is longer than `limit`."""
    return text if len(text) <= limit else f"{text[: limit // 2]} ... {text[-(limit // 2) :]}"


def encode_error(error: errors.GymwireError) -> pb.Error:
    reason = next(reason for kind, reason, _ in _REASONS if isinstance(error, kind))
    message = pb.Error(reason=reason, message=printable(str(error)), setting=getattr(error, "setting", ""))
    for index, failure in enumerate(getattr(error, "failures", ())):
        message.failures.append(encode_failure(failure, with_traceback=index < _MAX_TRACEBACKS))
        if failure._record or failure._why_no_record:
            message.records.add(slot=failure.slot, file=failure._record, problem=failure._why_no_record)
    return message


def encode_failure(failure: SlotFailure, with_traceback: bool = True) -> pb.SlotFailure:
    return pb.SlotFailure(
        slot=failure.slot,
        type=printable(failure.type),
        message=printable(failure.message, _MAX_FAILURE_TEXT),
        traceback=printable(failure.traceback) if with_traceback else "",
    )


def decode_error(message: pb.Error) -> errors.GymwireError:
    kind = _TYPES.get(message.reason, errors.GymwireError)
    if issubclass(kind, errors.EnvError | errors.EnvLost):
        return kind(message.message, decode_failures(message))
    if issubclass(kind, errors.AtCapacity):
        return kind(message.message, message.setting)
    if kind is errors.SnapshotError and message.setting:
        return errors.NoRoomAfterStep(message.message, message.setting)
    if kind is errors.InvalidRequest and _UNKNOWN_ARGUMENT.match(message.message):
        return errors.UnknownArgument(message.message)
    return kind(message.message)


def decode_failures(message: pb.Error) -> list[SlotFailure]:
    records = {record.slot: record for record in message.records}
    failures = []
    for own in message.failures:
        failure = SlotFailure(slot=own.slot, type=own.type, message=own.message, traceback=own.traceback)
        if (record := records.get(own.slot)) is not None:
            failure._record, failure._why_no_record = record.file, record.problem
        failures.append(failure)
    return failures


def slot_error(failures: Sequence[SlotFailure]) -> errors.EnvError | errors.EnvLost:
    """Returns one error for all of `failures`: `EnvLost` if any slot is lost, and otherwise `EnvError`."""
    lost = [failure for failure in failures if failure.type == LOST]
    if lost:
        subject = name_slots([failure.slot for failure in lost])
        return errors.EnvLost(
            f"{subject} lost: {lost[0].message}. A reset or a restore brings it back", failures
        )
    first = failures[0]
    other_slots = [failure.slot for failure in failures[1:]]
    others = f" ({name_slots(other_slots)} failed too)" if other_slots else ""
    return errors.EnvError(f"slot {first.slot}: {first.type}: {first.message}{others}", failures)


def name_slots(slots: Sequence[int]) -> str:
    """Names slots for a message, as in "slot 3" or "slots 0, 1". A long list is cut short."""
    noun = "slots" if len(slots) > 1 else "slot"
    text = f"{noun} {', '.join(map(str, slots[:_MAX_NAMED_SLOTS]))}"
    if len(slots) > _MAX_NAMED_SLOTS:
        text += f" and {len(slots) - _MAX_NAMED_SLOTS} more"
    return text
