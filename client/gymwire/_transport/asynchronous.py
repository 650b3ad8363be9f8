"""The same I/O on an asyncio event loop."""

from __future__ import annotations

import asyncio
import socket
import ssl
import time
from collections.abc import Callable, Coroutine, Sequence
from typing import Any

from gymwire._transport.endpoints import Endpoint, resolve
from gymwire._transport.io import TEND_SECONDS, Connection, T, Tended
from gymwire._transport.stream import Broken, GrpcStream
from gymwire.errors import Denied, InvalidRequest


class _Protocol(Connection, asyncio.Protocol):
    def __init__(self, stream: GrpcStream) -> None:
        super().__init__(stream)
        self.waiter: asyncio.Future[None] | None = None

    def connection_made(self, transport: Any) -> None:
        self._transport: asyncio.Transport = transport

    def data_received(self, data: bytes) -> None:
        self.heard = time.monotonic()
        try:
            self.stream.receive(data)
        except (Broken, Denied) as error:
            self.fail(error)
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
        try:
            async with asyncio.timeout(timeout):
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

    async def resolve(self, address: str) -> list[Endpoint]:
        return await asyncio.to_thread(resolve, address)

    async def connect(
        self, endpoint: Endpoint, tls: ssl.SSLContext | None, stream: GrpcStream, timeout: float
    ) -> Connection:
        loop, protocol = asyncio.get_running_loop(), _Protocol(stream)
        name = endpoint.name if tls else None
        async with asyncio.timeout(timeout):
            if endpoint.family == socket.AF_UNIX:
                await loop.create_unix_connection(
                    lambda: protocol, endpoint.target, ssl=tls, server_hostname=name
                )
            else:
                await loop.create_connection(
                    lambda: protocol, *endpoint.target[:2], ssl=tls, server_hostname=name
                )
        return protocol

    async def wait(self, connections: Sequence[_Protocol], timeout: float) -> None:
        loop = asyncio.get_running_loop()
        waiter: asyncio.Future[None] = loop.create_future()
        for connection in connections:
            if connection.error is not None or connection.stream.inbox:
                return
            connection.waiter = waiter
        timer = loop.call_later(timeout, _wake, waiter)
        try:
            await waiter
        finally:
            timer.cancel()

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
