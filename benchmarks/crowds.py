"""Many actors, many pools and many shards, and what those figures suggest for larger machines."""

import asyncio
import statistics
import subprocess
import sys
import time
from contextlib import ExitStack
from typing import Any

import gymwire
from benchmarks import contenders
from benchmarks.elsewhere import elsewhere, release_variables
from benchmarks.harness import (
    Effort,
    Server,
    Timed,
    calls_a_second,
    gymwire_server,
    interleave,
    raise_descriptor_limit,
    ratio,
    ratio_row,
    table,
    verdict,
)
from benchmarks.throughput import WORK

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


class Crowd:
    """Tasks of one asyncio client, each with a CartPole of its own."""

    def __init__(self, stack: ExitStack, address: str, count: int) -> None:
        raise_descriptor_limit()
        self._run = stack.enter_context(asyncio.Runner()).run
        self.envs = self._run(self._open(address, count))
        self._is_over = dict.fromkeys(self.envs, False)
        self.calls: list[int] = []

    async def _open(self, address: str, count: int) -> list[Any]:
        client, envs = await gymwire.aio.connect(address, timeout=60), list[Any]()
        while len(envs) < count:
            batch = await asyncio.gather(
                *(client.make("CartPole-v1") for _ in range(min(count - len(envs), 100)))
            )
            await asyncio.gather(*(env.reset() for env in batch))
            await asyncio.gather(*(env.step(0) for env in batch))
            envs += batch
        return envs

    async def _act(self, env: Any, until: float) -> int:
        calls, is_over = 0, self._is_over[env]
        while time.monotonic() < until:
            if is_over:
                await env.reset()
                is_over = False
            else:
                is_over = any((await env.step(calls % 2))[2:4])
            calls += 1
        self._is_over[env] = is_over
        return calls

    def rate(self, seconds: float) -> float:
        async def act_together() -> list[int]:
            return await asyncio.gather(*(self._act(env, started + seconds) for env in self.envs))

        started = time.monotonic()
        self.calls = self._run(act_together())
        return sum(self.calls) / (time.monotonic() - started)


def crowd(stack: ExitStack, count: int, address: str | None = None) -> Timed:
    address = address or stack.enter_context(gymwire_server()).address
    return Timed(Crowd(stack, address, count).rate)


def _actors(count: int, effort: Effort) -> list[Row]:
    longer, who = Effort(effort.rounds, 4 * effort.seconds, effort.scale), f"{count:,} actors"
    with ExitStack() as stack:
        both = {
            "today": elsewhere(stack, {}, crowd, count),
            "release": elsewhere(stack, release_variables(), crowd, count),
        }
        rates = interleave(both, longer)
    total = f"{who}: total rate ({statistics.median(rates['today']):,.0f} calls a second), over gymwire 0.1"
    with ExitStack() as stack:
        server = stack.enter_context(gymwire_server())
        actors = Crowd(stack, server.address, count)
        command = [sys.executable, "-c", _PROBE, server.address]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as probe:
            assert probe.stdout is not None
            probe.stdout.readline()
            actors.rate(4 * longer.seconds)
            health = float(probe.communicate("stop\n")[0])
    fairness = min(actors.calls) / statistics.mean(actors.calls)
    return [
        ratio_row(total, ratio(*rates.values()), 3),
        ratio_row(f"{who}: the slowest one's rate, over the mean", fairness, 0.5),
        ratio_row(f"{who}: the slowest health check, in seconds", health, 1, at_most=True),
    ]


