"""Sockets on the caller's own thread, and one background thread for idle pools."""

from __future__ import annotations

import _thread
import atexit
import queue
import socket
import ssl
import threading
import time
import weakref
from collections.abc import Callable, Coroutine, Sequence
from typing import Any

from gymwire._portable import READ, WRITE, after_fork_in_child, new_poll
from gymwire._transport.endpoints import Endpoint, resolve
from gymwire._transport.io import TEND_SECONDS, Connection, T, Tended, finish, this_thread
from gymwire._transport.stream import Broken, Stream
from gymwire.errors import Denied, GymwireError, InvalidRequest
from gymwire.wire.frames import MAX_HANDSHAKE_BYTES, NOT_NOW, READ_BYTES, FrameReader, frame
from gymwire.wire.polling import poll_briefly

_READ_OR_WRITE = READ | WRITE


class _Socket(Connection):
    def __init__(self, connected: socket.socket, stream: Stream) -> None:
        super().__init__(stream)
        self.socket = connected
        self.unsent = bytearray()

    def flush(self) -> None:
        try:
            self.unsent += self.stream.outgoing()
            while self.unsent:
                del self.unsent[: self.socket.send(self.unsent)]
        except NOT_NOW:
            pass
        except (OSError, Broken) as error:
            # The server may have said why before it hung up.
            self._read()
            self.fail(error)

    def poll(self) -> None:
        if self.error is None:
            self._read()
        if self.error is None and (self.unsent or self.stream.may_answer):
            self.flush()

    def _read(self) -> None:
        try:
            while data := self.socket.recv(READ_BYTES):
                if self.stream.receive(data):
                    self.heard = time.monotonic()
                if len(data) < READ_BYTES and type(self.socket) is socket.socket:
                    return
            self.fail(Broken("the connection was closed"))
        except NOT_NOW:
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
        after_fork_in_child(self._start_afresh)
        atexit.register(self._close_all)

    def _start_afresh(self) -> None:
        for tended in self._kept:
            tended.disown()
        self._kept = set()
        self._guard = threading.Lock()
        self._keeping = False

    async def resolve(self, address: str) -> list[Endpoint]:
        return resolve(address)

    async def connect(self, endpoint: Endpoint, timeout: float) -> socket.socket:
        connected = endpoint.new_socket()
        try:
            connected.settimeout(timeout)
            connected.connect(endpoint.target)
        except BaseException:
            connected.close()
            raise
        return connected

    async def greet(self, endpoint: Endpoint, greeting: bytes, timeout: float) -> tuple[socket.socket, bytes]:
        deadline, reader = time.monotonic() + timeout, FrameReader(MAX_HANDSHAKE_BYTES)
        connected = await self.connect(endpoint, timeout)
        try:
            connected.sendall(frame(greeting))
            while (answer := reader.next_message()) is None:
                connected.settimeout(max(deadline - time.monotonic(), 1e-6))
                if not (data := connected.recv(MAX_HANDSHAKE_BYTES)):
                    raise ConnectionError("the connection was closed")
                reader.feed(data)
        except BaseException:
            connected.close()
            raise
        return connected, answer

    async def adopt(
        self, connected: socket.socket, name: str, tls: ssl.SSLContext | None, stream: Stream, timeout: float
    ) -> Connection:
        try:
            if tls is not None:
                connected.settimeout(timeout)
                connected = tls.wrap_socket(connected, server_hostname=name)
            connected.setblocking(False)
        except BaseException:
            connected.close()
            raise
        return _Socket(connected, stream)

    async def wait(self, connections: Sequence[_Socket], timeout: float, is_near: bool = False) -> None:
        poll, by_descriptor = new_poll(), {}
        for connection in connections:
            if connection.error is not None or connection.stream.inbox:
                return
            descriptor = connection.socket.fileno()
            by_descriptor[descriptor] = connection
            poll.register(descriptor, _READ_OR_WRITE if connection.unsent else READ)
        ready = poll_briefly(poll.poll, only_if_idle=True) if is_near else None
        for descriptor, _ in ready or poll.poll(timeout * 1000):
            by_descriptor[descriptor].poll()

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    async def together(self, works: Sequence[Coroutine[Any, Any, T]]) -> list[T | BaseException]:
        results: dict[int, T | BaseException] = {}
        finished: queue.SimpleQueue[int] = queue.SimpleQueue()

        def run(index: int) -> None:
            try:
                # Not `finish`, which on an error would give back the lock that the caller holds.
                works[index].send(None)
            except StopIteration as done:
                results[index] = done.value
            except Exception as error:
                results[index] = error
            finally:
                finished.put(index)

        # Ctrl-C in the middle of `Thread.start` or `join` can come out as a RuntimeError.
        for index in range(1, len(works)):
            _thread.start_new_thread(run, (index,))
        if works:
            run(0)
        for _ in works:
            finished.get()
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


def _start(function: Callable[..., Any], *arguments: Any) -> None:
    threading.Thread(target=function, args=arguments, name="gymwire", daemon=True).start()


BLOCKING = BlockingIo()
