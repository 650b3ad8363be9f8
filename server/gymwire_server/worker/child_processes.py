"""Keeps a process that an environment forks from acting as a second copy of this one.

All the work is done in the child, just after the fork, so a call that does not fork costs nothing.
"""

from __future__ import annotations

import os
import sys
import traceback
import weakref
from contextlib import suppress
from pathlib import Path
from types import FrameType
from typing import Any, NoReturn, Protocol

_SERVER_FOLDER = f"{Path(__file__).parents[1]}{os.sep}"
# The children of these modules end with `os._exit`. They may do heavy work, which tracing would slow.
_NEVER_RETURNING = ("multiprocessing.popen_fork", "subprocess", "gymwire_server.trial.sandbox")


class _OpenFile(Protocol):
    def fileno(self) -> int: ...


_withheld: weakref.WeakSet[_OpenFile] = weakref.WeakSet()


def withhold(file: _OpenFile) -> None:
    """Forked children do not get this socket, so its peer sees it close when this process dies."""
    _withheld.add(file)


def confine_children(*descriptors: int) -> None:
    """From now on, a forked child loses these descriptors, and ends when it leaves the environment's code."""
    null = os.open(os.devnull, os.O_RDONLY)

    def in_child() -> None:
        # They are replaced and not closed, since their objects would later close whatever took the numbers.
        for descriptor in (*descriptors, *_withheld_descriptors()):
            os.dup2(null, descriptor, inheritable=False)
        forking = sys._getframe().f_back
        if forking is not None and forking.f_globals.get("__name__") not in _NEVER_RETURNING:
            _end_on_return_to_server(forking)

    os.register_at_fork(after_in_child=in_child)


def _withheld_descriptors() -> list[int]:
    descriptors = []
    for file in _withheld:
        # One that is closed either raises or gives -1.
        with suppress(OSError, ValueError):
            descriptors.append(file.fileno())
    return [descriptor for descriptor in descriptors if descriptor >= 0]


def _end_on_return_to_server(frame: FrameType | None) -> None:
    """Sets a trap, as a debugger would, in the frame that called the environment.

    That covers every way into an environment, down to a property or a `__getstate__`.
    """
    while frame is not None and not frame.f_code.co_filename.startswith(_SERVER_FOLDER):
        frame = frame.f_back
    # A fork on one of the environment's own threads has no such frame, and ends with that thread.
    if frame is not None:
        frame.f_trace, frame.f_trace_opcodes = _end, True
        # A frame's own trace function is called only while there is a global one.
        sys.settrace(lambda *_: None)


def _end(_: FrameType, event: str, argument: Any) -> NoReturn:
    """Ends as Python would, but runs no exit handlers: those belong to all of the worker's environments."""
    status = 1
    try:
        status = _report(argument[1]) if event == "exception" else 0
        sys.stdout.flush()
        sys.stderr.flush()
    finally:
        os._exit(status)


def _report(error: BaseException) -> int:
    """Prints what Python prints for an exception that ends a program, and gives the exit status."""
    if not isinstance(error, SystemExit):
        traceback.print_exception(error)
        return 1
    if error.code is None:
        return 0
    if isinstance(error.code, int):
        return error.code & 0xFF
    print(error.code, file=sys.stderr)
    return 1
