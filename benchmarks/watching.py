"""What it costs a pool to be watched by a real `gymwire console`, which is frozen in the other rounds."""

import http.client
import json
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import Any
from urllib.parse import urlsplit

from benchmarks.contenders import Work, stepping_at
from benchmarks.harness import (
    Effort,
    Timed,
    calls_a_second,
    gymwire_server,
    interleave,
    ratio,
    ratio_row,
    table,
)

_WORK = (
    Work("CartPole-v1", 1, "1 x CartPole"),
    Work("CartPole-v1", 64, "64 x CartPole"),
    Work("CartPole-v1", 4096, "4,096 x CartPole, native", native=True),
    Work("ALE/Pong-v5", 8, "8 x Pong"),
)


def _ask(url: str, name: str, request: dict[str, Any]) -> Any:
    parts = urlsplit(url)
    connection = http.client.HTTPConnection(parts.netloc, timeout=30)
    connection.request(
        "POST", f"{parts.path}api/{name}", json.dumps(request), {"Origin": f"http://{parts.netloc}"}
    )
    with connection.getresponse() as response:
        return json.load(response)


def _refresh_page(url: str) -> bool:
    """Asks what the Pools screen asks once a second, with a pool chosen. False if there is nothing to see yet."""
    (server,) = _ask(url, "overview", {})["servers"]
    if not server["pools"]:
        return False
    chosen = {"server": server["id"], "label": server["pools"][0]["label"]}
    _ask(url, "pool", chosen)
    return bool(_ask(url, "observation", {**chosen, "slot": 0})["kind"] in ("plot", "picture"))


def _row(work: Work, effort: Effort) -> list[str]:
    with ExitStack() as stack:
        address = stack.enter_context(gymwire_server()).address
        step = stepping_at(address, work, stack)
        command = [sys.executable, "-m", "gymwire_server", "console", "--no-browser", "--address", address]
        console = stack.enter_context(
            subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True)
        )
        stack.callback(console.kill)
        assert console.stdout is not None
        url = console.stdout.readline().strip()
        deadline = time.monotonic() + 30
        while not _refresh_page(url):
            if time.monotonic() > deadline:
                raise RuntimeError("the console does not see the pool")
            time.sleep(0.1)
        page = stack.enter_context(ThreadPoolExecutor(1))

        def rate_while_watched(seconds: float) -> float:
            console.send_signal(signal.SIGCONT)
            refreshed = page.submit(_refresh_page, url)
            rate = calls_a_second(step, seconds)
            if not refreshed.result():
                raise RuntimeError("the console has shown no observation")
            console.send_signal(signal.SIGSTOP)
            return rate

        rates = interleave({"watched": Timed(rate_while_watched), "unwatched": step}, effort)
    return ratio_row(f"{work.label}: watched, over unwatched", ratio(*rates.values()), 0.97)


def measure(effort: Effort) -> str:
    if effort.scale == 1:
        # A round holds one refresh of the page, and a difference of 3% takes many rounds to show.
        effort = Effort(rounds=31, seconds=1.0, scale=1)
    rows = [_row(work, effort) for work in effort.cases(_WORK, in_quick_run=[0])]
    return table(["steps a second", "measured", "target", ""], rows)
