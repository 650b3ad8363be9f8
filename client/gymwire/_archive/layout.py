"""The tables of format 1, and the header by which an archive is recognised."""

from __future__ import annotations

import stat
from pathlib import Path
from typing import NamedTuple

from gymwire.errors import ArchiveError
from gymwire.wire.snapshots import MAGIC as SNAPSHOT_MAGIC

APPLICATION_ID = int.from_bytes(b"GYMW", "big")
FORMAT_VERSION = 1
# What is left of a page after its last row is wasted, and a compressed state takes only a few KB.
PAGE_BYTES = 2048
_SQLITE_MAGIC = b"SQLite format 3\0"
# Where SQLite's header holds the application id.
APPLICATION_ID_BYTES = slice(68, 72)

# Opening a file compares these with its own, character for character. So any edit makes a new format.
SCHEMA = (
    "CREATE TABLE totals (id INTEGER PRIMARY KEY, keys INTEGER, deletions INTEGER, last_id INTEGER, "
    "checksum BLOB)",
    "CREATE TABLE entries (key BLOB PRIMARY KEY, spelling BLOB, position INTEGER UNIQUE, state INTEGER, "
    "note BLOB, checksum BLOB) WITHOUT ROWID",
    "CREATE INDEX entries_by_key ON entries (key)",
    "CREATE INDEX entries_by_state ON entries (state)",
    "CREATE TABLE states (id INTEGER PRIMARY KEY, name BLOB UNIQUE, source INTEGER, dictionary INTEGER, "
    "has_contents INTEGER, frame BLOB, checksum BLOB)",
    "CREATE INDEX states_by_source ON states (source)",
    "CREATE INDEX states_by_dictionary ON states (dictionary)",
    "CREATE TABLE sources (id INTEGER PRIMARY KEY, facts BLOB UNIQUE, checksum BLOB)",
    "CREATE TABLE dictionaries (id INTEGER PRIMARY KEY, name BLOB UNIQUE, source INTEGER, sketch BLOB, "
    "frame BLOB, checksum BLOB)",
    "CREATE INDEX dictionaries_by_source ON dictionaries (source)",
    "CREATE TABLE contents (id INTEGER PRIMARY KEY, frame BLOB, checksum BLOB)",
    "CREATE TABLE content_uses (name BLOB PRIMARY KEY, content INTEGER, uses INTEGER, checksum BLOB) "
    "WITHOUT ROWID",
)


class Totals(NamedTuple):
    """The one row of its table. Ids are counted here for all tables, so that none is ever used twice."""

    id: int = 0
    keys: int = 0
    deletions: int = 0
    last_id: int = 0


class Entry(NamedTuple):
    """A key. Positions run from 0 with no gaps, so that a random number names a random key."""

    key: bytes
    spelling: bytes
    position: int
    state: int
    note: bytes


class State(NamedTuple):
    """A block in a zstd frame. `dictionary` is 0 if the frame needs none."""

    id: int
    name: bytes
    source: int
    dictionary: int
    has_contents: int
    frame: bytes


class Source(NamedTuple):
    """The environment, method, versions and key id of some states, as JSON."""

    id: int
    facts: bytes


class Dictionary(NamedTuple):
    """A block against which others are compressed."""

    id: int
    name: bytes
    source: int
    sketch: bytes
    frame: bytes


class Content(NamedTuple):
    """A file from a state's folder, or a piece of one."""

    id: int
    frame: bytes


class ContentUse(NamedTuple):
    """How many states need a content. It has a row of its own, since SQLite rewrites a row as a whole."""

    name: bytes
    content: int
    uses: int


TABLES: dict[type, str] = {
    Totals: "totals",
    Entry: "entries",
    State: "states",
    Source: "sources",
    Dictionary: "dictionaries",
    Content: "contents",
    ContentUse: "content_uses",
}


def is_sqlite_file(path: Path) -> bool:
    return path.is_file() and _header(path).startswith(_SQLITE_MAGIC)


def check_header(path: Path) -> None:
    """Raises `ArchiveError` unless the file is empty, or an archive of a known format.

    This comes before SQLite sees the file, because SQLite may write to a database that it only opens.
    """
    mode = path.stat().st_mode
    if not stat.S_ISREG(mode):
        kind = "a directory" if stat.S_ISDIR(mode) else "not a regular file"
        raise ArchiveError(f"{path} is not a gymwire archive: it is {kind}")
    header = _header(path)
    if not header:
        return
    if header.startswith(SNAPSHOT_MAGIC):
        raise ArchiveError(f"{path} is not a gymwire archive: it is a snapshot file, for `Snapshot.load`")
    if not header.startswith(_SQLITE_MAGIC):
        raise ArchiveError(f"{path} is not a gymwire archive, or its start is damaged")
    if len(header) < 100:
        raise ArchiveError(f"{path} is damaged: it is truncated")
    check_format(path, int.from_bytes(header[68:72], "big"), int.from_bytes(header[60:64], "big"))


def check_format(path: Path, application_id: int, version: int) -> None:
    if application_id != APPLICATION_ID:
        raise ArchiveError(f"{path} is not a gymwire archive: it is another program's SQLite database")
    if version > FORMAT_VERSION:
        raise ArchiveError(
            f"{path} has the newer archive format {version}, and this gymwire reads up to "
            f"{FORMAT_VERSION}: upgrade gymwire"
        )
    if version < 1:
        raise ArchiveError(f"{path} is damaged: it has no format version")


def _header(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(100)


def starts_like_archive(start: bytes) -> bool:
    """Tells an archive from other files by its first bytes, which must include the application id."""
    return start.startswith(_SQLITE_MAGIC) and start[APPLICATION_ID_BYTES] == APPLICATION_ID.to_bytes(
        4, "big"
    )
