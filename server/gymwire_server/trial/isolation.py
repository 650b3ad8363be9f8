"""Runs each experiment in a process that has imported the environment and never built it."""

from __future__ import annotations

import os
import signal
from collections.abc import Callable
from contextlib import suppress
from multiprocessing import Pipe
from typing import TypeVar

from gymwire_guest.lifetime import die_with
from gymwire_server.trial.sandbox import Sandbox

T = TypeVar("T")


class ExperimentError(Exception):
    """The experiment raised, crashed or hung."""


def in_new_process(sandbox: Sandbox, experiment: Callable[[], T]) -> T:
    ours, theirs = Pipe(duplex=False)
    parent = os.getpid()
    if (child := sandbox.fork()) == 0:
        try:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            die_with(parent)
            try:
                theirs.send((experiment(), ""))
            except BaseException as error:
                theirs.send((None, f"{type(error).__name__}: {error}"))
        finally:
            os._exit(0)
    theirs.close()
    with ours:
        # The environment's own children may hold the pipe open, so wait for a result or an exit, not for EOF.
        while not ours.poll(0.05) and not os.waitid(os.P_PID, child, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            pass
        result, problem = None, "it crashed or hung"
        with suppress(EOFError, OSError):
            if ours.poll(0):
                result, problem = ours.recv()
    os.waitpid(child, 0)
    sandbox.clean()
    if problem:
        raise ExperimentError(sandbox.original(problem))
    return result  # type: ignore[return-value]


def allow_seconds(seconds: float) -> None:
    """Ends this experiment unless it is called again in time. SIGALRM's default action does that."""
    signal.setitimer(signal.ITIMER_REAL, seconds)
