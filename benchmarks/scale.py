"""Many slots, long runs and an idle server. An error in any of them ends the benchmark."""

import itertools
import time

import psutil

import gymwire
from benchmarks.harness import Effort, Server, Step, gymwire_server, table, verdict

Row = list[str]


def _growth(sizes: list[int]) -> list[Row]:
    costs = []
    for size in sizes:
        with gymwire_server() as server:
            with gymwire.make_vec("CartPole-v1", 2, address=server.address) as warm:
                warm.reset()
            before, started = server.megabytes(), time.perf_counter()
            with gymwire.make_vec("CartPole-v1", size, address=server.address) as pool:
                pool.reset(seed=0)
                opened, actions, times = time.perf_counter() - started, pool.action_space.sample(), []
                for _ in range(9):
                    started = time.perf_counter()
                    pool.step(actions)
                    times.append(time.perf_counter() - started)
                costs.append(
                    (
                        opened * 1e6 / size,
                        sorted(times)[4] * 1e6 / size,
                        (server.megabytes() - before) * 1e3 / size,
                    )
                )
    names, sized = ("µs to make and reset", "µs to step", "KB"), " / ".join(f"{size:,}" for size in sizes)
    return [
        [
            f"{sized} CartPoles: {name} a slot",
            " / ".join(f"{cost:.1f}" for cost in own),
            "no rise (within 25%)",
            verdict(max(own) <= own[0] * 1.25),
        ]
        for name, own in zip(names, zip(*costs, strict=True), strict=True)
    ]


def _flatness(what: str, server: Server, step: Step, calls: int) -> Row:
    """The first fifth of the run warms allocators and caches up."""
    readings = []
    for share in (calls // 5, calls - calls // 5):
        for _ in range(share):
            step()
        readings.append(server.megabytes() + psutil.Process().memory_info().rss / 1e6)
    growth = readings[1] / readings[0] - 1
    return [
        f"{what}: memory of client, server and workers",
        f"{growth:+.1%}",
        "flat (within 3%)",
        verdict(growth < 0.03),
    ]


def _long_runs(server: Server, scale: float) -> list[Row]:
    client, steps, pools = gymwire.connect(server.address), int(1e6 * scale), int(1e4 * scale)

    def open_and_close() -> None:
        with client.make("CartPole-v1") as env:
            env.reset()

    with client.make_vec("CartPole-v1", 8) as pool:
        pool.reset(seed=0)
        actions = itertools.cycle([pool.action_space.sample() for _ in range(64)])
        stepping = _flatness(
            f"{steps:,} steps in a pool of 8", server, lambda: pool.step(next(actions)), steps // 8
        )
    return [stepping, _flatness(f"{pools:,} pools opened and closed", server, open_and_close, pools)]


def _idleness(server: Server, seconds: float) -> Row:
    with gymwire.make_vec("CartPole-v1", 8, address=server.address) as pool:
        pool.reset()
        pool.step(pool.action_space.sample())
        time.sleep(2)
        before = sum(sum(process.cpu_times()[:2]) for process in server.family())
        time.sleep(seconds)
        share = (sum(sum(process.cpu_times()[:2]) for process in server.family()) - before) / seconds
    return [
        "An idle server with an open pool: share of a core",
        f"{share:.1%}",
        "under 1%",
        verdict(share < 0.01),
    ]


def measure(effort: Effort) -> str:
    seconds = 2.5 * effort.rounds * effort.seconds
    rows = _growth([int(size * effort.scale) for size in (400, 4000, 40_000)])
    with gymwire_server() as server:
        rows += [*_long_runs(server, effort.scale), _idleness(server, seconds)]
    return table(["what", "measured", "target", ""], rows)
