"""Records a slot's operations for as long as a replay may need them."""

from __future__ import annotations

from time import perf_counter
from typing import Any, Protocol

from gymwire.v1.snapshots_pb2 import Operation
from gymwire_server.worker.factory import EnvFactory
from gymwire_server.worker.history import Base, Birth, Dropped, History

_RESET, _STEP = Operation.VERB_RESET, Operation.VERB_STEP
# A slot's own options can reach code that the trial did not, so every slot keeps its first operations.
_MIN_OPERATIONS_KEPT = 256
# Whether a history is still needed is asked only this often while stepping, to keep steps cheap.
_STEPS_BETWEEN_CHECKS = 64


class Recorded(Protocol):
    """What a recorder needs from its slot."""

    def run(self, verb: Operation.Verb, arguments: tuple[Any, ...]) -> Any: ...

    def doubt(self) -> str: ...

    def episode_base(self) -> Base | None: ...


class Recorder:
    """Keeps the history of one slot.

    Attributes:
        is_enabled: False if operations must never be run again, so that no history is kept.
        share: The fraction of `max_journal_bytes` and `max_replay_seconds` that this slot may use.
        history: None if it was never kept, or has been dropped.
        is_over_limit: The history has outgrown its share.
        overflowed: The history was dropped for that reason.
        keeps_history: Keep the history even if no snapshot needs it.
        notes_episodes: Save a `Base` before each reset, so that the history can be cut there.
    """

    def __init__(self, factory: EnvFactory, birth: Birth, is_enabled: bool, share: float) -> None:
        self._driver = factory.driver
        self._knowledge = factory.knowledge
        self._settings = factory.context.settings
        self.is_enabled = is_enabled
        self.share = share
        self._replays_overlap = bool(factory.spec.concurrency)
        may_need_history = self._knowledge.needs_history or self._knowledge.needs_trial
        self.history = History(birth) if is_enabled and may_need_history else None
        self.is_over_limit = False
        self.overflowed = False
        self.keeps_history = False
        self.notes_episodes = True

    def perform(self, slot: Recorded, verb: Operation.Verb, arguments: tuple[Any, ...]) -> Any:
        """Runs an operation on the slot, and adds it to the history if there is one."""
        history = self.history
        if history is not None:
            is_check_due = verb != _STEP or len(history.operations) % _STEPS_BETWEEN_CHECKS == 1
            if is_check_due and not self._is_needed(slot, history):
                history = self.history = None
        if history is None:
            return slot.run(verb, arguments)
        if verb == _RESET:
            history.begin_episode(self._base_for_episode(slot, history))
        history.record(verb, arguments)
        has_result = verb in (_RESET, _STEP)
        started = perf_counter()
        try:
            result = slot.run(verb, arguments)
            if has_result:
                history.note(self._driver.digest_fields(result))
            return result
        except BaseException:
            if has_result:
                history.note("failed")
            raise
        finally:
            history.seconds += perf_counter() - started
            self.is_over_limit = self.fullness(history) > 1

    def note_step(self, action: Any, result: Any) -> None:
        """Adds to the history a step that ran in another process."""
        if (history := self.history) is not None:
            history.record(_STEP, (action,))
            history.note(self._driver.digest_fields(result))
            self.is_over_limit = self.fullness(history) > 1

    def fullness(self, history: History | Dropped) -> float:
        """How much of this slot's share of the limits the history takes: 1 is all of it."""
        of_bytes = history.bytes / self._settings.max_journal_bytes / self.share
        of_seconds = history.seconds / self._settings.max_replay_seconds
        # Slots that are replayed at the same time each have all of the time. An endless share has no limit.
        if not self._replays_overlap or self.share > 1:
            of_seconds /= self.share
        # This runs at every step, and `max` is slow.
        return of_bytes if of_bytes > of_seconds else of_seconds

    def forget(self) -> None:
        self.history = None
        self.is_over_limit = False
        self.overflowed = False

    def _is_needed(self, slot: Recorded, history: History) -> bool:
        if self._knowledge.needs_history or self.keeps_history:
            return True
        if not self._knowledge.needs_trial:
            return False
        return len(history.operations) < _MIN_OPERATIONS_KEPT or bool(slot.doubt())

    def _base_for_episode(self, slot: Recorded, history: History) -> Base | None:
        if not history.operations:
            return history.base
        return slot.episode_base() if self.notes_episodes else None
