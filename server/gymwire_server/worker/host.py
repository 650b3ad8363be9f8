"""The interface between a shard and its environments."""

from __future__ import annotations

import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from gymwire.errors import GymwireError, InvalidRequest, SlotFailure
from gymwire.v1 import snapshots_pb2 as pb
from gymwire.v1.environments_pb2 import SlotSpaces
from gymwire.wire.batches import Columns
from gymwire.wire.status import LOST, name_slots, printable, slot_error
from gymwire_server.blocks import Draft, Payloads
from gymwire_server.snapshot_methods import StateError
from gymwire_server.worker.apis.driver import Result
from gymwire_server.worker.factory import EnvFactory
from gymwire_server.worker.pulse import Work
from gymwire_server.worker.saving import ANY_USE, Purpose
from gymwire_server.worker.trust import Assessment
from gymwire_server.worker_protocol import ShardPlan

# Slots as a shard counts them, from 0, in ascending order.
Rows = Sequence[int]
# Each is given every exception that fails a slot. `gymwire replay` needs its frames for the debugger.
failure_observers: list[Callable[[BaseException], None]] = []
_MAX_WARNINGS = 100
_WHY_UNREADY: dict[int, str] = {
    pb.PHASE_UNSPECIFIED: "not reset yet: call reset() before step()",
    pb.PHASE_DONE: "the episode is over and autoreset is disabled: reset it before the next step",
    pb.PHASE_FAILED: "failed earlier, and needs a reset or a restore",
}


class Stacked(NamedTuple):
    """Checked actions that are still one batch. In a game, `batch` maps each agent to its own."""

    batch: Any


class PerSlot(list[Any]):
    """The options of a reset, if each row has its own."""


# A step's actions: one batch, or a list with one action for each row.
Actions = Stacked | list[Any]


@dataclass(slots=True)
class Report:
    """What some rows gave: one result each, or columns (in a game, a dict of them by agent)."""

    rows: Rows
    results: list[Result] | Columns | dict[Any, Columns]
    failures: list[SlotFailure] = field(default_factory=list)


class Trouble(NamedTuple):
    """Why a shard could not be rebuilt from its log."""

    cause: str
    unrepeatable: bool
    """True if the operations must never be run again, and False if there are only too many of them."""
    was_asked_for: bool = False
    is_log_full: bool = False


class Warnings:
    """What the pool's client should be told, each thing once."""

    def __init__(self) -> None:
        self.unsent: list[str] = []
        self._given: set[str] = set()

    def add(self, warning: str) -> None:
        if warning not in self._given and len(self._given) < _MAX_WARNINGS:
            self._given.add(warning)
            # It may name a file whose name is not UTF-8, and such text cannot be put into a reply.
            self.unsent.append(printable(warning))


