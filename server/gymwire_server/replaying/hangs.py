"""Stops an operation that hangs, and shows where it was."""

from __future__ import annotations

import faulthandler
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from types import FrameType, TracebackType

from gymwire_server.concurrency.async_lane import frames_of_running_call

# Python's signal handlers cannot run during native code. After this much longer the process is ended.
_GRACE_SECONDS = 5
_MAX_SECONDS = 86_400


class StepTimeout(BaseException):
    """It has the name that a server gives a hang. As with Ctrl-C, `except Exception` lets it pass.

    Attributes:
        async_frames: Where an async environment was, on the thread of its event loop.
    """

    async_frames: Sequence[FrameType] = ()

    def point_at_hang(self) -> None:
        """Makes the traceback end in the frame that hung, and not in the signal's handler."""
        if self.async_frames:
            self.__traceback__ = None
            for frame in reversed(self.async_frames):
                self.__traceback__ = TracebackType(self.__traceback__, frame, frame.f_lasti, frame.f_lineno)
            return
        entry = self.__traceback__
        while entry is not None and entry.tb_next is not None:
            if entry.tb_next.tb_frame.f_globals is globals():
                entry.tb_next = None
            entry = entry.tb_next


@contextmanager
def time_limit(seconds: float, is_async: bool) -> Iterator[None]:
    """Raises `StepTimeout` in whatever the main thread is running after so many seconds."""

    def interrupt(*_: object) -> None:
        error = StepTimeout(f"it passed the step timeout of {seconds:g} s (step_timeout)")
        if is_async:
            error.async_frames = frames_of_running_call()
        raise error

    seconds = min(seconds, _MAX_SECONDS)
    earlier_handler = signal.signal(signal.SIGALRM, interrupt)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    faulthandler.dump_traceback_later(seconds + _GRACE_SECONDS, exit=True, file=sys.stderr)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, earlier_handler)
        faulthandler.cancel_dump_traceback_later()
