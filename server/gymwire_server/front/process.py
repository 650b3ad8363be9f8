"""One worker process: starts it, sends it jobs, and notices when it dies or hangs."""

from __future__ import annotations

import asyncio
import itertools
import mmap
import os
import pickle
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from gymwire_server.settings import Settings
from gymwire_server.signing import Signer
from gymwire_server.worker_protocol import (
    BEATS,
    HEADER,
    IDLE,
    IMPORTING,
    NO_SLOT,
    PULSE_BYTES,
    SLOT,
    TICKET,
    Outcome,
    frame,
)

# Importing a simulator can take far longer than any of its steps.
_IMPORT_SECONDS = 120
_DEFAULT_VARIABLES = {
    # Workers are the parallelism: a BLAS thread for each core in each would only fight them.
    **dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1"),
    # Keeps freed frame buffers, which would otherwise be faulted in again at every step.
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(64 << 20),
    "SDL_VIDEODRIVER": "dummy",
    "SDL_AUDIODRIVER": "dummy",
    "SDL_NO_SIGNAL_HANDLERS": "1",
    "PYGAME_HIDE_SUPPORT_PROMPT": "1",
}
_SECRET_VARIABLES = ("GYMWIRE_TOKEN", "GYMWIRE_TENANTS", "GYMWIRE_SNAPSHOT_KEY")


class Death(NamedTuple):
    """What a job gets in place of an outcome when its worker has gone."""

    cause: str
    guilty: bool = False
    """This job was the one that was running."""
    slot: int = NO_SLOT
    timed_out: bool = False


Answer = Outcome | Death


class WorkerProcess(asyncio.Protocol):
    def __init__(
        self,
        settings: Settings,
        signer: Signer,
        verdicts: int,
        on_death: Callable[[WorkerProcess, str], None],
    ) -> None:
        self._timeout = settings.step_timeout
        self._on_death = on_death
        self._loop = asyncio.get_running_loop()
        self._tickets = itertools.count(1)
        self._jobs: dict[int, asyncio.Future[Answer]] = {}
        self._buffer = bytearray()
        self._transport: asyncio.Transport | None = None
        self._watching = False
        self._tick = min(0.5, self._timeout / 10)
        self._beats, self._silence = -1, 0.0
        self.slots = 0
        self.death: Death | None = None
        self.ready: asyncio.Future[str] = self._loop.create_future()
        """Empty once the worker has started, or else why it could not."""
        hello = settings.model_copy(update={"token": None, "tenants": {}, "snapshot_key": None})
        self._unsent = [*frame((hello, signer, [*sys.path, os.getcwd()]))]
        self._spawn(verdicts)

    def _spawn(self, verdicts: int) -> None:
        ours, theirs = socket.socketpair()
        environment = {name: value for name, value in os.environ.items() if name not in _SECRET_VARIABLES}
        with theirs, anonymous_file("pulse") as memory:
            memory.truncate(PULSE_BYTES)
            self._pulse = memoryview(mmap.mmap(memory.fileno(), PULSE_BYTES)).cast("q")
            descriptors = (theirs.fileno(), memory.fileno(), verdicts)
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "gymwire_server.worker", *map(str, (os.getpid(), *descriptors))],
                pass_fds=descriptors,
                env=_DEFAULT_VARIABLES | environment,
                stdin=subprocess.DEVNULL,
                stdout=sys.stderr,
                start_new_session=True,
            )
        self._connecting = asyncio.ensure_future(self._loop.create_unix_connection(lambda: self, sock=ours))
        self._watch_soon()

    @property
    def pid(self) -> int:
        return self._process.pid

    def submit(self, verb: str, shard: int = 0, argument: Any = None) -> asyncio.Future[Answer]:
        answer: asyncio.Future[Answer] = self._loop.create_future()
        if self.death is not None:
            answer.set_result(self.death)
            return answer
        ticket = next(self._tickets)
        if not self._jobs:
            self._beats = -1
        self._jobs[ticket] = answer
        header, payload = frame((ticket, verb, shard, argument))
        if self._transport is None:
            self._unsent += (header, payload)
        else:
            self._transport.write(header + payload)
        if not self._watching:
            self._watch_soon()
        return answer

    def connection_made(self, transport: Any) -> None:
        self._transport = transport
        transport.writelines(self._unsent)
        self._unsent = []

    def data_received(self, data: bytes) -> None:
        buffer = self._buffer
        buffer += data
        while len(buffer) >= HEADER.size and len(buffer) >= (
            end := HEADER.size + HEADER.unpack_from(buffer)[0]
        ):
            ticket, *fields = pickle.loads(buffer[HEADER.size : end])
            del buffer[:end]
            if ticket == 0 and not self.ready.done():
                self.ready.set_result(fields[0])
            elif (answer := self._jobs.pop(ticket, None)) is not None and not answer.cancelled():
                answer.set_result(Outcome._make(fields))

    def connection_lost(self, error: Exception | None) -> None:
        self.kill("crash")

    def _watch_soon(self) -> None:
        self._watching = True
        self._loop.call_later(self._tick, self._watch)

    def _watch(self) -> None:
        """Runs only while there are jobs, so an idle server stays asleep."""
        self._watching = False
        if self.death is not None or (self.ready.done() and not self._jobs):
            return
        # Ticks are counted, not the clock, so that a pause of the whole machine is no timeout.
        beats = self._pulse[BEATS]
        self._beats, self._silence = beats, self._silence + self._tick if beats == self._beats else 0.0
        importing = not self.ready.done() or (self._pulse[SLOT] == IMPORTING and self._pulse[TICKET] != IDLE)
        if self._process.poll() is not None:
            self.kill("crash")
        elif self._silence >= max(self._timeout, _IMPORT_SECONDS * importing):
            self.kill("timeout")
        else:
            self._watch_soon()

    def kill(self, why: str = "") -> None:
        """Ends the process and its children, and answers its jobs. With no `why`, it is just not needed."""
        if self.death is not None:
            return
        running, slot = self._pulse[TICKET], self._pulse[SLOT]
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, signal.SIGKILL)
        if why == "timeout":
            cause = f"it passed the step timeout of {self._timeout:g} s (step_timeout)"
        else:
            cause = f"its worker {self._exit_text()}" if why else "its worker was stopped"
        if not self.ready.done():
            self.ready.set_result(f"a worker could not start: {cause}")
        self.death = Death(self.ready.result() or cause)
        for ticket, answer in self._jobs.items():
            if not answer.cancelled():
                answer.set_result(
                    Death(cause, True, slot, why == "timeout") if ticket == running else self.death
                )
        self._jobs.clear()
        if self._transport is not None:
            self._transport.abort()
        self._loop.run_in_executor(None, self._process.wait)
        self._on_death(self, why)

    def _exit_text(self) -> str:
        # Its socket has closed, so it is all but gone. A huge one may take longer to unmap.
        with suppress(subprocess.TimeoutExpired, ValueError):
            code = self._process.wait(0.05)
            return f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited with code {code}"
        return "died"


def anonymous_file(name: str) -> Any:
    if sys.platform == "linux":
        return open(os.memfd_create(f"gymwire-{name}"), "r+b")
    return tempfile.TemporaryFile()
