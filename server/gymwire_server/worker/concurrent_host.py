"""Hosts a list of environments that wait at the same time, each in its lane."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from typing import Any

from gymwire.errors import GymwireError, SlotFailure
from gymwire.v1.snapshots_pb2 import PHASE_FAILED, PHASE_RUNNING, Operation
from gymwire.wire.values import DECODER
from gymwire_server.concurrency.fibers import give_way, together
from gymwire_server.snapshot_methods.variables import accepting_changes
from gymwire_server.worker.apis.driver import Result
from gymwire_server.worker.factory import Context
from gymwire_server.worker.host import Actions, Report, Rows, failure_of, refuse_unready
from gymwire_server.worker.lane_slot import LaneSlot
from gymwire_server.worker.list_host import ListHost, Run
from gymwire_server.worker.pulse import Work
from gymwire_server.worker.slot import Slot
from gymwire_server.worker_protocol import ShardPlan

log = logging.getLogger("gymwire")


def finish_in_fiber(work: Work[None]) -> None:
    for _ in work:
        give_way()


class ConcurrentHost(ListHost):
    def __init__(self, context: Context, plan: ShardPlan) -> None:
        super().__init__(context, plan)
        self._is_closing = False
        self.unsaved_timeouts: set[int] = set()
        """The rows that have timed out since they were last saved. No replay leads to their present state."""

    def for_each(self, work_for: Callable[[int], Work[None]], items: Sequence[int]) -> Work[None]:
        together(lambda item: finish_in_fiber(work_for(item)), items)
        yield from ()

    def _build_slots(self, count: int) -> Work[None]:
        built: dict[int, Slot] = {}

        def build(row: int) -> Work[None]:
            yield from self._pulse.enter(self.plan.slots[row])
            built[row] = self._new_slot(row, count)

        try:
            # Inspecting the first instance finds the variables that the other constructors may change.
            if not self.factory.knowledge.is_inspected:
                yield from build(0)
            with accepting_changes(None, thorough=False):
                yield from self.for_each(build, range(len(built), count))
        finally:
            # After a failure too, so that those which were built get closed.
            self._slots += [built[row] for row in sorted(built)]

    def _lane_slot(self, row: int) -> LaneSlot:
        slot = self._slots[row]
        assert isinstance(slot, LaneSlot)
        return slot

    def check_step(self, rows: Rows, actions: Actions) -> None:
        # A slot can time out while it is being saved, and the shard does not expect that to fail it.
        refuse_unready(self.plan, rows, self.phases(rows), [PHASE_FAILED])
        super().check_step(rows, actions)

    def _each(self, rows: Rows, inputs: Sequence[Any], run: Run, run_mid_episode: Run) -> Work[Report]:
        results: dict[int, Result] = {}
        failures: list[SlotFailure] = []
        first = self.plan.slots.start

        def run_one(index: int) -> None:
            row = rows[index]
            slot = self._lane_slot(row)
            slot.number = first + row
            self._pulse.beat(slot.number)
            try:
                results[row] = (run_mid_episode if slot.phase == PHASE_RUNNING else run)(slot, inputs[index])
            except BaseException as error:
                slot.phase = PHASE_FAILED
                failures.append(failure_of(first + row, error))

        together(run_one, range(len(rows)))
        yield from ()
        succeeded = sorted(results)
        return Report(succeeded, [results[row] for row in succeeded], failures)

    def replace_given_up(self, rows: Rows) -> bool:
        """Gives a new environment to each of these slots whose own has timed out. False if none had."""
        given_up = [row for row in rows if self._lane_slot(row).given_up is not None]
        self.unsaved_timeouts.update(given_up)
        if given_up and not self._is_closing:
            together(self._replace, given_up)
        return bool(given_up)

    def _replace(self, row: int) -> None:
        old = self._slots[row]
        self._pulse.beat(self.plan.slots[row])
        try:
            new = self._new_slot(row, len(self._slots))
        except GymwireError as error:
            log.warning("a slot of %s cannot be built anew just now: %s", self.plan.spec.id, error)
            return
        for encoded in old.assignments():
            try:
                new.perform(Operation.VERB_SET, *DECODER.values(Operation.FromString(encoded).arguments))
            except Exception as error:
                log.warning("a new instance of %s refuses an assignment: %r", self.plan.spec.id, error)
        new.phase = PHASE_FAILED
        self._slots[row] = new

    def cancel(self) -> None:
        """Ends the calls that are under way, ahead of `close`."""
        self._is_closing = True
        for row in range(len(self._slots)):
            self._lane_slot(row).cancel()
