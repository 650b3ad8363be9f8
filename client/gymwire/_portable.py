"""What Python 3.10 or Windows lacks, and what takes its place there."""

from __future__ import annotations

import asyncio
import os
import select
import socket
import sys
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

if sys.version_info >= (3, 11):
    from asyncio import timeout
else:
    from async_timeout import timeout

IS_WINDOWS = sys.platform == "win32"
UNIX_FAMILY: socket.AddressFamily | None = getattr(socket, "AF_UNIX", None)
READ, WRITE = getattr(select, "POLLIN", 1), getattr(select, "POLLOUT", 4)


@asynccontextmanager
async def time_limit(seconds: float | None) -> AsyncIterator[None]:
    """Raises the built-in `TimeoutError`, which before Python 3.11 is not asyncio's."""
    try:
        async with timeout(seconds):
            yield
    except asyncio.TimeoutError as error:
        raise TimeoutError(*error.args) from None


class ServerTraceback(Exception):
    """Shows where on the server an error came from."""


def add_note(error: BaseException, note: str) -> None:
    """Has the error's traceback show the note. Python 3.10 prints no notes, so there it is the cause."""
    if sys.version_info >= (3, 11):
        error.add_note(note)
    else:
        error.__notes__ = [note]
        error.__cause__ = ServerTraceback(note)


def module_command(module: str) -> list[str]:
    """The command that runs a module, which no file in the current folder can shadow."""
    if sys.version_info >= (3, 11):
        return [sys.executable, "-P", "-m", module]
    program = (
        "import sys; sys.path[:] = filter(None, sys.path); import runpy; "
        "runpy.run_module(sys.argv.pop(1), run_name='__main__', alter_sys=True)"
    )
    return [sys.executable, "-c", program, module]


def after_fork_in_child(function: Callable[[], None]) -> None:
    if not IS_WINDOWS:
        os.register_at_fork(after_in_child=function)


def yield_core() -> None:
    """Lets any other process that wants this core go first."""
    if IS_WINDOWS:
        time.sleep(0)
    else:
        os.sched_yield()


def open_file_limit() -> int:
    if IS_WINDOWS:
        # The most sockets that one `select` takes there.
        return 512
    import resource

    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return sys.maxsize if limit == resource.RLIM_INFINITY else limit


class _SelectPoll:
    """As much of `select.poll` as the client uses."""

    def __init__(self) -> None:
        self._events: dict[int, int] = {}

    def register(self, descriptor: int, events: int) -> None:
        self._events[descriptor] = events

    def poll(self, milliseconds: float) -> list[tuple[int, int]]:
        if not self._events:
            time.sleep(milliseconds / 1000)
            return []
        writing = [descriptor for descriptor, events in self._events.items() if events & WRITE]
        readable, writable, _ = select.select(list(self._events), writing, [], milliseconds / 1000)
        return [(descriptor, READ) for descriptor in readable] + [(each, WRITE) for each in writable]


new_poll = _SelectPoll if IS_WINDOWS else select.poll
