"""The size and speed of an archive of Montezuma's Revenge states, at two sizes a factor of ten apart.

The writer and each reader are new processes, so that each has a peak of memory of its own.
"""

import json
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import gymwire
from benchmarks.harness import Effort, gymwire_server, table, verdict

_GAME, _STATES, _QUICK_STATES = "ALE/MontezumaRevenge-v5", 100_000, 100
_SLOTS, _QUICK_SLOTS = 32, 2
_STEPS_FROM_A_CELL, _CHANCE_OF_NEW_ACTION = 25, 0.1
_READ, _READS_IN_A_ROUND = 64, 5
_MAX_KILOBYTES, _MAX_OPEN_MILLISECONDS, _MAX_READ_MILLISECONDS = 5, 1000, 50
# Ten times the states may take ten times as long to write. The rest should not grow. Timing needs some slack.
_SLACK = 1.25


def _peak_megabytes() -> float:
    (kibibytes,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(kibibytes) * 1024 / 1e6


def _in_new_process(*arguments: object) -> Any:
    command = [sys.executable, "-m", "benchmarks.archive", *map(str, arguments)]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def _cell(frame: np.ndarray) -> bytes:
    """Go-Explore's cell without domain knowledge: the screen at 11 by 8, in 8 shades."""
    return (frame[34:, :, 0].reshape(11, 16, 8, 20).mean(axis=(1, 3)) // 32).astype(np.uint8).tobytes()


def _explore(envs: Any, archive: gymwire.Archive) -> Iterator[tuple[gymwire.Snapshot, list[Any]]]:
    """Gives the states of each step with their notes. The caller stores each under its digest."""
    rng = np.random.default_rng(0)
    _, info = envs.reset(seed=0)
    root, lives = envs.snapshot(env_ids=[0]), info["lives"][0]
    archive[root.digest] = root
    digests, visits = {b"": root.digest}, {b"": 0}
    while True:
        cells, weights = list(visits), 1 / np.sqrt(1 + np.array(list(visits.values())))
        chosen = [cells[index] for index in rng.choice(len(cells), envs.num_envs, p=weights / weights.sum())]
        envs.restore(archive.read([digests[cell] for cell in chosen]))
        actions = rng.integers(18, size=envs.num_envs)
        for _ in range(_STEPS_FROM_A_CELL):
            changes = rng.random(envs.num_envs) < _CHANCE_OF_NEW_ACTION
            actions = np.where(changes, rng.integers(18, size=envs.num_envs), actions)
            frames, rewards, _, _, info = envs.step(actions)
            states, depths = envs.snapshot(keep="server"), info["episode_frame_number"]
            yield (
                states,
                [{"reward": reward, "frame": depth} for reward, depth in zip(rewards, depths, strict=True)],
            )
            for slot in np.flatnonzero(info["lives"] == lives):
                cell = _cell(frames[slot])
                digests.setdefault(cell, states[slot].digest)
                visits[cell] = visits.get(cell, 0) + 1


def _write(address: str, path: str, states: int, slots: int, reads: int) -> list[dict[str, float]]:
    """Gives the figures when the archive has a tenth of the states, and when it has all."""
    figures, seconds, deepest = [], 0.0, 0
    with gymwire.make_vec(_GAME, slots, address=address) as envs, gymwire.Archive(path) as archive:
        steps = _explore(envs, archive)
        for size in (states // 10, states):
            while len(archive) < size:
                handle, notes = next(steps)
                keys = [state.digest for state in handle]
                started = time.perf_counter()
                archive.put(keys, handle, notes, replace=False)
                seconds += time.perf_counter() - started
                deepest = max(deepest, *(int(note["frame"]) for note in notes))
            written = {"write_seconds": seconds, "write_megabytes": _peak_megabytes(), "deepest": deepest}
            stored = {"states": archive.describe()["states"], "bytes": Path(path).stat().st_size}
            figures.append(written | stored | _in_new_process("read", path, reads))
    return figures


def _read(path: str, reads: int) -> dict[str, float]:
    opening, reading, rng = [], [], np.random.default_rng(0)
    for _ in range(reads):
        started = time.perf_counter()
        with gymwire.Archive(path) as archive:
            opened = time.perf_counter()
            archive.read(archive.sample(_READ, rng))
            reading.append(1000 * (time.perf_counter() - opened))
        opening.append(1000 * (opened - started))
    return {
        "open_milliseconds": statistics.median(opening),
        "read_milliseconds": statistics.median(reading),
        "read_megabytes": _peak_megabytes(),
    }


def measure(effort: Effort) -> str:
    states, slots = (
        (int(_STATES * effort.scale), _SLOTS) if effort.scale > 0.02 else (_QUICK_STATES, _QUICK_SLOTS)
    )
    with tempfile.TemporaryDirectory() as home, gymwire_server() as server:
        path, reads = Path(home, "states.archive"), effort.rounds * _READS_IN_A_ROUND
        small, large = _in_new_process("write", server.address, path, states, slots, reads)
    for figures in (small, large):
        figures["kilobytes"] = figures["bytes"] / figures["states"] / 1000
        figures["write_milliseconds"] = 1000 * figures["write_seconds"] / figures["states"]

    def row(what: str, name: str, digits: int, limit: float | None = None) -> list[str]:
        growth = large[name] / small[name]
        target = f"growth at most {_SLACK}" if limit is None else f"under {limit:,}, growth at most {_SLACK}"
        is_met = growth <= _SLACK and (limit is None or large[name] < limit)
        sizes = [f"{figures[name]:,.{digits}f}" for figures in (small, large)]
        return [what, *sizes, f"{growth:.2f}", target, verdict(is_met)]

    rows = [
        row("KB a state on disk", "kilobytes", 2, _MAX_KILOBYTES),
        row("ms to open", "open_milliseconds", 2, _MAX_OPEN_MILLISECONDS),
        row(f"ms to sample and read {_READ}", "read_milliseconds", 1, _MAX_READ_MILLISECONDS),
        row("ms to fetch and write a state", "write_milliseconds", 2),
        row("peak MB of the writer", "write_megabytes", 0),
        row("peak MB of a reader", "read_megabytes", 0),
        ["deepest state, in frames", f"{small['deepest']:,}", f"{large['deepest']:,}", "", "", ""],
    ]
    return table(
        ["", f"{small['states']:,} states", f"{large['states']:,} states", "growth", "target", ""], rows
    )


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["write", address, path, *numbers]:
            print(json.dumps(_write(address, path, *map(int, numbers))))
        case ["read", path, reads]:
            print(json.dumps(_read(path, int(reads))))
