"""Threads and processes that share an archive, and writers that are killed or run out of room."""

import sqlite3
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest

import gymwire
from tests.archive import actor
from tests.archive.support import walked
from tests.support.servers import ROOT, eventually


@pytest.fixture
def start(path, states, tmp_path):
    states.save(file := tmp_path / "states.snapshot")
    processes = []

    def start(job, number):
        command = [sys.executable, "-m", "tests.archive.actor", job, path, file, str(number)]
        processes.append(subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True))
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.wait()
        process.stdout.close()


def check_competition(path, states, actors):
    """The outcome must be that of the actors taking turns."""
    with gymwire.Archive(path) as shared, gymwire.Archive(path.with_name("in turn")) as in_turn:
        for seed in range(actors):
            actor.compete(in_turn, states, seed)
        assert dict(shared.notes) == dict(in_turn.notes) and dict(shared) == dict(in_turn)
        assert shared.describe()["states"] == in_turn.describe()["states"]
        shared.verify()


def last_written(archive, states):
    """Checks that the archive is as `write_forever` leaves it after a whole transaction."""
    archive.verify()
    moving, notes = archive.read_with_notes([("moving", index) for index in range(8)])
    (last,) = set(notes)
    assert moving == states[(last + np.arange(1, 9)) % len(states)]
    assert sorted(key for key in archive if isinstance(key, int)) == list(range(last + 1))
    assert archive.read(range(last + 1)) == states[np.arange(last + 1) % len(states)]
    return last


def test_threads(archive, states):
    with gymwire.Archive(archive.path) as second, ThreadPoolExecutor(3) as threads:
        list(threads.map(actor.compete, [archive, archive, second], [states] * 3, range(3)))
    check_competition(archive.path, states, 3)


@pytest.mark.slow
def test_processes_that_all_create_it(path, states, start):
    assert [process.wait() for process in [start("compete", seed) for seed in range(6)]] == [0] * 6
    check_competition(path, states, 6)


@pytest.mark.slow
def test_forks(path, states, start):
    assert start("compete_in_forks", 3).wait() == 0
    check_competition(path, states, 3)


@pytest.mark.parametrize("kills", [1, pytest.param(16, marks=pytest.mark.slow)])
def test_a_kill_loses_nothing_that_was_committed(path, states, start, kills):
    rng, last = np.random.default_rng(0), -1
    journal = path.with_name(f"{path.name}-journal")
    for number in range(kills):
        writer = start("write_forever", last + 1)
        printed = writer.stdout.readline()
        time.sleep(rng.uniform(0, 0.05))
        while number % 2 == 0 and not journal.exists() and writer.poll() is None:
            pass
        writer.kill()
        committed = int((printed + writer.stdout.read()).split()[-1])
        with gymwire.Archive(path, read_only=number % 3 == 0) as archive:
            last = last_written(archive, states)
        assert last in (committed, committed + 1)


def test_a_full_disk_loses_nothing_and_writing_goes_on_later(path, states, start):
    writer = start("fill_disk", 50_000)
    *committed, error = writer.stdout.read().splitlines()
    assert writer.wait() == 0 and "the disk is full" in error
    with gymwire.Archive(path) as archive:
        assert last_written(archive, states) == int(committed[-1]) and "with room again" in archive


@pytest.mark.parametrize("lock", ["BEGIN IMMEDIATE", "BEGIN; SELECT * FROM totals"])
def test_a_lock_that_outlasts_the_timeout(path, states, lock):
    with gymwire.Archive(path, timeout=0.05) as archive:
        with closing(sqlite3.connect(path, isolation_level=None)) as other:
            for statement in lock.split(";"):
                other.execute(statement).fetchall()
            with pytest.raises(gymwire.ArchiveError, match=r"stayed locked .* 0\.05 s"):
                archive["a"] = states[0]
            assert len(archive) == 0
        archive["a"] = states[0]


def test_a_writer_that_waits_for_its_server_holds_no_lock(server, client, archive, states):
    handle = walked(client, "saved/Cloning-v0", 1)
    archive.put(["a"], states[1], [0])
    compared = []

    def replace(old, new):
        compared.append(old)
        return True

    with ThreadPoolExecutor(1) as thread:
        with server.frozen():
            waiting = thread.submit(archive.put, ["a"], handle, [1], replace=replace)
            eventually(lambda: compared)
            archive.notes["a"] = 7
            assert not waiting.done()
        assert waiting.result() == [True] and compared == [0, 7]
