"""Lets plain code, such as a Gymnasium wrapper, call an environment whose methods are `async def`."""

from __future__ import annotations

import inspect
import threading
from typing import Any

from greenlet import getcurrent, greenlet

_own = threading.local()


class Relay(greenlet):
    """Plain code that runs inside a coroutine, and hands that coroutine whatever it needs awaited."""


def resolved(value: Any) -> Any:
    """Returns `value`; or if that is awaitable, waits for it and returns its result."""
    if not inspect.isawaitable(value):
        return value
    current = getcurrent()
    if isinstance(current, Relay):
        assert current.parent is not None
        return current.parent.switch(value)
    if not hasattr(_own, "loop"):
        # Imported here because it is slow to load, and most workers never need it.
        import asyncio

        _own.loop = asyncio.new_event_loop()
    return _own.loop.run_until_complete(value)


def close_own_loop() -> None:
    """Call this when a thread ends. The garbage collector would free the loop's descriptors only much later."""
    if hasattr(_own, "loop"):
        _own.loop.close()
