"""Runs operations on one environment, with global generators and entropy of its own."""

from __future__ import annotations

import logging
import secrets
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

from gymwire.errors import InvalidRequest
from gymwire.v1 import snapshots_pb2
from gymwire.v1.snapshots_pb2 import PHASE_DONE, PHASE_FAILED, PHASE_RUNNING, Operation
from gymwire_server import snapshot_methods
from gymwire_server.concurrency.children import Children, children_of_thread
from gymwire_server.directories.claims import remove_abandoned_folders
from gymwire_server.directories.guard import Guard
from gymwire_server.snapshot_methods import episodes, inspection
from gymwire_server.snapshot_methods.code_hashes import code_hashes
from gymwire_server.snapshot_methods.declarations import declares_directories
from gymwire_server.snapshot_methods.entropy import Entropy
from gymwire_server.snapshot_methods.footprint import Footprint, unobserved
from gymwire_server.snapshot_methods.global_random import clear_global_random
from gymwire_server.snapshot_methods.layers import simulator_of
from gymwire_server.snapshot_methods.running import running
from gymwire_server.snapshot_methods.variables import accepting_changes
from gymwire_server.worker.attributes import Attributes
from gymwire_server.worker.copying import detached
from gymwire_server.worker.factory import EnvFactory
from gymwire_server.worker.history import Base, Birth, History
from gymwire_server.worker.recorder import Recorder
from gymwire_server.worker.slot_folders import SlotFolders

log = logging.getLogger("gymwire")
T = TypeVar("T")
RESET, STEP = Operation.VERB_RESET, Operation.VERB_STEP


