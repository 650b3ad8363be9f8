"""The memory that the front and a worker need to save and restore a large state."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import psutil
from gymnasium import spaces

import gymwire
from benchmarks.harness import Effort, Server, gymwire_server, table

STATE_BYTES = 100_000_000
# Each row's environment, its number of slots, and whether its state is noise.
ROWS = {
    "an array of noise": ("Heavy", 1, True),
    "an array that compresses": ("Heavy", 1, False),
    "noise in 100 slots": ("Heavy", 100, True),
    "noise, by `clone_state`": ("HeavyCloning", 1, True),
}


class Heavy(gymnasium.Env[int, int]):
    observation_space = spaces.Discrete(256)
    action_space = spaces.Discrete(2)

    def __init__(self, size: int, is_noise: bool) -> None:
        if is_noise:
            self.world = np.random.default_rng(0).integers(256, size=size, dtype=np.uint8)
        else:
            self.world = np.tile(np.arange(250, dtype=np.uint8), size // 250)
        self.time = 0

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        self.time = 0
        return 0, {}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict[str, Any]]:
        self.time += 1
        self.world[self.time] ^= 1
        return int(self.world[self.time]), 0.0, False, False, {}


class HeavyCloning(Heavy):
    gymwire_snapshot = True

    def clone_state(self) -> Any:
        return self.world, self.time

    def restore_state(self, state: Any) -> None:
        self.world, self.time = state


for kind in (Heavy, HeavyCloning):
    gymnasium.register(f"bench/{kind.__name__}-v0", kind)


def _bytes_of(process: psutil.Process, figure: str) -> int:
    match = re.search(rf"{figure}:\s+(\d+) kB", Path(f"/proc/{process.pid}/status").read_text())
    return 1024 * int(match[1]) if match else 0


class Peaks:
    """How far the front and the worker rise above what they held at first, in sizes of the state."""

    def __init__(self, server: Server, size: int) -> None:
        self._server, self._size = server, size
        self._at_first = self._read("VmRSS")
        self.found: dict[str, list[float]] = {}

    def _read(self, figure: str) -> list[int]:
        """Of the front, and of the largest worker: a recovery may start a second."""
        front, *workers = [_bytes_of(process, figure) for process in self._server.family()]
        return [front, max(workers)]

    @contextmanager
    def during(self, operation: str) -> Iterator[None]:
        for process in self._server.family():
            # This sets the kernel's high-water mark back to the present.
            Path(f"/proc/{process.pid}/clear_refs").write_text("5")
        yield
        self.found[operation] = [
            max(peak - at_first, 0) / self._size
            for peak, at_first in zip(self._read("VmHWM"), self._at_first, strict=True)
        ]


def peaks_of(name: str, slots: int, is_noise: bool, size: int) -> dict[str, list[float]]:
    with (
        gymwire_server("--workers", 1, "--import", __name__) as server,
        gymwire.connect(server.address) as client,
        warnings.catch_warnings(action="ignore"),
    ):
        envs = client.make_vec(f"bench/{name}-v0", slots, size=size // slots, is_noise=is_noise)
        peaks = Peaks(server, size)
        with peaks.during("checkpoint"):
            envs.reset(seed=0)
        with peaks.during("snapshot, kept"):
            handle = envs.snapshot(keep="server")
        with peaks.during("restore, kept"):
            envs.restore(handle)
        del handle
        with peaks.during("snapshot, downloaded"):
            file = envs.snapshot()
        with peaks.during("restore, uploaded"):
            envs.restore(file)
        del file
        # The client's failover log lets go of the file at the checkpoint that comes with this step.
        envs.step([0] * slots)
        with peaks.during("recovery"):
            server.process.children()[0].kill()
            envs.step([0] * slots)
        with peaks.during("fork"):
            envs.fork()
        return peaks.found


def measure(effort: Effort) -> str:
    size = int(STATE_BYTES * effort.scale)
    found = {label: peaks_of(*row, size=size) for label, row in effort.cases(ROWS.items(), (0, 3))}
    rows = [
        [operation, *("{:.1f} / {:.1f}".format(*peaks[operation]) for peaks in found.values())]
        for operation in next(iter(found.values()))
    ]
    return table(["front / worker", *found], rows)
