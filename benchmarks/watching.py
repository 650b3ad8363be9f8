"""What it costs a pool to be watched, as the console does it, from another process."""

import select
import subprocess
import sys
import time
from contextlib import ExitStack
from typing import Any

import gymwire
from benchmarks.contenders import Work, stepping_at
from benchmarks.harness import (
    Effort,
    Timed,
    calls_a_second,
    gymwire_server,
    interleave,
    ratio,
    ratio_row,
    table,
)
from gymwire._transport.io import finish
from gymwire.v1.monitoring_pb2 import ListEventsRequest, PeekRequest
from gymwire.v1.service_pb2 import ListPoolsRequest

_SECONDS_BETWEEN_LOOKS = 0.5
_WORK = (
    Work("CartPole-v1", 1, "1 x CartPole"),
    Work("CartPole-v1", 64, "64 x CartPole"),
    Work("CartPole-v1", 4096, "4,096 x CartPole, native", native=True),
    Work("ALE/Pong-v5", 8, "8 x Pong"),
)


def _look(client: gymwire.Client) -> None:
    def ask(name: str, request: Any) -> Any:
        return finish(client._inner._ask(name, request))[0][1]

    (pool,) = ask("list_pools", ListPoolsRequest()).pools
    ask("list_events", ListEventsRequest())
    if problem := ask("peek", PeekRequest(pool_label=pool.label)).problem:
        raise RuntimeError(problem)


def _watch(address: str) -> None:
    """One line of input starts the watching, and the next stops it. Then it prints how often it looked."""
    with gymwire.connect(address) as client:
        print("ready", flush=True)
        while sys.stdin.readline():
            started, looks, wait = time.monotonic(), 0, 0.0
            while not (looks and select.select([sys.stdin], [], [], wait)[0]):
                _look(client)
                looks += 1
                wait = max(started + looks * _SECONDS_BETWEEN_LOOKS - time.monotonic(), 0)
            sys.stdin.readline()
            print(looks, flush=True)


def _row(work: Work, effort: Effort) -> list[str]:
    with ExitStack() as stack:
        address = stack.enter_context(gymwire_server()).address
        step = stepping_at(address, work, stack)
        command = [sys.executable, "-m", "benchmarks.watching", address]
        watcher = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        stack.enter_context(watcher)
        assert watcher.stdout is not None
        watcher.stdout.readline()

        def rate_while_watched(seconds: float) -> float:
            assert watcher.stdout is not None
            print("start", file=watcher.stdin, flush=True)
            rate = calls_a_second(step, seconds)
            print("stop", file=watcher.stdin, flush=True)
            if not watcher.stdout.readline():
                raise RuntimeError("the watcher has failed")
            return rate

        rates = interleave({"watched": Timed(rate_while_watched), "unwatched": step}, effort)
    return ratio_row(f"{work.label}: watched, over unwatched", ratio(*rates.values()), 0.97)


def measure(effort: Effort) -> str:
    if effort.scale == 1:
        # A round is just short enough for two looks, and a difference of 3% takes many rounds to show.
        effort = Effort(rounds=21, seconds=1.95 * _SECONDS_BETWEEN_LOOKS, scale=1)
    rows = [_row(work, effort) for work in effort.cases(_WORK, in_quick_run=[0])]
    return table(["steps a second", "measured", "target", ""], rows)


if __name__ == "__main__":
    _watch(sys.argv[1])
