"""The direct port. The front reads a client's greeting there, and passes its socket to a worker."""

from __future__ import annotations

import asyncio
import logging
import os
import secrets
import socket
from contextlib import suppress

from google.protobuf.message import DecodeError

from gymwire.errors import GymwireError, InvalidRequest, UnknownPool
from gymwire.v1 import direct_pb2
from gymwire.wire.frames import HANDSHAKE_SECONDS, MAX_HANDSHAKE_BYTES, FrameReader, FrameTooLarge, frame
from gymwire.wire.status import encode_error
from gymwire_server.front.direct_grant import DirectGrant

log = logging.getLogger("gymwire")
_ACCEPT_PAUSE_SECONDS = 0.1


class DirectListener:
    """
    Attributes:
        port: None while the server has no direct port, and 0 beside a Unix socket.
        routes: Those of the open pools.
    """

    def __init__(self, has_tls: bool) -> None:
        self._has_tls = has_tls
        self.port: int | None = None
        self.routes: dict[bytes, DirectGrant] = {}
        self._own_route, self._own_proof = secrets.token_bytes(16), secrets.token_bytes(16)
        self._listeners: list[socket.socket] = []
        self._waiting: dict[socket.socket, asyncio.TimerHandle] = {}

    def message(self) -> direct_pb2.DirectAccess | None:
        """For a client that only wants to know whether it can reach the port."""
        if self.port is None:
            return None
        return direct_pb2.DirectAccess(
            port=self.port, route=self._own_route, proof=self._own_proof, tls=self._has_tls
        )

    def start(self, listeners: list[socket.socket], max_waiting: int) -> None:
        """Past `max_waiting` connections that have yet to greet, the oldest is dropped."""
        self._max_waiting = max_waiting
        self._loop, self._listeners = asyncio.get_running_loop(), listeners
        for listener in listeners:
            self.port = 0 if listener.family == socket.AF_UNIX else listener.getsockname()[1]
            listener.setblocking(False)
            self._listen(listener)

    def _listen(self, listener: socket.socket) -> None:
        if listener in self._listeners:
            self._loop.add_reader(listener.fileno(), self._accept, listener)

    def stop(self) -> None:
        for connected in list(self._waiting):
            self._drop(connected)
        for listener in self._listeners:
            self._loop.remove_reader(listener.fileno())
            if listener.family == socket.AF_UNIX:
                with suppress(OSError):
                    os.unlink(listener.getsockname())
            listener.close()
        self._listeners = []

    def _accept(self, listener: socket.socket) -> None:
        try:
            connected, _ = listener.accept()
        except (BlockingIOError, ConnectionError):
            return
        except OSError as error:
            # With no descriptors left, the listener would stay readable and the front would spin.
            log.debug("the direct port cannot accept: %s", error)
            self._loop.remove_reader(listener.fileno())
            self._loop.call_later(_ACCEPT_PAUSE_SECONDS, self._listen, listener)
            return
        if len(self._waiting) >= self._max_waiting:
            self._drop(next(iter(self._waiting)))
        connected.setblocking(False)
        self._waiting[connected] = self._loop.call_later(HANDSHAKE_SECONDS, self._drop, connected)
        self._loop.add_reader(connected.fileno(), self._read, connected, FrameReader(MAX_HANDSHAKE_BYTES))

    def _read(self, connected: socket.socket, reader: FrameReader) -> None:
        try:
            welcome = self._welcome(connected, reader)
        except BlockingIOError:
            return
        except GymwireError as error:
            welcome = direct_pb2.Welcome(error=encode_error(error))
        except (OSError, EOFError):
            self._drop(connected)
            return
        if welcome is not None:
            # A new socket always has room for these few bytes.
            with suppress(OSError):
                connected.send(frame(welcome.SerializeToString()))
            self._drop(connected)

    def _welcome(self, connected: socket.socket, reader: FrameReader) -> direct_pb2.Welcome | None:
        """None until the whole greeting has come."""
        data = connected.recv(2 * MAX_HANDSHAKE_BYTES)
        if not data:
            raise EOFError
        if (greeting := read_greeting(reader, data)) is None:
            return None
        if greeting.route == self._own_route:
            return direct_pb2.Welcome(proof=self._own_proof)
        if (access := self.routes.get(greeting.route)) is None:
            raise UnknownPool("there is no such route on this server")
        if connected.family != socket.AF_UNIX:
            connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        access.hand_over(connected, greeting.shard)
        return direct_pb2.Welcome(proof=access.proof)

    def _drop(self, connected: socket.socket) -> None:
        """Closes the front's descriptor. A worker that was given the socket keeps its own."""
        self._waiting.pop(connected).cancel()
        self._loop.remove_reader(connected.fileno())
        connected.close()


def read_greeting(reader: FrameReader, data: bytes) -> direct_pb2.Greeting | None:
    """None until the whole greeting has come. Raises `InvalidRequest` for anything else."""
    reader.feed(data)
    try:
        message = reader.next_message()
        return None if message is None else direct_pb2.Greeting.FromString(message)
    except (FrameTooLarge, DecodeError):
        raise InvalidRequest("this is gymwire's direct port, and that was not a greeting") from None
