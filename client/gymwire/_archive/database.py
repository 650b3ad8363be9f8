"""The connection to an archive's file, which threads and processes take turns at.

The file has a rollback journal, and no write-ahead log. So all that is committed is in the one file, it can
be read from a folder that cannot be written to, and no lock is held between transactions.
"""

from __future__ import annotations

import os
import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from gymwire._archive import layout
from gymwire._archive.transaction import Transaction, explained, sqlite_errors
from gymwire.errors import ArchiveError

if TYPE_CHECKING:
    import sqlite3

# SQLite's own wait ignores Ctrl-C, and its ever longer pauses let newcomers overtake. So it is kept short.
_SQLITE_WAIT_SECONDS = 0.005
_SETTINGS = (
    f"page_size = {layout.PAGE_BYTES}",
    "synchronous = FULL",
    "cell_size_check = ON",
    # An old version of a row has a valid checksum, so damage must not be able to bring it back.
    "secure_delete = ON",
    "cache_size = -8192",
)

# Closing any descriptor of a file drops all of the process's locks on it. So a header is never read while
# another thread has a transaction on that file: all `Database`s of one path share a lock.
_locks: weakref.WeakValueDictionary[Path, threading.RLock] = weakref.WeakValueDictionary()
_databases: weakref.WeakSet[Database] = weakref.WeakSet()
_registry_lock = threading.RLock()
_held_for_fork: list[Database] = []
_never_to_close: list[sqlite3.Connection] = []


class Database:
    """Opens the file, and makes it an archive if it is missing or empty."""

    def __init__(self, path: Path, read_only: bool, timeout: float) -> None:
        self.path, self.read_only, self.timeout = path, read_only, timeout
        self._connection: sqlite3.Connection | None = None
        self._is_closed = False
        with _registry_lock:
            self._lock = _locks.setdefault(path, threading.RLock())
            _databases.add(self)
        try:
            with self._lock:
                if not read_only and not path.exists():
                    path.touch(mode=0o666)
                layout.check_header(path)
            self._check_or_create()
        except BaseException:
            self.close()
            raise

    def _check_or_create(self) -> None:
        with self.reading() as transaction:
            if self._has_tables(transaction):
                return
        if self.read_only:
            raise ArchiveError(f"{self.path} is not a gymwire archive: it is empty")
        with self.writing() as transaction:
            if not self._has_tables(transaction):
                transaction.run(f"PRAGMA application_id = {layout.APPLICATION_ID}")
                transaction.run(f"PRAGMA user_version = {layout.FORMAT_VERSION}")
                for statement in layout.SCHEMA:
                    transaction.run(statement)
                transaction.insert(layout.Totals())

    def _has_tables(self, transaction: Transaction) -> bool:
        """False for an empty database. Raises `ArchiveError` for any other that is no archive."""
        schema = {row[0] for row in transaction.run("SELECT sql FROM sqlite_master WHERE sql IS NOT NULL")}
        ((application_id,),) = transaction.run("PRAGMA application_id")
        ((version,),) = transaction.run("PRAGMA user_version")
        if not schema and not application_id:
            return False
        layout.check_format(self.path, application_id, version)
        if schema != set(layout.SCHEMA):
            raise transaction.damaged(f"its tables are not those of format {version}")
        transaction.need(layout.Totals, "id", 0)
        return True

    def reading(self) -> AbstractContextManager[Transaction]:
        """A transaction that sees one state of the archive. No writer can commit until it ends."""
        # A plain BEGIN takes no lock, so the first read is what may have to wait.
        return self._transaction("BEGIN", "PRAGMA schema_version")

    def writing(self) -> AbstractContextManager[Transaction]:
        """A transaction that has the write lock. It commits unless the block raises."""
        self.check_writable()
        return self._transaction("BEGIN IMMEDIATE")

    def check_writable(self) -> None:
        if self.read_only:
            raise ArchiveError(f"{self.path} was opened with read_only=True")

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            self._disconnect()

    def __del__(self) -> None:
        # Python 3.13 warns of a connection that is dropped while open.
        if getattr(self, "_connection", None) is not None:
            self._disconnect()

    @contextmanager
    def _transaction(self, *opening: str) -> Iterator[Transaction]:
        with self._lock:
            connection = self._connected()
            if connection.in_transaction:
                raise ArchiveError("a function that an archive calls must not use that archive")
            try:
                for statement in opening:
                    self._run_when_free(connection, statement)
                transaction = Transaction(connection, self.path)
                yield transaction
                transaction.save_totals()
                self._run_when_free(connection, "COMMIT")
            except BaseException:
                # If this fails too, the journal stays, and whoever reads next rolls back.
                with suppress(*sqlite_errors()):
                    connection.rollback()
                raise

    def _run_when_free(self, connection: sqlite3.Connection, statement: str) -> None:
        deadline = time.monotonic() + self.timeout
        while True:
            try:
                connection.execute(statement).fetchall()
                return
            except sqlite_errors() as error:
                if "database is locked" not in str(error):
                    raise explained(self.path, error) from None
            if time.monotonic() >= deadline:
                raise ArchiveError(
                    f"{self.path} stayed locked by another process for the timeout of {self.timeout:g} s. "
                    "Nothing changed"
                )

    def _connected(self) -> sqlite3.Connection:
        if self._is_closed:
            raise ArchiveError(f"the archive {self.path} is closed")
        if self._connection is None:
            # Some builds of Python lack this module, and the rest of gymwire does not need it.
            import sqlite3

            try:
                # Even a reader asks to write, in order to roll back what a killed writer has left. SQLite
                # settles for reading if the file is write-protected.
                connection = sqlite3.connect(
                    f"{self.path.as_uri()}?mode=rw",
                    uri=True,
                    timeout=_SQLITE_WAIT_SECONDS,
                    isolation_level=None,
                    check_same_thread=False,
                )
            except sqlite_errors() as error:
                raise explained(self.path, error) from None
            try:
                for setting in _SETTINGS:
                    self._run_when_free(connection, f"PRAGMA {setting}")
            except BaseException:
                connection.close()
                raise
            self._connection = connection
        return self._connection

    def _disconnect(self) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            connection.close()


def is_sqlite_file(path: Path) -> bool:
    """Whether the file starts as any SQLite database does. Other threads may be writing to it."""
    with _registry_lock:
        lock = _locks.setdefault(path.resolve(), threading.RLock())
    with lock:
        return layout.is_sqlite_file(path)


def _before_fork() -> None:
    """An SQLite connection must not cross a fork. Each side connects anew when it next needs to."""
    _registry_lock.acquire()
    for database in list(_databases):
        database._lock.acquire()
        _held_for_fork.append(database)
        if database._connection is not None and not database._connection.in_transaction:
            database._disconnect()


def _after_fork() -> None:
    while _held_for_fork:
        _held_for_fork.pop()._lock.release()
    _registry_lock.release()


def _after_fork_in_child() -> None:
    for database in _held_for_fork:
        if database._connection is not None:
            # The user's function has forked inside a transaction. Closing would roll the parent's back.
            _never_to_close.append(database._connection)
            database._connection, database._is_closed = None, True
    _after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork_in_child)
