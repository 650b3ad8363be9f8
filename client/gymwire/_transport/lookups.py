"""DNS look-ups that can be given up. `getaddrinfo` has no timeout, so each runs on a thread of its own."""

from __future__ import annotations

import _thread
import math
import socket
import threading
import time
from typing import Any

from gymwire._portable import after_fork_in_child
from gymwire._transport.addresses import ip_version

_MOMENT_SECONDS = 0.05
# An answer that nobody has fetched by then was given up, and may be out of date.
_FRESH_SECONDS = 2.0


class StillResolving(OSError):
    """DNS has not answered yet. Asking again waits for the same look-up."""


class _Lookup:
    def __init__(self) -> None:
        self.done, self.ended = threading.Event(), math.inf
        self.outcome: list[Any] | Exception = []


_running: dict[tuple[str, int], _Lookup] = {}
# A forked child has none of the threads.
after_fork_in_child(_running.clear)


def look_up(host: str, port: int) -> list[Any]:
    """As `getaddrinfo`, but raises `StillResolving` after a moment."""
    if ip_version(host):
        return socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    if (lookup := _running.get((host, port))) is None or time.monotonic() - lookup.ended > _FRESH_SECONDS:
        # Noted only once it runs, so that Ctrl-C cannot leave one that never ends.
        _thread.start_new_thread(_run, (lookup := _Lookup(), host, port))
        _running[host, port] = lookup
    if not lookup.done.wait(_MOMENT_SECONDS):
        raise StillResolving("DNS did not answer in time")
    _running.pop((host, port), None)
    if isinstance(lookup.outcome, Exception):
        raise lookup.outcome
    return lookup.outcome


def _run(lookup: _Lookup, host: str, port: int) -> None:
    try:
        lookup.outcome = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    except Exception as error:
        lookup.outcome = error
    lookup.ended = time.monotonic()
    lookup.done.set()
