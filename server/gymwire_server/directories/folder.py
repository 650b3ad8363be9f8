"""One folder that is part of one instance's state."""

from __future__ import annotations

import errno
import logging
import os
import tempfile
from collections.abc import Sequence
from contextlib import suppress

from gymwire_server.directories.claims import Claim
from gymwire_server.directories.known_files import KnownFiles
from gymwire_server.directories.manifest import Allowance, Entry
from gymwire_server.directories.open_files import OpenFiles
from gymwire_server.directories.opening import FOLDER_FLAGS, open_to_read, remove
from gymwire_server.directories.scanning import Scan
from gymwire_server.directories.writing import Rewrite
from gymwire_server.snapshot_methods.base import StateError

log = logging.getLogger("gymwire")


class Folder:
    """It need not exist: an environment may name a folder before it makes it, or remove it.

    Attributes:
        is_temporary: It was made by `tempfile` for this instance, and ends with it.
        made: Its `TemporaryDirectory`, if gymwire made it and not the environment.
    """

    def __init__(self, path: str, is_temporary: bool) -> None:
        self.path, self.is_temporary = path, is_temporary
        # The last part is not resolved, so that a link in the folder's place is never followed.
        self.real_path = os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))
        self.made: tempfile.TemporaryDirectory[str] | None = None
        self._claim: Claim | None = None
        self._known, self._files = KnownFiles(), OpenFiles()

    @classmethod
    def make_temporary(cls) -> Folder:
        made = tempfile.TemporaryDirectory(prefix="gymwire-", ignore_cleanup_errors=True)
        folder = cls(made.name, is_temporary=True)
        folder.made = made
        folder.claim()
        return folder

    @property
    def spellings(self) -> tuple[str, str]:
        return self.path, self.real_path

    @property
    def exists(self) -> bool:
        """As of the last `claim`."""
        return self._claim is not None

    def claim(self) -> None:
        """Claims the folder that is now at the path, if there is one. Raises `AlreadyClaimed`."""
        if self._claim is not None and self._claim.is_current():
            return
        self._release_claim()
        try:
            self._claim = Claim(self.real_path, self.is_temporary)
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
                raise

    def check_is_no_link(self) -> None:
        if self._claim is None and os.path.lexists(self.real_path):
            raise StateError(f"{self.path!a} is a file or a link, and gymwire_directories needs a folder")

    def scan(self, roots: Sequence[Sequence[str]], allowance: Allowance) -> list[Entry]:
        self.check_is_no_link()
        return [] if self._claim is None else self._scan(self._claim.descriptor, roots, allowance)

    def scan_unclaimed(self, allowance: Allowance) -> list[Entry]:
        descriptor = open_to_read(None, os.fsencode(self.real_path), FOLDER_FLAGS)
        try:
            return self._scan(descriptor, [self.spellings], allowance)
        finally:
            os.close(descriptor)

    def _scan(self, descriptor: int, roots: Sequence[Sequence[str]], allowance: Allowance) -> list[Entry]:
        scan = Scan(self._known, self._files, roots, allowance)
        entries = scan.run(descriptor)
        self._known = scan.known
        return entries

    def check_room(self, entries: Sequence[Entry]) -> None:
        """Raises StateError if the entries would not fit on the disk, even in place of all that is there."""
        assert self._claim is not None
        disk = os.fstatvfs(self._claim.descriptor)
        missing = sum(entry.size for entry in entries) - disk.f_bavail * disk.f_frsize
        if missing > 0 and disk.f_blocks and missing > self._bytes_held():
            raise StateError(f"the disk of {self.path!a} has no room for its files")

    def _bytes_held(self) -> int:
        paths = (os.path.join(parent, name) for parent, _, names in os.walk(self.real_path) for name in names)
        return sum(os.lstat(path).st_size for path in paths)

    def write(self, entries: Sequence[Entry], roots: Sequence[str], may_have_open_files: bool) -> None:
        """With no entries, the folder itself is removed."""
        assert self._claim is not None
        if not entries:
            remove(None, os.fsencode(self.real_path))
            self._release_claim()
            return
        rewrite = Rewrite(entries, self._known, self._files if may_have_open_files else None, roots)
        rewrite.run(self._claim.descriptor)
        self._known = rewrite.known

    def release(self, removes: bool) -> None:
        """Ends the claim. A folder that gymwire made is always removed, and one that is not temporary never."""
        if self.made is not None or (removes and self.is_temporary):
            try:
                remove(None, os.fsencode(self.real_path))
            except (OSError, RecursionError) as error:
                log.warning("cannot remove %s: %r", self.path, error)
        if self.made is not None:
            with suppress(OSError, RecursionError):
                self.made.cleanup()
        self.made, self.is_temporary = None, False
        self._release_claim()
        self._known = KnownFiles()
        self._files.close()

    def _release_claim(self) -> None:
        claim, self._claim = self._claim, None
        if claim is not None:
            claim.release()

    def __del__(self) -> None:
        # A restore that was staged may never be committed.
        self.release(removes=False)
