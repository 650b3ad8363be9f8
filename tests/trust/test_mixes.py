"""Random mixes of kinds of state, in random pools and orders, are never wrong without an error."""

import random

import gymnasium
import pytest

import gymwire
from tests.support.warning_filters import all_warnings
from tests.trust import parts
from tests.trust.support import future, kill_workers

PRIVATE = parts.COPIED + parts.REPLAYED
SHARED = parts.SHARED_VARIABLES + parts.SHARED_OUTSIDE
# Their values come from chance that a local pool does not share, so they are compared with themselves.
CHANCE = {"GlobalDraw", "LazySpace"}


class Subject:
    """A pool, and every observation that it must give, by the time since its first reset."""

    def __init__(self, client, folder, rng):
        self.kinds = rng.sample(PRIVATE, rng.randint(1, 3)) + rng.sample(SHARED, rng.choice([0, 0, 1]))
        self.period = rng.choice([1, 1, 5, 40, 280])
        has_children = any("Child" in kind for kind in self.kinds)
        self.size = rng.choice([1, 2] if has_children or self.period > 100 else [1, 2, 5, 17])
        shape = {"period": self.period, "length": rng.choice([6, 30]) + self.period}
        for name in ("local", "remote"):
            (folder / name).mkdir(parents=True)
        self._local = gymnasium.vector.SyncVectorEnv(
            [parts.environment(self.kinds, folder / "local", **shape)] * self.size
        )
        self._local.reset(seed=0)
        self.envs = client.make_vec(parts.environment(self.kinds, folder / "remote", **shape), self.size)
        self.envs.reset(seed=0)
        self._expected, self._seen = [], {}
        self.time, self.snapshots = 0, []

    def play(self, envs, start, steps):
        """`steps` is even, so that an action depends only on the time."""
        while len(self._expected) < start + steps:
            self._expected += future(self._local, 2)
        columns = [index for index, kind in enumerate([*self.kinds, "action"]) if kind not in CHANCE]
        for time, rows in enumerate(future(envs, steps), start):
            where = f"{self.kinds}, period {self.period}, {self.size} slots, time {time}"
            ours, theirs = (
                [[row[c] for c in columns] for row in side] for side in (rows, self._expected[time])
            )
            assert ours == theirs, where
            assert self._seen.setdefault(time, rows) == rows, where

    def step(self, rng):
        steps = 2 * rng.randint(1, 4 + self.period)
        self.play(self.envs, self.time, steps)
        self.time += steps

    def snapshot(self, rng):
        self.snapshots.append((self.envs.snapshot(keep=rng.choice(["client", "server"])), self.time))

    def restore(self, rng):
        if self.snapshots:
            snapshot, time = rng.choice(self.snapshots)
            self.envs.restore(snapshot)
            self.time = time

    def fork(self, rng):
        with self.envs.fork() as fork:
            self.play(fork, self.time, 2 * (2 + self.period))

    def close(self):
        self.envs.close()
        self._local.close()


@pytest.mark.timeout(300)
@pytest.mark.slow
@pytest.mark.parametrize("seed", range(16))
def test_none_is_ever_wrong_without_an_error(tmp_path, seed):
    rng = random.Random(seed)
    with all_warnings("ignore"), gymwire.serve(workers=1) as server:
        client = gymwire.connect(server.address)
        subjects = [Subject(client, tmp_path / str(number), rng) for number in range(3)]
        for _ in range(30):
            if rng.random() < 0.05:
                kill_workers(server)
            subject = rng.choice(subjects)
            try:
                rng.choice([subject.snapshot, subject.restore, subject.fork])(rng)
            except (gymwire.SnapshotError, gymwire.EnvLost, gymwire.EnvError):
                # What each instance has to itself, and uses early, must not even be refused.
                assert subject.period > 100 or set(subject.kinds) & set(SHARED), subject.kinds
            try:
                subject.step(rng)
            except (gymwire.EnvLost, gymwire.EnvError):
                assert subject.period > 100 or set(subject.kinds) & set(SHARED), subject.kinds
                subject.close()
                subjects[subjects.index(subject)] = Subject(client, tmp_path / f"{rng.random()}", rng)
        for subject in subjects:
            subject.close()
