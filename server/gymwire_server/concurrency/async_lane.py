"""The lane of an environment whose methods are `async def`: one task on the worker's one event loop.

All slots share the loop, so that they can share a client or a semaphore, as they would in one program.
Each keeps its task for life, since some libraries insist that what `reset` opens is closed by the same task.
"""

from __future__ import annotations

import asyncio
import functools
import sys
import threading
import traceback
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from time import monotonic
from types import FrameType
from typing import Any

from greenlet import getcurrent

from gymwire_server.awaiting import Relay
from gymwire_server.concurrency.fibers import Signal
from gymwire_server.concurrency.lanes import Call, Lane, raise_in_thread, wake_gently
from gymwire_server.snapshot_methods.running import Running, running_in_lane

# A loop that takes longer than this to run a callback is taken to be stuck in blocking code.
_STUCK_SECONDS = 1.0
# On a loop that is always busy, a call that hangs must still time out: after this many times its timeout.
_MAX_TIMEOUTS_BEHIND_OTHERS = 10
_TASK_NAME = "gymwire slot"


class _SharedLoop:
    """The event loop that all async slots of a worker share, on a thread of its own.

    Attributes:
        last_stuck: When it was last found stuck, by `time.monotonic`.
    """

    def __init__(self) -> None:
        self.loop = asyncio.new_event_loop()
        self.last_stuck = 0.0
        self._posted: deque[tuple[Callable[..., object], tuple[Any, ...]]] = deque()
        self._is_woken = False
        self._busy_seconds = 0.0
        self._current: tuple[Any, float] | None = None
        """The callback that is running, and when it began."""
        self._time_callbacks()
        self.thread = threading.Thread(target=self._serve, name="async slots", daemon=True)
        self.thread.start()

    def _time_callbacks(self) -> None:
        """asyncio has no hook for this. Each callback runs in its task's context, which names the slot."""
        run = asyncio.Handle._run

        def run_timed(handle: Any) -> None:
            if handle._loop is not self.loop:
                return run(handle)
            started = monotonic()
            self._current = handle, started
            try:
                run(handle)
            finally:
                seconds, owner = monotonic() - started, handle._context.get(running_in_lane)
                if owner is not None:
                    owner.loop_seconds += seconds
                self._busy_seconds, self._current = self._busy_seconds + seconds, None

        asyncio.Handle._run = run_timed  # type: ignore[method-assign,assignment]

    def seconds_held_by_others(self, own: Running) -> float:
        """For how long the loop has so far run other code than that slot's."""
        seconds, current = self._busy_seconds - own.loop_seconds, self._current
        if current is not None:
            handle, started = current
            if handle._context.get(running_in_lane) is not own:
                seconds += monotonic() - started
        return seconds

    def _serve(self) -> None:
        wake_gently()
        asyncio.set_event_loop(self.loop)
        while True:
            # An environment's own task may raise `SystemExit`, or stop the loop. The others must go on.
            with suppress(BaseException):
                self.loop.run_forever()

    def post(self, function: Callable[..., object], *arguments: Any) -> None:
        """As `call_soon_threadsafe`, but it wakes the loop only once for a burst of calls."""
        self._posted.append((function, arguments))
        if not self._is_woken:
            self._is_woken = True
            self.loop.call_soon_threadsafe(self._run_posted)

    def _run_posted(self) -> None:
        self._is_woken = False
        while self._posted:
            function, arguments = self._posted.popleft()
            function(*arguments)

    def is_stuck(self, while_blocked: Callable[[], object]) -> bool:
        answered = Signal()
        self.post(answered.set)
        if answered.wait(_STUCK_SECONDS, while_blocked):
            return False
        self.last_stuck = monotonic()
        return True


@functools.cache
def _shared_loop() -> _SharedLoop:
    return _SharedLoop()


