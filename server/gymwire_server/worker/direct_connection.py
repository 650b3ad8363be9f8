"""A client's direct connection to one shard. Nothing here ever waits, so no client can hold a worker up."""

from __future__ import annotations

import hmac
import selectors
import socket
import ssl
import time
from collections import deque
from contextlib import suppress

from google.protobuf.message import DecodeError

from gymwire.errors import AtCapacity, GymwireError, InvalidRequest, Unauthenticated
from gymwire.v1.direct_pb2 import Credentials
from gymwire.v1.service_pb2 import StreamRequest, StreamResponse
from gymwire.wire.frames import (
    HANDSHAKE_SECONDS,
    MAX_HANDSHAKE_BYTES,
    NOT_NOW,
    READ_BYTES,
    FrameReader,
    FrameTooLarge,
    frame,
)
from gymwire.wire.status import encode_error
from gymwire_server.worker.child_processes import withhold
from gymwire_server.worker.shard_server import DIRECT_OPERATIONS
from gymwire_server.worker.shortcuts import Shortcut
from gymwire_server.worker_protocol import Handoff


class DirectConnection:
    """
    Attributes:
        deadline: When it must have shown its credentials, by `time.monotonic`; None once it has.
        running: How many of its requests are being run.
        max_running: With so many, the next waits. It also waits until earlier replies have been taken.
    """

    def __init__(
        self, connected: socket.socket, handoff: Handoff, tls: ssl.SSLContext | None, max_message_bytes: int
    ) -> None:
        connected.setblocking(False)
        if tls is not None:
            connected = tls.wrap_socket(connected, server_side=True, do_handshake_on_connect=False)
        withhold(connected)
        self.socket, self.handoff = connected, handoff
        self.deadline: float | None = time.monotonic() + HANDSHAKE_SECONDS
        self.running, self.max_running = 0, 1
        self.is_closed = False
        self.shortcut: Shortcut | None = None
        self.events = selectors.EVENT_READ
        self._max_message_bytes = max_message_bytes
        self._reader = FrameReader(MAX_HANDSHAKE_BYTES)
        self.inbox: deque[bytes] = deque()
        self._held_back: list[bytes] = []
        self._unsent: deque[memoryview] = deque()

    def wanted_events(self) -> int:
        """A client that sends faster than it reads is made to wait."""
        if self._unsent:
            return selectors.EVENT_WRITE
        return 0 if self.inbox else selectors.EVENT_READ

    def read(self) -> None:
        """The first reads also carry out the TLS handshake."""
        try:
            data = self.socket.recv(READ_BYTES)
            if not data:
                self.is_closed = True
            elif self.deadline is None:
                self._reader.read_into(self.inbox, data)
            else:
                self._read_credentials(data)
        except NOT_NOW:
            pass
        except OSError:
            self.is_closed = True
        except FrameTooLarge as error:
            if self.deadline is None:
                self.hang_up(AtCapacity(f"{error} (max_message_bytes)", "max_message_bytes"))
            else:
                self.hang_up(Unauthenticated("the credentials are wrong"))

    def _read_credentials(self, data: bytes) -> None:
        self._reader.feed(data)
        if (message := self._reader.next_message()) is None:
            return
        with suppress(DecodeError):
            if hmac.compare_digest(Credentials.FromString(message).key, self.handoff.key):
                self.deadline, self._reader.max_bytes = None, self._max_message_bytes
                self._reader.read_into(self.inbox, b"")
                return
        self.hang_up(Unauthenticated("the credentials are wrong"))

    def has_one_request(self) -> bool:
        """Whether exactly one request is waiting, and it may start now."""
        return len(self.inbox) == 1 and not (self._unsent or self.running or self.is_closed)

    def next_request(self) -> tuple[bytes, StreamRequest, str] | None:
        """The next request, as it came and parsed, and its operation; or None if none may start now."""
        if not self.inbox or self._unsent or self.running >= self.max_running or self.is_closed:
            return None
        raw = self.inbox.popleft()
        try:
            envelope = StreamRequest.FromString(raw)
        except DecodeError:
            self.hang_up(InvalidRequest("the request is not valid protobuf, or is nested far past max_depth"))
            return None
        operation = envelope.WhichOneof("request")
        if operation not in DIRECT_OPERATIONS or not envelope.id:
            self.hang_up(
                InvalidRequest("the direct path takes only steps and resets, with an id other than 0")
            )
            return None
        return raw, envelope, operation

    def send_later(self, reply: bytes) -> None:
        self._held_back.append(frame(reply))

    def flush(self) -> None:
        framed, self._held_back = b"".join(self._held_back), []
        if not self.is_closed:
            self._send_frames(framed)

    def send(self, reply: bytes) -> None:
        self._send_frames(frame(reply))

    def _send_frames(self, framed: bytes) -> None:
        if self._unsent:
            self._unsent.append(memoryview(framed))
            return
        try:
            sent = self.socket.send(framed)
        except OSError:
            # `write` meets the same error, and knows what it means.
            sent = 0
        if sent < len(framed):
            self._unsent.append(memoryview(framed)[sent:])
            self.write()

    def write(self) -> None:
        try:
            while self._unsent:
                self._unsent[0] = self._unsent[0][self.socket.send(self._unsent[0]) :]
                if not self._unsent[0]:
                    self._unsent.popleft()
        except NOT_NOW:
            pass
        except OSError:
            self.is_closed = True

    def hang_up(self, reason: GymwireError) -> None:
        """Gives the reason if the socket takes it at once."""
        if not self._unsent and not self.is_closed:
            self.send(StreamResponse(error=encode_error(reason)).SerializeToString())
        self.is_closed = True

    def close(self) -> None:
        self.is_closed = True
        # A child that an environment's native code forked may have inherited the socket.
        with suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)
        self.socket.close()
