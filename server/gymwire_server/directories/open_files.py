"""Opens files that the environment may have open too, without disturbing it."""

from __future__ import annotations

import fcntl
import os
import signal
import struct
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from gymwire_server.directories.opening import FILE_FLAGS, open_to_read

# Linux's `struct flock`: the type, whence, start, length and process.
_LOCK = struct.Struct("hhqqi4x")
# Closing any descriptor of a file drops all of this process's POSIX locks on it, such as SQLite's. So those
# of locked files wait here, by device and inode, until the locks are gone.
_Parked = dict[tuple[int, int], int]


class OpenFiles:
    """The descriptors that one folder's scans have had to keep."""

    def __init__(self) -> None:
        self._parked: _Parked = {}

    @contextmanager
    def opened(self, parent: int, name: bytes, status: os.stat_result) -> Iterator[int]:
        """Read it with `os.pread`, since the descriptor may have been used before."""
        key = status.st_dev, status.st_ino
        descriptor = self._parked.pop(key, None)
        if descriptor is None:
            descriptor = open_to_read(parent, name, FILE_FLAGS)
        try:
            yield descriptor
        finally:
            if is_locked(descriptor):
                self._parked[key] = descriptor
            else:
                os.close(descriptor)

    def close_unlocked(self) -> None:
        """Also closes those that an instance which is gone had to leave open."""
        for key, descriptor in list(self._parked.items()):
            if not is_locked(descriptor):
                os.close(self._parked.pop(key))
        for descriptor in list(_orphans):
            if not is_locked(descriptor):
                _orphans.remove(descriptor)
                os.close(descriptor)

    def close(self) -> None:
        _orphans.update(self._parked.values())
        self._parked.clear()
        self.close_unlocked()


_orphans: set[int] = set()


def is_locked(descriptor: int) -> bool:
    """Whether this process might hold a POSIX lock on the file."""
    if sys.platform == "linux":
        with suppress(OSError):
            # Unlike F_GETLK, this sees the process's own locks.
            found = fcntl.fcntl(
                descriptor, fcntl.F_OFD_GETLK, _LOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, 0, 0, 0)
            )
            return bool(_LOCK.unpack(found)[0] != fcntl.F_UNLCK)
    return _is_open_here(descriptor)


def has_writer(descriptor: int) -> bool:
    """Whether some process has the file open, or mapped, for writing."""
    if sys.platform == "linux":
        try:
            # A writer that comes during the lease sends a signal. SIGIO would end the process; this is ignored.
            fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)
            fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
            fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_UNLCK)
            return False
        except BlockingIOError:
            return True
        except OSError:
            pass  # The file is another user's, or its file system has no leases.
    return _is_open_here(descriptor)


def _is_open_here(descriptor: int) -> bool:
    """Whether another of this process's descriptors can write to the same file. This is the slow way."""
    status = os.fstat(descriptor)
    for other in map(int, os.listdir("/dev/fd")):
        with suppress(OSError):
            is_same_file = other != descriptor and os.path.samestat(os.fstat(other), status)
            if is_same_file and fcntl.fcntl(other, fcntl.F_GETFL) & (os.O_WRONLY | os.O_RDWR):
                return True
    return False
