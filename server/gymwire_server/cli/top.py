"""`gymwire top`: servers and pools, with their rates, returns and errors."""

from __future__ import annotations

import os
import time
from contextlib import nullcontext
from typing import Any

from rich.console import Group
from rich.live import Live
from rich.text import Text

from gymwire_server.cli.connection import connected
from gymwire_server.cli.keyboard import Keyboard
from gymwire_server.cli.options import Servers
from gymwire_server.cli.survey import Row, Survey
from gymwire_server.cli.terminal import count, out, show, show_json, table, text

_SERVER_HEADINGS = ["server", "state", "workers", "pools", "slots", "free", "steps", "steps/s"]
_POOL_HEADINGS = [
    "pool",
    "server",
    "environment",
    "slots",
    "steps",
    "steps/s",
    "return",
    "errors",
    "idle",
    "transport",
]
# The title, two rows of headings, two gaps and the count of pools that do not fit.
_OTHER_LINES = 6
_SHOWN_ERRORS = 3


def _numbers(*values: float | None) -> list[str]:
    return ["-" if value is None else f"{value:,.0f}" for value in values]


def _mean_return(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e9 else f"{value:.3g}"


def _error_lines(servers: list[Row]) -> list[Text]:
    errors = [error for server in servers for error in server.get("latest_errors") or ()]
    errors.sort(key=lambda error: error["time"])
    if not errors:
        return []
    return [text(""), text("latest errors", "bold"), *map(_error_line, errors[-_SHOWN_ERRORS:])]


def _error_line(error: Row) -> Text:
    when = time.strftime("%H:%M:%S", time.localtime(error["time"]))
    where = error["pool"] if error["slot"] is None else f"{error['pool']} slot {error['slot']}"
    message = " ".join(error["message"].split())
    line = text(f"{when}  {where}  {error['environment']}  {error['type']}: {message}", "red")
    if out.is_terminal:
        line.truncate(out.width, overflow="ellipsis")
    return line


def _screen(servers: list[Row], title: str, height: int | None = None) -> Group:
    server_rows = [
        [
            server["address"],
            text(server["state"], "green" if server["state"] == "serving" else "red"),
            *_numbers(server.get("workers"), None if "problem" in server else len(server["pools"])),
            *_numbers(*map(server.get, ("used_slots", "free_slots", "steps", "steps_per_second"))),
        ]
        for server in servers
    ]
    pools = [(server, pool) for server in servers for pool in server["pools"]]
    pools.sort(key=lambda entry: -(entry[1]["steps_per_second"] or 0))
    problems = [text(server["problem"], "red") for server in servers if "problem" in server]
    errors = _error_lines(servers)
    other_lines = _OTHER_LINES + len(servers) + 2 * len(problems) + len(errors)
    room = len(pools) if height is None else max(height - other_lines, 1)
    pool_rows: list[list[Any]] = [
        [
            pool["label"],
            server["address"],
            pool["environment"],
            *_numbers(pool["slots"], pool["steps"], pool["steps_per_second"]),
            _mean_return(pool["mean_return"]),
            text(_numbers(pool["errors"])[0], "red" if pool["errors"] else ""),
            f"{pool['idle_seconds']:.0f} s",
            pool["transport"] or "-",
        ]
        for server, pool in pools[:room]
    ]
    headings = _POOL_HEADINGS
    if len(servers) == 1:
        # Without the server's column, the table fits in 80 characters.
        headings, *pool_rows = [[row[0], *row[2:]] for row in (headings, *pool_rows)]
    rate = sum(server.get("steps_per_second") or 0 for server in servers)
    totals = f"{count(len(servers), 'server')}, {count(len(pools), 'pool')}, {rate:,.0f} steps a second"
    return Group(
        text(totals + title, "bold"),
        "",
        table(_SERVER_HEADINGS, server_rows, numeric=_SERVER_HEADINGS[2:]),
        *problems,
        "",
        table(headings, pool_rows, numeric=_POOL_HEADINGS[3:-1]) if pools else text("no pools", "dim"),
        *([text(f"and {len(pools) - room:,} slower", "dim")] if len(pools) > room else []),
        *errors,
    )


def run(servers: Servers, once: bool, interval: float, as_json: bool) -> None:
    title = "" if servers.addresses else " (embedded: --address watches yours)"
    with connected(servers) as client:
        survey = Survey(client._inner._access)
        rows = survey.look()
        if len(survey.problems) == len(rows):
            raise survey.problems[0]
        if out.is_interactive and not (once or as_json):
            _live(survey, rows, title, interval)
            return
        while True:
            time.sleep(interval)
            if as_json:
                show_json(survey.look(), indent=2 if once else None)
            else:
                show(_screen(survey.look(), title), *([] if once else [""]))
            if once:
                return


def _live(survey: Survey, rows: list[Row], title: str, interval: float) -> None:
    keyboard = Keyboard() if os.isatty(0) else None
    with keyboard or nullcontext(), Live(console=out, auto_refresh=False, screen=True) as live:
        while True:
            live.update(_screen(rows, f"{title}; q quits" if keyboard else title, out.height), refresh=True)
            due = time.monotonic() + interval
            while (left := due - time.monotonic()) > 0:
                if keyboard is None:
                    time.sleep(left)
                elif keyboard.read(left) in (None, "q"):
                    return
            rows = survey.look()
