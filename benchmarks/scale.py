"""Many actors, many slots, and long runs. An error in any of them ends the benchmark."""

import asyncio
import itertools
import resource
import subprocess
import sys
import time

import psutil

import gymwire
from benchmarks.harness import Effort, Server, Step, gymwire_server, table, verdict

Row = list[str]
_PROBE = """
import sys, time, select, grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc
check = health_pb2_grpc.HealthStub(grpc.insecure_channel(sys.argv[1], [("grpc.enable_http_proxy", 0)])).Check
check(health_pb2.HealthCheckRequest(), timeout=30)
print("ready", flush=True)
worst = 0
while not select.select([sys.stdin], [], [], 0.2)[0]:
    started = time.monotonic()
    check(health_pb2.HealthCheckRequest(), timeout=30)
    worst = max(worst, time.monotonic() - started)
print(worst)
"""


async def _act(env: gymwire.aio.AsyncEnv, until: float) -> int:
    calls, over = 0, True
    while time.monotonic() < until:
        over = await env.reset() is None if over else any((await env.step(calls % 2))[2:4])
        calls += 1
    return calls


async def _crowd(server: Server, count: int, seconds: float) -> list[Row]:
    async with await gymwire.aio.connect(server.address) as client:
        envs = await asyncio.gather(*(client.make("CartPole-v1") for _ in range(count)))
        await asyncio.gather(*(env.reset() for env in envs))
        alone = await _act(envs[0], time.monotonic() + seconds / 2) / (seconds / 2)
        command = [sys.executable, "-c", _PROBE, server.address]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as probe:
            assert probe.stdout is not None
            await asyncio.to_thread(probe.stdout.readline)
            started = time.monotonic()
            calls = await asyncio.gather(*(_act(env, started + seconds) for env in envs))
            gain = sum(calls) / (time.monotonic() - started) / alone
            health = float(probe.communicate("stop\n")[0])
        memory, fairness, who = server.megabytes(), min(calls) * count / sum(calls), f"{count:,} actors"
    return [
        [f"{who}: total rate, over one actor's", f"{gain:.2f}", "at least 1", verdict(gain >= 1)],
        [
            f"{who}: the slowest one's rate, over the mean",
            f"{fairness:.2f}",
            "none starved",
            verdict(fairness > 0.5),
        ],
        [f"{who}: the slowest health check", f"{health:.2f} s", "under 1 s", verdict(health < 1)],
        [
            f"{who}: memory of the server and its workers",
            f"{memory:.0f} MB",
            "under 1 GB",
            verdict(memory < 1000),
        ],
    ]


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
        time.sleep(1)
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
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    seconds = 2.5 * effort.rounds * effort.seconds
    with gymwire_server() as server:
        rows = asyncio.run(_crowd(server, int(1000 * effort.scale), seconds))
    rows += _growth([int(size * effort.scale) for size in (400, 4000, 40_000)])
    with gymwire_server() as server:
        rows += [*_long_runs(server, effort.scale), _idleness(server, seconds)]
    return table(["what", "measured", "target", ""], rows)
