"""One environment, with all that must be known to save it."""

from __future__ import annotations

import copy
import logging
import secrets
from collections.abc import Callable
from contextlib import nullcontext
from time import perf_counter
from typing import Any, NamedTuple

from gymwire.errors import InvalidRequest, UnknownAttribute
from gymwire.v1 import snapshots_pb2
from gymwire.v1.snapshots_pb2 import PHASE_DONE, PHASE_FAILED, PHASE_RUNNING, Operation
from gymwire.wire.values import Untransferable
from gymwire_server import snapshot_methods
from gymwire_server.snapshot_methods import clone, drawing, episodes, inspection
from gymwire_server.snapshot_methods.declarations import shared_names
from gymwire_server.snapshot_methods.entropy import Entropy
from gymwire_server.snapshot_methods.footprint import Footprint, unobserved
from gymwire_server.snapshot_methods.global_random import clear_global_random
from gymwire_server.snapshot_methods.layers import all_layers
from gymwire_server.snapshot_methods.running import running
from gymwire_server.snapshot_methods.variables import accepting_changes
from gymwire_server.worker.factory import EnvFactory
from gymwire_server.worker.history import Base, Birth, Dropped, History, encode_operation

log = logging.getLogger("gymwire")
RESET, STEP = Operation.VERB_RESET, Operation.VERB_STEP
# One slot's options can lead where the trial did not go. So each keeps its history for a while.
_MIN_OPERATIONS_KEPT = 256


class _Assignment(NamedTuple):
    value: Any
    on_simulator: bool


