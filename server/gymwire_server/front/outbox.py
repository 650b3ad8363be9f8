"""What the front has yet to send to one worker."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Iterable

from gymwire_server.pickled import SLICE_BYTES


class Outbox:
    """Gives the transport a little at a time, since that copies whatever it cannot send at once."""

    def __init__(self) -> None:
        self._pieces: deque[bytes | memoryview] = deque()
        self._transport: asyncio.Transport | None = None

    def send(self, pieces: Iterable[bytes]) -> None:
        self._pieces += pieces
        self._flush()

    def resume(self, transport: asyncio.Transport | None) -> None:
        self._transport = transport
        self._flush()

    def pause(self) -> None:
        self._transport = None

    def close(self) -> None:
        self._transport = None
        self._pieces.clear()

    def _flush(self) -> None:
        while self._pieces and self._transport is not None:
            piece = self._pieces.popleft()
            if len(piece) > SLICE_BYTES:
                if self._transport.is_closing():
                    return self.close()
                whole = memoryview(piece)
                self._pieces.appendleft(whole[SLICE_BYTES:])
                piece = whole[:SLICE_BYTES]
            self._transport.write(piece)
