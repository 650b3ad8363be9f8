"""Makes a folder hold exactly what a checked manifest lists.

No file is changed in place, for it may have another name outside the folder. One that differs is unlinked
and created anew.
"""

from __future__ import annotations

import os
import stat
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from gymwire_server.directories.known_files import KnownFiles
from gymwire_server.directories.manifest import FIFO, FILE, FOLDER, HARD_LINK, SYMLINK, Entry
from gymwire_server.directories.open_files import OpenFiles, has_writer, is_locked
from gymwire_server.directories.opening import allow, names_in, opened_folder, remove, set_mode

_NEW_FILE_FLAGS = os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_NOFOLLOW


class Rewrite:
    """One pass over one folder.

    Args:
        earlier: What is known of the files that are there.
        files: Given if the environment may have files open. Those are replaced even if they are unchanged,
            since closing one may write to it, as SQLite does with its write-ahead log.
        roots: The path of each of the slot's folders, for links that point into them.

    Attributes:
        known: What is known after this pass.
    """

    def __init__(
        self, entries: Sequence[Entry], earlier: KnownFiles, files: OpenFiles | None, roots: Sequence[str]
    ) -> None:
        self._top, self._earlier, self._files, self._roots = entries[0], earlier, files, roots
        self._by_parent: defaultdict[bytes, dict[bytes, Entry]] = defaultdict(dict)
        for entry in entries[1:]:
            parent, _, name = entry.path.rpartition(b"/")
            self._by_parent[parent][name] = entry
        self._hard_links = [entry for entry in entries if entry.kind == HARD_LINK]
        self._linked_paths = {entry.target for entry in self._hard_links}
        self._written: list[tuple[Entry, os.stat_result]] = []
        self.known = KnownFiles()

    def run(self, folder: int) -> None:
        self._fill(folder, b"")
        for entry in self._hard_links:
            with (
                _parent_of(folder, entry.target) as (source, old),
                _parent_of(folder, entry.path) as (to, new),
            ):
                os.link(old, new, src_dir_fd=source, dst_dir_fd=to, follow_symlinks=False)
        # Modes and times of folders come last, since filling a folder needs the one and changes the other.
        self._finish(folder, self._top)
        now_ns = time.time_ns()
        for entry, status in self._written:
            self.known.note(entry.path, status, entry.contents, now_ns)

    def _fill(self, folder: int, path: bytes) -> None:
        allow(folder, stat.S_IRWXU)
        wanted, staying = self._by_parent[path], set()
        for name in names_in(folder):
            if name in wanted and self._can_stay(folder, name, wanted[name]):
                staying.add(name)
            else:
                remove(folder, name)
        for name, entry in wanted.items():
            if name not in staying:
                self._create(folder, name, entry)
            if entry.kind == FOLDER:
                with opened_folder(folder, name) as inner:
                    self._fill(inner, entry.path)

    def _can_stay(self, parent: int, name: bytes, entry: Entry) -> bool:
        status = os.lstat(name, dir_fd=parent)
        if entry.kind == FOLDER:
            return stat.S_ISDIR(status.st_mode)
        if entry.kind != FILE or status.st_nlink > 1 or entry.path in self._linked_paths:
            return False
        if (status.st_mode, status.st_mtime_ns) != (stat.S_IFREG | entry.mode, entry.mtime_ns):
            return False
        if self._earlier.contents(entry.path, status) != entry.contents:
            return False
        if self._files is not None:
            with self._files.opened(parent, name, status) as file:
                if has_writer(file) or is_locked(file):
                    return False
        self.known.carry_over(entry.path, self._earlier)
        return True

    def _create(self, parent: int, name: bytes, entry: Entry) -> None:
        times = entry.mtime_ns, entry.mtime_ns
        if entry.kind == FOLDER:
            os.mkdir(name, stat.S_IRWXU, dir_fd=parent)
        elif entry.kind == FILE:
            with open(os.open(name, _NEW_FILE_FLAGS, 0o600, dir_fd=parent), "wb") as file:
                file.writelines(content.data for content in entry.contents)
                file.flush()
                os.fchmod(file.fileno(), entry.mode)
                os.utime(file.fileno(), ns=times)
                self._written.append((entry, os.fstat(file.fileno())))
        elif entry.kind == SYMLINK:
            root = "" if entry.target_folder is None else self._roots[entry.target_folder]
            os.symlink(os.fsencode(root) + entry.target, name, dir_fd=parent)
            os.utime(name, ns=times, dir_fd=parent, follow_symlinks=False)
        elif entry.kind == FIFO:
            os.mkfifo(name, 0o600, dir_fd=parent)
            set_mode(parent, name, entry.mode)
            os.utime(name, ns=times, dir_fd=parent, follow_symlinks=False)

    def _finish(self, folder: int, entry: Entry) -> None:
        for name, inner_entry in self._by_parent[entry.path].items():
            if inner_entry.kind == FOLDER:
                with opened_folder(folder, name) as inner:
                    self._finish(inner, inner_entry)
        status = os.fstat(folder)
        try:
            if status.st_mtime_ns != entry.mtime_ns:
                os.utime(folder, ns=(entry.mtime_ns, entry.mtime_ns))
            if stat.S_IMODE(status.st_mode) != entry.mode:
                os.fchmod(folder, entry.mode)
        except PermissionError:
            # The top of a mounted volume is often writable, and yet another user's.
            if entry.path:
                raise


@contextmanager
def _parent_of(top: int, path: bytes) -> Iterator[tuple[int, bytes]]:
    """Gives the folder that holds `path`, and its name there."""
    *parents, name = path.split(b"/")
    with ExitStack() as stack:
        folder = top
        for parent in parents:
            folder = stack.enter_context(opened_folder(folder, parent))
        yield folder, name
