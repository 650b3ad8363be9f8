"""Steps a second, beside the peers."""

import statistics
import sys
from contextlib import ExitStack
from pathlib import Path

from benchmarks import contenders
from benchmarks.contenders import Work
from benchmarks.elsewhere import elsewhere, release_variables
from benchmarks.harness import Effort, Step, Timed, interleave, ratio, table, verdict

Rates = dict[str, list[float]]
BUILT_INS = ("TMaze", "GridMaze", "GoRight", "GoRight10", "DoubleGoRight", "SignalingSolo")
RELEASE = "gymwire 0.1"
DIRECT, GRPC = "direct", "gRPC alone"
WORK = [
    Work("CartPole-v1", 1, "1 x CartPole", {"dm_env_rpc": 5, "AsyncVectorEnv": 1.5}, {"dm_env_rpc": 0.9}),
    Work("CartPole-v1", 64, "64 x CartPole", {"dm_env_rpc": 2.5, "in process": 1.15}, {"dm_env_rpc": 1.25}),
    Work(
        "HalfCheetah-v5",
        16,
        "16 x HalfCheetah",
        {"dm_env_rpc": 1.8, "AsyncVectorEnv": 3},
        {"dm_env_rpc": 1.25},
    ),
    Work(
        "ALE/Breakout-v5",
        16,
        "16 x Breakout, raw frames",
        {"dm_env_rpc": 2.2, "AsyncVectorEnv": 1.05},
        {"dm_env_rpc": 1.7},
    ),
    Work("CartPole-v1", 4096, "4,096 x CartPole, native vector", {"EnvPool": 6}, {RELEASE: 1}, native=True),
    *(
        Work(f"gymwire/{name}-v0", 4096, f"4,096 x {name}", {"EnvPool": 6}, {RELEASE: 1})
        for name in BUILT_INS
    ),
]
COLUMNS = (DIRECT, GRPC, RELEASE, "dm_env_rpc", "rlmesh", "AsyncVectorEnv", "EnvPool", "in process")
ECHO = "a bare gRPC echo"
BARE = "two bare workers"


def stepping(stack: ExitStack, index: int) -> Step:
    return contenders.ours(WORK[index], stack)


def _field(work: Work, stack: ExitStack) -> dict[str, Step | Timed]:
    steps: dict[str, Step | Timed] = {}
    if work.env_id.startswith("gymwire/"):
        steps["EnvPool"] = contenders.envpool(WORK[4], stack)
    else:
        steps["in process"] = contenders.in_process(work, stack)
        if not work.native:
            # It forks, so it goes before anything that starts threads.
            steps["AsyncVectorEnv"] = contenders.async_vector_env(work, stack)
            steps["dm_env_rpc"] = contenders.dm_env_rpc(work, stack)
            steps["rlmesh"] = contenders.rlmesh(work, stack)
            if work.count == 1:
                steps[ECHO] = contenders.echo(stack)
            else:
                steps[BARE] = contenders.bare_workers(work, stack)
        if not work.env_id.startswith("ALE/"):
            steps["EnvPool"] = contenders.envpool(work, stack)
    steps[RELEASE] = elsewhere(stack, release_variables(), stepping, WORK.index(work))
    steps[GRPC] = elsewhere(stack, {"GYMWIRE_TRANSPORT": "grpc"}, stepping, WORK.index(work))
    steps[DIRECT] = contenders.ours(work, stack)
    return steps


def _cell(rates: list[float] | None) -> str:
    if rates is None:
        return ""
    low, middle, high = statistics.quantiles(rates)
    return f"{float(f'{middle:.3g}'):,.0f} ±{(high - low) / 2 / middle:.0%}"


def measure(effort: Effort, chart: Path | None = None, only: str = "") -> str:
    results: dict[str, Rates] = {}
    ratios = []
    chosen = [work for work in WORK if only in work.label] if only else effort.cases(WORK, (0, 1, 5))
    for work in chosen:
        print(f"  {work.label}", file=sys.stderr)
        with ExitStack() as stack:
            calls = interleave(_field(work, stack), effort.in_short_rounds())
        results[work.label] = rates = {
            name: [rate * work.count for rate in own] for name, own in calls.items()
        }
        for transport, targets in ((DIRECT, work.direct_targets), (GRPC, work.grpc_targets)):
            for rival, target in targets.items():
                measured = ratio(rates[transport], rates[rival])
                outcome = [f"{measured:.2f}", f"{target:g}", verdict(measured >= target)]
                ratios.append([work.label, transport, rival, *outcome])
    if chart is not None:
        _draw(results, chart)
    rows = [[label, *(_cell(rates.get(name)) for name in COLUMNS)] for label, rates in results.items()]
    floors = [
        f"Round trips a second of {ECHO}: {_cell(own[ECHO])}." for own in results.values() if ECHO in own
    ]
    ceilings = [
        [label, *(f"{ratio(own[BARE], own[rival]):.2f}" for rival in ("dm_env_rpc", "in process", DIRECT))]
        for label, own in results.items()
        if BARE in own
    ]
    ceiling = table([f"{BARE}, over", "dm_env_rpc", "in process", DIRECT], ceilings)
    comparison = table(["work", "transport", "beside", "gymwire's ratio", "target", ""], ratios)
    return "\n\n".join([table(["steps a second", *COLUMNS], rows), comparison, *floors, ceiling])


def _draw(results: dict[str, Rates], path: Path) -> None:
    from matplotlib.figure import Figure

    shown = {label: rates for label, rates in results.items() if "dm_env_rpc" in rates}
    figure = Figure(figsize=(11, 2.6), layout="constrained")
    names = (DIRECT, GRPC, "dm_env_rpc", "rlmesh", "AsyncVectorEnv")
    labels = (f"gymwire, {DIRECT}", f"gymwire, {GRPC}", *names[2:])
    for axes, (label, rates) in zip(figure.subplots(1, len(shown), sharey=True), shown.items(), strict=True):
        medians = [statistics.median(rates[name]) for name in names]
        bars = axes.barh(labels, medians, color=["#0b6e99", "#6aa9c4"] + ["#b4bcc4"] * 3)
        axes.bar_label(bars, [f"{float(f'{median:.3g}'):,.0f}" for median in medians], padding=3)
        axes.set(title=label, xticks=[], xlim=(0, max(medians) * 1.35), ylim=(4.6, -0.6))
        axes.spines[["top", "right", "bottom"]].set_visible(False)
        axes.tick_params(length=0)
    figure.supxlabel(
        "steps a second, with the environments outside the caller's process (two cores)", size=10
    )
    figure.savefig(path, dpi=130)
