"""Lists a thread's child processes, for a constructor whose children turn out to matter only afterwards."""

from __future__ import annotations

from pathlib import Path


def children_of_this_thread() -> set[int]:
    """Only Linux can tell."""
    try:
        return set(map(int, Path("/proc/thread-self/children").read_text().split()))
    except OSError:
        return set()
