"""What does not take the direct path, beside the last release's client and server."""

from contextlib import ExitStack
from typing import Any

import numpy as np

import gymwire
from benchmarks import contenders
from benchmarks.elsewhere import elsewhere, release_variables
from benchmarks.harness import Effort, Step, gymwire_server, interleave, ratio, ratio_row, table
from benchmarks.throughput import WORK

# Two runs of the same code differ by about this much.
_NO_SLOWER = 0.95


def _started(stack: ExitStack, env_id: str) -> Any:
    env = stack.enter_context(gymwire.make(env_id, address=stack.enter_context(gymwire_server()).address))
    env.reset(seed=0)
    env.step(env.action_space.sample())
    return env


def snapshot(stack: ExitStack, env_id: str) -> Step:
    return _started(stack, env_id).snapshot  # type: ignore[no-any-return]


def restore(stack: ExitStack, env_id: str) -> Step:
    env = _started(stack, env_id)
    handle = env.snapshot(keep="server")
    return lambda: env.restore(handle)


def rollout(stack: ExitStack) -> Step:
    env, plans = _started(stack, "CartPole-v1"), np.random.default_rng(0).integers(2, size=(256, 32))
    start = env.snapshot(keep="server")
    return lambda: env.rollout(start, plans)


def slow_link(stack: ExitStack) -> Step:
    return contenders.ours(WORK[3], stack, contenders.slow_route(stack))


def measure(effort: Effort) -> str:
    works: list[tuple[Any, ...]] = []
    for env_id in ("CartPole-v1", "Ant-v5", "ALE/Breakout-v5"):
        works.append((f"{env_id}: a snapshot, as bytes", snapshot, env_id))
        works.append((f"{env_id}: a restore by handle", restore, env_id))
    works.append(("A 256 x 32 CartPole rollout", rollout))
    works.append(("16 x Breakout over 5 ms and 100 Mbit/s", slow_link))
    rows = []
    for label, *work in effort.cases(works, (0, 1, 6)):
        with ExitStack() as stack:
            both = {
                "today": elsewhere(stack, {}, *work),
                "release": elsewhere(stack, release_variables(), *work),
            }
            rows.append(
                ratio_row(label, ratio(*interleave(both, effort.in_short_rounds()).values()), _NO_SLOWER)
            )
    return table(["calls a second, over gymwire 0.1", "measured", "target", ""], rows)
