"""Lets blocking code call an environment whose methods may be `async def`."""

from __future__ import annotations

import asyncio
import functools
import inspect
import os
from typing import Any


def resolved(value: Any) -> Any:
    """Returns `value`. If it is awaitable, waits for it and returns its result."""
    if not inspect.isawaitable(value):
        return value
    return _loop_of(os.getpid()).run_until_complete(value)


@functools.cache
def _loop_of(pid: int) -> asyncio.AbstractEventLoop:
    """A forked child must not use its parent's loop, so each process has its own."""
    return asyncio.new_event_loop()
