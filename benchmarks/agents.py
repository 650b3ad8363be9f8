"""gymwire beside OpenEnv's own server, both serving an echo environment. It runs in OpenEnv's virtual environment."""

import asyncio
import itertools
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import gymwire
from benchmarks.harness import (
    FULL,
    QUICK,
    Effort,
    Step,
    Timed,
    calls_a_second,
    gymwire_server,
    interleave,
    ratio,
    running,
    table,
    verdict,
)
from tests.agents.offline import QUIET_VARIABLES

ROOT = Path(__file__).parents[1]
ECHO = "benchmarks/{}-v0"
PLAIN_CLASS = "PlainEcho"
MOST_CLIENTS, TARGET = 64, 3
_STEP_METHODS = {"Echo": "`step`", "AsyncEcho": "`step_async`"}
# gymwire records the first few hundred steps of each slot, in case a trial needs them.
_WARM_UP_STEPS = 400
# Their lengths differ, as those of an agent's messages do, so that no cache of one message's form can help.
_MESSAGES = ["Please say this back to me. " * 2 + "!" * extra for extra in range(61)]
_ACTIONS = [{"message": message} for message in _MESSAGES]


def _actions_for(class_name: str) -> Sequence[Any]:
    return _MESSAGES if class_name == PLAIN_CLASS else _ACTIONS


def _stepping_together(
    runner: asyncio.Runner, envs: Sequence[Any], actions: Sequence[Any], effort: Effort
) -> Timed:
    """Each environment has a task that waits for one step before it sends the next."""

    async def warm_up(env: Any) -> None:
        for _ in range(int(_WARM_UP_STEPS * effort.scale)):
            await env.step(actions[0])

    async def warm_all_up() -> None:
        await asyncio.gather(*map(warm_up, envs))

    async def keep_stepping(env: Any, until: float) -> int:
        steps = 0
        while time.perf_counter() < until:
            await env.step(actions[steps % len(actions)])
            steps += 1
        return steps

    async def rate(seconds: float) -> float:
        started = time.perf_counter()
        steps = await asyncio.gather(*(keep_stepping(env, started + seconds) for env in envs))
        return sum(steps) / (time.perf_counter() - started)

    runner.run(warm_all_up())
    return Timed(lambda seconds: runner.run(rate(seconds)))


def _stepping_alone(env: Any, actions: Sequence[Any]) -> Step:
    in_turn = itertools.cycle(actions)
    return lambda: env.step(next(in_turn))


def _new_runner(stack: ExitStack) -> asyncio.Runner:
    import uvloop

    return stack.enter_context(asyncio.Runner(loop_factory=uvloop.new_event_loop))


def _gymwire_clients(
    stack: ExitStack, address: str, class_name: str, count: int, effort: Effort
) -> Step | Timed:
    env_id, actions = ECHO.format(class_name), _actions_for(class_name)
    if count == 1:
        env = stack.enter_context(gymwire.connect(address)).make(env_id)
        env.reset()
        seen = env.step(actions[0])[0]
        assert (seen if class_name == PLAIN_CLASS else seen["echoed_message"]) == _MESSAGES[0]
        # A snapshot waits for the class's trial, which would otherwise run beside either contender's rounds.
        env.snapshot()
        return _stepping_alone(env, actions)

    async def open_all() -> list[Any]:
        client = await gymwire.aio.connect(address, timeout=60)
        stack.callback(lambda: runner.run(client.close()))
        envs = await asyncio.gather(*(client.make(env_id) for _ in range(count)))
        await asyncio.gather(*(env.reset() for env in envs))
        return envs

    runner = _new_runner(stack)
    return _stepping_together(runner, runner.run(open_all()), actions, effort)


def _gymwire_pool(stack: ExitStack, address: str, class_name: str, count: int, effort: Effort) -> Timed:
    """One request steps all the environments. OpenEnv has nothing like it."""
    envs = stack.enter_context(gymwire.connect(address)).make_vec(ECHO.format(class_name), count)
    envs.reset()
    step = _stepping_alone(envs, [(action,) * count for action in _actions_for(class_name)])
    for _ in range(int(_WARM_UP_STEPS * effort.scale)):
        step()
    return Timed(lambda seconds: count * calls_a_second(step, seconds))