def frames_of_running_call() -> list[FrameType]:
    """Where the call of a process's only async slot is now, from its outermost frame inwards."""
    shared = _shared_loop()
    if asyncio.current_task(shared.loop) is not None:
        innermost = sys._current_frames()[shared.thread.ident or 0]
        return [frame for frame, _ in traceback.walk_stack(innermost)][::-1]
    frames = []
    for task in asyncio.all_tasks(shared.loop):
        awaited: Any = task.get_coro() if task.get_name() == _TASK_NAME else None
        chain = []
        while (frame := getattr(awaited, "cr_frame", None)) is not None:
            chain.append(frame)
            awaited = awaited.cr_await
        if any(frame.f_code is _run_relayed.__code__ for frame in chain):
            frames = chain
    return frames


class AsyncLane(Lane):
    def __init__(self, running: Running) -> None:
        super().__init__(running)
        self._shared = _shared_loop()
        self._calls: asyncio.Queue[Call | None] = asyncio.Queue()
        self._is_in_call = self._was_stuck = False
        self._was_held_up = False
        self._task: asyncio.Task[None] | None = None
        self._shared.post(self._start)

    def _start(self) -> None:
        self._task = self._shared.loop.create_task(self._serve(), name=_TASK_NAME)

    def _enqueue(self, call: Call | None) -> None:
        self._shared.post(self._calls.put_nowait, call)

    async def _serve(self) -> None:
        running_in_lane.set(self._running)
        relay = Relay(_run_calls)
        relay.gr_context = getcurrent().gr_context
        relay.switch()
        while True:
            try:
                call = await self._calls.get()
            except asyncio.CancelledError:
                # It was meant for a call that has ended by itself.
                continue
            if call is None:
                relay.switch(None)
                return
            self._is_in_call = True
            await _run_relayed(relay, call)
            self._is_in_call = False
            self.answer(call)
            del call

    def wait(self, call: Call, seconds: float, while_blocked: Callable[[], object]) -> bool:
        """The time for which another slot held up the loop does not count against this one."""
        shared, submitted, left = self._shared, monotonic(), seconds
        held_before = shared.seconds_held_by_others(self._running)
        while True:
            started = monotonic()
            if call.ended.wait(left, while_blocked):
                return True
            self._was_stuck = shared.is_stuck(while_blocked)
            if call.ended.is_set:
                return True
            elapsed = monotonic() - submitted
            held = shared.seconds_held_by_others(self._running) - held_before
            self._was_held_up = held > seconds
            left = min(seconds + held, _MAX_TIMEOUTS_BEHIND_OTHERS * seconds) - elapsed
            if left > 0:
                continue
            if shared.last_stuck < started or (self._was_stuck and not self._is_behind_another()):
                return False
            left = seconds

    def explain_timeout(self) -> str:
        if not (self._was_stuck or self._was_held_up):
            return ""
        return (
            ", while blocking code held up the event loop that async slots share. "
            "Await the call that blocks, as with asyncio.to_thread, or use thread_per_slot"
        )

    def _is_behind_another(self) -> bool:
        task = asyncio.current_task(self._shared.loop)
        return task is not None and task is not self._task and task.get_name() == _TASK_NAME

    def interrupt(self) -> None:
        if self._was_stuck and asyncio.current_task(self._shared.loop) is self._task:
            raise_in_thread(self._shared.thread)
        self._shared.post(self._cancel)

    def _cancel(self) -> None:
        if self._is_in_call and self._task is not None:
            self._task.cancel()

    def holds_up_others(self, while_blocked: Callable[[], object]) -> bool:
        return self._was_stuck and self._shared.is_stuck(while_blocked) and not self._is_behind_another()


def _run_calls() -> None:
    """The life of a relay. It hands its parent None whenever it is ready for a call."""
    parent = getcurrent().parent
    assert parent is not None
    while (call := parent.switch(None)) is not None:
        call.run()
        del call


async def _run_relayed(relay: Relay, call: Call) -> None:
    """Runs the call, and awaits on its behalf whatever it hands to `resolved`."""
    awaitable = relay.switch(call)
    while awaitable is not None:
        try:
            result = await awaitable
        except BaseException as error:
            awaitable = relay.throw(type(error), error, error.__traceback__)
        else:
            awaitable = relay.switch(result)
