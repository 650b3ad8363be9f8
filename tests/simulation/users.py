"""A user's program: random calls on a pool, each with what local environments give for it."""

import copy
import random
from collections.abc import Callable
from typing import Any, NamedTuple

import gymnasium
import numpy as np

import gymwire_envs  # noqa: F401
import tests.simulation.envs  # noqa: F401
from tests.support.equality import assert_same

ENV_IDS = [
    *["simulation/Copied-v0"] * 2,
    "simulation/Replayed-v0",
    "CartPole-v1",
    "gymwire/FlickeringCartPole-v0",
]


class Operation(NamedTuple):
    name: str
    start: Callable[[], Any]
    """Makes the call. It is used again after Ctrl-C, a cancellation or `Unavailable`."""


class User:
    """`operations` yields each call and is sent its result, so one program serves both kinds of client."""

    def __init__(self, seed):
        self._draw = draw = random.Random(seed)
        self._env_id, self._count = draw.choice(ENV_IDS), draw.randint(1, 5)
        self._is_own = self._env_id.startswith("simulation/")
        self._arguments = {"seconds": draw.choice([0, 0.02, 0.5])} if self._is_own else {}
        # A pool of one for each slot, so that slots can step apart.
        self._locals = [gymnasium.make_vec(self._env_id, 1, "sync") for _ in range(self._count)]
        self._saved = None

    def operations(self, client):
        self._remote = yield Operation(
            "make", lambda: client.make_vec(self._env_id, self._count, **self._arguments)
        )
        yield from self._reset()
        moves = [self._step] * 8 + [self._send_and_recv] * 3 + [self._reset, self._snapshot, self._restore]
        if self._is_own:
            moves.append(self._call)
        while True:
            yield from self._draw.choice(moves)()

    def _actions(self, count):
        return np.array([self._draw.randrange(2) for _ in range(count)])

    def _check(self, results, expected):
        for part, rows in zip(results, zip(*expected, strict=True), strict=False):
            assert_same(part, np.concatenate(rows))

    def _reset(self):
        seed = self._draw.randrange(1000)
        results = yield Operation("reset", lambda: self._remote.reset(seed=seed))
        self._check(results, [own.reset(seed=seed + slot)[:1] for slot, own in enumerate(self._locals)])

    def _step(self):
        actions = self._actions(self._count)
        results = yield Operation("step", lambda: self._remote.step(actions))
        self._check(results, [own.step(actions[[slot]])[:4] for slot, own in enumerate(self._locals)])

    def _send_and_recv(self):
        slots = self._draw.sample(range(self._count), self._draw.randint(1, self._count))
        actions = self._actions(len(slots))
        yield Operation("send", lambda: self._remote.send(actions, slots))
        expected = {slot: self._locals[slot].step(actions[[row]])[:4] for row, slot in enumerate(slots)}
        while expected:
            results = yield Operation("recv", self._remote.recv)
            self._check(results, [expected.pop(slot) for slot in results[-1]])

    def _call(self):
        results = yield Operation("call", lambda: self._remote.call("add", 1))
        assert results == tuple(own.call("add", 1)[0] for own in self._locals)

    def _snapshot(self):
        self._saved = (yield Operation("snapshot", self._remote.snapshot)), copy.deepcopy(self._locals)

    def _restore(self):
        if self._saved is not None:
            snapshot, saved_locals = self._saved
            yield Operation("restore", lambda: self._remote.restore(snapshot))
            self._locals = copy.deepcopy(saved_locals)
