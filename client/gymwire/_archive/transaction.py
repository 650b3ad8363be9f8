"""Reads and writes rows, each with a checksum. SQLite has none of its own."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import xxhash

from gymwire._archive.layout import TABLES, Totals
from gymwire.errors import ArchiveError

if TYPE_CHECKING:
    import sqlite3

Row = TypeVar("Row", bound=tuple[Any, ...])

# Python 3.10 gives only the text of an SQLite error, and not its code.
_EXPLANATIONS = {
    "disk is full": "cannot be written: the disk is full. Nothing changed",
    "disk I/O error": "cannot be read or written: the disk is full, over a quota or failing. Nothing changed",
    "readonly": "cannot be written: it is write-protected, or has been moved",
    "unable to open": "cannot be opened: it is gone, or its folder is full or write-protected",
    "too big": "cannot hold a state, key or note of over 1 GB",
    "longer than": "cannot hold a state, key or note of over 1 GB",
}


def sqlite_errors() -> tuple[type[Exception], ...]:
    import sqlite3

    # It raises the last three for a damaged schema, an impossible length, and a huge blob.
    return sqlite3.Error, UnicodeDecodeError, MemoryError, OverflowError


def explained(path: Path, error: BaseException) -> ArchiveError:
    if isinstance(error, MemoryError):
        return ArchiveError(f"{path} is damaged, or there is too little memory to read it")
    for text, explanation in _EXPLANATIONS.items():
        if text in str(error):
            return ArchiveError(f"{path} {explanation} (SQLite: {error})")
    return ArchiveError(f"{path} is damaged (SQLite: {error})")


class Transaction:
    """An open transaction. `Database` begins and ends it."""

    def __init__(self, connection: sqlite3.Connection, path: Path) -> None:
        self._connection, self._path = connection, path
        self._totals: Totals | None = None
        self._has_new_totals = False

    def run(self, statement: str, *values: object) -> list[Any]:
        """Gives the rows as SQLite has them, unchecked."""
        try:
            return self._connection.execute(statement, values).fetchall()
        except sqlite_errors() as error:
            raise explained(self._path, error) from None

    def damaged(self, how: str) -> ArchiveError:
        return ArchiveError(f"{self._path} is damaged: {how}")

    def select(self, kind: type[Row], condition: str, *values: object) -> list[Row]:
        rows = self.run(f"SELECT * FROM {TABLES[kind]} WHERE {condition}", *values)
        if any(_checksum(row[:-1]) != row[-1] for row in rows):
            raise self.damaged(f"a checksum among its {TABLES[kind]} does not match")
        return [kind(*row[:-1]) for row in rows]

    def find(self, kind: type[Row], column: str, value: object) -> Row | None:
        """The row that has this value in a unique column, if there is one."""
        rows = self.select(kind, f"{column} = ?", value)
        if rows and getattr(rows[0], column) != value:
            raise self.damaged(f"an index of its {TABLES[kind]} leads to the wrong row")
        return rows[0] if rows else None

    def need(self, kind: type[Row], column: str, value: object) -> Row:
        """The same, for a row that another refers to."""
        row = self.find(kind, column, value)
        if row is None:
            raise self.damaged(f"one of its {TABLES[kind]} is missing")
        return row

    def has(self, kind: type[Row], column: str, value: object) -> bool:
        return bool(self.run(f"SELECT 1 FROM {TABLES[kind]} WHERE {column} = ? LIMIT 1", value))

    def insert(self, row: Row) -> Row:
        places = ", ".join("?" * (len(row) + 1))
        self.run(f"INSERT INTO {TABLES[type(row)]} VALUES ({places})", *row, _checksum(row))
        return row

    def update(self, row: Any, **changes: object) -> None:
        """Changes columns of a row that has been read, other than its first."""
        assignments = "".join(f"{column} = ?, " for column in changes)
        statement = f"UPDATE {TABLES[type(row)]} SET {assignments}checksum = ? WHERE {row._fields[0]} = ?"
        self.run(statement, *changes.values(), _checksum(row._replace(**changes)), row[0])

    def delete(self, kind: type[Row], column: str, value: object) -> None:
        self.run(f"DELETE FROM {TABLES[kind]} WHERE {column} = ?", value)

    def delete_everything(self, but: Iterable[type]) -> None:
        for kind in TABLES.keys() - but:
            self.run(f"DELETE FROM {TABLES[kind]}")

    @property
    def totals(self) -> Totals:
        if self._totals is None:
            self._totals = self.need(Totals, "id", 0)
        return self._totals

    def set_totals(self, **changes: int) -> None:
        self._totals, self._has_new_totals = self.totals._replace(**changes), True

    def new_id(self) -> int:
        self.set_totals(last_id=self.totals.last_id + 1)
        return self.totals.last_id

    def save_totals(self) -> None:
        if self._has_new_totals:
            totals = self.totals
            self.update(totals, keys=totals.keys, deletions=totals.deletions, last_id=totals.last_id)


def _checksum(values: Sequence[object]) -> bytes:
    hasher = xxhash.xxh3_64()
    for value in values:
        if isinstance(value, bytes):
            hasher.update(b"b%d," % len(value))
            hasher.update(value)
        elif isinstance(value, int):
            hasher.update(b"i%d," % value)
        else:
            # Only damage puts another type into a row.
            hasher.update(b"?")
    return hasher.digest()
