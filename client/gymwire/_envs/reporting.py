"""Turns what servers report into the errors and warnings that the user sees."""

from __future__ import annotations

import itertools
import sys
import traceback
from collections.abc import Sequence

from gymwire._portable import add_note
from gymwire._remote.call import Call
from gymwire._remote.part import Part
from gymwire.errors import EnvError, GymwireError, SlotFailure
from gymwire.wire.fanout import failures_of
from gymwire.wire.log import LOGGED_OPERATIONS
from gymwire.wire.status import decode_error, decode_failures, slot_error


def joined_error(calls: Sequence[Call], parts: Sequence[range]) -> GymwireError:
    """The one error for answered calls of which at least one failed. `parts` are the slots of each server."""
    responses = [call.response for call in calls if call.response is not None]
    errors = [response.error for response in responses if response.HasField("error")]
    failures: list[SlotFailure] = []
    if all(error.failures for error in errors):
        failures = [failure for error in errors for failure in decode_failures(error)]
    elif (
        len(calls) > 1
        and not calls[0].selections
        and any(response.HasField("step") for response in responses)
    ):
        # Some servers took a step of the whole pool, so the slots of those that refused it are behind.
        for response, slots in zip(responses, parts, strict=True):
            if response.HasField("error"):
                failures += failures_of(response.error, slots)
    else:
        return decode_error(next(error for error in errors if not error.failures))
    joined = slot_error(failures)
    if joined.failures[0].traceback:
        add_note(joined, f"On the server:\n{joined.failures[0].traceback}")
    return joined


def explain_missing_records(error: EnvError, call: Call, parts: Sequence[Part]) -> None:
    """Notes why a failure cannot be saved, where the server has neither sent its record nor said why not."""
    for failure in error.failures:
        if failure._record or failure._why_no_record:
            continue
        servers = [part.link.info for part in parts if failure.slot in part.slots]
        if any("failure_records" not in server.capabilities for server in servers):
            failure._why_no_record = "the server is too old to record failures: upgrade it"
        elif call.name == "rollout":
            failure._why_no_record = (
                "a failure in a rollout is not recorded. Restore the state that it started from, "
                "and take its actions with step()"
            )
        elif call.name not in LOGGED_OPERATIONS or call.request.call.space_path:
            failure._why_no_record = (
                "only a failure in a constructor, reset, step, restore, render or call is recorded"
            )


def callers_level() -> int:
    """The `stacklevel` of the first frame outside this package, which is the user's."""
    modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(sys._getframe(1)))
    return 1 + sum(1 for _ in itertools.takewhile(lambda name: name.startswith("gymwire."), modules))
