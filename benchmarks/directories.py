"""What a snapshot costs after one small change in a large folder, beside a copy of that folder."""

import os
import re
import shutil
import socket
import statistics
import tempfile
import time
import tracemalloc
import urllib.request
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium

import gymwire
from benchmarks.harness import Effort, gymwire_server, table, verdict

_FILES, _FILE_BYTES, _FILES_IN_A_FOLDER = 2000, 50_000, 50
_MAX_MILLISECONDS, _MAX_MEGABYTES = 100, 1


class Repository(gymnasium.Env[int, int]):
    """A step appends a line to one of its files, whose bytes are random and so do not compress."""

    gymwire_directories = ("workdir",)

    def __init__(self, files: int) -> None:
        self.observation_space = self.action_space = gymnasium.spaces.Discrete(files)
        self.workdir = tempfile.mkdtemp()
        for number in range(files):
            self._path(number).parent.mkdir(exist_ok=True)
            self._path(number).write_bytes(os.urandom(_FILE_BYTES))

    def _path(self, number: int) -> Path:
        return Path(self.workdir, f"package{number // _FILES_IN_A_FOLDER}", f"module{number}.py")

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[int, dict[str, Any]]:
        return 0, {}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict[str, Any]]:
        with self._path(action).open("a") as file:
            file.write("one more line\n")
        return 0, 0.0, False, False, {}


gymnasium.register("Repository-v0", Repository)


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def _bytes_on_server(metrics_port: int) -> float:
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"http://127.0.0.1:{metrics_port}/metrics") as page:
        (value,) = re.findall(r"^gymwire_snapshot_bytes (\S+)", page.read().decode(), re.MULTILINE)
    return float(value)


def _milliseconds(
    contenders: dict[str, Callable[[], object]], change: Callable[[], object], rounds: int
) -> dict[str, float]:
    """The median for each. They take turns, each after a change, and what they give is kept meanwhile."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    kept = []
    for _ in range(rounds):
        for name, contender in contenders.items():
            change()
            started = time.perf_counter()
            kept.append(contender())
            times[name].append(1000 * (time.perf_counter() - started))
    return {name: statistics.median(own) for name, own in times.items()}


def _added_bytes(env: Any, keep: str, bytes_in_use: Callable[[], float]) -> float:
    env.step(0)
    before = bytes_in_use()
    snapshot = env.snapshot(keep=keep)
    added = bytes_in_use() - before
    del snapshot
    return added


def measure(effort: Effort) -> str:
    files, port = max(int(_FILES * effort.scale), 100), _free_port()
    flags = "--import", "benchmarks.directories", "--metrics-port", port
    with (
        tempfile.TemporaryDirectory() as home,
        gymwire_server(*flags, variables={"TMPDIR": home}) as server,
        gymwire.connect(server.address) as client,
        client.make("Repository-v0", files=files) as env,
    ):
        env.reset()
        folder = env.get_attr("workdir")
        first = [env.snapshot(keep="client"), env.snapshot(keep="server")]
        added = {"server": _added_bytes(env, "server", lambda: _bytes_on_server(port))}
        tracemalloc.start()
        added["client"] = _added_bytes(env, "client", lambda: tracemalloc.get_traced_memory()[0])
        tracemalloc.stop()
        contenders: dict[str, Callable[[], object]] = {
            "server": lambda: env.snapshot(keep="server"),
            "client": lambda: env.snapshot(keep="client"),
            "copy": lambda: shutil.copytree(folder, tempfile.mkdtemp(dir=home), dirs_exist_ok=True),
        }
        times = _milliseconds(contenders, lambda: env.step(1), effort.rounds)
        del first
    size = files * _FILE_BYTES / 1e6
    rows = [
        [
            f'`snapshot(keep="{keep}")`',
            f"{times[keep]:.0f}",
            f"{times[keep] / times['copy']:.2f}",
            f"{added[keep] / 1e6:.2f}",
            f"under {_MAX_MILLISECONDS} ms and {_MAX_MEGABYTES} MB",
            verdict(times[keep] < _MAX_MILLISECONDS and added[keep] < _MAX_MEGABYTES * 1e6),
        ]
        for keep in ("server", "client")
    ]
    rows.append(["`shutil.copytree`", f"{times['copy']:.0f}", "1", f"{size:.0f}", "", ""])
    what = f"after one change in {size:.0f} MB of {files:,} files"
    return table([what, "ms", "over a copy", "MB added", "target", ""], rows)
