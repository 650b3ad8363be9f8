"""Decides which slots fail when a request has crashed or hung its worker."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from gymwire.errors import SlotFailure
from gymwire.v1.service_pb2 import StreamRequest
from gymwire.wire.status import CRASHED, TIMED_OUT
from gymwire_server.front.process import Death
from gymwire_server.worker_protocol import ShardPlan, Task

# Past this many culprits in one request, the rest are not tried one crash at a time.
_MAX_CULPRITS = 2


def culprits(plan: ShardPlan, task: Task, death: Death) -> tuple[SlotFailure, ...]:
    """The slots to skip when the task is tried again."""
    asked: Sequence[int] = getattr(_request_of(task), "slots", ())
    own = [slot for slot in asked if slot in plan.slots] or plan.slots
    if len(own) == 1 and not task.skip:
        return (failure(own[0], death),)
    if death.slot in own and len(task.skip) < _MAX_CULPRITS and not plan.spec.runs_as_one:
        return (*task.skip, failure(death.slot, death))
    known = {skipped.slot for skipped in task.skip}
    others = [failure(slot, death, "it or a neighbour failed: ") for slot in own if slot not in known]
    return (*task.skip, *others)


def failure(slot: int, death: Death, context: str = "") -> SlotFailure:
    return SlotFailure(slot, TIMED_OUT if death.timed_out else CRASHED, context + death.cause)


def order_of(task: Task) -> tuple[int, int]:
    """Its epoch and sequence number, as the pulse holds them."""
    order = _request_of(task).order
    return order.epoch, order.sequence % 2**63


def operation_of(task: Task) -> str:
    return StreamRequest.FromString(task.request).WhichOneof("request") or ""


def _request_of(task: Task) -> Any:
    envelope = StreamRequest.FromString(task.request)
    return getattr(envelope, envelope.WhichOneof("request"))
