"""Lists a folder and reads its files. Links are noted, and never followed."""

from __future__ import annotations

import os
import stat
import time
from collections.abc import Sequence

from gymwire.wire.contents import content_of_data
from gymwire_server.directories.known_files import Contents, KnownFiles
from gymwire_server.directories.manifest import (
    FIFO,
    FILE,
    FOLDER,
    HARD_LINK,
    MAX_DEPTH,
    SYMLINK,
    Allowance,
    Entry,
    shown,
)
from gymwire_server.directories.open_files import OpenFiles, has_writer
from gymwire_server.directories.opening import allow, names_in, opened_folder
from gymwire_server.snapshot_methods.base import StateError

# A small change to a large file, such as a database, then costs one piece.
PIECE_BYTES = 256 << 10


class Scan:
    """One pass over one folder.

    Args:
        earlier: What is known from the last pass.
        roots: For each of the slot's folders, the ways to spell its path.

    Attributes:
        known: What is known after this pass.
    """

    def __init__(
        self, earlier: KnownFiles, files: OpenFiles, roots: Sequence[Sequence[str]], allowance: Allowance
    ) -> None:
        self._earlier, self._files, self._allowance = earlier, files, allowance
        self._roots = [(index, os.fsencode(root)) for index, own in enumerate(roots) for root in own]
        self._first_paths: dict[tuple[int, int], bytes] = {}
        """Of the files that have several names, by device and inode."""
        self._entries: list[Entry] = []
        self.known = KnownFiles()

    def run(self, folder: int) -> list[Entry]:
        """Raises StateError if the folder holds too much, or something that cannot be saved."""
        self._files.close_unlocked()
        self._add_folder(folder, b"")
        return self._entries

    def _add_folder(self, folder: int, path: bytes) -> None:
        status = os.fstat(folder)
        self._entries.append(Entry(path, FOLDER, stat.S_IMODE(status.st_mode), status.st_mtime_ns))
        prefix = path + b"/" if path else b""
        earlier_mode = allow(folder, stat.S_IRUSR | stat.S_IXUSR)
        try:
            names = names_in(folder)
            if names and prefix.count(b"/") >= MAX_DEPTH:
                raise StateError(f"its folders are nested more than {MAX_DEPTH} deep, in {shown(path)}")
            for name in names:
                try:
                    self._add(folder, name, prefix + name)
                except FileNotFoundError:
                    continue
                except OSError as error:
                    raise StateError(f"{shown(prefix + name)} cannot be read: {error.strerror}") from None
        finally:
            if earlier_mode is not None:
                os.fchmod(folder, earlier_mode)

    def _add(self, parent: int, name: bytes, path: bytes) -> None:
        status = os.lstat(name, dir_fd=parent)
        self._allowance.add_file()
        if stat.S_ISREG(status.st_mode):
            self._entries.append(self._file(parent, name, path, status))
        elif stat.S_ISDIR(status.st_mode):
            with opened_folder(parent, name) as folder:
                self._add_folder(folder, path)
        elif stat.S_ISLNK(status.st_mode):
            self._entries.append(self._link(path, status, os.readlink(name, dir_fd=parent)))
        elif stat.S_ISFIFO(status.st_mode):
            self._entries.append(Entry(path, FIFO, stat.S_IMODE(status.st_mode), status.st_mtime_ns))
        else:
            kind = "socket" if stat.S_ISSOCK(status.st_mode) else "device"
            raise StateError(f"its folder holds the {kind} {shown(path)}. Remove it, or keep it elsewhere")

    def _link(self, path: bytes, status: os.stat_result, target: bytes) -> Entry:
        link = Entry(path, SYMLINK, mtime_ns=status.st_mtime_ns, target=target)
        for index, root in self._roots:
            if target == root or target.startswith(root + b"/"):
                return link._replace(target=target.removeprefix(root), target_folder=index)
        return link

    def _file(self, parent: int, name: bytes, path: bytes, status: os.stat_result) -> Entry:
        if status.st_nlink > 1 and (status.st_dev, status.st_ino) in self._first_paths:
            return Entry(path, HARD_LINK, target=self._first_paths[status.st_dev, status.st_ino])
        self._allowance.add_bytes(status.st_size)
        contents = self._earlier.contents(path, status)
        if contents is None:
            contents = self._read(parent, name, path, status)
        else:
            self.known.carry_over(path, self._earlier)
        if status.st_nlink > 1:
            self._first_paths[status.st_dev, status.st_ino] = path
        return Entry(path, FILE, stat.S_IMODE(status.st_mode), status.st_mtime_ns, contents)

    def _read(self, parent: int, name: bytes, path: bytes, status: os.stat_result) -> Contents:
        now_ns, size = time.time_ns(), status.st_size
        with self._files.opened(parent, name, status) as file:
            # A write through a memory map need not change the file's times.
            may_change_unseen = has_writer(file)
            contents = tuple(
                content_of_data(os.pread(file, min(PIECE_BYTES, size - start), start))
                for start in range(0, size, PIECE_BYTES)
            )
        if not may_change_unseen:
            self.known.note(path, status, contents, now_ns)
        return contents