class Host(Protocol):
    """The slots of one shard: a list of environments, or one batched built-in."""

    plan: ShardPlan
    factory: EnvFactory
    warnings: Warnings

    @property
    def has_directories(self) -> bool:
        """Whether folders are part of its state. This is known once it is built."""

    def build(self) -> Work[None]: ...

    def env(self, row: int) -> Any:
        """The environment of a row, for reading its spaces and metadata."""

    def as_built(self) -> Any:
        """Has the action spaces against which a batch is checked."""

    def changed_spaces(self, rows: Rows, after_step: bool) -> list[SlotSpaces]:
        """The spaces of those rows whose spaces are not the described ones."""

    def assess(self) -> tuple[Assessment, list[str]]:
        """How the first slot would be saved, and what its snapshots could not promise."""

    def finish_trial(self) -> Work[None]: ...

    def phases(self, rows: Rows) -> list[int]: ...

    def fail(self, rows: Rows) -> None: ...

    def needs_check(self) -> bool:
        """Whether a step might be refused here that another shard would accept."""

    def needs_review(self) -> bool:
        """False if `review` would do nothing, and find nothing."""

    def review(self) -> Work[Trouble | None]:
        """Runs after each request. Says why the slots could not be rebuilt, if they could not."""

    def check_unshared(self) -> Work[None]:
        """Raises if `perform`, on a copy, has changed state that the copy shares with its source."""

    def addresses(self) -> set[str]:
        """What the environments are connected to."""

    def has_fixed_files(self) -> bool:
        """Whether they have been seen to write anywhere but in temporary files of their own."""

    def check_reset(self, options: Any) -> None: ...

    def reset(self, rows: Rows, seeds: Sequence[Any], options: Any) -> Work[Report]:
        """`options` are a `PerSlot`, or else for every row."""

    def check_step(self, rows: Rows, actions: Actions) -> None: ...

    def step(self, rows: Rows, actions: Actions) -> Work[Report]: ...

    def observe(self, rows: Rows) -> Report: ...

    def listed(self, report: Report) -> list[Result]:
        """A report's results, one for each row."""

    def perform(self, row: int, verb: pb.Operation.Verb, *arguments: Any) -> Any:
        """Calls, gets, sets or renders."""

    def save(self, rows: Rows, snapshot: Draft, purpose: Purpose = ANY_USE) -> Work[None]: ...

    def stage(
        self, rows: Rows, blocks: Sequence[pb.Block], payloads: Payloads, seeds: Sequence[Any]
    ) -> Work[Callable[[], None]]:
        """Prepares a restore from one block for each row, or one for all. Returns the call that commits it."""

    def for_each(self, work_for: Callable[[int], Work[None]], items: Sequence[int]) -> Work[None]:
        """Does the work for each item: one after another, or all at once if the slots are concurrent."""

    def close(self) -> Work[None]: ...


def pick_actions(host: Host, actions: Actions, indexes: Sequence[int] | slice) -> Actions:
    """The actions of some of the rows."""
    if isinstance(actions, Stacked):
        return Stacked(host.factory.api.take_rows(host.env(0), actions.batch, indexes))
    if isinstance(indexes, slice):
        return actions[indexes]
    return [actions[index] for index in indexes]


def failure_of(slot: int, error: BaseException) -> SlotFailure:
    # Python wraps a `StopIteration` that passes through a generator, as all of a worker's work is.
    if type(error) is RuntimeError and error.args == ("generator raised StopIteration",):
        error = error.__cause__ or error
    for observer in failure_observers:
        observer(error)
    return SlotFailure(slot, type(error).__name__, text_of(error), "".join(traceback.format_exception(error)))


def text_of(error: BaseException) -> str:
    """An exception's `__str__` is the environment's code too."""
    try:
        return str(error)
    except BaseException:
        return "(its message cannot be read)"


class RefusedArguments(InvalidRequest):
    """A constructor raised what may be a refusal of its arguments, or a fault of its own."""

    failure: SlotFailure


def construction_error(plan: ShardPlan, slot: int, error: BaseException) -> GymwireError:
    """Blames the request for the errors with which constructors refuse arguments, and the slot for others."""
    if isinstance(error, TypeError | ValueError | AssertionError | StateError):
        cause = text_of(error).partition(" was raised from the environment creator")[0]
        refusal = RefusedArguments(f"cannot make {plan.spec.id}: {cause or repr(error)}")
        refusal.failure = failure_of(slot, error)
        return refusal
    return slot_error([failure_of(slot, error)])


def refuse_unready(plan: ShardPlan, rows: Rows, phases: Sequence[int], blocked: Sequence[int]) -> None:
    """Refuses a request if any row is in one of the `blocked` phases."""
    for phase in blocked:
        if phase not in phases:
            continue
        slots = [plan.slots[row] for row, own in zip(rows, phases, strict=True) if own == phase]
        if phase == pb.PHASE_LOST:
            cause = plan.lost or "it was lost before the snapshot was taken"
            raise slot_error([SlotFailure(slot, LOST, cause) for slot in slots])
        raise InvalidRequest(f"{name_slots(slots)}: {_WHY_UNREADY[phase]}")
