"""Opens and removes what a folder holds, whatever its modes, and never through a link."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress

FOLDER_FLAGS = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
# Without O_NONBLOCK, a file that has just been replaced by a FIFO would hold up the worker.
FILE_FLAGS = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK


def set_mode(parent: int | None, name: bytes, mode: int) -> None:
    try:
        os.chmod(name, mode, dir_fd=parent, follow_symlinks=False)
    except (NotImplementedError, ValueError):
        # Python raises these for a link, and with a C library that is too old to tell.
        if not stat.S_ISLNK(os.lstat(name, dir_fd=parent).st_mode):
            os.chmod(name, mode, dir_fd=parent)


def open_to_read(parent: int | None, name: bytes, flags: int) -> int:
    """If its mode forbids reading, the owner allows it for a moment."""
    try:
        return os.open(name, flags, dir_fd=parent)
    except PermissionError:
        mode = stat.S_IMODE(os.lstat(name, dir_fd=parent).st_mode)
    set_mode(parent, name, mode | stat.S_IRUSR)
    try:
        return os.open(name, flags, dir_fd=parent)
    finally:
        set_mode(parent, name, mode)


@contextmanager
def opened_folder(parent: int | None, name: bytes) -> Iterator[int]:
    descriptor = open_to_read(parent, name, FOLDER_FLAGS)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def allow(folder: int, permissions: int) -> int | None:
    """Adds to the folder's mode. Returns the earlier mode, or None if it had these permissions already."""
    mode = stat.S_IMODE(os.fstat(folder).st_mode)
    if mode & permissions == permissions:
        return None
    os.fchmod(folder, mode | permissions)
    return mode


def names_in(folder: int) -> list[bytes]:
    return sorted(map(os.fsencode, os.listdir(folder)))


def remove(parent: int | None, name: bytes) -> None:
    """Removes a file, a link, or a folder with all that it holds."""
    with suppress(FileNotFoundError):
        if not stat.S_ISDIR(os.lstat(name, dir_fd=parent).st_mode):
            os.unlink(name, dir_fd=parent)
            return
        with opened_folder(parent, name) as folder:
            allow(folder, stat.S_IRWXU)
            for inner in names_in(folder):
                remove(folder, inner)
        os.rmdir(name, dir_fd=parent)