class Slot:
    """Every operation goes through `perform`, so that a replay misses none.

    Args:
        records: Keep a history while it may be needed. False if operations must never be run again.

    Attributes:
        is_new: It has been neither reset nor restored.
        is_over_limit: The history has outgrown `share`, this slot's fraction of the journal's limits.
        overflowed: The history was dropped for that reason.
        unrepeatable: Why its operations must never be run again, if that has come to light.
    """

    def __init__(self, factory: EnvFactory, birth: Birth, records: bool, share: float = 1.0) -> None:
        self.factory, self.driver = factory, factory.driver
        self.knowledge, self.records, self.share = factory.knowledge, records, share
        self.start_anew(birth)

    def start_anew(self, birth: Birth) -> None:
        """Builds the environment. An earlier one must have been closed."""
        factory, knowledge, self.birth = self.factory, self.knowledge, birth
        may_need_history = knowledge.needs_history or knowledge.needs_trial
        self.history = History(birth) if self.records and may_need_history else None
        self.phase: int = snapshots_pb2.PHASE_UNSPECIFIED
        self.last: Any = None
        self.is_new, self.notes_episodes = True, True
        self.is_over_limit = self.overflowed = self.keeps_history = False
        self.unrepeatable = ""
        self._has_nested_generators = True
        self.entropy = Entropy(birth.entropy)
        self._assigned: dict[str, _Assignment] = {}
        self.footprint = None if knowledge.is_tested else Footprint()
        self.set_global_random(birth.global_random)
        self.env = self._build()
        if not knowledge.is_inspected:
            knowledge.inspect_first(self.env)
        if not factory.origin.versions:
            factory.origin.versions.update(snapshot_methods.versions(self.env))
        knowledge.method.attach(self.env)
        self._finish_footprint()

    def _build(self) -> Any:
        if self.globals is None:
            return self.factory.build()
        clear_global_random()
        self.entropy.covers_all = True
        try:
            with accepting_changes(None, thorough=not self.knowledge.is_inspected):
                return self._guarded(self.factory.build)
        finally:
            self.entropy.covers_all = False

    def _finish_footprint(self) -> None:
        knowledge = self.knowledge
        if self.footprint is None:
            return
        if knowledge.saves_itself or not (knowledge.needs_trial or knowledge.is_replayed_anyway):
            self.footprint = None
            return
        self.footprint.finish_building()
        if knowledge.needs_trial and (knowledge.doubt or knowledge.obstacle):
            given = [value for value in self.factory.arguments.values() if isinstance(value, str)]
            self.footprint.watch_held_paths([*given, *inspection.held_texts(self.env)])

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
        """A trial's verdict has no say in this, or results would depend on when it came."""
        if not self.factory.spec.rebuild_on_reset:
            return False
        return self.knowledge.is_replayed_anyway or (self.knowledge.needs_trial and bool(self.doubt()))

    def step(self, action: Any) -> Any:
        own_globals, footprint = self.globals, self.footprint
        if self.history is not None or (footprint is not None and footprint.stamps):
            return self.perform(STEP, action)
        if own_globals is None:
            return self._step(action)
        # `_guarded` and `_step` in one, since two more calls would slow a cheap environment by several percent.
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

    def perform(self, verb: Operation.Verb, *arguments: Any) -> Any:
        plays = verb in (RESET, STEP)
        if not plays and self.last is not None:
            # The environment may change its observation buffer in place.
            self.last = detached(self.last)
        history = self.history
        if history is not None and (verb != STEP or len(history.operations) % 64 == 1):
            history = self._history_if_needed()
        if history is None:
            return self._run(verb, arguments)
        if verb == RESET:
            history.begin_episode(self._base_for_episode(history))
        history.record(verb, arguments)
        started = perf_counter()
        try:
            result = self._run(verb, arguments)
            if plays:
                history.note(self.driver.digest_fields(result))
            return result
        except (Exception, SystemExit):
            if plays:
                history.note("failed")
            raise
        finally:
            history.seconds += perf_counter() - started
            self.is_over_limit = self.fullness(history) > 1

    def fullness(self, history: History | Dropped) -> float:
        """How much of this slot's share of the journal's limits the history takes."""
        limits = self.factory.context.settings
        return (
            max(history.bytes / limits.max_journal_bytes, history.seconds / limits.max_replay_seconds)
            / self.share
        )

    def _history_if_needed(self) -> History | None:
        assert self.history is not None
        if not (self.knowledge.needs_history or self.keeps_history):
            is_young = len(self.history.operations) < _MIN_OPERATIONS_KEPT
            if not (self.knowledge.needs_trial and (is_young or self.doubt())):
                self.history = None
        return self.history

    def _base_for_episode(self, history: History) -> Base | None:
        if not history.operations:
            return history.base
        evidence = self.knowledge.episodes
        if self.is_new or evidence.failure or not self.notes_episodes or self._rebuilds():
            return None
        try:
            return self.capture_base(evidence.carried if evidence.suffices else None)
        except snapshot_methods.StateError:
            return None

    def capture_base(self, attributes: set[str] | None) -> Base:
        """What a new instance needs to take over at a reset, with these plain attributes or with all."""
        knowledge = self.knowledge
        uses_files = self.footprint is not None and self.footprint.doubt()
        if knowledge.wrappers_hide_state or (knowledge.has_own_wrappers and uses_files):
            raise snapshot_methods.StateError("Its wrappers may keep state outside their attributes.")
        assignments = [
            encode_operation(Operation.VERB_SET, (name, assigned.value))
            for name, assigned in self._assigned.items()
        ]
        plain = episodes.plain_attributes(self.env, attributes)
        # Searching every object for generators is slow, and a cut is checked anyway.
        between = snapshot_methods.capture_between_episodes(self.env, search=self._has_nested_generators)
        self._has_nested_generators = bool(between.data["nested"]) or not knowledge.episodes.suffices
        return Base(between, self.global_random(), self.entropy.state, assignments, plain)

    def global_random(self) -> Any:
        """The state of this slot's global generators, or their seed while it has not used them."""
        return self._unused_seed if self.globals is None else self.globals.save()

    def set_global_random(self, saved: Any) -> None:
        self._unused_seed = saved
        needed = self.factory.may_use_global_random or type(saved) is not int
        self.globals = snapshot_methods.GlobalRandom(saved) if needed else None

    def forget_past(self) -> None:
        """A copy has replaced the state, so nothing that was done before leads to it."""
        self.history, self.is_over_limit, self.overflowed = None, False, False
        self._assigned = {}

    def close(self) -> None:
        try:
            self.env.close()
        except (Exception, SystemExit) as error:
            log.warning("closing %s raised %r", self.factory.spec.id, error)

    def _run(self, verb: Operation.Verb, arguments: tuple[Any, ...]) -> Any:
        if verb == Operation.VERB_RESEED:
            return self._reseed(*arguments)
        return self._guarded(_ACTIONS[verb], self, *arguments)

    def _guarded(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Runs environment code with this slot's own global generators and entropy, and notes what it touches."""
        own_globals, footprint = self.globals, self.footprint
        if own_globals is None:
            return function(*arguments)
        if footprint is not None and footprint.stamps:
            footprint.before_call()
        own_globals.enter()
        running.entropy, running.footprint = self.entropy, footprint
        try:
            return function(*arguments)
        finally:
            running.entropy = running.footprint = None
            own_globals.leave()
            if footprint is not None and footprint.stamps:
                footprint.after_call()

    def _reset(self, seed: Any, options: Any) -> Any:
        self.phase = PHASE_FAILED
        self.entropy.covers_all = True
        try:
            self.last = self.driver.reset(self.env, seed, options)
        finally:
            self.entropy.covers_all = False
        self.phase, self.is_new = PHASE_RUNNING, False
        if not self.knowledge.has_seen_a_reset:
            with unobserved():
                self.knowledge.look_again(self.env)
            self.knowledge.has_seen_a_reset = True
        return self.last

    def _step(self, action: Any) -> Any:
        self.phase = PHASE_FAILED
        self.last = result = self.driver.step(self.env, action)
        self.phase = PHASE_DONE if self.driver.is_over(result) else PHASE_RUNNING
        return result

    def _call(self, name: str, arguments: list[Any], keywords: dict[str, Any]) -> Any:
        if name == "render" and not arguments and not keywords:
            return self._render()
        with self._noting_settings():
            result = call_member(member(self.driver, self.env, name), arguments, keywords)
        if name not in ("observe", "state"):
            self._refresh()
        return result

    def _refresh(self) -> None:
        if self.phase == PHASE_RUNNING:
            self.last = self.driver.refreshed(self.env, self.last)

    def _get(self, name: str) -> Any:
        return read_member(member(self.driver, self.env, name))

    def _set(self, name: str, value: Any) -> None:
        if any(name in shared_names(type(layer)) for layer in all_layers(self.env)):
            raise InvalidRequest(
                f"{name!r} cannot be set: its class lists it in gymwire_shared, as read-only"
            )
        assignment = _Assignment(detached(value), snapshot_methods.lands_on_simulator(self.env, name))
        with self._noting_settings():
            self.driver.set(self.env, name, value)
        # Moved to the end, for one setter may undo another.
        self._assigned.pop(name, None)
        self._assigned[name] = assignment
        self._refresh()

    def _noting_settings(self) -> Any:
        return (
            clone.noting_settings(self.env) if self.knowledge.method.name == "clone_state" else nullcontext()
        )

    def _render(self) -> Any:
        # Drawing fills caches and may pass frames through files or programs. None of that is state.
        with (
            unobserved(),
            accepting_changes(self.knowledge.variables, thorough=True),
            drawing.rendering(self.env),
        ):
            return self.env.render()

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
        snapshot_methods.rebuild_simulator(self.env, self._build())
        self._finish_footprint()
        if self.records:
            self.history = History(self.birth, Base(base, self.global_random(), self.entropy.state))
            self.overflowed = False
        for name, assigned in list(self._assigned.items()):
            if assigned.on_simulator:
                self.perform(Operation.VERB_SET, name, detached(assigned.value))


_ACTIONS: dict[int, Callable[..., Any]] = {
    RESET: Slot._reset,
    STEP: Slot._step,
    Operation.VERB_CALL: Slot._call,
    Operation.VERB_GET: Slot._get,
    Operation.VERB_SET: Slot._set,
    Operation.VERB_RENDER: Slot._render,
}


def member(driver: Any, env: Any, name: str) -> Any:
    try:
        return driver.get(env, name)
    except AttributeError as error:
        raise UnknownAttribute(f"the environment has no attribute {name!r}: {error}") from None


def call_member(found: Any, arguments: list[Any], keywords: dict[str, Any]) -> Any:
    return found(*arguments, **keywords) if callable(found) else found


def read_member(found: Any) -> Any:
    return Untransferable("method") if callable(found) else found


def detached(result: Any) -> Any:
    """A copy that the environment's next call cannot change, as far as one can be made."""
    try:
        return copy.deepcopy(result)
    except Exception:
        return result
