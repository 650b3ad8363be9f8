"""A lane is where one slot's environment runs. This one is a thread; `async_lane.py` has the other kind."""

from __future__ import annotations

import ctypes
import os
import queue
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from gymwire_server.awaiting import close_own_loop
from gymwire_server.concurrency.fibers import Signal
from gymwire_server.snapshot_methods.running import Running, running_in_lane


class Interrupted(BaseException):
    """Is raised in an environment that has been given up. As with Ctrl-C, `except Exception` lets it pass."""


class Call:
    """A function to run in a lane, and in time its result."""

    __slots__ = ("arguments", "ended", "error", "function", "refusal", "result")

    def __init__(
        self, function: Callable[..., Any], arguments: tuple[Any, ...], blocks: bool = False
    ) -> None:
        self.function, self.arguments = function, arguments
        self.result: Any = None
        self.error: BaseException | None = None
        self.refusal: BaseException | None = None
        """Why its caller no longer waits for it. This holds, whatever the call gives later."""
        self.ended = Signal(blocks)

    def run(self) -> None:
        try:
            self.result = self.function(*self.arguments)
        except BaseException as error:
            self.error = error

    def outcome(self) -> Any:
        """Returns or raises as the function did."""
        if self.refusal is not None:
            raise self.refusal
        if self.error is not None:
            raise self.error
        return self.result


class Lane:
    """Runs calls one at a time, with `running` in force."""

    def __init__(self, running: Running) -> None:
        self._running = running
        self._unanswered: dict[Call, None] = {}

    @property
    def is_busy(self) -> bool:
        return bool(self._unanswered)

    def submit(self, call: Call) -> None:
        self._unanswered[call] = None
        self._enqueue(call)

    def answer(self, call: Call) -> None:
        """Wakes the caller. The lane and the worker's thread may both try, and only the first does."""
        if self._unanswered.pop(call, self) is None:
            call.ended.set()

    def fail_calls(self, error: BaseException) -> None:
        """Answers the callers now, whether or not their calls ever end."""
        for call in list(self._unanswered):
            if self._unanswered.pop(call, self) is None:
                call.refusal = error
                call.ended.set()

    def wait(self, call: Call, seconds: float, while_blocked: Callable[[], object]) -> bool:
        """False if the call has had so many seconds, and has not ended."""
        return call.ended.wait(seconds, while_blocked)

    def explain_timeout(self) -> str:
        """What to add to the error, after `wait` has given False."""
        return ""

    def _enqueue(self, call: Call | None) -> None:
        raise NotImplementedError

    def stop(self) -> None:
        """Ends the lane, after the calls that it has."""
        self._enqueue(None)

    def interrupt(self) -> None:
        """Asks the running call to end. One that is inside native code ends only when that returns."""
        raise NotImplementedError

    def holds_up_others(self, while_blocked: Callable[[], object]) -> bool:
        """Whether an interrupted call still keeps other lanes from running."""
        return False

    def own_threads(self) -> list[int]:
        """The system's ids of the threads that run nothing but this lane."""
        return []


class ThreadLane(Lane):
    def __init__(self, running: Running) -> None:
        super().__init__(running)
        self._calls: queue.SimpleQueue[Call | None] = queue.SimpleQueue()
        self._is_in_call = False
        self._thread = threading.Thread(target=self._serve, name="slot", daemon=True)
        self._thread.start()

    def _enqueue(self, call: Call | None) -> None:
        self._calls.put(call)

    def _serve(self) -> None:
        wake_gently()
        running_in_lane.set(self._running)
        while True:
            try:
                if (call := self._calls.get()) is None:
                    close_own_loop()
                    return
                self._is_in_call = True
                call.run()
                self._is_in_call = False
                self.answer(call)
                del call
            except Interrupted:
                # The call ended by itself just before this was meant to end it.
                self._is_in_call = False

    def interrupt(self) -> None:
        if self._is_in_call:
            raise_in_thread(self._thread)

    def own_threads(self) -> list[int]:
        return [self._thread.native_id] if self._thread.native_id else []


def wake_gently() -> None:
    """When this thread is woken it lets the waker run on, which holds the interpreter anyway."""
    with suppress(AttributeError, OSError):
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


def raise_in_thread(thread: threading.Thread) -> None:
    """Raises `Interrupted` there, as soon as it runs Python code."""
    assert thread.ident is not None
    ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread.ident), ctypes.py_object(Interrupted))
