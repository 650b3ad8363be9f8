"""What the tests run in other processes, as `python -m tests.archive.actor JOB ARCHIVE STATES NUMBER`."""

import itertools
import os
import resource
import sys

import numpy as np

import gymwire


def compete(archive, states, seed, rounds=15):
    """Offers each state under a random key, with its slot as its score, and counts each offer as a visit."""
    rng = np.random.default_rng(seed)
    for _ in range(rounds):
        keys, slots = rng.integers(6, size=4), rng.integers(len(states), size=4)
        archive.put(
            keys,
            states[slots],
            [{"score": slot, "visits": 0} for slot in slots],
            replace=lambda old, new: new["score"] > old["score"],
            merge=lambda old, new: new | {"visits": old["visits"]},
        )
        archive.notes.change(keys, lambda note: note | {"visits": note["visits"] + 1})
        stored, notes = archive.read_with_notes(keys)
        assert stored == states[[note["score"] for note in notes]]


def compete_in_forks(archive, states, count):
    """The parent takes part, and is the first to close the file."""
    children = []
    for seed in range(1, count):
        if not (child := os.fork()):
            compete(archive, states, seed)
            os._exit(0)
        children.append(child)
    compete(archive, states, 0)
    archive.close()
    assert [os.waitpid(child, 0)[1] for child in children] == [0] * len(children)


def write_forever(archive, states, start):
    """Each transaction adds a key, and moves eight others on. It is printed once it is committed."""
    for number in itertools.count(start):
        keys = [number, *(("moving", index) for index in range(8))]
        archive.put(keys, states[(number + np.arange(9)) % len(states)], [number] * 9)
        print(number, flush=True)


def fill_disk(archive, states, limit):
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY))
    try:
        write_forever(archive, states, 0)
    except gymwire.ArchiveError as error:
        print(error)
    archive.verify()
    resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY, resource.RLIM_INFINITY))
    archive["with room again"] = states[0]


if __name__ == "__main__":
    job, path, file, number = sys.argv[1:]
    jobs = {each.__name__: each for each in (compete, compete_in_forks, write_forever, fill_disk)}
    jobs[job](gymwire.Archive(path), gymwire.Snapshot.load(file), int(number))
