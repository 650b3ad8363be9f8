"""The `Stream` RPC as bytes in and bytes out: gRPC on the only stream of an HTTP/2 connection (RFC 9113).

grpcio's client passes each message through two more threads, and is not safe across `fork`. The h2
library took more time over a step's frames than all the rest of the client. With one stream there is
little to keep track of, so frames are read and written here, and hpack does the headers.
"""

from __future__ import annotations

import struct
from collections import deque
from typing import Any
from urllib.parse import unquote

import hpack

from gymwire._transport.stream import Broken
from gymwire.errors import Denied, Unauthenticated

_PATH = "/gymwire.v1.GymwireService/Stream"
_PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
_CONNECTION, _STREAM = 0, 1
_DATA, _HEADERS, _RST_STREAM, _SETTINGS = 0, 1, 3, 4
_PING, _GOAWAY, _WINDOW_UPDATE, _CONTINUATION = 6, 7, 8, 9
_END_STREAM = _ACK = 0x1
_END_HEADERS, _PADDED, _PRIORITY = 0x4, 0x8, 0x20
_ENABLE_PUSH, _INITIAL_WINDOW_SIZE, _MAX_FRAME_SIZE = 2, 4, 5
_DEFAULT_WINDOW, _DEFAULT_FRAME_BYTES = 65_535, 16_384
_WINDOW, _FRAME_BYTES = 1 << 30, 1 << 20
_UINT31 = 2**31 - 1
# A window that opens by this much has passed more than heartbeats.
_UPLOAD_BYTES = 1024
_FIRST_BYTES = 256

# A frame's length (three bytes) and type (one), its flags, and its stream.
_FRAME = struct.Struct(">IBI")
_SETTING = struct.Struct(">HI")
# The last stream that will be served, and an error code.
_GOING_AWAY = struct.Struct(">II")
# Whether a gRPC message is compressed, and its length.
_PREFIX = struct.Struct(">BI")


