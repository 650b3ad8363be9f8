"""What a replay costs as a pool ages, and what watching an environment costs at each step."""

import itertools
import signal
import statistics
import tempfile
import time
from contextlib import ExitStack
from typing import Any

import gymnasium
import numpy as np

import gymwire
from benchmarks import contenders
from benchmarks.harness import Effort, gymwire_server, ratio_row, table
from tests.support.release import unpack_release

LANDER, LANDERS = "LunarLander-v3", 16
YOUNG, OLD = 1_000, 100_000


class Drift(gymnasium.Env[Any, int]):
    """A user's class that does almost nothing, so that any cost of watching it shows."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (1,), np.float64)
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.position = 0.0
        return np.array([self.position]), {}

    def step(self, action: int) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self.position += action - 0.5 + self.np_random.normal()
        return np.array([self.position]), 0.0, bool(abs(self.position) > 10), False, {}


gymnasium.register("Drift-v0", Drift)


def _age(envs: Any, steps: int) -> None:
    envs.reset(seed=0)
    for action in itertools.islice(contenders.cycle_actions(envs.action_space), steps):
        envs.step(action)


def _restore_seconds(steps: int, effort: Effort) -> float:
    """The cost follows how far each episode has got, so it is a mean over slots and moments."""
    with gymwire_server() as server, gymwire.make_vec(LANDER, LANDERS, address=server.address) as envs:
        _age(envs, steps)
        seconds = []
        for _ in range(effort.rounds):
            for _ in range(17):
                envs.step(envs.action_space.sample())
            handle, started = envs.snapshot(keep="server"), time.perf_counter()
            envs.restore(handle)
            seconds.append(time.perf_counter() - started)
    return statistics.median(seconds)


def _drain_pause(steps: int) -> float:
    """The longest step while the pool moves off a server that got SIGTERM."""
    with ExitStack() as stack:
        old = stack.enter_context(gymwire_server())
        spare = stack.enter_context(gymwire_server())
        gymwire.make_vec(LANDER, 2, address=spare.address).close()
        # The spare is full while the pool is made, so that all slots start on the old server.
        full = gymwire.make_vec("gymwire/TMaze-v0", 200_000, address=spare.address)
        envs = stack.enter_context(gymwire.make_vec(LANDER, LANDERS, address=[old.address, spare.address]))
        full.close()
        _age(envs, steps)
        old.process.send_signal(signal.SIGTERM)
        longest, deadline = 0.0, time.monotonic() + 20
        # A draining server exits as soon as it is empty, and otherwise only after 25 s.
        while old.process.status() != "zombie":
            assert time.monotonic() < deadline, "the pool did not move"
            started = time.perf_counter()
            envs.step(envs.action_space.sample())
            longest = max(longest, time.perf_counter() - started)
    return longest


def _rate_over_release(env_id: str, count: int, release_path: str, effort: Effort) -> float:
    """The two servers take turns in short bursts, and all of their time counts, checkpoints too."""
    with ExitStack() as stack:
        pools = []
        for variables in ({"PYTHONPATH": release_path}, {}):
            server = stack.enter_context(gymwire_server("--import", __name__, variables=variables))
            pools.append(
                stack.enter_context(gymwire.Client(server.address, transport="grpc").make_vec(env_id, count))
            )
            pools[-1].reset(seed=0)
            # The one trial of a class is in the table of simulators.
            pools[-1].snapshot()
        actions, spent = contenders.cycle_actions(pools[0].action_space), [0.0, 0.0]
        while sum(spent) < 8 * effort.rounds * effort.seconds:
            burst = list(itertools.islice(actions, 10))
            for turn in (0, 1, 1, 0):
                started = time.perf_counter()
                for action in burst:
                    pools[turn].step(action)
                spent[turn] += time.perf_counter() - started
    return spent[0] / spent[1]


def measure(effort: Effort) -> str:
    ages = (YOUNG, max(YOUNG, int(OLD * effort.scale)))
    restores = [_restore_seconds(age, effort) for age in ages]
    pauses = [_drain_pause(age) for age in ages]
    rows = [
        ratio_row(
            f"{LANDERS} x LunarLander: {what} after {ages[1]:,} steps each ({old:.2f} s), "
            f"over after {ages[0]:,} ({young:.2f} s)",
            old / young,
            2,
            at_most=True,
        )
        for what, (young, old) in (("a restore", restores), ("the pause in a drain", pauses))
    ]
    works = {"CartPole-v1": "CartPole", LANDER: "LunarLander", "Drift-v0": "a user's class with a 3 µs step"}
    with tempfile.TemporaryDirectory() as folder:
        release_path = unpack_release(folder)
        for env_id, label in effort.cases(works.items(), (2,)):
            rate = _rate_over_release(env_id, 64, release_path, effort)
            rows.append(
                ratio_row(f"64 x {label}: steps a second, over the server of gymwire 0.1", rate, 0.97)
            )
    return table(["what", "measured", "target", ""], rows)
