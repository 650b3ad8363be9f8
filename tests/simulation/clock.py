"""Simulated time, and an event loop that jumps to its next timer in place of waiting for it."""

import asyncio
import selectors
import sys
import time
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

# Each reading takes this long, so that no two are equal.
_READING_SECONDS = 1e-6


class Hang(BaseException):
    """Simulated time has passed its deadline. No `except Exception` in the product may swallow this."""


class Clock:
    """
    Attributes:
        on_reading: Called whenever the product reads the clock. A worker can be made to die there.
        slept: The seconds that `time.sleep` has added.
    """

    def __init__(self):
        self.now, self.slept = 1000.0, 0.0
        self.deadline = float("inf")
        self.on_reading = None

    def read(self):
        self.now += _READING_SECONDS
        if self.on_reading is not None:
            self.on_reading()
        return self.now

    @contextmanager
    def installed(self):
        with ExitStack() as patches:
            for name, module in list(sys.modules.items()):
                if name.startswith("gymwire") and vars(module).get("perf_counter") is time.perf_counter:
                    patches.enter_context(patch.object(module, "perf_counter", self.read))
            patches.enter_context(
                patch.multiple(
                    time,
                    monotonic=self.read,
                    perf_counter=self.read,
                    monotonic_ns=lambda: int(self.read() * 1e9),
                    sleep=self._pass,
                )
            )
            yield

    def _pass(self, seconds):
        self.now += seconds
        self.slept += seconds
        self.read()


class _Jumping(selectors.SelectSelector):
    def __init__(self, clock):
        super().__init__()
        self._clock = clock

    def select(self, timeout=None):
        if timeout is None or self._clock.now > self._clock.deadline:
            raise Hang
        self._clock.now += timeout
        return []


class Loop(asyncio.SelectorEventLoop):
    """
    Attributes:
        errors: What callbacks and forgotten tasks have raised.
    """

    def __init__(self, clock):
        super().__init__(_Jumping(clock))
        self._clock, self.errors = clock, []
        self.set_exception_handler(lambda _, context: self.errors.append(context))

    def time(self):
        return self._clock.now

    def run_in_executor(self, _, function, *arguments):
        done = self.create_future()
        try:
            done.set_result(function(*arguments))
        except Exception as error:
            done.set_exception(error)
        return done

    def add_signal_handler(self, *_):
        """A simulated server is signalled by calling its handler."""