def _openenv_clients(stack: ExitStack, addresses: Sequence[str], count: int, effort: Effort) -> Timed:
    """Even one is asynchronous, since OpenEnv's blocking client passes each call to another thread."""
    from openenv.core import GenericEnvClient

    async def open_one(address: str) -> Any:
        env = GenericEnvClient(f"http://{address}", connect_timeout_s=60, websocket_ping_interval_s=None)
        await env.connect()
        stack.callback(lambda: runner.run(close(env)))
        await env.reset()
        assert (await env.step(_ACTIONS[0])).observation["echoed_message"] == _ACTIONS[0]["message"]
        return env

    async def close(env: Any) -> None:
        await env.close()

    runner = _new_runner(stack)
    envs = [runner.run(open_one(addresses[number % len(addresses)])) for number in range(count)]
    return _stepping_together(runner, envs, _ACTIONS, effort)


def _rows(class_name: str, ours: str, effort: Effort) -> list[list[str]]:
    """OpenEnv serves this class. gymwire serves it too, and then the plain one."""
    rows = []
    with ExitStack() as servers:
        # Like gymwire, OpenEnv may have a process for each core, as `uvicorn --workers` would give it.
        cores = len(os.sched_getaffinity(0)) if effort is FULL else 1
        theirs = [
            servers.enter_context(running("benchmarks.echo_env", class_name)).address for _ in range(cores)
        ]
        for count in (1, MOST_CLIENTS):
            with ExitStack() as stack:
                own, labels = {}, {}
                for served, label in (
                    (class_name, "the same class"),
                    (PLAIN_CLASS, "a Gymnasium class of text"),
                ):
                    own[served] = _gymwire_clients(stack, ours, served, count, effort)
                    labels[served] = [label, str(count)]
                    if count > 1:
                        own[f"{served} pool"] = _gymwire_pool(stack, ours, served, count, effort)
                        labels[f"{served} pool"] = [label, f"{count}, as one pool"]
                peers = {"one process": _openenv_clients(stack, theirs[:1], count, effort)}
                if count > 1 and cores > 1:
                    peers["a process a core"] = _openenv_clients(stack, theirs, count, effort)
                rates = interleave(own | peers, effort.in_short_rounds())
            best = max((rates[name] for name in peers), key=statistics.median)
            rows += [[_STEP_METHODS[class_name], *labels[name], *_figures(rates[name], best)] for name in own]
    return rows


def _figures(own: list[float], theirs: list[float]) -> list[str]:
    medians = [f"{statistics.median(rates):,.0f}" for rates in (own, theirs)]
    times = ratio(own, theirs)
    return [*medians, f"{times:.2f}", verdict(times >= TARGET)]


def _table(effort: Effort) -> str:
    # Each worker takes seconds to import OpenEnv, so a quick run has only one.
    flags = () if effort is FULL else ("--workers", 1)
    imports = ("--import", "benchmarks.echo_env", "--import", "benchmarks.plain_echo_env")
    with gymwire_server(*imports, *flags) as server:
        class_names = effort.cases(_STEP_METHODS, (0,))
        rows = [row for name in class_names for row in _rows(name, server.address, effort)]
    cases = ["OpenEnv's class has", "gymwire serves", "clients"]
    return table([*cases, "gymwire, steps a second", "OpenEnv", "ratio", f"at least {TARGET}"], rows)


def measure(effort: Effort) -> str:
    command = [ROOT / ".venv-agents/bin/python", "-m", __name__, *(["quick"] if effort is QUICK else [])]
    variables = os.environ | QUIET_VARIABLES
    done = subprocess.run(command, cwd=ROOT, env=variables, stdout=subprocess.PIPE, text=True, check=True)
    return done.stdout.strip()


if __name__ == "__main__":
    print(_table(QUICK if sys.argv[1:] else FULL))
