"""`gymwire top`: servers, pools and their rates."""

from __future__ import annotations

import dataclasses
import os
import time
from contextlib import nullcontext
from typing import Any

from rich.console import Group
from rich.live import Live

from gymwire import Denied, GymwireError, Unavailable
from gymwire._remote import cluster
from gymwire._remote.access import Access
from gymwire._remote.link import Link
from gymwire._transport.blocking import BLOCKING
from gymwire._transport.io import finish
from gymwire._transport.stream import Broken
from gymwire.v1 import service_pb2 as pb
from gymwire_server.cli.connection import connected
from gymwire_server.cli.keyboard import Keyboard
from gymwire_server.cli.options import Servers
from gymwire_server.cli.terminal import count, out, show, show_json, table, text

Row = dict[str, Any]
_SERVER_HEADINGS = ["server", "state", "workers", "pools", "slots", "free", "steps", "steps/s"]
_POOL_HEADINGS = ["pool", "server", "environment", "slots", "steps", "steps/s", "idle", "transport"]
# The title, two rows of headings, two gaps and the count of pools that do not fit.
_OTHER_LINES = 6


class _Watch:
    """Connects anew for each look, and so finds replicas that are new or back."""

    def __init__(self, access: Access) -> None:
        self._access = access
        self._counts: dict[tuple[str, str], tuple[float, int]] = {}
        self._earlier = self._counts
        self.problems: list[GymwireError] = []

    def look(self) -> list[Row]:
        self._earlier, self._counts, self.problems = self._counts, {}, []
        rows: dict[str, Row] = {}
        for address in self._access.addresses:
            links: list[Link] = []
            try:
                alone = dataclasses.replace(self._access, addresses=(address,))
                links = finish(cluster.survey(BLOCKING, alone, alone.silence))
                for link in links:
                    if link.info.server_id not in rows:
                        rows[link.info.server_id] = self._server(link)
            except (Broken, Unavailable, Denied) as error:
                self.problems.append(error if isinstance(error, Denied) else Unavailable(str(error)))
                state = "denied" if isinstance(error, Denied) else "unreachable"
                rows[address] = {"address": address, "state": state, "problem": str(error), "pools": []}
            finally:
                for link in links:
                    link.close()
        return list(rows.values())

    def _server(self, link: Link) -> Row:
        info = finish(link.ask("get_server_info", pb.GetServerInfoRequest()))
        pools = finish(link.ask("list_pools", pb.ListPoolsRequest())).pools
        return {
            "address": str(link.endpoint),
            "state": "draining" if info.draining else "serving",
            "version": info.version,
            "workers": info.workers,
            # An older server does not tell a token's slots from the others'.
            "used_slots": info.own_slots if info.HasField("own_slots") else info.used_slots,
            "free_slots": info.free_slots,
            **self._progress(info.server_id, "", info.steps),
            "pools": [
                {
                    "label": pool.label,
                    "environment": pool.environment_id,
                    "slots": pool.num_slots,
                    "idle_seconds": pool.idle_seconds,
                    "transport": _transport(pool),
                    **self._progress(info.server_id, pool.label, pool.steps),
                }
                for pool in pools
            ],
        }

    def _progress(self, server_id: str, label: str, steps: int) -> Row:
        """The rate is unknown at the first sight of a server or a pool."""
        now, earlier = time.monotonic(), self._earlier.get((server_id, label))
        self._counts[server_id, label] = now, steps
        rate = None if earlier is None else (steps - earlier[1]) / (now - earlier[0])
        return {"steps": steps, "steps_per_second": rate}


def _transport(pool: pb.ListPoolsResponse.Entry) -> str | None:
    """The path of its last step, if it has taken one."""
    if not pool.steps:
        return None
    return "direct" if pool.direct else "grpc"


def _numbers(*values: float | None) -> list[str]:
    return ["-" if value is None else f"{value:,.0f}" for value in values]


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
    room = len(pools) if height is None else max(height - _OTHER_LINES - len(servers) - 2 * len(problems), 1)
    pool_rows = [
        [
            pool["label"],
            server["address"],
            pool["environment"],
            *_numbers(pool["slots"], pool["steps"], pool["steps_per_second"]),
            f"{pool['idle_seconds']:.0f} s",
            pool["transport"] or "-",
        ]
        for server, pool in pools[:room]
    ]
    rate = sum(server.get("steps_per_second") or 0 for server in servers)
    totals = f"{count(len(servers), 'server')}, {count(len(pools), 'pool')}, {rate:,.0f} steps a second"
    return Group(
        text(totals + title, "bold"),
        "",
        table(_SERVER_HEADINGS, server_rows, numeric=_SERVER_HEADINGS[2:]),
        *problems,
        "",
        table(_POOL_HEADINGS, pool_rows, numeric=_POOL_HEADINGS[3:-1]) if pools else text("no pools", "dim"),
        *([text(f"and {len(pools) - room:,} slower", "dim")] if len(pools) > room else []),
    )


def run(servers: Servers, once: bool, interval: float, as_json: bool) -> None:
    title = "" if servers.addresses else " (embedded: --address watches yours)"
    with connected(servers) as client:
        watch = _Watch(client._inner._access)
        rows = watch.look()
        if len(watch.problems) == len(rows):
            raise watch.problems[0]
        if out.is_interactive and not (once or as_json):
            _live(watch, rows, title, interval)
            return
        while True:
            time.sleep(interval)
            if as_json:
                show_json(watch.look(), indent=2 if once else None)
            else:
                show(_screen(watch.look(), title), *([] if once else [""]))
            if once:
                return


def _live(watch: _Watch, rows: list[Row], title: str, interval: float) -> None:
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
            rows = watch.look()
