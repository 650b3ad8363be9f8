"""What snapshots, rollouts, recovery, send and recv, and compression cost or gain."""

import itertools
import time
from contextlib import ExitStack
from typing import Any

import gymnasium
import numpy as np

import gymwire
from benchmarks import contenders
from benchmarks.harness import (
    Effort,
    calls_a_second,
    gymwire_server,
    interleave,
    ratio,
    ratio_row,
    table,
)
from benchmarks.throughput import BUILT_INS, WORK

Row = list[str]


class Sleeper(gymnasium.Env[int, int]):
    observation_space = action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[int, dict[str, Any]]:
        return 0, {}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict[str, Any]]:
        time.sleep(self.seconds)
        return 0, 0.0, False, False, {}


gymnasium.register("Sleeper-v0", Sleeper)


def _snapshot_cost(address: str, env_id: str, target: float, effort: Effort) -> list[Row]:
    client = gymwire.Client(address, transport="grpc")
    with client.make(env_id) as env, client.make(env_id) as stepped:
        env.reset(seed=0)
        env.step(env.action_space.sample())
        step = contenders.stepping_one(stepped, contenders.cycle_actions(stepped.action_space))
        rates = interleave({"step": step, "both": lambda: env.restore(env.snapshot(keep="server"))}, effort)
        size = len(env.snapshot().to_bytes()) / 1000
    cost = ratio_row(
        f"{env_id}: snapshot and restore by handle, in steps over gRPC", ratio(*rates.values()), target, True
    )
    if env_id not in ("Ant-v5", "ALE/Breakout-v5"):
        return [cost]
    return [cost, ratio_row(f"{env_id}: an exported snapshot, in KB", size, 64, True)]


def _rollout_gain(address: str, effort: Effort) -> Row:
    plans = np.random.default_rng(0).integers(2, size=(256, 32))
    with gymwire.make("CartPole-v1", address=address) as env:
        env.reset(seed=0)
        start = env.snapshot(keep="server")

        def by_hand() -> None:
            for plan in plans.tolist():
                env.restore(start)
                any(env.step(action)[2] for action in plan)

        rates = interleave({"rollout": lambda: env.rollout(start, plans), "by hand": by_hand}, effort)
    return ratio_row("A 256 x 32 CartPole rollout, over restore and step calls", ratio(*rates.values()), 30)


def _async_gain(effort: Effort) -> Row:
    slots, options = [{"seconds": 0.1}] + [{"seconds": 0.01}] * 15, gymwire.PoolOptions(process_per_slot=True)
    with (
        gymwire_server("--import", __name__) as server,
        gymwire.make_vec("Sleeper-v0", 16, address=server.address, env_kwargs=slots, pool=options) as pool,
    ):
        pool.reset()
        actions, gains = np.zeros(16, int), []
        for _ in range(effort.rounds):
            lock_step = 16 * calls_a_second(lambda: pool.step(actions), effort.seconds)
            started, steps, ready = time.perf_counter(), 0, np.arange(16)
            while (elapsed := time.perf_counter() - started) < effort.seconds:
                pool.send(actions[ready], ready)
                steps += len(ready := pool.recv()[-1])
            gains.append(steps / elapsed / lock_step)
            if len(ready) < 16:
                pool.recv(16 - len(ready))
    return ratio_row(
        "send and recv over lock-step; 15 slots of 10 ms, one of 100 ms", float(np.median(gains)), 4
    )


def _slow_link_gain(effort: Effort) -> Row:
    with ExitStack() as stack:
        route = contenders.slow_route(stack)
        steps = {
            "ours": contenders.ours(WORK[3], stack, route),
            "theirs": contenders.dm_env_rpc(WORK[3], stack, route),
        }
        rates = interleave(steps, effort)
    return ratio_row("16 x Breakout over 5 ms and 100 Mbit/s, over dm_env_rpc", ratio(*rates.values()), 5)


def _recovery_share(address: str, work: contenders.Work, effort: Effort) -> Row:
    """Checkpoints are rare, so the two pools take turns step by step, and all of their time counts."""
    with ExitStack() as stack:
        options = [gymwire.PoolOptions(recovery=on) for on in (False, True)]
        pools = [
            stack.enter_context(gymwire.make_vec(work.env_id, work.count, address=address, pool=own))
            for own in options
        ]
        actions, spent = contenders.cycle_actions(pools[0].action_space), [0.0, 0.0]
        for pool in pools:
            pool.reset(seed=0)
        for turn in itertools.cycle((0, 1, 1, 0)):
            started = time.perf_counter()
            pools[turn].step(next(actions))
            spent[turn] += time.perf_counter() - started
            if turn == 0 and sum(spent) > 4 * effort.rounds * effort.seconds:
                break
    return ratio_row(
        f"{work.label}: throughput with recovery and failover, over without", spent[0] / spent[1], 0.95
    )


def measure(effort: Effort) -> str:
    costs = {
        "CartPole-v1": 4,
        **{f"gymwire/{name}-v0": 4 for name in BUILT_INS},
        "Ant-v5": 8,
        "ALE/Breakout-v5": 8,
    }
    with gymwire_server() as server:
        rows = [
            row
            for env_id, target in effort.cases(costs.items(), (0, 1))
            for row in _snapshot_cost(server.address, env_id, target, effort)
        ]
        rows.append(_rollout_gain(server.address, effort))
        rows += [_recovery_share(server.address, work, effort) for work in effort.cases(WORK[1:4], (0,))]
    return table(["what", "measured", "target", ""], [*rows, _async_gain(effort), _slow_link_gain(effort)])
