"""Shows the front what a worker is doing, and tells long work when to give way."""

from __future__ import annotations

from collections.abc import Callable, Generator
from time import perf_counter, sleep
from typing import Any, TypeVar

from gymwire_server.worker_protocol import (
    BEATS,
    DIRECT,
    ENDED_CONNECTIONS,
    EPOCH,
    IDLE,
    IS_WATCHED,
    NO_SLOT,
    SEQUENCE,
    SHARD,
    SLOT,
    TICKET,
    Handoff,
)

T = TypeVar("T")
# Work that yields now and then, so that other pools get their turn.
Work = Generator[None, None, T]
_SLICE_SECONDS = 0.02


class Pulse:
    def __init__(self, memory: Any) -> None:
        self._cells = memoryview(memory).cast("q")
        self._beats = 0
        self._slice_end = 0.0
        self.rest: Callable[[float], object] = sleep
        """Sleeps for at most so many seconds. The worker's own returns as soon as other work can go on."""
        self.ask_to_be_watched: Callable[[], object] = lambda: None

    @property
    def slot(self) -> int:
        return self._cells[SLOT]

    @property
    def shard(self) -> int:
        """The shard whose job is running, or 0."""
        return 0 if self._cells[TICKET] == IDLE else self._cells[SHARD]

    def begin(self, ticket: int, shard: int = 0) -> None:
        self._cells[TICKET], self._cells[SHARD] = ticket, shard
        self._slice_end = perf_counter() + _SLICE_SECONDS
        self.beat(NO_SLOT)

    def begin_direct(self, handoff: Handoff, sequence: int, slot: int = NO_SLOT) -> None:
        cells = self._cells
        cells[SHARD], cells[EPOCH], cells[SEQUENCE] = handoff.shard, handoff.epoch, sequence % 2**63
        cells[TICKET] = DIRECT
        self._slice_end = perf_counter() + _SLICE_SECONDS
        cells[SLOT] = slot
        cells[BEATS] = self._beats = self._beats + 1
        # The front watches a worker only while it has work, and it knows nothing of direct requests.
        if not cells[IS_WATCHED]:
            cells[IS_WATCHED] = 1
            self.ask_to_be_watched()

    def end(self) -> None:
        self._cells[TICKET] = IDLE

    def connection_ended(self) -> None:
        self._cells[ENDED_CONNECTIONS] += 1

    def beat(self, slot: int) -> bool:
        """Restarts the step timeout for a call into this slot. True if the work should yield first."""
        cells = self._cells
        cells[SLOT] = slot
        cells[BEATS] = self._beats = self._beats + 1
        return perf_counter() > self._slice_end

    def give_way(self, slot: int) -> Work[None]:
        yield
        self.beat(slot)

    def enter(self, slot: int) -> Work[None]:
        """`beat` and `give_way` in one, for where speed matters less."""
        if self.beat(slot):
            yield from self.give_way(slot)


def reraise_if_cancelled(error: BaseException) -> None:
    """Call this first in a handler of `BaseException` whose `try` block yields.

    Work is cancelled by closing its generator, which raises `GeneratorExit` at the `yield` in the
    handler's own frame. One that an environment raised has come up through other frames.
    """
    if isinstance(error, GeneratorExit) and error.__traceback__ and error.__traceback__.tb_next is None:
        raise error


def finish(work: Work[T]) -> T:
    """Runs work to its end, where no other pool is waiting for a turn."""
    while True:
        try:
            next(work)
        except StopIteration as done:
            result: T = done.value
            return result
