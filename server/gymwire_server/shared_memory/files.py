"""Files that have no name, and live in memory where the system allows."""

from __future__ import annotations

import ctypes
import mmap
import os
import sys
import tempfile
from typing import IO

_KEEP_SIZE, _PUNCH_HOLE = 0x1, 0x2
_CLOSE_ON_EXEC = 0x1
_LIBC = ctypes.CDLL(None, use_errno=True)


def anonymous_file(name: str, size: int = 0) -> IO[bytes]:
    """Its `size` bytes are zero, and take no memory until they are written."""
    file: IO[bytes]
    if sys.platform == "linux":
        file = open(_memfd_create(f"gymwire-{name}"), "r+b")  # noqa: SIM115
    else:
        file = tempfile.TemporaryFile()  # noqa: SIM115
    file.truncate(size)
    return file


def _memfd_create(name: str) -> int:
    """`os.memfd_create` is missing from Pythons that were built for old systems, as conda's are."""
    descriptor: int = _LIBC.memfd_create(name.encode(), _CLOSE_ON_EXEC)
    if descriptor < 0:
        number = ctypes.get_errno()
        raise OSError(number, os.strerror(number))
    return descriptor


def map_file(descriptor: int) -> memoryview:
    """Maps the whole file into this process alone.

    Native code can fork without Python's knowledge. If such a child comes back into the worker's code,
    it crashes at its first use of this memory, which comes before any write to a log or a socket.
    """
    memory = mmap.mmap(descriptor, 0)
    if sys.platform == "linux":
        memory.madvise(mmap.MADV_DONTFORK)
    return memoryview(memory)


def free_range(descriptor: int, start: int, size: int) -> None:
    """Gives the memory of part of a file back. Only Linux can; elsewhere that part waits to be reused."""
    if sys.platform == "linux":
        _LIBC.fallocate(descriptor, _KEEP_SIZE | _PUNCH_HOLE, ctypes.c_int64(start), ctypes.c_int64(size))
