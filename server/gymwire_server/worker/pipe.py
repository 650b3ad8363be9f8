"""A worker's end of its connection to the front."""

from __future__ import annotations

import socket
from typing import Any

from gymwire_server.pickled import Inbox, pipe_message


class Pipe:
    def __init__(self, connection: socket.socket) -> None:
        self.socket = connection
        self._inbox = Inbox()

    def send(self, message: Any) -> None:
        for piece in pipe_message(message):
            self.socket.sendall(piece)

    def read(self) -> None:
        """Waits for some bytes. Raises EOFError when the front has gone."""
        data = self.socket.recv(1 << 18)
        if not data:
            raise EOFError
        self._inbox.add(data)

    def next_message(self) -> Any:
        """None if no whole message has been read."""
        return self._inbox.next_message()

    def receive(self) -> Any:
        """Waits for the next message."""
        while (message := self.next_message()) is None:
            self.read()
        return message
