"""What the client's logic needs from the world.

The logic is written once, as coroutines. Under asyncio they suspend as usual. With `BlockingIo`
nothing that they await ever suspends, so `finish` runs one to its end as a plain call.
"""

from __future__ import annotations

import socket
import ssl
import threading
import time
from collections.abc import Callable, Coroutine, Sequence
from typing import Any, Protocol, TypeVar

from gymwire._transport.endpoints import Endpoint
from gymwire._transport.stream import Broken, FrameStream, Stream
from gymwire.errors import Denied, GymwireError

T = TypeVar("T")
# How often an idle pool looks for news from its servers.
TEND_SECONDS = 0.25
Chore = Callable[[], Coroutine[Any, Any, None]]


class Attempt:
    """One call of a blocking method. Ctrl-C can end it even after its work is done."""

    was_interrupted = False


class _ThisThread(threading.local):
    lock: Lock | None = None
    """The last one that this thread asked for."""
    attempt = Attempt()
    """The call that it is in. Under asyncio, one that is never interrupted."""


this_thread = _ThisThread()


class Connection:
    def __init__(self, stream: Stream) -> None:
        self.stream = stream
        self.error: Broken | Denied | None = None
        self.heard = time.monotonic()
        """When the server last showed that it is alive. What a proxy says by itself does not count."""

    def send(self, message: bytes) -> None:
        self.stream.send(message)
        self.flush()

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
        super().__init__(FrameStream())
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

    async def resolve(self, address: str) -> list[Endpoint]:
        """Raises OSError: `StillResolving` if it is to be asked again."""

    async def connect(self, endpoint: Endpoint, timeout: float) -> socket.socket:
        """Raises OSError."""

    async def greet(self, endpoint: Endpoint, greeting: bytes, timeout: float) -> tuple[socket.socket, bytes]:
        """Connects, sends one frame, and reads a small one. Raises OSError or `FrameTooLarge`."""

    async def adopt(
        self, connected: socket.socket, name: str, tls: ssl.SSLContext | None, stream: Stream, timeout: float
    ) -> Connection:
        """Runs a stream over a socket, after any TLS handshake. Closes the socket if it raises OSError."""

    async def wait(self, connections: Sequence[Any], timeout: float, is_near: bool = False) -> None:
        """Returns when one of the connections may have a message or an error, and by the timeout at the latest.

        Args:
            is_near: A message is expected within `POLL_SECONDS`.
        """

    async def sleep(self, seconds: float) -> None: ...

    async def together(self, works: Sequence[Coroutine[Any, Any, T]]) -> list[T | BaseException]:
        """Runs them at once, and gives the result or the exception of each."""

    def new_lock(self, after_interrupt: Callable[[], None]) -> Lock:
        """`after_interrupt` is called, with the lock held, if its holder is stopped at an unknown point."""

    def keep(self, tended: Tended) -> None: ...


def finish(work: Coroutine[Any, Any, T]) -> T:
    """Runs blocking work to its end, as one `Attempt`.

    Python handles a signal only where it enters a function, loops, or returns from a built-in. None of those
    comes between the end of the work and the return, so a caller that returns at once cannot drop the result.
    """
    outer, attempt = this_thread.attempt, Attempt()
    try:
        this_thread.attempt = attempt
        # Python 3.10 also handles one where it enters an `except`, so the outer block covers this one.
        try:
            work.send(None)
        except StopIteration as done:
            return done.value  # type: ignore[no-any-return]
    except GymwireError:
        raise
    except BaseException as error:
        attempt.was_interrupted = True
        # Ctrl-C can land between taking a lock and the block that would give it back.
        if this_thread.lock is not None:
            this_thread.lock.release(error)
        raise
    finally:
        this_thread.attempt = outer
    raise AssertionError("blocking work cannot suspend")
