"""A slot whose environment runs in a lane, and can be given up without harm to its neighbours."""

from __future__ import annotations

import logging
import os
import sys
from collections.abc import Callable
from typing import Any, TypeVar

from gymwire.errors import UnknownPool
from gymwire.v1.snapshots_pb2 import PHASE_DONE, PHASE_FAILED, PHASE_RUNNING
from gymwire_server.concurrency.children import Children
from gymwire_server.concurrency.lanes import Call, Lane, ThreadLane
from gymwire_server.concurrency.routed_random import RoutedRandom, route_code
from gymwire_server.directories.guard import Guard
from gymwire_server.snapshot_methods.footprint import Footprint
from gymwire_server.snapshot_methods.running import Running, running_in_lane
from gymwire_server.worker.factory import EnvFactory
from gymwire_server.worker.history import Birth
from gymwire_server.worker.owners import owners
from gymwire_server.worker.slot import STEP, Slot
from gymwire_server.worker_protocol import NO_SLOT, STUCK_EXIT_CODE

log = logging.getLogger("gymwire")
T = TypeVar("T")


class StepTimeout(Exception):
    """Clients know a timeout by the name of this class."""


def new_slot(factory: EnvFactory, birth: Birth, records: bool, share: float = 1.0) -> Slot:
    kind = LaneSlot if factory.spec.concurrency else Slot
    return kind(factory, birth, records, share)


class LaneSlot(Slot):
    """
    Attributes:
        number: The slot to blame if its lane holds up the worker.
        given_up: Why its environment can no longer be used, once a call has been abandoned.
    """

    number = NO_SLOT
    children: Children

    def __init__(self, factory: EnvFactory, birth: Birth, records: bool, share: float = 1.0) -> None:
        self._owner = owners.current()
        super().__init__(factory, birth, records, share)

    def _start(self, birth: Birth, records: bool, share: float) -> None:
        self.given_up: BaseException | None = None
        self._is_stopped = False
        self.children = Children()
        self._running = Running(children=self.children, owner=self._owner)
        self._lane = _new_lane(self.factory, self._running)
        try:
            super()._start(birth, records, share)
        except BaseException:
            self._stop()
            raise

    def _attach(self) -> None:
        # Only an adapter has anything to do here, and each visit to the lane holds up the worker.
        if self.knowledge.method.name == "adapter":
            self.examine(super()._attach)

    def set_global_random(self, saved: Any) -> None:
        self.globals = self._running.random = RoutedRandom(saved)  # type: ignore[assignment]
        route_code(self.factory.registration.entry_point)

    def step(self, action: Any) -> Any:
        return self.recorder.perform(self, STEP, (action,))

    def _step(self, action: Any) -> Any:
        self.phase = PHASE_FAILED
        self.last = result = self.call_env(self.driver.step, self.env, action)
        self.phase = PHASE_DONE if self.driver.is_over(result) else PHASE_RUNNING
        return result

    def _guarded(self, function: Callable[..., Any], *arguments: Any) -> Any:
        running, footprint = self._running, self.footprint
        if footprint is not None and footprint.stamps:
            footprint.before_call()
        running.entropy, running.footprint = self.entropy, footprint
        try:
            return function(*arguments)
        finally:
            running.entropy = running.footprint = None
            if footprint is not None and footprint.stamps:
                footprint.after_call()

    def call_env(self, function: Callable[..., T], *arguments: Any) -> T:
        return self._in_lane(Call(function, arguments))  # type: ignore[no-any-return]

    def examine(self, function: Callable[..., T], *arguments: Any) -> T:
        # What the environment touches meanwhile is not of its own doing.
        footprint, self._running.footprint = self._running.footprint, None
        try:
            return self._in_lane(Call(function, arguments, blocks=True))  # type: ignore[no-any-return]
        finally:
            self._running.footprint = footprint

    def _in_lane(self, call: Call) -> Any:
        if self.given_up is not None:
            raise self.given_up.with_traceback(None)
        seconds = self.factory.context.settings.step_timeout
        self._lane.submit(call)
        if not self._lane.wait(call, seconds, self._beat):
            problem = f"it passed the step timeout of {seconds:g} s (step_timeout)"
            self._give_up(StepTimeout(problem + self._lane.explain_timeout()))
            if self._lane.holds_up_others(self._beat):
                self._end_worker()
        return call.outcome()

    def _beat(self) -> None:
        pulse = self.factory.context.pulse
        pulse.beat(pulse.slot if self.number == NO_SLOT else self.number)

    def _give_up(self, reason: BaseException) -> None:
        """The environment is closed, in its lane, if the call that it is in ever ends."""
        self.given_up, self.phase = reason, PHASE_FAILED
        self._lane.fail_calls(reason)
        self._lane.interrupt()
        self.children.end(self._lane.own_threads())
        self.release_folders()
        if (env := getattr(self, "env", None)) is not None:
            self._lane.submit(Call(_close_with, (env, self._running_after_giving_up()), blocks=True))
        self._stop()

    def _running_after_giving_up(self) -> Running:
        """A folder with a fixed path may belong to the next instance by the time that this one is closed."""
        running = Running(random=self._running.random, children=self.children, owner=self._owner)
        if self.folders is not None:
            running.footprint = Footprint()
            running.footprint.guard = Guard()
        return running

    def _end_worker(self) -> None:
        log.error(
            "%s blocks the event loop past step_timeout, so its worker must be replaced. "
            "Await the call that blocks, or use thread_per_slot",
            self.factory.spec.id,
        )
        self._beat()
        sys.stderr.flush()
        os._exit(STUCK_EXIT_CODE)

    def cancel(self) -> None:
        """Ends the call that is under way, if there is one, because the pool is being closed."""
        if self.given_up is None and self._lane.is_busy:
            self._give_up(UnknownPool("the pool is closed"))

    def close(self) -> None:
        if not self._is_stopped:
            super().close()
            self._stop()

    def _stop(self) -> None:
        if not self._is_stopped:
            self._is_stopped = True
            self._lane.stop()


def _close_with(env: Any, running: Running) -> None:
    running_in_lane.set(running)
    env.close()


def _new_lane(factory: EnvFactory, running: Running) -> Lane:
    if factory.spec.concurrency == "threads":
        return ThreadLane(running)
    # Imported here because asyncio is slow to load, and most workers never need it.
    from gymwire_server.concurrency.async_lane import AsyncLane

    return AsyncLane(running)
