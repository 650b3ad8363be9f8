"""Sockets on the caller's own thread, and one background thread for idle pools."""

from __future__ import annotations

import atexit
import os
import select
import socket
import ssl
import threading
import time
import weakref
from collections.abc import Callable, Coroutine, Sequence
from typing import Any

from gymwire._transport.endpoints import Endpoint, resolve
from gymwire._transport.io import TEND_SECONDS, Connection, T, Tended, finish, this_thread
from gymwire._transport.stream import Broken, GrpcStream
from gymwire.errors import Denied, GymwireError, InvalidRequest

_NOT_NOW = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)
# Larger than a TLS record, so that nothing is left in the TLS layer where poll() cannot see it.
_READ_BYTES = 120_000


class _Socket(Connection):
    def __init__(self, connected: socket.socket, stream: GrpcStream) -> None:
        super().__init__(stream)
        self.socket = connected
        self.unsent = bytearray()

    def flush(self) -> None:
        try:
            self.unsent += self.stream.outgoing()
            while self.unsent:
                del self.unsent[: self.socket.send(self.unsent)]
        except _NOT_NOW:
            pass
        except (OSError, Broken) as error:
            # The server may have said why before it hung up.
            self._read()
            self.fail(error)

    def poll(self) -> None:
        if self.error is None:
            self._read()
        if self.error is None:
            self.flush()

    def _read(self) -> None:
        try:
            while data := self.socket.recv(_READ_BYTES):
                self.heard = time.monotonic()
                self.stream.receive(data)
                if len(data) < _READ_BYTES and type(self.socket) is socket.socket:
                    return
            self.fail(Broken("the connection was closed"))
        except _NOT_NOW:
            pass
        except (OSError, Broken, Denied) as error:
            self.fail(error)

    def close(self) -> None:
        self.error = self.error or Broken("the connection was closed")
        self.socket.close()


class _Lock:
    def __init__(self, after_interrupt: Callable[[], None]) -> None:
        # Never taken twice. An RLock notes its owner in the same act as it is taken, which no signal can split.
        self._lock = threading.RLock()
        self._is_mine: Callable[[], bool] = self._lock._is_owned  # type: ignore[attr-defined]
        self._after_interrupt = weakref.WeakMethod(after_interrupt)

    async def acquire(self, timeout: float | None = None) -> bool:
        if self._is_mine():
            if timeout is not None:
                return False
            raise InvalidRequest(
                "the environment is in the middle of a call on this thread, as in a signal handler"
            )
        this_thread.lock = self
        return self._lock.acquire(timeout=-1 if timeout is None else timeout)

    def release(self, error: BaseException | None = None) -> None:
        if error is not None:
            if not self._is_mine():
                return
            if not isinstance(error, GymwireError) and (tidy := self._after_interrupt()):
                tidy()
        self._lock.release()


class BlockingIo:
    blocking = True

    def __init__(self) -> None:
        self._kept: set[Tended] = set()
        self._start_afresh()
        os.register_at_fork(after_in_child=self._start_afresh)
        atexit.register(self._close_all)

    def _start_afresh(self) -> None:
        for tended in self._kept:
            tended.disown()
        self._kept = set()
        self._guard = threading.Lock()
        self._keeping = False

    async def resolve(self, address: str) -> list[Endpoint]:
        return resolve(address)

    async def connect(
        self, endpoint: Endpoint, tls: ssl.SSLContext | None, stream: GrpcStream, timeout: float
    ) -> Connection:
        connected = socket.socket(endpoint.family)
        try:
            connected.settimeout(timeout)
            connected.connect(endpoint.target)
            if endpoint.family != socket.AF_UNIX:
                connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if tls is not None:
                connected = tls.wrap_socket(connected, server_hostname=endpoint.name)
            connected.setblocking(False)
        except BaseException:
            connected.close()
            raise
        return _Socket(connected, stream)

    async def wait(self, connections: Sequence[_Socket], timeout: float) -> None:
        poll = select.poll()
        for connection in connections:
            if connection.error is not None or connection.stream.inbox:
                return
            poll.register(connection.socket, select.POLLIN | (select.POLLOUT if connection.unsent else 0))
        if poll.poll(timeout * 1000):
            for connection in connections:
                connection.poll()

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    async def together(self, works: Sequence[Coroutine[Any, Any, T]]) -> list[T | BaseException]:
        results: dict[int, T | BaseException] = {}

        def run(index: int) -> None:
            try:
                # Not `finish`, which on an error would give back the lock that the caller holds.
                works[index].send(None)
            except StopIteration as done:
                results[index] = done.value
            except Exception as error:
                results[index] = error

        threads = [_start(run, index) for index in range(1, len(works))]
        if works:
            run(0)
        for thread in threads:
            thread.join()
        return [results[index] for index in range(len(works))]

    def new_lock(self, after_interrupt: Callable[[], None]) -> _Lock:
        return _Lock(after_interrupt)

    def keep(self, tended: Tended) -> None:
        with self._guard:
            self._kept.add(tended)
            if not self._keeping:
                self._keeping = True
                _start(self._keep_all)

    def _keep_all(self) -> None:
        while True:
            time.sleep(TEND_SECONDS)
            with self._guard:
                self._kept = {tended for tended in self._kept if not tended.is_finished()}
                if not (kept := list(self._kept)):
                    self._keeping = False
                    return
            for tended in kept:
                # One pool's slow failover must not let the leases of the others end.
                if chore := finish(tended.look()):
                    _start(finish, chore())

    def _close_all(self) -> None:
        deadline = time.monotonic() + 3
        for tended in list(self._kept):
            if time.monotonic() < deadline:
                finish(tended.close())


def _start(function: Callable[..., Any], *arguments: Any) -> threading.Thread:
    thread = threading.Thread(target=function, args=arguments, name="gymwire", daemon=True)
    thread.start()
    return thread


BLOCKING = BlockingIo()
