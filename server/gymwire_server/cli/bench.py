"""`gymwire bench`: how fast an environment steps through a server, and where the time goes."""

from __future__ import annotations

import functools
import itertools
import time
from collections.abc import Callable, Iterator
from typing import Any

import click
import numpy as np
from rich.filesize import decimal

from gymwire import transport_of
from gymwire._remote.call import Call
from gymwire._remote.link import Link
from gymwire.v1 import environments_pb2 as env_pb
from gymwire.v1 import service_pb2 as pb
from gymwire_server.cli.connection import connected, describe, make
from gymwire_server.cli.options import Environment, Servers
from gymwire_server.cli.players import PLAYERS, Move
from gymwire_server.cli.terminal import count, facts, progress, show, show_json, table

_DEFAULT_SLOTS = 16
_ACTION_BATCHES = 64
_WARM_UP_SHARE = 0.1
_BAR_WIDTH = 30
_PARTS = {"environment": "environment", "server": "server", "network": "network and client"}
# Each takes one step. Choosing its actions, and any reset before it, is not timed.
Steps = Iterator[Callable[[], Any]]


class _Meter:
    """Reads the timings that servers put in their replies, and counts bytes."""

    def __init__(self, env: Any) -> None:
        self._pool = env._inner._pool
        self._links: set[Link] = set()
        self._slowest = (0.0, 0.0)

    def time(self, step: Callable[[], Any]) -> tuple[float, float, float, int]:
        """The seconds in all, in the server and in the environment, and the bytes."""
        # A drain or a failover brings new links.
        for link in {part.link for part in self._pool.parts} - self._links:
            link.on_reply = functools.partial(self._on_reply, link.on_reply)
            self._links.add(link)
        self._slowest, moved = (0.0, 0.0), self._bytes()
        start = time.perf_counter()
        step()
        return time.perf_counter() - start, *self._slowest, self._bytes() - moved

    def _bytes(self) -> int:
        return sum(link.bytes_moved for link in self._links)

    def _on_reply(self, inner: Any, call: Call, response: pb.StreamResponse) -> None:
        if call.name == "step":
            self._slowest = max(self._slowest, (response.server_seconds, response.environment_seconds))
        inner(call, response)


def _pool_steps(envs: Any, kind: int, seed: int) -> Steps:
    alone = kind == env_pb.KIND_SINGLE_AGENT
    spaces = {None: envs.action_space} if alone else {a: envs.action_space(a) for a in envs.possible_agents}
    for offset, space in enumerate(spaces.values()):
        space.seed(seed + offset)
    envs.reset(seed=seed)
    batches = ({agent: space.sample() for agent, space in spaces.items()} for _ in range(_ACTION_BATCHES))
    for batch in itertools.cycle(batches):
        yield functools.partial(envs.step, batch[None] if alone else batch)


def _single_steps(env: Any, kind: int, seed: int) -> Steps:
    player = PLAYERS[kind](env, seed)
    player.play(Move(False, seed))
    while True:
        if player.is_over():
            player.play(Move(False, None))
        yield functools.partial(player.play, player.next_move())


def _measure(meter: _Meter, steps: Steps, seconds: float, label: str) -> list[tuple[float, ...]]:
    samples: list[tuple[float, ...]] = []
    with progress(label, seconds) as advance:
        start = time.perf_counter()
        while (spent := time.perf_counter() - start) < seconds or not samples:
            samples.append(meter.time(next(steps)))
            advance(spent)
    return samples


def run(
    servers: Servers, environment: Environment, slots: int | None, seconds: float, seed: int, as_json: bool
) -> None:
    with connected(servers, workers=None) as client:
        description = describe(client, environment)
        kind = description.kind
        poolable = kind != env_pb.KIND_TURN_BASED and not description.open_roster
        slots = slots or (_DEFAULT_SLOTS if poolable else 1)
        if slots > 1 and not poolable:
            raise click.ClickException(
                f"{description.id} has no pools, as it is turn-based or lists no agents: leave --num-envs out"
            )
        env = make(client, environment, kind, slots if slots > 1 else 0)
        steps, meter = (_pool_steps if slots > 1 else _single_steps)(env, kind, seed), _Meter(env)
        _measure(meter, steps, min(seconds * _WARM_UP_SHARE, 1), "warming up")
        samples = _measure(meter, steps, seconds, f"stepping {slots} x {description.id}")
    report = {
        "id": description.id,
        "num_envs": slots,
        "transport": transport_of(env),
        **_summary(samples, slots),
    }
    if as_json:
        show_json(report)
    else:
        _show(report)


def _summary(samples: list[tuple[float, ...]], slots: int) -> dict[str, Any]:
    whole, server, environment, moved = np.array(samples).T
    server = np.minimum(server, whole)
    environment = np.minimum(environment, server)
    split = {"environment": environment, "server": server - environment, "network": whole - server}
    return {
        "calls": len(samples),
        "seconds": whole.sum(),
        "steps_per_second": slots / whole.mean(),
        "p50_seconds": np.percentile(whole, 50),
        "p99_seconds": np.percentile(whole, 99),
        "bytes_per_step": moved.mean() / slots,
        "seconds_per_call": {name: part.mean() for name, part in split.items()},
    }


def _milliseconds(seconds: float) -> str:
    return f"{seconds * 1000:,.3f} ms"


def _show(report: dict[str, Any]) -> None:
    slots, size = report["num_envs"], report["bytes_per_step"]
    rows = {
        "work": f"{slots} x {report['id']}, {count(report['calls'], 'call')} in {report['seconds']:.1f} s",
        "transport": report["transport"],
        "steps a second": f"{report['steps_per_second']:,.{0 if report['steps_per_second'] >= 10 else 2}f}",
        "p50 of a call": _milliseconds(report["p50_seconds"]),
        "p99 of a call": _milliseconds(report["p99_seconds"]),
        "bytes a step": f"{size:,.1f} ({decimal(round(size * slots))} a call, both ways)",
    }
    split, whole = report["seconds_per_call"], report["seconds"] / report["calls"]
    parts = [
        (_PARTS[name], _milliseconds(part), f"{part / whole:.0%}", "#" * round(_BAR_WIDTH * part / whole))
        for name, part in split.items()
    ]
    show(
        facts(rows.items()), "", table(["time in", "a call", "share", ""], parts, numeric=["a call", "share"])
    )
