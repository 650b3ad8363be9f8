"""The table of keys."""

from __future__ import annotations

from collections.abc import Iterator

from gymwire._archive import states
from gymwire._archive.database import Database
from gymwire._archive.keys import EncodedKey
from gymwire._archive.layout import Entry
from gymwire._archive.transaction import Transaction

_ENTRIES_IN_A_PAGE = 1024


def key_of(entry: Entry) -> object:
    return EncodedKey(entry.key, entry.spelling).decode()


def find(transaction: Transaction, key: EncodedKey) -> Entry | None:
    """Gives the key's entry, or None if there is none.

    Damage can hide a row from a search, and then no checksum is there to fail. So a key counts as missing
    only if a second copy of the keys lacks it too.
    """
    entry = transaction.find(Entry, "key", key.identity)
    second_search = "SELECT 1 FROM entries INDEXED BY entries_by_key WHERE key = ?"
    if entry is None and transaction.run(second_search, key.identity):
        raise transaction.damaged("some of its keys are missing")
    return entry


def need(transaction: Transaction, key: EncodedKey) -> Entry:
    """Gives the key's entry, or raises `KeyError`."""
    entry = find(transaction, key)
    if entry is None:
        raise KeyError(key.decode())
    return entry


def add(transaction: Transaction, key: EncodedKey, state: int, note: bytes) -> None:
    count = transaction.totals.keys
    transaction.insert(Entry(key.identity, key.spelling, position=count, state=state, note=note))
    transaction.set_totals(keys=count + 1)


def remove(transaction: Transaction, entry: Entry) -> None:
    """The last entry takes its position."""
    totals = transaction.totals
    transaction.delete(Entry, "key", entry.key)
    if entry.position != totals.keys - 1:
        transaction.update(transaction.need(Entry, "position", totals.keys - 1), position=entry.position)
    transaction.set_totals(keys=totals.keys - 1, deletions=totals.deletions + 1)
    states.release(transaction, entry.state)


def scan(database: Database) -> Iterator[Entry]:
    """Gives every entry that exists throughout, once. It holds no lock while the caller works."""
    with database.reading() as transaction:
        at_start = transaction.totals
    last_key, count = b"", 0
    while True:
        with database.reading() as transaction:
            page = transaction.select(Entry, "key > ? ORDER BY key LIMIT ?", last_key, _ENTRIES_IN_A_PAGE)
            deletions = transaction.totals.deletions - at_start.deletions
        count += len(page)
        is_last = len(page) < _ENTRIES_IN_A_PAGE
        if is_last and count + deletions < at_start.keys:
            raise transaction.damaged("some of its keys are missing")
        for entry in page:
            if entry.key <= last_key:
                raise transaction.damaged("its keys are out of order")
            last_key = entry.key
            yield entry
        if is_last:
            return
