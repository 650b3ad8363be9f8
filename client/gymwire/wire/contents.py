"""The contents of files in a state, each held once in a process however many snapshots have it."""

from __future__ import annotations

import hashlib
import weakref
from typing import Any

NAME_BYTES = 32


class Content:
    """A file, or a piece of a large one. Get one from `content_of_data`, so that equal ones are one object."""

    __slots__ = ("__weakref__", "data", "name")

    def __init__(self, name: bytes, data: bytes) -> None:
        self.name, self.data = name, data

    def __reduce__(self) -> tuple[Any, ...]:
        # Pickles pass only between a server's own processes, so the name need not be checked again.
        return trusted_content, (self.name, self.data)


_held: weakref.WeakValueDictionary[bytes, Content] = weakref.WeakValueDictionary()


def trusted_content(name: bytes, data: bytes) -> Content:
    """For data that this process, or another of the same server, has already found to have this name."""
    return _held.get(name) or _held.setdefault(name, Content(name, data))


def content_of_data(data: bytes) -> Content:
    return trusted_content(hashlib.sha256(data).digest(), data)


def held_content(name: bytes) -> Content | None:
    """The content of that name, if this process has it.

    A server must not look up a name that came from a client, for the content may be another tenant's.
    """
    return _held.get(name)


def split_names(joined: bytes) -> list[bytes]:
    """Reads a `Block.content_names`."""
    return [joined[start : start + NAME_BYTES] for start in range(0, len(joined), NAME_BYTES)]
