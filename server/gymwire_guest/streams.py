"""Stand-ins for `sys.stdout` and `sys.stderr`, for a guest and for a worker."""

from __future__ import annotations

import io
import sys
from typing import Any, Callable

DESCRIPTORS = {"stdout": 1, "stderr": 2}
# Gets the stream's name, and the bytes that were written or None for a flush.
Receiver = Callable[[str, "bytes | None"], None]


class _Buffer(io.BufferedIOBase):
    """What `sys.stdout.buffer` is."""

    mode = "wb"

    def __init__(self, stream: str, receive: Receiver) -> None:
        self.name = f"<{stream}>"
        self._stream, self._receive = stream, receive

    def write(self, data: Any) -> int:
        written = memoryview(data).tobytes()
        self._receive(self._stream, written)
        return len(written)

    def flush(self) -> None:
        self._receive(self._stream, None)

    def close(self) -> None:
        """All environments share the stream, so none can close it."""

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return DESCRIPTORS[self._stream]


def redirect_streams(receive: Receiver) -> None:
    """From now on, whatever Python code prints goes to `receive` at once, on the thread that prints it."""
    for stream in DESCRIPTORS:
        buffer: Any = _Buffer(stream, receive)
        text: Any = io.TextIOWrapper(buffer, "utf-8", "backslashreplace", write_through=True)
        text.mode = "w"
        setattr(sys, stream, text)
        # Code that has silenced a stream often puts this one back.
        setattr(sys, f"__{stream}__", text)


def stop_buffering() -> None:
    """Undoes the buffering that comes with `sys.stdout = io.TextIOWrapper(sys.stdout.buffer)`.

    Text that such a stream held back would later pass for that of another slot, or of another pool.
    """
    for text in (sys.stdout, sys.stderr):
        if type(text) is io.TextIOWrapper and not text.write_through and isinstance(text.buffer, _Buffer):
            text.reconfigure(write_through=True)
