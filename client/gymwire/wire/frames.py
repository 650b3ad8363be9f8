"""The framing of the direct path: a 32-bit length, and then a message."""

from __future__ import annotations

import ssl
import struct
from collections import deque

LENGTH = struct.Struct(">I")
# A greeting, a welcome or credentials. Nothing larger is read from a peer that has proved nothing.
MAX_HANDSHAKE_BYTES = 256
HANDSHAKE_SECONDS = 2.0
MAX_FRAME_BYTES = 2**31 - 1
# For each read from a socket. It is larger than a TLS record, so that nothing is left in the TLS layer
# where polling cannot see it.
READ_BYTES = 120_000
# What a socket that never waits raises when it would have to.
NOT_NOW = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)
# Added to the path of a server's Unix socket to get that of its direct socket.
UNIX_SUFFIX = ".direct"


class FrameTooLarge(ValueError):
    """A frame declares more bytes than its reader accepts."""


def frame(message: bytes) -> bytes:
    return LENGTH.pack(len(message)) + message


class FrameReader:
    """Cuts a stream of bytes into messages.

    Attributes:
        max_bytes: The largest message. It may be changed between two messages.
    """

    def __init__(self, max_bytes: int = MAX_FRAME_BYTES) -> None:
        self.max_bytes = max_bytes
        self._buffer = bytearray()

    def feed(self, data: bytes) -> None:
        self._buffer += data

    def next_message(self) -> bytes | None:
        """Gives None until a whole message has arrived. Raises `FrameTooLarge` as soon as its length has."""
        buffer = self._buffer
        if len(buffer) < LENGTH.size:
            return None
        (size,) = LENGTH.unpack_from(buffer)
        if size > self.max_bytes:
            raise FrameTooLarge(f"a frame of {size} bytes, where the most is {self.max_bytes}")
        end = LENGTH.size + size
        if len(buffer) < end:
            return None
        message = bytes(memoryview(buffer)[LENGTH.size : end])
        del buffer[:end]
        return message

    def read_into(self, inbox: deque[bytes], data: bytes) -> None:
        """Feeds `data`, and appends every message that is now whole."""
        # Nearly always, one read from a socket gives exactly one frame.
        size = len(data) - LENGTH.size
        if not self._buffer and 0 <= size <= self.max_bytes and LENGTH.unpack_from(data)[0] == size:
            inbox.append(data[LENGTH.size :])
            return
        self.feed(data)
        while (message := self.next_message()) is not None:
            inbox.append(message)