class Slot:
    """One environment. Every operation goes through `perform` or `step`, so that a replay misses none.

    Args:
        records: Keep a history while it may be needed. False if operations must never be run again.
        share: The fraction of the server's limits on histories that this slot may use.

    Attributes:
        last: The latest result of a reset or a step.
        is_new: It has been neither reset nor restored.
        folders: Those that are part of its state, if its class has `gymwire_directories`.
        unrepeatable: Why its operations must never be run again, once that is known.
    """

    children: Children | None = None
    """The processes that it has started, if those are tracked."""

    def __init__(self, factory: EnvFactory, birth: Birth, records: bool, share: float = 1.0) -> None:
        self.factory = factory
        self.driver = factory.driver
        self.knowledge = factory.knowledge
        self._start(birth, records, share)

    def start_anew(self, birth: Birth) -> None:
        """Builds the environment again. The earlier one must have been closed."""
        self._start(birth, self.recorder.is_enabled, self.recorder.share)

    def _start(self, birth: Birth, records: bool, share: float) -> None:
        factory, knowledge = self.factory, self.knowledge
        self.birth = birth
        self.recorder = Recorder(factory, birth, is_enabled=records, share=share)
        self._attributes = Attributes(self.driver, knowledge)
        self.phase: int = snapshots_pb2.PHASE_UNSPECIFIED
        self.last: Any = None
        self.is_new = True
        self.unrepeatable = ""
        self._has_nested_generators = True
        self.entropy = Entropy(birth.entropy)
        self.footprint = None if knowledge.is_tested else Footprint()
        self.set_global_random(birth.global_random)
        self.folders: SlotFolders | None = None
        if knowledge.has_directories or not (knowledge.is_inspected or knowledge.is_tested):
            self._build_with_possible_folders()
        else:
            self._build_and_inspect()
        if not factory.origin.versions:
            factory.origin.versions.update(snapshot_methods.versions(self.env))
            factory.origin.code.update(code_hashes(self.env))
        self.method = knowledge.method.for_instance(knowledge.is_tested)
        self._attach()
        self._finish_footprint()

    def _build_and_inspect(self) -> None:
        self.env = self._build()
        self.simulator = simulator_of(self.env)
        if not self.knowledge.is_inspected:
            self.examine(self.knowledge.inspect_first, self.env)

    def _build_with_possible_folders(self) -> None:
        """Only an instance shows whether a spec has folders, so the first of any is built with this care."""
        knowledge, footprint = self.knowledge, self.footprint
        assert footprint is not None
        is_expected = knowledge.has_directories or declares_directories(self.factory.registration.entry_point)
        if is_expected and self.children is None:
            self.children = Children()
        thread = threading.get_native_id()
        earlier_children = children_of_thread(thread) if self.children is None else None
        with self._sparing_other_folders():
            self._build_and_inspect()
        if not knowledge.has_directories:
            return
        children = self.children = self.children or Children()
        if earlier_children is not None:
            for pid in children_of_thread(thread) - earlier_children:
                children.add(pid)
        footprint.has_live_child = lambda: bool(children.alive())
        self.recorder.forget()
        remove_abandoned_folders()
        self.folders = SlotFolders(self.env, footprint, self.factory.context)
        try:
            self.examine(self.folders.check_built)
        except BaseException:
            # The environment is not closed, for it might remove whatever the bad attribute names.
            children.end()
            self.folders.close()
            raise

    @contextmanager
    def _sparing_other_folders(self) -> Iterator[None]:
        """Within the block, the environment gets an error if it is about to change another's folder."""
        footprint = self.footprint
        assert footprint is not None
        footprint.guard = Guard()
        try:
            yield
        finally:
            footprint.guard = None

    def track_folders_for_review(self) -> None:
        """Files that a step has written may lie in a folder that it has just made. A save reports any fault."""
        if self.folders is not None and self.footprint is not None and self.footprint.needs_review:
            with suppress(Exception):
                self.examine(self.folders.track)

    def _attach(self) -> None:
        self.knowledge.method.attach(self.env)

    def call_env(self, function: Callable[..., T], *arguments: Any) -> T:
        """Runs an operation of the environment. A slot with a lane runs it there, and others go on meanwhile."""
        return function(*arguments)

    def examine(self, function: Callable[..., T], *arguments: Any) -> T:
        """Runs code that looks at the environment, saves it or restores it. No other such code runs meanwhile."""
        return function(*arguments)

    def _build(self) -> Any:
        if self.globals is None:
            return self.factory.build()
        clear_global_random()
        self.entropy.covers_all = True
        try:
            with accepting_changes(None, thorough=not self.knowledge.is_inspected):
                return self._guarded(self.call_env, self.factory.build)
        finally:
            self.entropy.covers_all = False

    def _finish_footprint(self) -> None:
        """Stops watching what the environment touches, unless that bears on how it is saved."""
        knowledge = self.knowledge
        self._was_built_with_files = self.footprint is not None and self.footprint.has_fixed_files
        if self.footprint is None:
            return
        is_needed = knowledge.needs_trial or knowledge.is_replayed_anyway
        if self.folders is None and (knowledge.saves_itself or not is_needed):
            self.footprint = None
            return
        self.footprint.finish_building()
        if knowledge.needs_trial and (knowledge.doubt or knowledge.obstacle):
            given = [value for value in self.factory.arguments.values() if isinstance(value, str)]
            self.footprint.watch_held_paths([*given, *inspection.held_texts(self.env)])

    @property
    def has_fixed_files(self) -> bool:
        if self.folders is not None and self.folders.has_fixed_folder:
            return True
        return self._was_built_with_files or (self.footprint is not None and self.footprint.has_fixed_files)

    def doubt(self) -> str:
        """Why a copy of this slot might miss some state; or an empty string."""
        return self.knowledge.doubt or (self.footprint.doubt() if self.footprint is not None else "")

    def reset(self, seed: Any = None, options: Any = None) -> Any:
        knowledge = self.knowledge
        if self.is_new:
            # A native simulator may seed itself from the system, which no replay could repeat.
            seeds_itself = any("seed" in name for name in self.factory.arguments)
            if seed is None and knowledge.is_native_when_built and not seeds_itself:
                seed = secrets.randbits(31 if self.factory.count > 1 else 63)
        elif self._rebuilds():
            self._rebuild()
        return self.perform(RESET, seed, options)

    def _rebuilds(self) -> bool:
        """Whether a reset builds a new simulator. It ignores the trial, whose timing must not affect results."""
        if not self.factory.spec.rebuild_on_reset:
            return False
        return self.knowledge.is_replayed_anyway or (self.knowledge.needs_trial and bool(self.doubt()))

    def step(self, action: Any) -> Any:
        own_globals, footprint = self.globals, self.footprint
        if self.recorder.history is not None or (
            footprint is not None and (footprint.stamps or self.folders)
        ):
            return self.recorder.perform(self, STEP, (action,))
        if own_globals is None:
            return self._step(action)
        # This repeats `_guarded` and `_step`, since calling them would slow a cheap environment by several percent.
        self.phase = PHASE_FAILED
        own_globals.enter()
        running.entropy, running.footprint = self.entropy, footprint
        try:
            self.last = result = self.driver.step(self.env, action)
        finally:
            running.entropy = running.footprint = None
            own_globals.leave()
        self.phase = PHASE_DONE if self.driver.is_over(result) else PHASE_RUNNING
        return result

    def finish_step(self, action: Any) -> Any:
        """Records a step that `Api.step_ahead` already ran in another process. It is quicker than `step`."""
        result = self.factory.api.take_usual_result(self.env)
        if result is None:
            return self.step(action)
        self.recorder.note_step(action, result)
        self.last = result
        self.phase = PHASE_DONE if self.driver.is_over(result) else PHASE_RUNNING
        return result

    def perform(self, verb: Operation.Verb, *arguments: Any) -> Any:
        """Runs an operation, and records it if the slot keeps a history."""
        if verb not in (RESET, STEP) and self.last is not None:
            # The environment may change its observation buffer in place.
            self.last = detached(self.last)
        if self.recorder.history is None:
            return self.run(verb, arguments)
        return self.recorder.perform(self, verb, arguments)

    def episode_base(self) -> Base | None:
        """The base for the episode that is about to start, or None if a replay cannot start there."""
        evidence = self.knowledge.episodes
        if self.is_new or evidence.failure or self._rebuilds():
            return None
        try:
            return self.capture_base(evidence.carried if evidence.suffices else None)
        except snapshot_methods.StateError:
            return None

    def capture_base(self, attributes: set[str] | None) -> Base:
        """What a new instance needs to take over at a reset, with these plain attributes or with all."""
        knowledge = self.knowledge
        uses_files = self.footprint is not None and bool(self.footprint.doubt())
        if knowledge.wrappers_hide_state or (knowledge.has_own_wrappers and uses_files):
            raise snapshot_methods.StateError("Its wrappers may keep state outside their attributes.")
        assignments = self.assignments()
        plain = episodes.plain_attributes(self.env, attributes)
        # Searching every object for generators is slow, so it stops once there is evidence that it finds
        # none. If one appears later, the check of the cut notices.
        between = snapshot_methods.capture_between_episodes(self.env, search=self._has_nested_generators)
        self._has_nested_generators = bool(between.data["nested"]) or not knowledge.episodes.suffices
        return Base(
            state=between,
            global_random=self.global_random(),
            entropy=self.entropy.state,
            assignments=assignments,
            attributes=plain,
        )

    def global_random(self) -> Any:
        """The state of this slot's global generators, or their seed while it has not used them."""
        return self._unused_seed if self.globals is None else self.globals.save()

    def set_global_random(self, saved: Any) -> None:
        self._unused_seed = saved
        needed = self.factory.may_use_global_random or type(saved) is not int
        self.globals = snapshot_methods.GlobalRandom(saved) if needed else None

    def assignments(self) -> list[bytes]:
        """The client's latest assignment to each attribute, as operations."""
        return self._attributes.encoded_assignments()

    def forget_past(self) -> None:
        """A copy has replaced the state, so nothing that was done before leads to it."""
        self.recorder.forget()
        self._attributes.forget_assignments()

    def close(self) -> None:
        try:
            if self.folders is None:
                self.call_env(self.env.close)
            else:
                with self._sparing_other_folders():
                    self._guarded(self.call_env, self.env.close)
        except BaseException as error:
            log.warning("closing %s raised %r", self.factory.spec.id, error)
        self.release_folders()

    def release_folders(self) -> None:
        """Ends the processes that could still write to them, and removes the temporary ones."""
        if self.folders is not None:
            assert self.children is not None
            self.children.end()
            self.folders.close()

    def run(self, verb: Operation.Verb, arguments: tuple[Any, ...]) -> Any:
        """Runs an operation without recording it. Other than the recorder, callers want `perform`."""
        if verb == Operation.VERB_RESEED:
            return self._reseed(*arguments)
        if verb == STEP:
            return self._guarded(self._step, *arguments)
        if verb in (Operation.VERB_CALL, Operation.VERB_SET):
            # A client can change anything, so what the method remembers may no longer hold.
            self.method = self.knowledge.method.for_instance(is_tested=self.knowledge.is_tested)
        return self._guarded(_OPERATIONS[verb], self, *arguments)

    def _guarded(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Runs environment code with this slot's own global generators and entropy, and notes what it touches."""
        own_globals, footprint = self.globals, self.footprint
        if own_globals is None:
            return function(*arguments)
        if footprint is not None and footprint.stamps:
            footprint.before_call()
        own_globals.enter()
        running.entropy, running.footprint, running.children = self.entropy, footprint, self.children
        try:
            return function(*arguments)
        finally:
            running.entropy = running.footprint = running.children = None
            own_globals.leave()
            if footprint is not None and footprint.stamps:
                footprint.after_call()

    def _reset(self, seed: Any, options: Any) -> Any:
        self.phase = PHASE_FAILED
        self.entropy.covers_all = True
        try:
            if self.folders is None:
                self.last = self.call_env(self.driver.reset, self.env, seed, options)
            else:
                self.last = self._reset_with_folders(self.folders, seed, options)
        finally:
            self.entropy.covers_all = False
        self.phase, self.is_new = PHASE_RUNNING, False
        if not self.knowledge.has_seen_a_reset:
            with unobserved():
                self.examine(self.knowledge.inspect_again, self.env)
            self.knowledge.has_seen_a_reset = True
        return self.last

    def _reset_with_folders(self, folders: SlotFolders, seed: Any, options: Any) -> Any:
        # Another instance may have made, and claimed, a folder that this one has only named so far.
        with unobserved():
            self.examine(folders.track)
        with self._sparing_other_folders():
            result = self.call_env(self.driver.reset, self.env, seed, options)
        with unobserved():
            self.examine(folders.check_reset)
        return result

    def _step(self, action: Any) -> Any:
        self.phase = PHASE_FAILED
        self.last = result = self.driver.step(self.env, action)
        self.phase = PHASE_DONE if self.driver.is_over(result) else PHASE_RUNNING
        return result

    def _call(self, name: str, arguments: list[Any], keywords: dict[str, Any]) -> Any:
        if name == "render" and not arguments and not keywords:
            return self._render()
        result = self.call_env(self._attributes.call, self.env, name, arguments, keywords)
        if name not in ("observe", "state"):
            self._refresh()
        return result

    def _refresh(self) -> None:
        if self.phase == PHASE_RUNNING:
            self.last = self.call_env(self.driver.refreshed, self.env, self.last)

    def _get(self, name: str) -> Any:
        return self.call_env(self._attributes.get, self.env, name)

    def _set(self, name: str, value: Any) -> None:
        if self.folders is not None and {each.name for each in self.folders.attributes()} & {
            *name.split(".")
        }:
            # The next snapshot would read any folder that the client chose, and a restore would empty it.
            raise InvalidRequest(f"{name!r} cannot be set: its class lists it in gymwire_directories")
        self.call_env(self._attributes.set, self.env, name, value)
        self._refresh()

    def _render(self) -> Any:
        return self.call_env(self._attributes.render, self.env)

    def _reseed(self, seed: int) -> None:
        snapshot_methods.reseed(self.env, seed)
        self.set_global_random(seed)
        self.entropy = Entropy(seed)

    def _rebuild(self) -> None:
        self.phase = PHASE_FAILED
        base = snapshot_methods.capture_between_episodes(self.env)
        self.birth = Birth(self.global_random(), self.entropy.state)
        if self.footprint is not None:
            self.footprint = Footprint()
        self.call_env(snapshot_methods.rebuild_simulator, self.env, self._build())
        self._finish_footprint()
        if self.recorder.is_enabled:
            self.recorder.history = History(self.birth, Base(base, self.global_random(), self.entropy.state))
            self.recorder.overflowed = False
        for name, value in self._attributes.simulator_assignments():
            self.perform(Operation.VERB_SET, name, detached(value))


_OPERATIONS: dict[int, Callable[..., Any]] = {
    RESET: Slot._reset,
    Operation.VERB_CALL: Slot._call,
    Operation.VERB_GET: Slot._get,
    Operation.VERB_SET: Slot._set,
    Operation.VERB_RENDER: Slot._render,
}
