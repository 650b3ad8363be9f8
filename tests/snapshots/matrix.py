"""Snapshots of every family of environments, taken on one server and restored on its successor.

`python -m tests.snapshots.matrix` writes the resulting table into docs/tested-environments.md.
"""

import os
import platform
import re
import statistics
import sys
import tempfile
import time
from dataclasses import dataclass, field

import gymnasium
import mpe2  # noqa: F401
import pettingzoo

import gymwire
import gymwire_envs  # noqa: F401
from tests.snapshots.support import advance, start_server
from tests.support.servers import ROOT

STEPS = 200
ATARI = "Breakout Pong Qbert Seaquest MsPacman MontezumaRevenge Riverraid SpaceInvaders Asterix Enduro"
MINIGRID = "DoorKey-8x8 Fetch-8x8-N3 KeyCorridorS3R2 Dynamic-Obstacles-6x6 LavaCrossingS9N1"
NORMALISED = ["NormalizeObservation", "NormalizeReward", ("FrameStackObservation", {"stack_size": 3})]
PREPROCESSED = [("AtariPreprocessing", {}), ("FrameStackObservation", {"stack_size": 4})]


def _registered(package, suffix=""):
    specs = gymnasium.registry.items()
    return [name for name, spec in specs if package in str(spec.entry_point) and name.endswith(suffix)]


def _cases():
    """Episodes are cut short, so that the steps after each snapshot pass through several resets."""
    singles = [
        *(name for family in ("classic_control", "toy_text", "box2d") for name in _registered(family)),
        *_registered("envs.mujoco", "-v5"),
        *(f"ALE/{game}-v5" for game in ATARI.split()),
        *(f"MiniGrid-{task}-v0" for task in MINIGRID.split()),
        # Other tests register dynamics of their own, whose entry points are in that package too.
        *(name for name in _registered("gymwire_envs") if name.startswith("gymwire/")),
    ]
    for name in singles:
        yield name, ("make", name, {"max_episode_steps": 40})
    for name in pettingzoo.aec_registry:
        if name.startswith(("classic/", "gymwire/")):
            yield name, ("make_aec", name, {"board_size": 7} if "/go-" in name else {})
        elif name.startswith("mpe/"):
            yield name, ("make_aec", name, {"max_cycles": 6})
    yield "mpe/simple_spread-v4, parallel", ("make_parallel", "mpe/simple_spread-v4", {})
    pistons = {"n_pistons": 5, "max_cycles": 25}
    yield "butterfly/pistonball-v6", ("make_parallel", "butterfly/pistonball-v6", pistons)
    yield "gymwire/Signaling-v0", ("make_parallel", "gymwire/Signaling-v0", {})
    for name in ("Pendulum-v1", "Ant-v5", "LunarLander-v3", "gymwire/FlickeringCartPole-v0"):
        yield (
            f"{name}, normalised, stacked",
            ("make", name, {"max_episode_steps": 40, "wrappers": NORMALISED}),
        )
    arguments = {"frameskip": 1, "max_episode_steps": 200, "wrappers": PREPROCESSED}
    yield "ALE/Breakout-v5, preprocessed, stacked", ("make", "ALE/Breakout-v5", arguments)
    arguments = {"max_episode_steps": 40, "pool": gymwire.PoolOptions(rebuild_on_reset=True)}
    yield "BipedalWalker-v3, rebuilt at each reset", ("make", "BipedalWalker-v3", arguments)


CASES = dict(_cases())


@dataclass
class Moment:
    time: int
    over: bool
    file: bytes
    seconds: float


@dataclass
class Run:
    """One long trajectory, and the snapshots taken along it."""

    trace: list = field(default_factory=list)
    moments: dict = field(default_factory=dict)
    restore_seconds: list = field(default_factory=list)
    differences: list = field(default_factory=list)


def _make(client, case):
    maker, env_id, arguments = CASES[case]
    return getattr(client, maker)(env_id, **arguments)


def record(client, case):
    run, over, ends = Run(), False, []

    def keep(point):
        started = time.perf_counter()
        file = env.snapshot().to_bytes()
        run.moments[point] = Moment(len(run.trace), over, file, time.perf_counter() - started)

    with _make(client, case) as env:
        env.reset(seed=1)
        keep("mid-episode")
        while len(run.moments) < 3 or len(run.trace) < run.moments["after two episodes"].time + STEPS:
            result, over = advance(env, len(run.trace), over)
            run.trace.append(result)
            ends += [len(run.trace)] * over
            # One move in is the middle of a round, too. An episode of one step keeps the first snapshot.
            if len(run.trace) == 1 and not over:
                keep("mid-episode")
            if over and len(ends) == 1:
                keep("on the final step")
            if len(ends) >= 2 and len(run.trace) == ends[1] + 3:
                keep("after two episodes")
    return run


def verify(client, case, run):
    """The latest snapshot goes into a new environment, and the earlier ones into that used one."""
    with _make(client, case) as env:
        for point, moment in reversed(run.moments.items()):
            started = time.perf_counter()
            env.restore(gymwire.Snapshot.from_bytes(moment.file))
            run.restore_seconds.append(time.perf_counter() - started)
            over = moment.over
            for now in range(moment.time, moment.time + STEPS):
                result, over = advance(env, now, over)
                if result != run.trace[now]:
                    run.differences.append(f"{point}: step {now - moment.time} differs")
                    break


def sweep(cases):
    """For each case its `Run`, or the error that ended it."""
    runs = {}
    with start_server() as old, gymwire.connect(old.address) as client:
        for case in cases:
            try:
                runs[case] = record(client, case)
            except gymwire.GymwireError as error:
                runs[case] = error
    with start_server() as new, gymwire.connect(new.address) as client:
        for case, run in runs.items():
            try:
                if isinstance(run, Run):
                    verify(client, case, run)
            except gymwire.GymwireError as error:
                runs[case] = error
    return runs


def faults(runs):
    found = {case: run.differences if isinstance(run, Run) else run for case, run in runs.items()}
    return {case: fault for case, fault in found.items() if fault}


def table(runs):
    lines = [
        "| environment | method | payload | file, KB | snapshot, ms | restore, ms |",
        "|---|---|---|--:|--:|--:|",
    ]
    for case, run in runs.items():
        if isinstance(run, Run) and not run.differences:
            largest = max((moment.file for moment in run.moments.values()), key=len)
            facts = gymwire.Snapshot.from_bytes(largest).describe()
            taking = statistics.median(moment.seconds for moment in run.moments.values())
            figures = (len(largest) / 1000, taking * 1000, statistics.median(run.restore_seconds) * 1000)
            cells = [case, facts["method"], facts["payload"], *(f"{figure:.1f}" for figure in figures)]
            lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def main():
    os.environ["SDL_VIDEODRIVER"] = os.environ["SDL_AUDIODRIVER"] = "dummy"
    with tempfile.TemporaryDirectory() as os.environ["XDG_STATE_HOME"]:
        runs = sweep(CASES)
    if failed := faults(runs):
        sys.exit("\n".join(f"{case}: {fault}" for case, fault in failed.items()))
    page = ROOT / "docs" / "tested-environments.md"
    marked = re.compile(r"(?<=<!-- table -->\n).*(?=<!-- end of table -->)", re.DOTALL)
    machine = f"{os.cpu_count()} {platform.machine()} cores, with Python {platform.python_version()}"
    page.write_text(marked.sub(lambda _: f"Measured on {machine}.\n\n{table(runs)}\n", page.read_text()))


if __name__ == "__main__":
    main()
