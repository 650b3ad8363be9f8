"""Starts servers, and times contenders in turn."""

import os
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, TypeVar

import psutil

Step = Callable[[], object]
T = TypeVar("T")


class Timed(NamedTuple):
    """A contender that times itself: given some seconds, it gives its calls a second."""

    rate: Callable[[float], float]


@dataclass(frozen=True)
class Effort:
    rounds: int
    seconds: float
    scale: float
    """The fraction of their full size at which the scale runs are done."""

    def in_short_rounds(self) -> "Effort":
        """The same time in three times as many rounds, so that contenders meet more nearly the same noise."""
        return Effort(3 * self.rounds, self.seconds / 3, self.scale)

    def cases(self, every: Iterable[T], in_quick_run: Collection[int]) -> list[T]:
        """All cases, or in a quick run those at the given positions, since each takes seconds to start."""
        return [case for position, case in enumerate(every) if self.scale == 1 or position in in_quick_run]


FULL, QUICK = Effort(7, 0.6, 1.0), Effort(2, 0.15, 0.02)


class Server(NamedTuple):
    address: str
    process: psutil.Process

    def family(self) -> list[psutil.Process]:
        return [self.process, *self.process.children()]

    def megabytes(self) -> float:
        """The resident memory of the server and its workers, and the logs, which no process maps."""
        total = sum(process.memory_info().rss for process in self.family())
        for descriptor in Path(f"/proc/{self.process.pid}/fd").iterdir():
            with suppress(OSError):
                if "gymwire-logs" in str(descriptor.readlink()):
                    total += 512 * descriptor.stat().st_blocks
        return total / 1e6


def raise_descriptor_limit() -> None:
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


@contextmanager
def running(module: str, *arguments: object, variables: Mapping[str, str] = {}) -> Iterator[Server]:
    command = [sys.executable, "-m", module, *map(str, arguments)]
    with subprocess.Popen(
        command, env={**os.environ, **variables}, stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            assert process.stdout is not None
            line = next(line for line in process.stdout if line.startswith("listening on "))
            yield Server(line.split()[-1], psutil.Process(process.pid))
        finally:
            process.kill()


def gymwire_server(*flags: object, variables: Mapping[str, str] = {}) -> AbstractContextManager[Server]:
    """Default settings, over loopback TCP."""
    return running(
        "gymwire_server", "serve", "--port", 0, "--log-level", "warning", *flags, variables=variables
    )


def peer(name: str, *arguments: object) -> AbstractContextManager[Server]:
    return running("benchmarks.peer_servers", name, *arguments)


def calls_a_second(step: Step | Timed, seconds: float) -> float:
    if isinstance(step, Timed):
        return step.rate(seconds)
    started, calls = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - started) < seconds:
        step()
        calls += 1
    return calls / elapsed


def interleave(contenders: Mapping[str, Step | Timed], effort: Effort) -> dict[str, list[float]]:
    """Each round times every contender, starting with another, so that all meet the same noise."""
    names = list(contenders)
    rates: dict[str, list[float]] = {name: [] for name in names}
    for name in names:
        calls_a_second(contenders[name], effort.seconds)
    for round_number in range(effort.rounds):
        for position in range(len(names)):
            name = names[(round_number + position) % len(names)]
            rates[name].append(calls_a_second(contenders[name], effort.seconds))
    return rates


def ratio(ours: list[float], theirs: list[float]) -> float:
    """The median of the ratios within rounds."""
    return statistics.median(own / other for own, other in zip(ours, theirs, strict=True))


def table(header: list[str], rows: list[list[str]]) -> str:
    return "\n".join("| " + " | ".join(row) + " |" for row in (header, ["---"] * len(header), *rows))


def verdict(met: bool) -> str:
    return "met" if met else "**missed**"


def ratio_row(what: str, measured: float, target: float, at_most: bool = False) -> list[str]:
    met = measured <= target if at_most else measured >= target
    return [what, f"{measured:.2f}", f"at {'most' if at_most else 'least'} {target:g}", verdict(met)]
