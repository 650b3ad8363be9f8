"""Runs a contender in a process of its own, with today's gymwire or with the last release's."""

import functools
import importlib
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from benchmarks.harness import Timed, calls_a_second
from tests.support.release import unpack_release

_folders = ExitStack()


@functools.cache
def release_variables() -> dict[str, str]:
    """Under these, a client and the servers that it starts are all the release's."""
    path = unpack_release(_folders.enter_context(tempfile.TemporaryDirectory()))
    return {"PYTHONPATH": path, "GYMWIRE_TRANSPORT": "auto"}


def elsewhere(
    stack: ExitStack, variables: dict[str, str], build: Callable[..., Any], *arguments: Any
) -> Timed:
    """`build(stack, *arguments)` gives the call to time, or a `Timed`. The arguments must be JSON."""
    command = [sys.executable, "-m", __name__, build.__module__, build.__name__, json.dumps(arguments)]
    process = stack.enter_context(
        subprocess.Popen(
            command, env=os.environ | variables, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
    )

    def rate(seconds: float) -> float:
        assert process.stdin is not None and process.stdout is not None
        print(seconds, file=process.stdin, flush=True)
        return float(next(line for line in process.stdout if line.startswith("rate ")).split()[1])

    # Its start must not overlap another contender's round.
    rate(0.01)
    # Closing its input is what ends it, and `Popen` closes its output first.
    stack.callback(process.communicate)
    return Timed(rate)


def _serve(module: str, name: str, arguments: str) -> None:
    with ExitStack() as stack:
        contender = getattr(importlib.import_module(module), name)(stack, *json.loads(arguments))
        for line in sys.stdin:
            print("rate", calls_a_second(contender, float(line)), flush=True)


if __name__ == "__main__":
    _serve(*sys.argv[1:])
