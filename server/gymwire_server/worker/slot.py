"""One environment, with all that must be known to save it."""

from __future__ import annotations

import copy
import logging
import secrets
from collections.abc import Callable
from time import perf_counter
from typing import Any

from gymwire.errors import UnknownAttribute
from gymwire.v1 import environments_pb2, snapshots_pb2
from gymwire.v1.snapshots_pb2 import PHASE_DONE, PHASE_FAILED, PHASE_RUNNING, Operation
from gymwire.wire.values import Untransferable
from gymwire_server import state
from gymwire_server.worker.blueprint import Blueprint
from gymwire_server.worker.history import History

log = logging.getLogger("gymwire")
RESET, STEP = Operation.VERB_RESET, Operation.VERB_STEP
_WATCHED = {RESET: "reset", STEP: "step"}


class Slot:
    """Every operation goes through `perform`, so that a replay misses none.

    Args:
        history: Where to record operations, or None if they must never be run again.
        share: The fraction of the journal's limits that this slot may use.
        owns_globals: The environment is already known to use the global generators.
    """

    def __init__(
        self, blueprint: Blueprint, history: History | None, share: float, owns_globals: bool = False
    ) -> None:
        self.blueprint = blueprint
        self.driver = blueprint.driver
        self.traits = traits = blueprint.traits
        self.share = share
        self.history = history
        self.replayable = history is not None
        self.phase: int = snapshots_pb2.PHASE_UNSPECIFIED
        self.last: Any = None
        self.globals: state.GlobalRandom | None = None
        self.global_seed = secrets.randbits(63)
        """What `globals` will start from. It is fixed in advance, so that an earlier snapshot has it too."""
        self._assigned: dict[str, Any] = {}
        if history is not None:
            if history.global_random is None:
                history.global_random = self.global_seed
            elif isinstance(history.global_random, int):
                self.global_seed = history.global_random
        if owns_globals:
            self.globals = _seeded_globals(self.global_seed)
        self.env = self._guarded("build", blueprint.build)
        traits.uses_globals |= getattr(self.env.unwrapped, "gymwire_global_random", False) is True
        if traits.method is None:
            traits.method = state.choose_method(self.env)
        if not blueprint.origin.versions:
            blueprint.origin.versions.update(state.versions(self.env))
        self.method.attach(self.env)

    @property
    def method(self) -> state.Method:
        assert self.traits.method is not None
        return self.traits.method

    @property
    def overflowed(self) -> bool:
        return self.replayable and self.history is None and self.method.name == "replay"

    def reset(self, seed: Any = None, options: Any = None) -> Any:
        first = self.last is None
        if self.method.name == "replay":
            if first and seed is None and not any("seed" in name for name in self.blueprint.arguments):
                seed = secrets.randbits(31 if self.blueprint.count > 1 else 63)
            elif not first and self.blueprint.recipe.rebuild_on_reset:
                self._rebuild()
        result = self.perform(RESET, seed, options)
        if first and seed is None and self.history is not None and self.method.name == "replay":
            self._record_drawn_seed(options)
        return result

    def step(self, action: Any) -> Any:
        return self._step(action) if self._is_unwatched() else self.perform(STEP, action)

    def _is_unwatched(self) -> bool:
        traits = self.traits
        return self.history is None and not (traits.uses_globals or traits.watches["step"] or self.globals)

    def perform(self, verb: Operation.Verb, *arguments: Any) -> Any:
        if verb == STEP and self._is_unwatched():
            return self._step(*arguments)
        run = _ACTIONS[verb]
        sort = _WATCHED.get(verb)
        if sort is None and self.last is not None:
            # The environment may change its observation buffer in place.
            self.last = detached(self.last)
        if self.traits.settled and self.method.name != "replay":
            self.history = None
        if (history := self.history) is None:
            return self._guarded(sort, run, self, *arguments)
        history.record(verb, arguments)
        started = perf_counter()
        try:
            result = self._guarded(sort, run, self, *arguments)
            if sort is not None:
                history.note(self.driver.essence(result))
            return result
        except Exception:
            if sort is not None:
                history.note("failed")
            raise
        finally:
            history.seconds += perf_counter() - started
            limits = self.blueprint.context.settings
            if (
                max(history.bytes / limits.max_journal_bytes, history.seconds / limits.max_replay_seconds)
                > self.share
            ):
                self.history = None

    def global_random(self) -> Any:
        """The state of this slot's global generators, or their seed while it has not used them."""
        return self.global_seed if self.globals is None else self.globals.get_state()

    def close(self) -> None:
        try:
            self.env.close()
        except Exception as error:
            log.warning("closing %s raised %r", self.blueprint.recipe.id, error)

    def _reset(self, seed: Any, options: Any) -> Any:
        self.phase = PHASE_FAILED
        self.last = self.driver.reset(self.env, seed, options)
        self.phase = PHASE_RUNNING
        if not self.traits.settled:
            if self.method.name != "replay" and (again := state.choose_method(self.env)).name == "replay":
                self.traits.method = again
            self.traits.settled = True
        return self.last

    def _step(self, action: Any) -> Any:
        self.phase = PHASE_FAILED
        self.last = result = self.driver.step(self.env, action)
        self.phase = PHASE_DONE if self.driver.is_over(result) else PHASE_RUNNING
        return result

    def _call(self, name: str, arguments: list[Any], keywords: dict[str, Any]) -> Any:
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
        rebuilt = self.blueprint.recipe.rebuild_on_reset and state.lands_on_simulator(self.env, name)
        given = detached(value) if rebuilt else None
        self.driver.set(self.env, name, value)
        if rebuilt:
            # Moved to the end, for one setter may undo another.
            self._assigned.pop(name, None)
            self._assigned[name] = given
        self._refresh()

    def _render(self) -> Any:
        return self.env.render()

    def _reseed(self, seed: int) -> None:
        state.reseed(self.env, seed)
        self.global_seed = seed
        if self.globals is not None:
            self.globals.seed(seed)

    def _guarded(self, sort: str | None, function: Callable[..., Any], *arguments: Any) -> Any:
        """Runs environment code, under this slot's own global generators if it is seen to use them."""
        traits = self.traits
        # Calls so far drew nothing, so it is as if the slot had had its own from the start.
        if self.globals is None and traits.uses_globals:
            self.globals = _seeded_globals(self.global_seed)
        if self.globals is not None:
            with self.globals:
                return function(*arguments)
        if sort is None or not traits.watches[sort]:
            return function(*arguments)
        traits.watches[sort] -= 1
        with _seeded_globals(self.global_seed) as own:
            before = state.global_random_fingerprint()
            try:
                return function(*arguments)
            finally:
                if state.global_random_fingerprint() != before:
                    traits.uses_globals, self.globals = True, own

    def _rebuild(self) -> None:
        self.phase = PHASE_FAILED
        base = state.capture_between_episodes(self.env)
        state.rebuild_simulator(self.env, self._guarded(None, self.blueprint.build))
        if self.replayable:
            self.history = History(base, self.global_random())
        for name, value in list(self._assigned.items()):
            self.perform(Operation.VERB_SET, name, detached(value))

    def _record_drawn_seed(self, options: Any) -> None:
        """The simulator appeared only in this reset, too late to give it a seed: note the one that it drew."""
        assert self.history is not None
        if self.blueprint.recipe.kind != environments_pb2.KIND_SINGLE_AGENT:
            return
        drawn = getattr(self.env.unwrapped, "_np_random_seed", None)
        if isinstance(drawn, int) and drawn >= 2**64:
            self.history.operations.pop()
            self.history.record(RESET, (drawn, options))


_ACTIONS: dict[int, Callable[..., Any]] = {
    RESET: Slot._reset,
    STEP: Slot._step,
    Operation.VERB_CALL: Slot._call,
    Operation.VERB_GET: Slot._get,
    Operation.VERB_SET: Slot._set,
    Operation.VERB_RENDER: Slot._render,
    Operation.VERB_RESEED: Slot._reseed,
}


def _seeded_globals(seed: int) -> state.GlobalRandom:
    own = state.GlobalRandom()
    own.seed(seed)
    return own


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
