"""Tells the front what environments have raised. It learns of crashes and hangs by itself."""

from __future__ import annotations

from collections.abc import Sequence

from gymwire.errors import EnvError, GymwireError, SlotFailure
from gymwire_server.worker.factory import Context
from gymwire_server.worker.host import RefusedArguments, failure_of
from gymwire_server.worker.owners import owners
from gymwire_server.worker_protocol import ErrorReport, ShardPlan

# Thousands of slots often fail in the same way, and the front would leave the rest out anyway.
_MAX_FAILURES = 10


def report_failures(
    context: Context, plan: ShardPlan, operation: str, failures: Sequence[SlotFailure]
) -> None:
    # Those without a traceback are crashes, hangs and losses, which came from the front.
    raised = [failure for failure in failures if failure.traceback]
    if not raised:
        return
    if plan.spec.runs_as_one:
        raised = raised[:1]
    owners.flush_output()
    shown = [(plan.slot_to_show(failure.slot), failure) for failure in raised[:_MAX_FAILURES]]
    context.send_errors(ErrorReport(plan.label, operation, shown, len(raised)))


def report_exception(context: Context, plan: ShardPlan, operation: str, error: BaseException) -> None:
    """For an exception that has ended a whole request. One that only refuses the request is not reported."""
    if isinstance(error, RefusedArguments):
        report_failures(context, plan, operation, [error.failure])
    elif isinstance(error, EnvError):
        report_failures(context, plan, operation, error.failures)
    elif not isinstance(error, GymwireError):
        report_failures(context, plan, operation, [failure_of(context.pulse.slot, error)])
