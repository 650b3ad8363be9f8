"""The `Io` of the asyncio client: sockets, locks and background tasks on an event loop."""

from __future__ import annotations

import asyncio
import socket
import ssl
import time
from collections.abc import Callable, Coroutine, Sequence
from typing import Any

from gymwire._portable import UNIX_FAMILY, time_limit
from gymwire._transport.endpoints import Endpoint, resolve
from gymwire._transport.io import TEND_SECONDS, Connection, T, Tended
from gymwire._transport.stream import Broken, Stream
from gymwire.errors import Denied, InvalidRequest
from gymwire.wire.frames import MAX_HANDSHAKE_BYTES, READ_BYTES, FrameReader, frame


class _Protocol(Connection, asyncio.Protocol):
    def __init__(self, stream: Stream) -> None:
        super().__init__(stream)
        self.waiter: asyncio.Future[None] | None = None

    def connection_made(self, transport: Any) -> None:
        self._transport: asyncio.Transport = transport
        if hasattr(transport, "max_size"):
            # asyncio allocates this much for each read. Its own 256 KiB would be mapped and unmapped every time.
            transport.max_size = READ_BYTES

    def data_received(self, data: bytes) -> None:
        try:
            if self.stream.receive(data):
                self.heard = time.monotonic()
        except (Broken, Denied) as error:
            self.fail(error)
        if self.stream.may_answer:
            self.flush()
        _wake(self.waiter)

    def connection_lost(self, error: Exception | None) -> None:
        self.fail(error or Broken("the connection was closed"))
        _wake(self.waiter)

    def flush(self) -> None:
        try:
            if self.error is None and (data := self.stream.outgoing()):
                self._transport.write(data)
        except Broken as error:
            self.fail(error)

    def close(self) -> None:
        self.error = self.error or Broken("the connection was closed")
        self._transport.abort()


def _wake(waiter: asyncio.Future[None] | None) -> None:
    if waiter is not None and not waiter.done():
        waiter.set_result(None)


class _Alarm:
    """One timer for many waits, which may end early. A timer for each would cost as much as a step."""

    def __init__(self, loop: asyncio.AbstractEventLoop, when: float) -> None:
        self.loop, self.when = loop, when
        self.waiters: dict[asyncio.Future[None], None] = {}
        """In the order of their waits, as a set would not be."""
        loop.call_at(when, self._ring)

    def _ring(self) -> None:
        waiters, self.waiters, self.when = self.waiters, {}, 0.0
        for waiter in waiters:
            _wake(waiter)


class _Lock:
    def __init__(self) -> None:
        self._lock = asyncio.Lock()
        self._loop = asyncio.get_running_loop()

    async def acquire(self, timeout: float | None = None) -> bool:
        if asyncio.get_running_loop() is not self._loop:
            if timeout is not None:
                return False
            raise InvalidRequest("the environment belongs to the event loop in which it was made")
        if timeout is None or not self._lock.locked():
            return await self._lock.acquire()
        if not timeout:
            return False
        try:
            async with time_limit(timeout):
                return await self._lock.acquire()
        except TimeoutError:
            return False

    def release(self, error: BaseException | None = None) -> None:
        self._lock.release()


class AsyncIo:
    blocking = False

    def __init__(self) -> None:
        # The event loop holds its tasks only weakly.
        self._tasks: set[asyncio.Task[None]] = set()
        self._alarm: _Alarm | None = None

    async def resolve(self, address: str) -> list[Endpoint]:
        return await asyncio.to_thread(resolve, address)

    async def connect(self, endpoint: Endpoint, timeout: float) -> socket.socket:
        connected = endpoint.new_socket()
        try:
            connected.setblocking(False)
            async with time_limit(timeout):
                await asyncio.get_running_loop().sock_connect(connected, endpoint.target)
        except BaseException:
            connected.close()
            raise
        return connected

    async def greet(self, endpoint: Endpoint, greeting: bytes, timeout: float) -> tuple[socket.socket, bytes]:
        loop, reader = asyncio.get_running_loop(), FrameReader(MAX_HANDSHAKE_BYTES)
        deadline = loop.time() + timeout
        connected = await self.connect(endpoint, timeout)
        try:
            async with time_limit(deadline - loop.time()):
                await loop.sock_sendall(connected, frame(greeting))
                while (answer := reader.next_message()) is None:
                    if not (data := await loop.sock_recv(connected, MAX_HANDSHAKE_BYTES)):
                        raise ConnectionError("the connection was closed")
                    reader.feed(data)
        except BaseException:
            connected.close()
            raise
        return connected, answer

    async def adopt(
        self, connected: socket.socket, name: str, tls: ssl.SSLContext | None, stream: Stream, timeout: float
    ) -> Connection:
        loop, protocol = asyncio.get_running_loop(), _Protocol(stream)
        create = loop.create_unix_connection if connected.family == UNIX_FAMILY else loop.create_connection
        async with time_limit(timeout):
            await create(lambda: protocol, sock=connected, ssl=tls, server_hostname=name if tls else None)
        return protocol

    async def wait(self, connections: Sequence[_Protocol], timeout: float, is_near: bool = False) -> None:
        loop = asyncio.get_running_loop()
        waiter: asyncio.Future[None] = loop.create_future()
        for connection in connections:
            if connection.error is not None or connection.stream.inbox:
                return
            connection.waiter = waiter
        now, alarm = loop.time(), self._alarm
        if alarm is None or alarm.loop is not loop or not now + timeout / 2 < alarm.when <= now + timeout:
            alarm = self._alarm = _Alarm(loop, now + timeout)
        alarm.waiters[waiter] = None
        await waiter
        # Thousands of finished waiters would keep the garbage collector busy.
        alarm.waiters.pop(waiter, None)

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def together(self, works: Sequence[Coroutine[Any, Any, T]]) -> list[T | BaseException]:
        return await asyncio.gather(*works, return_exceptions=True)

    def new_lock(self, after_interrupt: Callable[[], None]) -> _Lock:
        # A task is cancelled only where it waits, and nothing is half done there.
        return _Lock()

    def keep(self, tended: Tended) -> None:
        self._start(self._keep(tended))

    def _start(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _keep(self, tended: Tended) -> None:
        try:
            while not tended.is_finished():
                await asyncio.sleep(2 * TEND_SECONDS)
                if chore := await tended.look():
                    self._start(chore())
        except asyncio.CancelledError:
            # The event loop is ending, and with it every use of the pool.
            await tended.close()
            raise


ASYNC = AsyncIo()
