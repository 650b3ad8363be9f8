"""What snapshots of other people's packages cost. Each group runs in the virtual environment for its pins."""

import itertools
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import gymwire
from benchmarks import contenders
from benchmarks.harness import FULL, QUICK, Effort, gymwire_server, interleave, ratio, table, verdict
from tests.third_party.simulators import SIMULATORS, Simulator

ROOT = Path(__file__).parents[1]
YOUNG, OLD = 100, 10_000
MAX_MUJOCO_STEPS, MAX_FIRST_SECONDS = 8, 5


def _row(simulator: Simulator, effort: Effort) -> list[str]:
    is_mujoco = simulator.method == "adapter"
    with gymwire_server("--import", simulator.module) as server:
        client = gymwire.Client(server.address, transport="grpc")
        env, stepped = (client.make(simulator.id, **simulator.arguments) for _ in range(2))
        actions = contenders.cycle_actions(env.action_space)
        step, advance = contenders.stepping_one(stepped, actions), contenders.stepping_one(env, actions)
        started = time.perf_counter()
        env.snapshot()
        first, costs = time.perf_counter() - started, []
        for steps in (YOUNG, int(OLD * effort.scale)) if is_mujoco else (YOUNG,):
            for _ in range(steps):
                advance()
            # Two in turn, so that each restore has something to change.
            handles = [env.snapshot(keep="server")]
            advance()
            turns = itertools.cycle([*handles, last := env.snapshot(keep="server")])
            rates = interleave({"step": step, "restore": lambda: env.restore(next(turns))}, effort)  # noqa: B023
            costs.append(ratio(*rates.values()))
            env.restore(last)
        size = len(env.snapshot().to_bytes()) / 1000
        env.close()
        stepped.close()
    met = first < MAX_FIRST_SECONDS and (not is_mujoco or max(costs) <= MAX_MUJOCO_STEPS)
    restore = " / ".join(f"{cost:.1f}" for cost in costs)
    return [simulator.id, simulator.method, f"{size:.0f}", f"{first:.1f}", restore, verdict(met)]


def measure(effort: Effort) -> str:
    rows = []
    for group in dict.fromkeys(simulator.group for simulator in SIMULATORS):
        # ViZDoom writes into the working folder, and AntMaze leaves a file in the temporary one.
        with tempfile.TemporaryDirectory() as folder:
            done = subprocess.run(
                [
                    ROOT / f".venv-{group}/bin/python",
                    "-m",
                    __name__,
                    group,
                    *(["quick"] if effort is QUICK else []),
                ],
                cwd=folder,
                env=os.environ | {"PYTHONPATH": str(ROOT), "TMPDIR": folder},
                stdout=subprocess.PIPE,
                text=True,
                check=True,
            )
        rows += [line.split("\t") for line in done.stdout.splitlines()]
    header = ["environment", "method", "file, KB", "first snapshot, s", "a restore, in steps over gRPC", ""]
    return table(header, rows)


if __name__ == "__main__":
    asked = QUICK if sys.argv[2:] else FULL
    for each in asked.cases((one for one in SIMULATORS if one.group == sys.argv[1]), (0,)):
        print(*_row(each, asked), sep="\t", flush=True)
