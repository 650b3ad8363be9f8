"""Gives each folder to one instance at a time, across all workers and servers of a machine.

A claim is a `flock` on the folder, so it ends with its process. Each also has a *note*, a symlink in a private
folder, by which others can tell it from an unrelated lock, and can find what a killed worker has left.
"""

from __future__ import annotations

import fcntl
import functools
import hashlib
import os
import time
from contextlib import suppress
from pathlib import Path

from gymwire_server.directories.opening import FOLDER_FLAGS, open_to_read, opened_folder, remove
from gymwire_server.signing import private_temporary_folder, private_temporary_path

_NOTES = "claims"
_TEMPORARY, _LASTING = "temporary", "lasting"
_PROBE_SECONDS = 0.005


class AlreadyClaimed(Exception):
    """Another instance has the folder."""


class Claim:
    """Raises `AlreadyClaimed`, or OSError if `real_path` is no folder.

    Args:
        is_temporary: The folder is to be removed if this process dies.
    """

    def __init__(self, real_path: str, is_temporary: bool) -> None:
        self._real_path = real_path
        self.descriptor = open_to_read(None, os.fsencode(real_path), FOLDER_FLAGS)
        try:
            self._lock()
            self._write_note(_TEMPORARY if is_temporary else _LASTING)
        except BaseException:
            os.close(self.descriptor)
            raise

    def _lock(self) -> None:
        if not _try_lock(self.descriptor, fcntl.LOCK_EX):
            # `is_claimed` holds the lock for a moment.
            time.sleep(_PROBE_SECONDS)
            if not _try_lock(self.descriptor, fcntl.LOCK_EX):
                raise AlreadyClaimed

    def _write_note(self, lifetime: str) -> None:
        notes = private_temporary_folder() / _NOTES
        notes.mkdir(exist_ok=True)
        self._note = notes / _note_name(self._real_path)
        self._text = f"{lifetime} {os.fstat(self.descriptor).st_ino} {self._real_path}"
        self._note.unlink(missing_ok=True)
        os.symlink(self._text, self._note)

    def is_current(self) -> bool:
        """False once the folder has been removed or replaced."""
        try:
            return os.path.samestat(os.lstat(self._real_path), os.fstat(self.descriptor))
        except OSError:
            return False

    def release(self) -> None:
        with suppress(OSError):
            if os.readlink(self._note) == self._text:
                self._note.unlink()
        os.close(self.descriptor)


def notes_folder() -> Path:
    """It need not exist."""
    return private_temporary_path() / _NOTES


def is_claimed(real_path: str, notes: Path) -> bool:
    if not os.path.lexists(notes / _note_name(real_path)):
        return False
    try:
        with opened_folder(None, os.fsencode(real_path)) as folder:
            return not _try_lock(folder, fcntl.LOCK_SH)
    except OSError:
        return False


def remove_abandoned_folders() -> None:
    """Removes the temporary folders of processes that have died. It does so at most once a second."""
    _sweep(int(time.monotonic()))


@functools.lru_cache(maxsize=1)
def _sweep(_second: int) -> None:
    with suppress(OSError):
        for note in (private_temporary_folder() / _NOTES).iterdir():
            with suppress(OSError, ValueError, RecursionError):
                _remove_if_abandoned(note)


def _remove_if_abandoned(note: Path) -> None:
    lifetime, inode, path = os.readlink(note).split(" ", 2)
    if not os.path.lexists(path):
        note.unlink()
    elif lifetime == _TEMPORARY:
        with opened_folder(None, os.fsencode(path)) as folder:
            # With another inode, a live instance has made the folder anew, and is about to claim it.
            if os.fstat(folder).st_ino == int(inode) and _try_lock(folder, fcntl.LOCK_EX):
                remove(None, os.fsencode(path))
                note.unlink()


def _note_name(real_path: str) -> str:
    return hashlib.sha256(os.fsencode(real_path)).hexdigest()[:32]


def _try_lock(descriptor: int, kind: int) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
