"""A thousand episodes whose steps wait, beside the time that the waiting alone takes."""

import asyncio
import statistics
import time
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
import psutil

import gymwire
from benchmarks.harness import Effort, Server, gymwire_server, table, verdict

EPISODES, STEPS, STEP_SECONDS = 1000, 20, 0.2
MAX_RATIO, MAX_MEGABYTES = 1.3, 1000


class Sleeper(gymnasium.Env[str, str]):
    """It says nothing of how it is saved, so it is watched like any user's class."""

    def __init__(self) -> None:
        self.observation_space = gymwire.Json({"type": "string"})
        self.action_space = gymwire.Json({"type": "string"})

    def begin(self, options: Any) -> Any:
        self.transcript = [options["task"] if options else ""]
        return self.transcript[0], {}

    def answer(self, action: str) -> Any:
        self.transcript.append(action)
        return f"you said: {action}", 0.0, len(self.transcript) > STEPS, False, {}


class Blocking(Sleeper):
    gymwire_thread_per_slot = True

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        return self.begin(options)

    def step(self, action: str) -> Any:
        time.sleep(STEP_SECONDS)
        return self.answer(action)


class Awaiting(Sleeper):
    async def reset(self, *, seed: int | None = None, options: Any = None) -> Any:  # type: ignore[override]
        return self.begin(options)

    async def step(self, action: str) -> Any:  # type: ignore[override]
        await asyncio.sleep(STEP_SECONDS)
        return self.answer(action)


for kind in (Blocking, Awaiting):
    gymnasium.register(f"bench/{kind.__name__}-v0", kind)


def _in_lockstep(envs: Any, steps: int) -> None:
    for _ in range(steps):
        envs.step(["run the tests"] * envs.num_envs)


def _one_by_one(envs: Any, steps: int) -> None:
    left = np.full(envs.num_envs, steps)
    envs.send(["run the tests"] * envs.num_envs)
    while left.any():
        ids = envs.recv()[-1]
        left[ids] -= 1
        if len(going_on := ids[left[ids] > 0]):
            envs.send(["run the tests"] * len(going_on), going_on)


def _megabytes(server: Server) -> float:
    """With any trial's processes, and the client's."""
    beyond = {*server.process.children(recursive=True), psutil.Process()} - set(server.family())
    return server.megabytes() + sum(_resident_bytes(process) for process in beyond) / 1e6


def _resident_bytes(process: psutil.Process) -> int:
    try:
        return process.memory_info().rss
    except psutil.NoSuchProcess:
        return 0


def _run(env_id: str, play: Callable[[Any, int], None], count: int, steps: int) -> tuple[float, float, float]:
    """On a new server: the seconds to make the pool, the episodes' time over the ideal, and the memory."""
    with gymwire_server("--import", "benchmarks.waiting") as server:
        asked = time.perf_counter()
        with gymwire.make_vec(env_id, count, address=server.address) as envs:
            started = time.perf_counter()
            envs.reset(seed=0, options=[{"task": f"task {slot}"} for slot in range(count)])
            play(envs, steps)
            seconds = time.perf_counter() - started
            return started - asked, seconds / (steps * STEP_SECONDS), _megabytes(server)


def measure(effort: Effort) -> str:
    is_full = effort.scale == 1
    count, steps = int(EPISODES * effort.scale), STEPS if is_full else 2
    cases = [
        (f"{label}, {how}", env_id, play)
        for label, env_id in (("threads", "bench/Blocking-v0"), ("`async def`", "bench/Awaiting-v0"))
        for how, play in (("`step`", _in_lockstep), ("`send` and `recv`", _one_by_one))
    ]
    rows = []
    for label, env_id, play in effort.cases(cases, in_quick_run=(0, 3)):
        runs = [_run(env_id, play, count, steps) for _ in range(3 if is_full else 1)]
        making, ratio, megabytes = map(statistics.median, zip(*runs, strict=True))
        is_met = ratio <= MAX_RATIO and megabytes < MAX_MEGABYTES
        rows.append([label, f"{making:.1f} s", f"{ratio:.2f}", f"{megabytes:.0f} MB", verdict(is_met)])
    header = [f"{count:,} episodes", "making the pool", "times the ideal time", "memory", "target"]
    return table(header, rows)
