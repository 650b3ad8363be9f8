"""`gymwire demo`: steps a pool, takes a snapshot, and shows that restoring it repeats the same results."""

from __future__ import annotations

import os
import shutil
import sys
import time
from pathlib import Path
from typing import Any

import click
import gymnasium

from gymwire_server.cli.comparison import differences
from gymwire_server.cli.connection import connected
from gymwire_server.cli.options import Servers
from gymwire_server.cli.terminal import count, progress, show, text

_ENV_ID, _SLOTS = "CartPole-v1", 64
_STEPS, _TIMED_SECONDS = 200, 1.0


def run(servers: Servers) -> None:
    with connected(servers, workers=None) as client:
        with progress(f"building {_SLOTS} x {_ENV_ID}"):
            envs = client.make_vec(_ENV_ID, _SLOTS)
        where = ", ".join(servers.addresses) or "a server started for this demo"
        _say("pool", f"{_SLOTS} x {_ENV_ID}, on {where}")
        envs.action_space.seed(0)
        past = [envs.action_space.sample() for _ in range(_STEPS)]
        future = [envs.action_space.sample() for _ in range(_STEPS)]

        local = gymnasium.make_vec(_ENV_ID, _SLOTS, "sync")
        _require_same(local.reset(seed=0), envs.reset(seed=0), "the remote reset differs from a local one")
        _require_same(_play(local, past), _play(envs, past), "the remote pool differs from a local one")
        _say("step", f"{_STEPS} steps equal those of a local SyncVectorEnv, bit for bit")

        snapshot = envs.snapshot()
        _say("snapshot", f"all {_SLOTS} slots, in {len(snapshot.to_bytes()):,} bytes")
        first = _play(envs, future)
        envs.restore(snapshot)
        _require_same(first, _play(envs, future), "the future did not repeat after the restore")
        episodes = sum(int((terminated | truncated).sum()) for _, _, terminated, truncated, _ in first)
        _say("restore", f"the next {_STEPS} steps repeat exactly, across {count(episodes, 'episode end')}")

        steps, start = 0, time.perf_counter()
        with progress("timing"):
            while (seconds := time.perf_counter() - start) < _TIMED_SECONDS:
                envs.step(future[steps % _STEPS])
                steps += 1
        _say("rate", f"{steps * _SLOTS / seconds:,.0f} steps a second, over {seconds:.1f} s")
    # `make demo` runs it from a virtual environment that is not on the PATH.
    program = (
        "gymwire" if shutil.which("gymwire") else os.path.relpath(Path(sys.executable).with_name("gymwire"))
    )
    show("", f"Next: {program} list, play gymwire/GridMaze-v0, or serve --help")


def _play(envs: Any, actions: list[Any]) -> list[Any]:
    with progress("stepping"):
        return [envs.step(batch) for batch in actions]


def _require_same(expected: Any, found: Any, complaint: str) -> None:
    difference = next(differences(expected, found, "result"), None)
    if difference is not None:
        raise click.ClickException(f"{complaint}: {difference}")


def _say(stage: str, outcome: str) -> None:
    show(text("") + text(f"{stage:10}", "bold green") + text(outcome))
