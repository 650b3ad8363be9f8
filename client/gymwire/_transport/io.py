"""What the client's logic needs from the world.

The logic is written once, as coroutines. Under asyncio they suspend as usual. With `BlockingIo`
nothing that they await ever suspends, so `finish` runs one to its end as a plain call.
"""

from __future__ import annotations

import ssl
import threading
import time
from collections.abc import Callable, Coroutine, Sequence
from typing import Any, Protocol, TypeVar

from gymwire._transport.endpoints import Endpoint
from gymwire._transport.stream import Broken, GrpcStream
from gymwire.errors import Denied, GymwireError

T = TypeVar("T")
# How often an idle pool looks for news from its servers.
TEND_SECONDS = 0.25
Chore = Callable[[], Coroutine[Any, Any, None]]
# Its `lock` is the last one that this thread asked for.
this_thread = threading.local()


class Connection:
    def __init__(self, stream: GrpcStream) -> None:
        self.stream = stream
        self.error: Broken | Denied | None = None
        self.heard = time.monotonic()

    def flush(self) -> None:
        """Starts writing what the stream has to send. Never waits."""
        raise NotImplementedError

    def poll(self) -> None:
        """Takes in what has arrived. Never waits."""

    def close(self) -> None:
        raise NotImplementedError

    def fail(self, error: BaseException) -> None:
        if self.error is None:
            self.error = error if isinstance(error, Broken | Denied) else Broken(describe_failure(error))
        self.close()


class Unopened(Connection):
    """Counts as broken from the start."""

    def __init__(self) -> None:
        super().__init__(GrpcStream("localhost", False, None))
        self.error = Broken("not connected yet")

    def flush(self) -> None:
        """There is nowhere to write to."""

    def close(self) -> None:
        """There is nothing to close."""


def describe_failure(error: BaseException) -> str:
    return (
        getattr(error, "strerror", None)
        or str(error)
        or ("timed out" if isinstance(error, TimeoutError) else repr(error))
    )


class Lock(Protocol):
    async def acquire(self, timeout: float | None = None) -> bool: ...

    def release(self, error: BaseException | None = None) -> None:
        """`error` is what ended the holder's work, if anything did."""


class Tended(Protocol):
    """Something that needs looking after while its user does nothing with it."""

    def is_finished(self) -> bool: ...

    async def look(self) -> Chore | None:
        """Does whatever needs no waiting. Gives the rest, if any is due, to run in the background."""

    async def close(self) -> None: ...

    def disown(self) -> None:
        """This is a forked child: let go of the parent's connections."""


class Io(Protocol):
    blocking: bool

    async def resolve(self, address: str) -> list[Endpoint]: ...

    async def connect(
        self, endpoint: Endpoint, tls: ssl.SSLContext | None, stream: GrpcStream, timeout: float
    ) -> Connection:
        """Raises OSError."""

    async def wait(self, connections: Sequence[Any], timeout: float) -> None:
        """Returns when one of the connections may have a message or an error, or after the timeout."""

    async def sleep(self, seconds: float) -> None: ...

    async def together(self, works: Sequence[Coroutine[Any, Any, T]]) -> list[T | BaseException]:
        """Runs them at once, and gives the result or the exception of each."""

    def new_lock(self, after_interrupt: Callable[[], None]) -> Lock:
        """`after_interrupt` is called, with the lock held, if its holder is stopped at an unknown point."""

    def keep(self, tended: Tended) -> None: ...


def finish(work: Coroutine[Any, Any, T]) -> T:
    try:
        work.send(None)
    except StopIteration as done:
        return done.value  # type: ignore[no-any-return]
    except BaseException as error:
        # Ctrl-C can land between taking a lock and the block that would give it back.
        if not isinstance(error, GymwireError) and (lock := getattr(this_thread, "lock", None)):
            lock.release(error)
        raise
    raise AssertionError("blocking work cannot suspend")
