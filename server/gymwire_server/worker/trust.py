"""Decides whether a slot is saved by copy, by replay or not at all. In doubt it is replayed."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple

from gymwire_server.concurrency.fibers import pause_until_done
from gymwire_server.snapshot_methods.base import StateError
from gymwire_server.trial.jobs import Trial
from gymwire_server.worker.directory_state import capture_attributes
from gymwire_server.worker.directory_trust import missed_state
from gymwire_server.worker.knowledge import REPLAYS, Knowledge
from gymwire_server.worker.pulse import Pulse, Work
from gymwire_server.worker.slot import Slot
from gymwire_server.worker.slot_folders import SlotFolders
from gymwire_server.worker_protocol import ResolvedSpec

_MAX_TRIAL_OPERATIONS = 300
_POLL_SECONDS = 0.005
_OVERRULE = "If that is no state of it, choose the method yourself with gymwire_snapshot or snapshot_method"
_OVERRULE_VARIABLE = (
    "If that is no state of it, name it in the class's gymwire_shared, or choose the method yourself "
    "with gymwire_snapshot or snapshot_method"
)


class Assessment(NamedTuple):
    method: str
    reason: str
    basis: str
    """One of "tested", "declared", "inspected" or "untested"."""
    needs_own_process: bool = False
    is_random: bool = False
    """A copy holds all its state, so it can migrate, but the steps after a restore do not repeat."""


def assess(slot: Slot, changed_variables: set[str], has_own_process: bool) -> Assessment:
    """What is known so far. This waits for no trial."""
    knowledge, verdict = slot.knowledge, slot.knowledge.verdict
    method = knowledge.method
    if is_watched_guest(slot.factory.spec):
        return _assess_guest(slot)
    if knowledge.declared in REPLAYS:
        return Assessment("replay", knowledge.declared_by, "declared")
    if knowledge.declared == "none":
        return Assessment("none", knowledge.declared_by, "declared")
    if slot.folders is not None:
        return _assess_with_folders(slot, slot.folders, changed_variables)
    if knowledge.declared:
        return Assessment(method.name, knowledge.declared_by, "declared")
    if not knowledge.needs_trial:
        basis = "tested" if knowledge.is_tested else "declared"
        if knowledge.obstacle:
            return Assessment("replay", knowledge.obstacle, basis)
        return Assessment(method.name, method.reason, basis)

    if verdict is None:
        basis = "untested" if slot.factory.spec.may_run_again else "inspected"
    else:
        basis = "inspected" if verdict.finding == "unfinished" else "tested"
    if conflict := outside_conflict(slot):
        return Assessment("none", f"{conflict}, which a second instance would use too. {_OVERRULE}", basis)
    if shared := process_conflict(slot, changed_variables):
        if has_own_process:
            return Assessment("replay", shared, basis, needs_own_process=True)
        overrule = _OVERRULE_VARIABLE if "class variable `" in shared else _OVERRULE
        advice = f"With process_per_slot it can be replayed. {overrule}"
        return Assessment("none", f"{shared}. {advice}", basis)
    if doubt := knowledge.obstacle or slot.doubt():
        return Assessment("replay", doubt, basis)
    if verdict is None:
        return Assessment(method.name, f"{method.reason}; nothing points to state held elsewhere", basis)
    if verdict.finding == "replays":
        return Assessment("replay", verdict.reason, basis)
    if verdict.finding == "unfinished":
        reason = (
            f"{method.reason}; nothing points to state held elsewhere, and its trial failed: {verdict.reason}"
        )
        return Assessment(method.name, reason, basis)
    reason = f"{method.reason}; in a trial, {verdict.reason}"
    return Assessment(method.name, reason, basis, is_random=verdict.randomness == "steps")


def _assess_with_folders(slot: Slot, folders: SlotFolders, changed_variables: set[str]) -> Assessment:
    knowledge, method = slot.knowledge, slot.knowledge.method
    basis = "inspected" if knowledge.is_watched else "declared"
    if method.name != "clone_state":
        try:
            capture_attributes(slot, folders)
        except StateError as error:
            return Assessment("none", str(error), basis)
    if missed := missed_state(slot, changed_variables):
        return Assessment("none", missed, basis)
    names = ", ".join(f"`{attribute.name}`" for attribute in folders.attributes())
    return Assessment(method.name, f"{method.reason}, and the files in {names} are saved with it", basis)


def is_watched_guest(spec: ResolvedSpec) -> bool:
    """Whether it runs in another interpreter, and the client has not chosen its method."""
    return spec.interpreter is not None and not spec.snapshot_method


def guest_conflict(slots: Sequence[Slot], with_variables: bool = True) -> str:
    """What these slots of one shard share with other instances, as far as their guest has seen."""
    for slot in slots:
        if conflict := outside_conflict(slot):
            return f"{conflict}, which a second instance would use too"
    name = slots[0].factory.api.changed_variable(slots[0].simulator) if with_variables else ""
    return f"the module or class variable `{name}` has changed" if name else ""


def _assess_guest(slot: Slot) -> Assessment:
    """A slot in another interpreter gets no trial, so any sign of shared state rules a replay out."""
    if conflict := guest_conflict([slot]):
        overrule = "If that is no state of it, ask for snapshot_method='replay'"
        return Assessment("none", f"{conflict}. {overrule}", "inspected")
    return Assessment("replay", "it runs in another interpreter", "inspected")


def outside_conflict(slot: Slot) -> str:
    """What the slot uses outside its process that running its operations again would change."""
    verdict, footprint = slot.knowledge.verdict, slot.footprint
    if not slot.knowledge.is_watched:
        return "" if slot.factory.spec.snapshot_method else slot.factory.api.outside_use(slot.simulator)
    if footprint is not None and footprint.service():
        return f"it talks to {footprint.service()}"
    if footprint is not None and footprint.state_files and not (verdict and verdict.has_private_files):
        return f"it keeps state in the file {min(footprint.state_files)}"
    return verdict.reason if verdict is not None and verdict.finding == "shares_outside" else ""


def process_conflict(slot: Slot, changed_variables: set[str]) -> str:
    verdict = slot.knowledge.verdict
    if verdict is not None and verdict.finding == "shares_process":
        return verdict.reason
    if unexplained := changed_variables.difference(verdict.harmless_variables if verdict else ()):
        return f"the module or class variable `{min(unexplained)}` has changed"
    return ""


def start_trial(slot: Slot) -> None:
    """Does nothing if the spec needs none, has one, or must not have one."""
    knowledge, factory, footprint = slot.knowledge, slot.factory, slot.footprint
    trials = factory.context.trials
    if knowledge.trial is not None or not knowledge.needs_trial:
        return
    if trials is None or not factory.spec.may_run_again:
        return
    # A trial would touch the service or the files that the live slot is using.
    if footprint is not None and (footprint.service() or footprint.has_unseen_writes):
        return
    operations = (
        slot.recorder.history.operations[:_MAX_TRIAL_OPERATIONS] if slot.recorder.history is not None else []
    )
    addresses = set(footprint.addresses) if footprint is not None else set()
    trial = Trial(
        spec=factory.spec,
        own_arguments=factory.own_arguments,
        width=factory.count,
        birth=slot.birth,
        operations=operations,
        addresses=addresses,
    )
    knowledge.trial = trials.judge(_key_of(knowledge), trial)


def _key_of(knowledge: Knowledge) -> bytes:
    return hashlib.sha256(knowledge.key + repr(sorted(knowledge.retried_for)).encode()).digest()


def finish_trial_of_variables(slot: Slot, number: int, changed_variables: set[str]) -> Work[None]:
    """Waits for the trial. Runs it again, on this slot's history, if a variable has changed that it never saw."""
    yield from finish_trial(slot, number)
    knowledge, verdict = slot.knowledge, slot.knowledge.verdict
    if verdict is None or verdict.finding not in ("copies", "replays") or slot.recorder.history is None:
        return
    if unexplained := changed_variables.difference(verdict.harmless_variables, knowledge.retried_for):
        knowledge.retried_for |= unexplained
        first = knowledge.trial
        knowledge.trial = None
        yield from finish_trial(slot, number)
        if knowledge.trial is None:
            knowledge.trial = first


def finish_trial(slot: Slot, number: int) -> Work[None]:
    start_trial(slot)
    if slot.knowledge.trial is not None:
        yield from wait_for(slot.knowledge.trial, slot.factory.context.pulse, number)


def wait_for(result: Future[Any], pulse: Pulse, number: int) -> Work[None]:
    """Waits until the result is there, and lets other pools go on stepping meanwhile."""
    pause_until_done(result)
    while not result.done():
        pulse.rest(_POLL_SECONDS)
        yield from pulse.give_way(number)
