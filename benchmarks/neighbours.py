"""What a quick pool keeps of its rate when slow pools start on its worker."""

import threading
import time
from contextlib import ExitStack
from typing import Any

import gymnasium
from gymnasium import spaces

import gymwire
from benchmarks.harness import Effort, calls_a_second, gymwire_server, table, verdict

SLOW = "benchmarks/Slow-v0"
_STEP_SECONDS, _PROMISED_SECONDS = 0.1, 5.0


class Slow(gymnasium.Env[int, int]):
    """Waits, as for an outside simulator, so that the figure does not depend on spare cores."""

    observation_space, action_space = spaces.Discrete(1), spaces.Discrete(1)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[int, dict[str, Any]]:
        return 0, {}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict[str, Any]]:
        time.sleep(_STEP_SECONDS)
        return 0, 0.0, False, False, {}


gymnasium.register(SLOW, Slow)


def _keep_stepping(env: Any, stop: threading.Event) -> None:
    while not stop.is_set():
        env.step(0)


def _row(count: int, effort: Effort) -> list[str]:
    with ExitStack() as stack:
        server = stack.enter_context(gymwire_server("--workers", 1, "--import", "benchmarks.neighbours"))
        client = stack.enter_context(gymwire.connect(server.address))
        quick, slow = client.make_vec("CartPole-v1", 1), [client.make(SLOW) for _ in range(count)]
        for env in (quick, *slow):
            env.reset(seed=0)
        actions, seconds = quick.action_space.sample(), effort.rounds * effort.seconds

        def rate(seconds: float) -> float:
            return calls_a_second(lambda: quick.step(actions), seconds)

        rate(effort.seconds)
        alone, stop = rate(seconds), threading.Event()
        for env in slow:
            thread = threading.Thread(target=_keep_stepping, args=(env, stop))
            thread.start()
            stack.callback(thread.join)
        stack.callback(stop.set)
        started, slowed_until = time.perf_counter(), 0.0
        while time.perf_counter() - started < _PROMISED_SECONDS:
            if rate(0.1) < alone / 10:
                slowed_until = time.perf_counter() - started
        beside = rate(seconds)
    figures = [f"{alone:,.0f}", f"{slowed_until:.1f} s", f"{beside:,.0f}", f"{beside / alone:.2f}"]
    return [str(count), *figures, "at least 0.5", verdict(beside >= alone / 2)]


def measure(effort: Effort) -> str:
    header = ["slow pools", "steps a second, alone", "held up for", "after 5 s", "ratio", "target", ""]
    return table(header, [_row(count, effort) for count in (1, max(int(8 * effort.scale), 2))])
