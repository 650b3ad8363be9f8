"""Fibers: functions that can pause at any depth while an environment waits, so that others go on.

A fiber is a greenlet. So the code that builds, steps, saves and replays slots is the same whether or not
they wait. Outside a fiber, as in a trial, every wait here simply blocks.
"""

from __future__ import annotations

import functools
import math
import os
import socket
import threading
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from contextlib import suppress
from time import monotonic
from typing import Any, TypeVar

from greenlet import getcurrent, greenlet

T = TypeVar("T")
TICK_SECONDS = 0.05
# If the worker has stood still for longer, the whole machine may have. That must time no step out.
_MAX_COUNTED_GAP = 0.5
_MAX_SPARE_FIBERS = 2048


class Fiber(greenlet):
    """A greenlet that the scheduler reuses for one function after another.

    Attributes:
        on_resume: Is called each time before it runs.
        blocks: Its waits hold up the whole worker, so that a crash meanwhile is known to be its own.
    """

    scheduler: Scheduler
    on_resume: Callable[[], None]
    blocks: bool
    function: Callable[[], object] | None = None
    """None while it is spare."""

    def run(self) -> None:
        """A new greenlet costs several system calls, so a fiber goes on to another function."""
        while True:
            assert self.function is not None
            self.function()
            self.function = None
            if not self.scheduler.keep_spare(self):
                return


class Scheduler:
    """Runs the fibers of one worker.

    Attributes:
        wakeups: Becomes readable when another thread has made a fiber ready.
        clock: Seconds, not counting long pauses of this process.
    """

    def __init__(self) -> None:
        self._ready: deque[Fiber] = deque()
        self._starting: deque[Fiber] = deque()
        self._spare: list[Fiber] = []
        self.wakeups, self._waker = socket.socketpair()
        self.wakeups.setblocking(False)
        self._waker.setblocking(False)
        self._is_woken = False
        self._pid = os.getpid()
        self.clock = self._next_tick = 0.0
        self._last_turn = monotonic()
        self._deadlines: dict[Fiber, float] = {}
        """Has every fiber that is paused."""
        self._main = getcurrent()

    def start(self, function: Callable[[], object], on_resume: Callable[[], None], blocks: bool) -> None:
        """Fibers begin in the order in which they were started. `function` must not raise."""
        fiber = self._spare.pop() if self._spare else Fiber(parent=self._main)
        fiber.scheduler, fiber.function, fiber.on_resume, fiber.blocks = self, function, on_resume, blocks
        self._starting.append(fiber)

    def keep_spare(self, fiber: Fiber) -> bool:
        """Returns when the fiber has another function. False at once if there are enough spare ones."""
        if len(self._spare) >= _MAX_SPARE_FIBERS:
            return False
        del fiber.on_resume
        self._spare.append(fiber)
        self._main.switch()
        return True

    @property
    def has_work(self) -> bool:
        return bool(self._ready or self._starting)

    def wake(self, fiber: Fiber) -> None:
        self._ready.append(fiber)

    def wake_from_thread(self, fiber: Fiber) -> None:
        self._ready.append(fiber)
        if not self._is_woken and os.getpid() == self._pid:
            self._is_woken = True
            with suppress(BlockingIOError):
                self._waker.send(b"!")

    def take_wakeups(self) -> None:
        with suppress(BlockingIOError):
            self.wakeups.recv(4096)
        self._is_woken = False

    def run_ready(self) -> None:
        """Gives each fiber that is ready now one turn."""
        self._advance_clock()
        for _ in range(len(self._ready)):
            # A fiber may have been made ready twice, and have gone on to another function since.
            if (fiber := self._ready.popleft()) in self._deadlines:
                fiber.on_resume()
                fiber.switch()
        while self._starting:
            fiber = self._starting.popleft()
            fiber.on_resume()
            fiber.switch()

    def _advance_clock(self) -> None:
        now = monotonic()
        self.clock += min(now - self._last_turn, _MAX_COUNTED_GAP)
        self._last_turn = now
        if self.clock >= self._next_tick:
            self._next_tick = self.clock + TICK_SECONDS
            self._ready.extend([fiber for fiber, end in self._deadlines.items() if end <= self.clock])

    def pause(self, fiber: Fiber, deadline: float = math.inf) -> None:
        """Leaves the running fiber until it is made ready, or the clock passes `deadline`. It may come back sooner."""
        self._deadlines[fiber] = deadline
        self._main.switch()
        del self._deadlines[fiber]


def _pausable_fiber() -> Fiber | None:
    current = getcurrent()
    return current if type(current) is Fiber and not current.blocks else None


class Signal:
    """Whoever makes it waits for it. It is set once, from any thread.

    Args:
        blocks: Wait without letting other fibers run.
    """

    __slots__ = ("_fiber", "_lock", "_thread", "is_set")

    def __init__(self, blocks: bool = False) -> None:
        self.is_set = False
        self._fiber = None if blocks else _pausable_fiber()
        self._thread = threading.get_ident()
        if self._fiber is None:
            self._lock = threading.Lock()
            self._lock.acquire()

    def set(self) -> None:
        self.is_set = True
        if self._fiber is None:
            self._lock.release()
        elif threading.get_ident() == self._thread:
            self._fiber.scheduler.wake(self._fiber)
        else:
            self._fiber.scheduler.wake_from_thread(self._fiber)

    def wait(self, seconds: float = math.inf, while_blocked: Callable[[], object] = lambda: None) -> bool:
        """False if the time ran out first."""
        if (fiber := self._fiber) is None:
            while not self.is_set and seconds > 0:
                self._lock.acquire(timeout=TICK_SECONDS)
                seconds -= TICK_SECONDS
                while_blocked()
            return self.is_set
        scheduler = fiber.scheduler
        deadline = scheduler.clock + seconds
        while not self.is_set and scheduler.clock < deadline:
            scheduler.pause(fiber, deadline)
        return self.is_set


def queue_signal() -> Signal:
    """A signal that another fiber will set. Even a fiber that blocks must let that one run."""
    signal, current = Signal(), getcurrent()
    assert type(current) is Fiber
    signal._fiber = current
    return signal


def pause_until_done(future: Future[Any]) -> None:
    """Does nothing outside a fiber."""
    if _pausable_fiber() is not None and not future.done():
        signal = Signal()
        future.add_done_callback(lambda _: signal.set())
        signal.wait()


def give_way() -> None:
    """Lets the worker read its sockets, and the other fibers run."""
    if (fiber := _pausable_fiber()) is not None:
        fiber.scheduler.wake(fiber)
        fiber.scheduler.pause(fiber)


def together(function: Callable[[T], object], items: Iterable[T]) -> None:
    """Calls `function` on every item, each in a fiber of its own. When all have ended, raises the first's error."""
    items, parent = list(items), _pausable_fiber()
    if parent is None or len(items) < 2:
        for item in items:
            function(item)
        return
    errors: dict[int, BaseException] = {}
    left, ended = len(items), Signal()

    def run(index: int) -> None:
        nonlocal left
        try:
            function(items[index])
        except BaseException as error:
            errors[index] = error
        left -= 1
        if not left:
            ended.set()

    for index in range(len(items)):
        parent.scheduler.start(functools.partial(run, index), parent.on_resume, blocks=False)
    ended.wait()
    if errors:
        raise errors[min(errors)]
