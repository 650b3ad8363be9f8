"""Remembers what files held, so that those which have not changed are neither read nor written again."""

from __future__ import annotations

import os

from gymwire.wire.contents import Content

Contents = tuple[Content, ...]
# File times come from a clock that ticks at least every 10 ms. Some file systems keep only every other second.
_TICK_NS, _COARSE_TICK_NS = 20_000_000, 2_020_000_000


class KnownFiles:
    """By their paths in one folder."""

    def __init__(self) -> None:
        self._known: dict[bytes, tuple[tuple[int, ...], Contents]] = {}

    def contents(self, path: bytes, status: os.stat_result) -> Contents | None:
        """None if the file may have changed."""
        known = self._known.get(path)
        return known[1] if known is not None and known[0] == _stamp(status) else None

    def note(self, path: bytes, status: os.stat_result, contents: Contents, now_ns: int) -> None:
        """Notes that the file held `contents` at `now_ns`, with nobody having it open for writing.

        A file that changed within the last tick is left out, since another change could get the same time.
        """
        tick = _TICK_NS if status.st_ctime_ns % 1_000_000_000 else _COARSE_TICK_NS
        if status.st_ctime_ns + tick < now_ns:
            self._known[path] = _stamp(status), contents

    def carry_over(self, path: bytes, earlier: KnownFiles) -> None:
        self._known[path] = earlier._known[path]


def _stamp(status: os.stat_result) -> tuple[int, ...]:
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
