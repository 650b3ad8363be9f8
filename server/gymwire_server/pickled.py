"""Pickles for the pipes and the logs, written and read without a second copy of the snapshots in them."""

from __future__ import annotations

import mmap
import pickle
import struct
from types import SimpleNamespace
from typing import Any

SLICE_BYTES = 1 << 20
_HEADER = struct.Struct("<Q")
# Fresh pages are slow, so the results of large steps stay in the buffer, whose memory is reused.
_MIN_BYTES_TO_SPOOL = 8 << 20


def pickle_pieces(value: Any) -> list[bytes]:
    """A pickle in pieces. Each large `bytes` in the value is a piece, and is not copied."""
    pieces: list[bytes] = []
    # Protocol 5 would hand over views of arrays, which might change before they are sent.
    pickle.Pickler(SimpleNamespace(write=pieces.append), protocol=4).dump(value)
    return pieces


def pipe_message(message: Any) -> list[bytes]:
    """The pieces to send, in order. A small message has one."""
    pieces = pickle_pieces(message)
    pieces[0] = _HEADER.pack(sum(map(len, pieces))) + pieces[0]
    return pieces


class Spool:
    """A file that is written once and then read once. It gives memory back as it is read."""

    def __init__(self, size: int) -> None:
        self._memory = mmap.mmap(-1, size or 1, flags=mmap.MAP_PRIVATE)
        self.unwritten = self.unread = size
        self._size = size
        self._freed = 0

    def write(self, data: bytes | bytearray) -> None:
        start = self._size - self.unwritten
        self._memory[start : start + len(data)] = data
        self.unwritten -= len(data)

    def read(self, size: int, /) -> bytes:
        data = self._memory.read(min(size, self.unread))
        self.unread -= len(data)
        while self._memory.tell() - self._freed >= SLICE_BYTES:
            self._memory.madvise(mmap.MADV_DONTNEED, self._freed, SLICE_BYTES)
            self._freed += SLICE_BYTES
        return data

    def readinto(self, target: memoryview) -> int:
        size = min(len(target), self.unread)
        for start in range(0, size, SLICE_BYTES):
            end = min(start + SLICE_BYTES, size)
            target[start:end] = self.read(end - start)
        return size

    def readline(self) -> bytes:
        """`pickle.load` insists on this method, though only its oldest protocols call it."""
        raise NotImplementedError


class Inbox:
    """Turns the bytes that arrive on a pipe into its messages."""

    def __init__(self) -> None:
        self._buffer = bytearray()
        self._large: Spool | None = None

    def add(self, data: bytes) -> None:
        self._buffer += data

    def next_message(self) -> Any:
        """None if the next is not whole yet."""
        buffer = self._buffer
        if self._large is None:
            if len(buffer) < _HEADER.size:
                return None
            (size,) = _HEADER.unpack_from(buffer)
            end = _HEADER.size + size
            if len(buffer) >= end:
                message = pickle.loads(buffer[_HEADER.size : end])
                del buffer[:end]
                return message
            if size < _MIN_BYTES_TO_SPOOL:
                return None
            del buffer[: _HEADER.size]
            self._large = Spool(size)
        large, own = self._large, buffer[: self._large.unwritten]
        large.write(own)
        del buffer[: len(own)]
        if large.unwritten:
            return None
        self._large = None
        return pickle.load(large)
