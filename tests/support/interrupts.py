"""Raises KeyboardInterrupt in the client, as Ctrl-C does: at a chosen point, or at random moments."""

import random
import signal
import sys
import threading
import traceback
from pathlib import Path

import gymwire

_CLIENT = str(Path(gymwire.__file__).parent)
# Python drops an interrupt that lands in a finalizer.
_FINALIZERS = ("__del__", "remove", "_remove")


def interrupted(point, work):
    """Runs `work`, and interrupts it at the given one of the points where Python handles signals.

    Those counted are where a function of the client is entered, or one of its calls of a built-in returns.

    Returns:
        Whether it was interrupted, and if not, its result.
    """

    def count(frame, event, _):
        nonlocal point
        if frame.f_code.co_filename.startswith(_CLIENT) and event in ("call", "c_return"):
            point -= 1
            if point < 0 and not _is_in_finalizer(frame):
                raise KeyboardInterrupt

    sys.setprofile(count)
    try:
        return False, work()
    except KeyboardInterrupt:
        return True, None
    finally:
        sys.setprofile(None)


def _is_in_finalizer(frame):
    return any(own.f_code.co_name in _FINALIZERS for own, _ in traceback.walk_stack(frame))


class Impatient:
    """Stands in for an environment. While it is open, real signals interrupt its calls, which it makes again."""

    def __init__(self, env, seed):
        self._env, self._draw = env, random.Random(seed)
        self._is_closed = threading.Event()
        self._presser = threading.Thread(target=self._press, args=[threading.get_ident()])
        self._is_calling = False
        self.interrupts = 0

    def __enter__(self):
        self._handler = signal.signal(signal.SIGINT, self._interrupt)
        self._presser.start()
        return self

    def __exit__(self, *_):
        self._is_closed.set()
        self._presser.join()
        signal.signal(signal.SIGINT, self._handler)

    def _press(self, main_thread):
        while not self._is_closed.wait(self._draw.uniform(0, 0.1)):
            signal.pthread_kill(main_thread, signal.SIGINT)

    def _interrupt(self, _, frame):
        is_in_client = any(
            own.f_code.co_filename.startswith(_CLIENT) for own, _ in traceback.walk_stack(frame)
        )
        if self._is_calling and is_in_client and not _is_in_finalizer(frame):
            raise KeyboardInterrupt

    def __getattr__(self, name):
        def call(*arguments, **keywords):
            while True:
                try:
                    self._is_calling = True
                    return method(*arguments, **keywords)
                except KeyboardInterrupt:
                    self.interrupts += 1
                finally:
                    self._is_calling = False

        method = getattr(self._env, name)
        return call
