"""A worker's end of its connection to the front."""

from __future__ import annotations

import socket
from typing import Any

from gymwire_server.worker_protocol import pipe_message, take_pipe_message


class Pipe:
    def __init__(self, connection: socket.socket) -> None:
        self.socket = connection
        self._buffer = bytearray()

    def send(self, message: Any) -> None:
        self.socket.sendall(pipe_message(message))

    def read(self) -> None:
        """Waits for some bytes. Raises EOFError when the front has gone."""
        data = self.socket.recv(1 << 18)
        if not data:
            raise EOFError
        self._buffer += data

    def next_message(self) -> Any:
        """None if no whole message has been read."""
        return take_pipe_message(self._buffer)

    def receive(self) -> Any:
        """Waits for the next message."""
        while (message := self.next_message()) is None:
            self.read()
        return message
