"""Stops a constructor, a reset or a close that is about to change another instance's folder."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path

from gymwire_server.directories.claims import is_claimed, notes_folder
from gymwire_server.snapshot_methods.base import StateError


class Guard:
    """A `Footprint.guard`."""

    def __init__(self) -> None:
        # Found in advance: the guard also runs while `tempfile` holds its lock to choose a folder.
        self._notes = notes_folder()

    def __call__(self, paths: Iterable[str]) -> None:
        """Raises StateError, and not an OSError, which `rmtree(..., ignore_errors=True)` would swallow."""
        if not os.path.isdir(self._notes):
            return
        for path in paths:
            real_path = Path(os.path.realpath(path))
            for folder in (real_path, *real_path.parents):
                if is_claimed(str(folder), self._notes):
                    raise StateError(
                        f"it was about to change {path!a}, which belongs to another instance's folder. "
                        "Give each instance a folder of its own, as `tempfile.mkdtemp()` does"
                    )
