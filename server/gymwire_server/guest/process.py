"""A guest interpreter, as a child of this worker. All of the worker's pools that ask for it share it."""

from __future__ import annotations

import itertools
import logging
import mmap
import os
import select
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

import gymwire_guest
from gymwire_guest.channel import Channel
from gymwire_server.snapshot_methods.footprint import unobserved
from gymwire_server.worker.child_processes import withhold
from gymwire_server.worker_protocol import Interpreter

log = logging.getLogger("gymwire")
_FOLDER = Path(gymwire_guest.__file__).parent
_LOOK_MILLISECONDS = 50
_SECONDS_TO_END = 1.0
_running: dict[Interpreter, GuestProcess] = {}


class GuestProcess:
    """Runs for as long as it holds an environment. Raises ValueError if it cannot start."""

    def __init__(self, interpreter: Interpreter) -> None:
        self._interpreter = interpreter
        self._numbers, self._open = itertools.count(), set[int]()
        ours, theirs = socket.socketpair()
        withhold(ours)
        with theirs, tempfile.TemporaryFile() as file:
            file.truncate(8)
            self._progress = memoryview(mmap.mmap(file.fileno(), 8)).cast("q")
            self._process = _start(interpreter, theirs.fileno(), file.fileno())
        with ours.makefile("rb") as lines:
            greeting = lines.readline()
        if greeting != b"\n":
            ours.close()
            problem = (
                greeting.decode(errors="replace").strip() or "it ended at once. Is it Python 3.7 or later?"
            )
            self._end()
            raise ValueError(f"cannot use {interpreter.python}: {problem}")
        self._channel = Channel(ours)
        self._poll = select.poll()
        self._poll.register(ours, select.POLLIN)

    def add(self) -> int:
        """The number of a new environment."""
        number = next(self._numbers)
        self._open.add(number)
        return number

    def remove(self, number: int) -> None:
        self._open.discard(number)
        if not self._open and _running.get(self._interpreter) is self:
            del _running[self._interpreter]
            self._channel.close()
            self._end()

    def _end(self) -> None:
        try:
            self._process.wait(_SECONDS_TO_END)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()

    def ask(self, verb: str, number: int, packed: Any) -> Any:
        try:
            self._channel.send((verb, number, packed))
            while type(reply := self._channel.receive()) is dict:
                self._print(**reply)
            return reply
        except (EOFError, OSError):
            self._die_too()

    def step_many(self, steps: Sequence[tuple[Any, ...]], on_progress: Callable[[int], object]) -> list[Any]:
        """The outcomes of at least the first step. `on_progress` is told the position of one that is slow or prints."""
        position = self._progress[0] = 0
        try:
            self._channel.send(("step", 0, steps))
            while True:
                reply = self._channel.receive() if self._poll.poll(_LOOK_MILLISECONDS) else None
                if type(reply) is list:
                    return reply
                if self._progress[0] != position:
                    on_progress(position := self._progress[0])
                if reply is not None:
                    self._print(**reply)
        except (EOFError, OSError):
            on_progress(self._progress[0])
            self._die_too()

    def _print(self, stream: str, data: bytes | None) -> None:
        """Prints as the environment would have, had it run in this process."""
        own = getattr(sys, stream)
        # The guest waits for the answer below, whatever has become of this process's streams.
        with suppress(OSError, ValueError):
            if data is None:
                own.flush()
            else:
                own.write(data.decode(errors="backslashreplace"))
        self._channel.send(None)

    def _die_too(self) -> NoReturn:
        """Ends as the guest did. The front then blames and recovers as if the environment had run here."""
        self._end()
        status = self._process.returncode
        log.warning("the guest %s ended with status %d", self._interpreter.python, status)
        if status < 0:
            if -status != signal.SIGKILL:
                signal.signal(-status, signal.SIG_DFL)
            os.kill(os.getpid(), -status)
        os._exit(status % 256)


def guest_for(interpreter: Interpreter) -> GuestProcess:
    if interpreter not in _running:
        with unobserved():
            _running[interpreter] = GuestProcess(interpreter)
    return _running[interpreter]


def find_python(python: str) -> str:
    """The path of an interpreter. Raises ValueError."""
    if found := shutil.which(python):
        return os.path.abspath(found)
    if os.path.isdir(python):
        raise ValueError(f"{python} is a folder, and not an interpreter: did you mean {python}/bin/python?")
    problem = "cannot be run" if os.path.exists(python) else "does not exist"
    raise ValueError(f"the interpreter {python} {problem}")


def _start(interpreter: Interpreter, *descriptors: int) -> subprocess.Popen[bytes]:
    python = find_python(interpreter.python)
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONHOME"}
    # As if its environment were activated, so that it finds its own programs.
    variables["PATH"] = os.pathsep.join([os.path.dirname(python), os.environ.get("PATH", os.defpath)])
    arguments = [_FOLDER, os.getpid(), *descriptors, *interpreter.path]
    try:
        return subprocess.Popen(
            [python, "-c", (_FOLDER / "start.py").read_text(), *map(str, arguments)],
            pass_fds=descriptors,
            stdin=subprocess.DEVNULL,
            env=variables,
            cwd=interpreter.path[0] if os.path.isdir(interpreter.path[0]) else None,
        )
    except OSError as error:
        raise ValueError(f"cannot run {python}: {error.strerror}") from None
