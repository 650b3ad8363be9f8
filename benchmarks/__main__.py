"""Runs the benchmarks and prints their tables."""

import argparse
import os
import re
import sys
from pathlib import Path

from benchmarks import (
    agents,
    archive,
    crowds,
    directories,
    features,
    guests,
    memory,
    neighbours,
    replays,
    scale,
    simulators,
    since_release,
    throughput,
    waiting,
    watching,
)
from benchmarks.harness import FULL, QUICK, Effort

DOCS = Path(__file__).parents[1] / "docs"


def _measure_search(effort: Effort) -> str:
    # It loads the simulators, which would add to the memory that other suites measure in this process.
    from benchmarks import search

    return search.measure(effort)


def main() -> None:
    parser = argparse.ArgumentParser(prog="make bench ARGS=", description=__doc__)
    parser.add_argument(
        "--suite",
        action="append",
        choices=[
            "throughput",
            "features",
            "since-release",
            "replays",
            "simulators",
            "guests",
            "crowds",
            "scale",
            "memory",
            "neighbours",
            "waiting",
            "agents",
            "directories",
            "search",
            "archive",
            "watching",
        ],
    )
    parser.add_argument("--work", default="", help="only the throughput rows whose label has this text")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument(
        "--quick",
        action="store_true",
        help="prove that each suite runs, on a few cases; the figures mean little",
    )
    mode.add_argument("--write", action="store_true", help="put the tables and the chart into docs/")
    options = parser.parse_args()
    if options.write and options.work:
        parser.error("--write needs every row")
    # Under "auto", a direct port that cannot be reached would pass for a slow one.
    os.environ["GYMWIRE_TRANSPORT"] = "direct"
    effort, chart = (
        QUICK if options.quick else FULL,
        DOCS / "images/throughput.png" if options.write else None,
    )
    suites = {
        "throughput": lambda: throughput.measure(effort, chart, options.work),
        "features": lambda: features.measure(effort),
        "since-release": lambda: since_release.measure(effort),
        "replays": lambda: replays.measure(effort),
        "simulators": lambda: simulators.measure(effort),
        "guests": lambda: guests.measure(effort),
        "crowds": lambda: crowds.measure(effort),
        "scale": lambda: scale.measure(effort),
        "memory": lambda: memory.measure(effort),
        "neighbours": lambda: neighbours.measure(effort),
        "waiting": lambda: waiting.measure(effort),
        "agents": lambda: agents.measure(effort),
        "directories": lambda: directories.measure(effort),
        "search": lambda: _measure_search(effort),
        "archive": lambda: archive.measure(effort),
        "watching": lambda: watching.measure(effort),
    }
    for name in options.suite or suites:
        print(f"measuring {name}", file=sys.stderr)
        print(report := suites[name](), end="\n\n", flush=True)
        if options.write:
            page, mark = DOCS / "performance.md", f"<!-- {name} -->"
            page.write_text(re.sub(f"(?s){mark}.*{mark}", f"{mark}\n{report}\n{mark}", page.read_text()))


if __name__ == "__main__":
    main()