class GrpcStream:
    may_answer = True

    def __init__(self, authority: str, secure: bool, token: str | None) -> None:
        self.inbox: deque[bytes] = deque()
        self.first_bytes = b""
        """The start of what the peer sent, to tell what it is if it is no server."""
        self._unsent: deque[bytes | memoryview] = deque()
        self._frames_out = [_PREFACE]
        self._frames_in = self._header_block = b""
        self._message = bytearray()
        self._headers = hpack.Decoder()
        self._windows = [_DEFAULT_WINDOW, _DEFAULT_WINDOW]
        """How much may be sent, on the connection and on the stream."""
        self._initial_window, self._max_frame = _DEFAULT_WINDOW, _DEFAULT_FRAME_BYTES
        self._consumed = 0
        settings = ((_ENABLE_PUSH, 0), (_INITIAL_WINDOW_SIZE, _WINDOW), (_MAX_FRAME_SIZE, _FRAME_BYTES))
        self._put(_SETTINGS, 0, _CONNECTION, b"".join(_SETTING.pack(*setting) for setting in settings))
        self._put(_WINDOW_UPDATE, 0, _CONNECTION, _WINDOW.to_bytes(4, "big"))
        headers = [
            (":method", "POST"),
            (":scheme", "https" if secure else "http"),
            (":path", _PATH),
            (":authority", authority),
            ("te", "trailers"),
            ("content-type", "application/grpc"),
            ("gymwire-notices", "1"),
        ]
        if token:
            headers.append(("authorization", f"Bearer {token}"))
        block = hpack.Encoder().encode([hpack.NeverIndexedHeaderTuple(*header) for header in headers])
        if len(block) > _DEFAULT_FRAME_BYTES:
            raise Unauthenticated("the token is too long")
        self._put(_HEADERS, _END_HEADERS, _STREAM, block)

    def _put(self, kind: int, flags: int, stream: int, payload: bytes | memoryview) -> None:
        self._frames_out.append(_FRAME.pack(len(payload) << 8 | kind, flags, stream) + payload)

    def send(self, message: bytes) -> None:
        self._unsent.append(_PREFIX.pack(0, len(message)) + message)

    def outgoing(self) -> bytes:
        """What to write now: as much as flow control allows."""
        unsent, windows = self._unsent, self._windows
        while unsent and (room := min(*windows, self._max_frame)) > 0:
            data = unsent.popleft()
            if len(data) > room:
                view = memoryview(data)
                data = view[:room]
                unsent.appendleft(view[room:])
            windows[_CONNECTION] -= len(data)
            windows[_STREAM] -= len(data)
            self._put(_DATA, 0, _STREAM, data)
        frames, self._frames_out = self._frames_out, []
        return b"".join(frames)

    def receive(self, data: bytes) -> bool:
        """Puts whole messages into `inbox`, and tells whether the data is a sign of life from the server.

        Only DATA comes from the server itself: a proxy answers pings and opens windows even for a frozen
        one. But a long upload gets no reply until it ends, so its progress counts too.

        Raises `Broken` or `Denied` once the stream has ended.
        """
        if len(self.first_bytes) < _FIRST_BYTES:
            self.first_bytes += data[: _FIRST_BYTES - len(self.first_bytes)]
        data, start, is_alive = self._frames_in + data, 0, False
        while (body := start + _FRAME.size) <= len(data):
            head, flags, stream = _FRAME.unpack_from(data, start)
            length, kind = head >> 8, head & 0xFF
            if length > _FRAME_BYTES:
                raise Broken("the peer does not speak gRPC")
            is_alive |= kind == _DATA
            if body + length > len(data):
                break
            start = body + length
            if kind == _DATA:
                self._take(data[body:start], flags)
            elif kind == _WINDOW_UPDATE:
                increment = int.from_bytes(data[body:start], "big") & _UINT31
                self._windows[_STREAM if stream else _CONNECTION] += increment
                is_alive |= increment >= _UPLOAD_BYTES
            else:
                try:
                    self._control(kind, flags, data[body:start])
                except (hpack.HPACKError, struct.error, UnicodeError) as error:
                    raise Broken(f"the peer does not speak gRPC ({error!r})") from None
        self._frames_in = data[start:]
        return is_alive

    def _take(self, payload: bytes, flags: int) -> None:
        self._consumed += len(payload)
        if self._consumed > _WINDOW // 2:
            for stream in (_CONNECTION, _STREAM):
                self._put(_WINDOW_UPDATE, 0, stream, self._consumed.to_bytes(4, "big"))
            self._consumed = 0
        message = self._message
        message += _unpadded(payload) if flags & _PADDED else payload
        while len(message) >= _PREFIX.size and len(message) >= (
            end := _PREFIX.size + _PREFIX.unpack_from(message)[1]
        ):
            self.inbox.append(bytes(memoryview(message)[_PREFIX.size : end]))
            del message[:end]
        if flags & _END_STREAM:
            raise Broken("the server ended the stream")

    def _control(self, kind: int, flags: int, payload: bytes) -> None:
        if kind in (_HEADERS, _CONTINUATION):
            payload = _unpadded(payload) if flags & _PADDED else payload
            self._header_block += payload[5:] if flags & _PRIORITY else payload
            if flags & _END_HEADERS:
                block, self._header_block = self._header_block, b""
                _check(dict(self._headers.decode(block)))
                if flags & _END_STREAM:
                    raise Broken("the server ended the stream")
        elif kind == _SETTINGS and not flags & _ACK:
            for name, value in _SETTING.iter_unpack(payload):
                if name == _INITIAL_WINDOW_SIZE:
                    self._windows[_STREAM] += value - self._initial_window
                    self._initial_window = value
                elif name == _MAX_FRAME_SIZE:
                    self._max_frame = min(max(value, _DEFAULT_FRAME_BYTES), _FRAME_BYTES)
            self._put(_SETTINGS, _ACK, _CONNECTION, b"")
        elif kind == _PING and not flags & _ACK:
            self._put(_PING, _ACK, _CONNECTION, payload)
        elif kind == _GOAWAY:
            # A proxy sends this at each reload. With no error, the streams that it covers go on.
            last_stream, error_code = _GOING_AWAY.unpack_from(payload)
            if error_code or last_stream & _UINT31 < _STREAM:
                raise Broken("the server ended the connection")
        elif kind == _RST_STREAM:
            raise Broken("the server ended the stream")


def is_http2(first_bytes: bytes) -> bool:
    """Whether a peer began as one that speaks HTTP/2 must: with its settings."""
    if len(first_bytes) < _FRAME.size:
        return False
    head, _, stream = _FRAME.unpack_from(first_bytes)
    return bool(head & 0xFF == _SETTINGS and stream == _CONNECTION)


def _unpadded(payload: bytes) -> bytes:
    return payload[1 : len(payload) - sum(payload[:1])]


def _check(headers: dict[Any, Any]) -> None:
    status, message = headers.get("grpc-status"), unquote(headers.get("grpc-message", ""))
    if status in ("7", "16"):
        raise (Denied if status == "7" else Unauthenticated)(message)
    http_status = headers.get(":status", "200")
    if http_status in ("401", "403"):
        kind = Unauthenticated if http_status == "401" else Denied
        raise kind(f"a proxy refused the request (HTTP status {http_status})")
    if http_status in ("429", "502", "503", "504"):
        raise Broken(f"a proxy answers, but no server is available behind it (HTTP status {http_status})")
    if status == "12" or http_status != "200":
        detail = f": {message}" if message else ""
        raise Broken(
            f"the peer is not a gymwire server, or has no route to one (HTTP status {http_status}{detail})"
        )
    if status is not None:
        raise Broken(f"the server ended the stream: {message or status}")
