"""The `Stream` RPC as bytes in and bytes out.

grpcio's client passes each message through two more threads, and is not safe across `fork`.
Speaking gRPC over the h2 library, on the caller's own thread, avoids both.
"""

from __future__ import annotations

import struct
from collections import deque
from typing import Any
from urllib.parse import unquote

import h2.config
import h2.connection
import h2.events
import h2.exceptions
from h2.settings import SettingCodes

from gymwire.errors import Denied, Unauthenticated

_PATH = "/gymwire.v1.GymwireService/Stream"
_STREAM_ID = 1
_PREFIX = struct.Struct(">BI")
_WINDOW = 1 << 30
_FRAME_BYTES = 1 << 20


class Broken(Exception):
    """The connection is of no more use. Another may do."""


class GrpcStream:
    def __init__(self, authority: str, secure: bool, token: str | None) -> None:
        self._h2 = h2.connection.H2Connection(h2.config.H2Configuration(header_encoding="latin-1"))
        self._unsent: deque[memoryview] = deque()
        self._received = bytearray()
        self._consumed = 0
        self.inbox: deque[bytes] = deque()
        headers = [
            *((":method", "POST"), (":scheme", "https" if secure else "http"), (":path", _PATH)),
            *((":authority", authority), ("te", "trailers"), ("content-type", "application/grpc")),
            ("gymwire-notices", "1"),
        ]
        self._h2.initiate_connection()
        self._h2.update_settings(
            {SettingCodes.INITIAL_WINDOW_SIZE: _WINDOW, SettingCodes.MAX_FRAME_SIZE: _FRAME_BYTES}
        )
        self._h2.increment_flow_control_window(_WINDOW)
        # The first large frame may come in the same read as the acknowledgement of the setting.
        self._h2.max_inbound_frame_size = _FRAME_BYTES
        self._h2.send_headers(_STREAM_ID, headers + [("authorization", f"Bearer {token}")] * bool(token))

    def send(self, message: bytes) -> None:
        self._unsent.append(memoryview(_PREFIX.pack(0, len(message)) + message))

    def outgoing(self) -> bytes:
        """What to write now: as much as flow control allows."""
        connection, unsent = self._h2, self._unsent
        try:
            while unsent:
                room = min(
                    connection.local_flow_control_window(_STREAM_ID), connection.max_outbound_frame_size
                )
                if room <= 0:
                    break
                data = unsent.popleft()
                if len(data) > room:
                    unsent.appendleft(data[room:])
                connection.send_data(_STREAM_ID, data[:room].tobytes())
        except h2.exceptions.H2Error as error:
            raise Broken(f"the stream has ended: {error!r}") from None
        return connection.data_to_send()

    def receive(self, data: bytes) -> None:
        """Puts whole messages into `inbox`. Raises `Broken` or `Denied` once the stream has ended."""
        try:
            for event in self._h2.receive_data(data):
                if type(event) is h2.events.DataReceived:
                    self._take(event.data, event.flow_controlled_length)
                else:
                    _check(event)
            if self._consumed > _WINDOW // 2:
                self._h2.increment_flow_control_window(self._consumed)
                self._h2.increment_flow_control_window(self._consumed, _STREAM_ID)
                self._consumed = 0
        except h2.exceptions.H2Error as error:
            raise Broken(f"the peer does not speak gRPC ({error!r})") from None

    def _take(self, data: bytes, length: int) -> None:
        self._consumed += length
        received = self._received
        if (
            not received
            and len(data) >= _PREFIX.size
            and _PREFIX.unpack_from(data)[1] == len(data) - _PREFIX.size
        ):
            self.inbox.append(data[_PREFIX.size :])
            return
        received += data
        while len(received) >= _PREFIX.size and len(received) >= (
            end := _PREFIX.size + _PREFIX.unpack_from(received)[1]
        ):
            with memoryview(received) as view:
                self.inbox.append(view[_PREFIX.size : end].tobytes())
            del received[:end]


def _check(event: Any) -> None:
    if isinstance(event, h2.events.ResponseReceived | h2.events.TrailersReceived):
        headers: dict[Any, Any] = dict(event.headers or ())
        status, message = headers.get("grpc-status"), unquote(headers.get("grpc-message", ""))
        if status in ("7", "16"):
            raise (Denied if status == "7" else Unauthenticated)(message)
        if status == "12" or headers.get(":status", "200") != "200":
            raise Broken(
                f"the peer is not a gymwire server (HTTP status {headers.get(':status')}: {message})"
            )
        if status is not None:
            raise Broken(f"the server ended the stream: {message or status}")
    elif isinstance(event, h2.events.StreamReset | h2.events.StreamEnded | h2.events.ConnectionTerminated):
        raise Broken("the server ended the stream")