def _pools(count: int, effort: Effort) -> Row:
    """A pool takes two descriptors, so the clients are four processes."""
    with ExitStack() as stack:
        # A client that waits for its turn runs no event loop, and so renews no lease.
        server = stack.enter_context(gymwire_server("--lease-seconds", 3600))
        for client in [elsewhere(stack, {}, crowd, count // 4, server.address) for _ in range(4)]:
            client.rate(4 * effort.seconds)
        memory = server.megabytes()
    what = f"{count:,} pools of one CartPole, all stepped: memory of the server, its workers and their logs"
    return [what, f"{memory:,.0f} MB", "under 2 GB", verdict(memory < 2000)]


def _front_share(server: Server, work: contenders.Work, effort: Effort) -> Row:
    with ExitStack() as stack:
        step, seconds = (
            contenders.stepping_at(server.address, work, stack),
            2.5 * effort.rounds * effort.seconds,
        )
        calls_a_second(step, effort.seconds)
        before = sum(server.process.cpu_times()[:2])
        calls_a_second(step, seconds)
        share = (sum(server.process.cpu_times()[:2]) - before) / seconds
    what = f"{work.label}, stepped directly: the front's share of a core"
    return [what, f"{share:.1%}", "under 2%", verdict(share < 0.02)]


def _shard_costs(most: int, effort: Effort) -> dict[int, float]:
    """The client's own CPU seconds for a step, by the number of shards, each on a worker of its own.

    The pool is large enough that the client never polls, which would count against the single shard.
    """
    sizes = [2**power for power in range(most.bit_length())]
    with ExitStack() as stack:
        address = stack.enter_context(gymwire_server("--workers", most)).address
        work, timed = contenders.Work("CartPole-v1", 384, ""), {}
        for shards in sizes:
            step = contenders.stepping_at(address, work, stack, pool=gymwire.PoolOptions(shards=shards))
            timed[str(shards)] = Timed(lambda seconds, step=step: _calls_a_cpu_second(step, seconds))  # type: ignore[misc]
        rates = interleave(timed, effort.in_short_rounds())
    return {shards: 1 / statistics.median(rates[str(shards)]) for shards in sizes}


def _calls_a_cpu_second(step: Any, seconds: float) -> float:
    until, before, calls = time.monotonic() + seconds, time.thread_time(), 0
    while time.monotonic() < until:
        step()
        calls += 1
    return calls / (time.thread_time() - before)


def _estimates(fixed: float, each_shard: float, effort: Effort) -> str:
    """A step takes a worker's time for its shard, and then the client's time for all shards."""
    work = contenders.Work("HalfCheetah-v5", 16, "")
    with ExitStack() as stack:
        step = contenders.ours(work, stack, pool=gymwire.PoolOptions(shards=1))
        shard = 1 / statistics.median(interleave({"shard": step}, effort)["shard"])

    def rate(shards: int, clients: int) -> str:
        total = clients * shards * work.count / (shard + fixed + shards * each_shard)
        return f"{float(f'{total:.2g}'):,.0f}"

    rows = [
        ["One 64-core host, one client process for all 64 shards", rate(64, 1)],
        ["One 64-core host, eight client processes with 8 shards each", rate(8, 8)],
        ["100 such hosts, one client process for all 6,400 shards", rate(6400, 1)],
        ["100 such hosts, 800 client processes with 8 shards each", rate(8, 800)],
    ]
    return table(
        [f"an estimate, from {shard * 1e3:.1f} ms for a shard of 16 HalfCheetahs", "steps a second"], rows
    )


def measure(effort: Effort) -> str:
    rows = _actors(int(1000 * effort.scale), effort)
    rows.append(_pools(int(10_000 * effort.scale), effort))
    with gymwire_server() as server:
        rows += [_front_share(server, work, effort) for work in (WORK[0], WORK[1], WORK[3])]
    most = 64 if effort.scale == 1 else 4
    costs = _shard_costs(most, effort)
    each_shard = (costs[most] - costs[1]) / (most - 1)
    listed = " / ".join(f"{cost * 1e6:,.0f}" for cost in costs.values())
    what = f"The client's µs for each further shard; a step of {' / '.join(map(str, costs))} shards takes it {listed}"
    rows.append(ratio_row(what, each_shard * 1e6, 30, at_most=True))
    estimates = _estimates(costs[1] - each_shard, each_shard, effort)
    return "\n\n".join([table(["what", "measured", "target", ""], rows), estimates])
