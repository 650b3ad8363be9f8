"""Messages over one connection, as bytes in and bytes out."""

from __future__ import annotations

from collections import deque
from typing import Protocol

from gymwire.wire.frames import FrameReader, FrameTooLarge, frame


class Broken(Exception):
    """The connection is of no more use. Another may do."""


class Stream(Protocol):
    inbox: deque[bytes]
    may_answer: bool
    """What it receives can give it something to send."""

    def send(self, message: bytes) -> None: ...

    def outgoing(self) -> bytes:
        """What to write to the socket now."""

    def receive(self, data: bytes) -> bool:
        """Puts whole messages into `inbox`, and tells whether the data is a sign of life from the server.

        Raises `Broken` or `Denied` once the stream has ended.
        """


class FrameStream:
    """The frames of the direct path."""

    may_answer = False

    def __init__(self) -> None:
        self.inbox: deque[bytes] = deque()
        self._reader = FrameReader()
        self._unsent = b""

    def send(self, message: bytes) -> None:
        self._unsent += frame(message)

    def outgoing(self) -> bytes:
        unsent, self._unsent = self._unsent, b""
        return unsent

    def receive(self, data: bytes) -> bool:
        try:
            self._reader.read_into(self.inbox, data)
        except FrameTooLarge as error:
            raise Broken(f"the peer sent {error}") from None
        return True
