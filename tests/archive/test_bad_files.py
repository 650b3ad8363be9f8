"""Files that are foreign, too new or damaged give an error, and are left as they are."""

import itertools
import os
import shutil
import sqlite3
from contextlib import closing, suppress

import numpy as np
import pytest

import gymwire
from gymwire._archive.layout import PAGE_BYTES
from tests.archive.support import sql
from tests.archive.test_fixture import FILE


def files_in(folder):
    return {file.name: file.is_file() and file.read_bytes() for file in folder.iterdir()}


def check_refused(path, words):
    before = files_in(path.parent)
    for read_only in (False, True):
        with pytest.raises(gymwire.ArchiveError, match=words) as refusal:
            gymwire.Archive(path, read_only=read_only)
        assert str(path) in str(refusal.value)
    assert files_in(path.parent) == before


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda path: path.write_text("notes\n"), "not a gymwire archive"),
        (lambda path: path.mkdir(), "it is a directory"),
        (os.mkfifo, "not a regular file"),
        (lambda path: sql(path, "CREATE TABLE entries (key)"), "another program's SQLite database"),
        (lambda path: path.write_bytes(FILE.read_bytes()[:50]), "damaged"),
        (lambda path: path.write_bytes(FILE.read_bytes()[:-4096]), "damaged"),
        (lambda path: sql(shutil.copy(FILE, path), "PRAGMA user_version = 2"), "newer .* 2.*upgrade gymwire"),
        (lambda path: sql(shutil.copy(FILE, path), "DROP TABLE contents"), "damaged"),
    ],
)
def test_a_file_that_is_no_archive(path, make, words):
    make(path)
    check_refused(path, words)


def test_a_snapshot_file(path, states):
    states.save(path)
    check_refused(path, "it is a snapshot file")


def test_another_programs_unfinished_log_is_not_touched(path, tmp_path_factory):
    original = tmp_path_factory.mktemp("other") / path.name
    with closing(sqlite3.connect(original, isolation_level=None)) as other:
        other.executescript("PRAGMA journal_mode = WAL; CREATE TABLE orders (amount)")
        shutil.copytree(original.parent, path.parent, dirs_exist_ok=True)
    check_refused(path, "another program's")


def test_an_empty_file_becomes_an_archive(path):
    path.touch()
    with pytest.raises(gymwire.ArchiveError, match="it is empty"):
        gymwire.Archive(path, read_only=True)
    with gymwire.Archive(path) as archive:
        assert len(archive) == 0


def test_one_damaged_state_leaves_the_others_readable(archive, states):
    archive.put(range(3), states[:3])
    sql(archive.path, "UPDATE states SET frame = zeroblob(9) WHERE id = (SELECT max(id) FROM states)")
    for use in (archive.verify, lambda: archive[2], lambda: archive.put([3], states[2])):
        with pytest.raises(gymwire.ArchiveError, match="damaged: a checksum"):
            use()
    assert archive.read([0, 1]) == states[:2] and len(archive) == 3


def readings(keys):
    """Functions that together read all that an archive has."""
    return [
        len,
        lambda archive: repr(list(archive.notes.items())),
        lambda archive: repr(archive.sample(len(keys), 0, distinct=True)),
        lambda archive: archive.read(keys)._blocks(),
        lambda archive: archive.read(keys)._contents(),
        *(lambda archive, key=key: key in archive for key in keys),
    ]


@pytest.mark.parametrize(
    "flips", [200, pytest.param(8000, marks=[pytest.mark.slow, pytest.mark.timeout(300)])]
)
def test_a_flipped_bit_gives_an_error_or_the_right_answer(path, flips):
    whole = FILE.read_bytes()
    with gymwire.Archive(FILE, read_only=True) as archive:
        reads = readings(list(archive))
        expected = [read(archive) for read in reads]
    # Most of a small archive is empty space. These are the bytes in use, and their neighbours.
    in_use = np.flatnonzero(np.convolve(np.frombuffer(whole, np.uint8), [1, 1, 1], "same"))
    rng, noticed = np.random.default_rng(flips), 0
    for offset in rng.choice(in_use, flips):
        damaged = bytearray(whole)
        damaged[offset] ^= 1 << int(rng.integers(8))
        path.write_bytes(damaged)
        answered = 0
        with suppress(gymwire.ArchiveError), gymwire.Archive(path) as archive:
            for read, answer in zip(reads, expected, strict=True):
                with suppress(gymwire.ArchiveError):
                    assert read(archive) == answer, offset
                    answered += 1
            if answered < len(reads):
                with pytest.raises(gymwire.ArchiveError):
                    archive.verify()
        noticed += answered < len(reads)
        assert path.read_bytes() == damaged
    assert noticed > flips / 2


@pytest.mark.slow
@pytest.mark.timeout(300)
def test_no_flip_in_the_header_of_a_page_hides_a_key_or_revives_a_note(path, states):
    keys = [f"{number:060}" for number in range(90)]
    with gymwire.Archive(path) as archive:
        archive.put(keys, [states[0]] * len(keys), ["old"] * len(keys))
        archive.delete(keys[20:50])
        archive.notes.change(list(archive), lambda note: "a newer note")
        notes = dict(archive.notes)
    whole = path.read_bytes()
    for page, byte, bit in itertools.product(range(PAGE_BYTES, len(whole), PAGE_BYTES), range(12), range(8)):
        damaged = bytearray(whole)
        damaged[page + byte] ^= 1 << bit
        path.write_bytes(damaged)
        with suppress(gymwire.ArchiveError), gymwire.Archive(path) as archive:
            with suppress(gymwire.ArchiveError):
                assert dict(archive.notes.items()) == notes
            for key in keys:
                with suppress(gymwire.ArchiveError):
                    assert archive.notes.get(key) == notes.get(key)
