"""Runs under seeded faults equal undisturbed local ones."""

import random
import signal
import threading
import time
from collections import Counter
from contextlib import suppress

import psutil
import pytest

import gymwire
from tests.cluster.support import GAME, pair, start
from tests.support.interrupts import Impatient
from tests.support.proxy import Proxy
from tests.support.servers import eventually

pytestmark = pytest.mark.slow

# What is done besides stepping. Most of these change what follows, so that a lost or repeated one shows.
CHANGES = {
    "CartPole-v1": lambda draw: [("set_attr", "force_mag", draw.uniform(5, 15)), ("call", "force_mag")],
    "Ant-v5": lambda draw: [("set_attr", "frame_skip", draw.randint(3, 6)), ("call", "state_vector")],
    "ALE/Breakout-v5": lambda draw: [("set_attr", "note", draw.random()), ("call", "note")],
    "gymwire/FlickeringCartPole-v0": lambda draw: [
        ("set_attr", "gravity", draw.uniform(5, 15)),
        ("call", "gravity"),
    ],
    "gymwire/TMaze-v0": lambda draw: [("set_attr", "position", 10), ("call", "cue")],
    GAME: lambda draw: [("set_attr", "local_ratio", draw.random()), ("call", "state")],
}
FAULTS = ["cut_request", "cut_reply", "cut_any_time", "kill_worker", "freeze_worker", "freeze_server"]


class Chaos:
    """Starts one fault at a time, which strikes while the run goes on."""

    def __init__(self, server, proxy, seed):
        self._server, self._proxy, self._draw = server, proxy, random.Random(seed)
        self.struck = Counter()

    def strike(self, fault, work):
        """Repeats `work` until the fault has struck and passed, and once more."""
        outcome = []
        amount, delay = self._draw.random(), self._draw.uniform(0, 0.02)
        thread = threading.Timer(delay, lambda: outcome.append(getattr(self, fault)(amount)))
        thread.start()
        try:
            while thread.is_alive():
                work()
        finally:
            thread.join()
        assert outcome, f"{fault} could not be done"
        work()
        self.struck[fault] += 1

    def _cut(self, side, passing):
        before = self._proxy.cuts
        self._proxy.cut_next(side, passing)
        eventually(lambda: self._proxy.cuts > before, 60)

    def cut_request(self, amount):
        self._cut("request", min(1, amount * 2))

    def cut_reply(self, amount):
        self._cut("reply", amount)

    def cut_any_time(self, _):
        eventually(self._proxy.cut)

    def _worker(self, amount):
        while not (workers := self._server.workers()):
            time.sleep(0.01)
        return workers[int(amount * len(workers))]

    def kill_worker(self, amount):
        with suppress(psutil.NoSuchProcess):
            self._worker(amount).kill()

    def kill_worker_twice(self, amount):
        """The second kill finds the replacement starting, replaying, or just done."""
        before = set(self._server.workers())
        self.kill_worker(amount)
        time.sleep(amount * 1.5)
        for worker in set(self._server.workers()) - before or [self._worker(amount)]:
            with suppress(psutil.NoSuchProcess):
                worker.kill()

    def freeze_worker(self, amount):
        # A worker that has given up its slots may leave by itself.
        with suppress(psutil.NoSuchProcess):
            _freeze(self._worker(amount), amount)

    def freeze_server(self, amount):
        _freeze(self._server.process, amount)


def _freeze(process, amount):
    process.send_signal(signal.SIGSTOP)
    time.sleep(0.02 + amount / 4)
    process.send_signal(signal.SIGCONT)


def run(server, env_id, faults, seed, with_interrupts=False):
    draw = random.Random(seed)
    with (
        Proxy(server.address) as proxy,
        pair(gymwire.connect(proxy.address, timeout=60), env_id, 4, seed=seed) as both,
        Impatient(both.remote, seed) as impatient,
    ):
        if with_interrupts:
            both.remote = impatient

        def work():
            both.step()
            if draw.random() < 0.3:
                for change in CHANGES[env_id](draw):
                    both.both(*change)

        chaos = Chaos(server, proxy, seed)
        for fault in draw.sample(faults, len(faults)):
            chaos.strike(fault, work)
        both.step(30)
    assert chaos.struck == Counter(faults)
    assert bool(impatient.interrupts) == with_interrupts


@pytest.fixture
def victim(env_id):
    # Each worker that replaces a killed one imports these again, so they are kept to what is needed.
    imports = {GAME: "mpe2", "ALE/Breakout-v5": "ale_py"}.get(env_id)
    with start(workers=2, imports=imports) as server:
        yield server


@pytest.mark.parametrize("env_id", ["CartPole-v1", "gymwire/TMaze-v0", GAME])
def test_each_fault_once(victim, env_id):
    run(victim, env_id, FAULTS, seed=0)


@pytest.mark.timeout(600)
@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
@pytest.mark.parametrize("env_id", CHANGES)
def test_252_faults_over_six_environments(victim, env_id):
    seed = 1 + list(CHANGES).index(env_id)
    faults = [*FAULTS, "kill_worker_twice"] * 3
    run(victim, env_id, faults, seed)
    run(victim, env_id, faults, seed + 10, with_interrupts=True)
