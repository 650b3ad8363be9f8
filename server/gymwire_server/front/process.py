"""One worker process: starts it, sends it jobs, and notices when it dies or hangs."""

from __future__ import annotations

import asyncio
import itertools
import logging
import mmap
import os
import pickle
import signal
import socket
import subprocess
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING, Any, NamedTuple

import psutil

from gymwire._portable import module_command
from gymwire.errors import Unavailable
from gymwire_server.front.events import Events
from gymwire_server.front.outbox import Outbox
from gymwire_server.pickled import Inbox, pipe_message
from gymwire_server.settings import Settings
from gymwire_server.shared_memory.counters import COUNTER_BYTES, Counters
from gymwire_server.shared_memory.files import anonymous_file
from gymwire_server.signing import Signer
from gymwire_server.worker_protocol import (
    BEATS,
    DIRECT,
    ENDED_CONNECTIONS,
    EPOCH,
    ERRORS,
    IDLE,
    IMPORTING,
    IS_WATCHED,
    NO_SLOT,
    PULSE_BYTES,
    SEQUENCE,
    SHARD,
    SLOT,
    STARTED,
    STUCK_EXIT_CODE,
    TICKET,
    WATCH_ME,
    Descriptors,
    Handoff,
    Outcome,
    Verb,
)

if TYPE_CHECKING:
    from gymwire_server.front.shard_handle import ShardHandle

log = logging.getLogger("gymwire")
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
# How many of a worker's lines are read at a time. Its socket holds fewer.
_MAX_LINES_AT_ONCE = 4096
_SECRET_VARIABLES = ("GYMWIRE_TOKEN", "GYMWIRE_TENANTS", "GYMWIRE_SNAPSHOT_KEY")


class Death(NamedTuple):
    """What a job gets in place of an outcome when its worker has gone."""

    cause: str
    guilty: bool = False
    """This job was the one that was running."""
    slot: int = NO_SLOT
    timed_out: bool = False
    was_killed: bool = False
    """By SIGKILL, which mostly comes from outside."""


Answer = Outcome | Death


class FatalRequest(NamedTuple):
    """A direct request that was running when its worker died."""

    epoch: int
    sequence: int
    death: Death


class SharedFiles(NamedTuple):
    """The descriptors that every worker gets."""

    verdicts: int
    shard_table: int
    logs: int
    episode_table: int


class WorkerProcess(asyncio.Protocol):
    """
    Attributes:
        number: Tells it from the server's other workers, past and present.
        shards: Those that have a copy here, in the order in which they came. Only the keys matter.
        slots: How many those have.
        reservations: While there are any, it is kept even with no shard.
        on_work: Is called a few times a second while it has work, and once more after that.
    """

    def __init__(
        self,
        settings: Settings,
        signer: Signer,
        shared: SharedFiles,
        on_death: Callable[[WorkerProcess, str], None],
        events: Events,
        number: int,
    ) -> None:
        self._events, self.number = events, number
        self._timeout = settings.step_timeout
        self._on_death = on_death
        self._loop = asyncio.get_running_loop()
        self._tickets = itertools.count(1)
        self._jobs: dict[int, asyncio.Future[Answer]] = {}
        self._fatal_requests: dict[int, FatalRequest] = {}
        self._inbox, self._outbox = Inbox(), Outbox()
        self._transport: asyncio.Transport | None = None
        self._watching = False
        self._tick = min(0.5, self._timeout / 10)
        self._beats, self._silence = -1, 0.0
        self._handed_over = 0
        self.shards: dict[ShardHandle, None] = {}
        self.slots = self.reservations = 0
        self.on_work: Callable[[WorkerProcess], None] = lambda _: None
        self.death: Death | None = None
        self.ready: asyncio.Future[str] = self._loop.create_future()
        """Empty once the worker has started, or else why it could not."""
        self._outbox.send(pipe_message((settings.for_workers(), signer, [*sys.path, os.getcwd()])))
        self._spawn(shared)

    def _spawn(self, shared: SharedFiles) -> None:
        environment = {name: value for name, value in os.environ.items() if name not in _SECRET_VARIABLES}
        # Descriptors can run out at any point here, and those already taken must then be given back.
        with ExitStack() as opened:
            pipe, their_pipe = map(opened.enter_context, socket.socketpair())
            handoffs, their_handoffs = map(opened.enter_context, socket.socketpair(type=socket.SOCK_DGRAM))
            file = opened.enter_context(anonymous_file("pulse", PULSE_BYTES + COUNTER_BYTES))
            memory = memoryview(mmap.mmap(file.fileno(), 0))
            self._pulse, self.counters = memory[:PULSE_BYTES].cast("q"), Counters(memory[PULSE_BYTES:])
            descriptors = Descriptors(their_pipe.fileno(), their_handoffs.fileno(), file.fileno(), *shared)
            self._process = subprocess.Popen(
                [*module_command("gymwire_server.worker"), *map(str, (os.getpid(), *descriptors))],
                pass_fds=descriptors,
                env=_DEFAULT_VARIABLES | environment,
                stdin=subprocess.DEVNULL,
                stdout=sys.stderr,
                start_new_session=True,
            )
            pipe, self._handoffs = (socket.socket(fileno=own.detach()) for own in (pipe, handoffs))
        self._handoffs.setblocking(False)
        # A crowd of actors may connect while the worker is busy.
        self._handoffs.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1 << 20)
        self._handoffs.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 20)
        self._loop.add_reader(self._handoffs.fileno(), self.read_lines)
        self._connecting = asyncio.ensure_future(self._loop.create_unix_connection(lambda: self, sock=pipe))
        self._watch_soon()

    @property
    def pid(self) -> int:
        return self._process.pid

    def memory_bytes(self) -> int:
        return resident_bytes(self.pid)

    def cpu_seconds(self) -> float:
        try:
            times = psutil.Process(self.pid).cpu_times()
        except (psutil.Error, OSError):
            return 0.0
        return float(times.user + times.system)

    def read_lines(self) -> None:
        """Takes in what its environments have printed and logged so far."""
        for _ in range(_MAX_LINES_AT_ONCE):
            try:
                datagram = self._handoffs.recv(1 << 16, socket.MSG_DONTWAIT)
            except OSError:
                return
            if not datagram:
                return
            self._events.add_line(pickle.loads(datagram))

    def _stop_reading_lines(self) -> None:
        self._loop.remove_reader(self._handoffs.fileno())

    def add_shard(self, shard: ShardHandle) -> None:
        self.shards[shard] = None
        self.slots += len(shard.plan.slots)

    def remove_shard(self, shard: ShardHandle) -> None:
        if shard in self.shards:
            del self.shards[shard]
            self.slots -= len(shard.plan.slots)

    def submit(
        self, verb: Verb, shard: int = 0, argument: Any = None, is_careful: bool = False
    ) -> asyncio.Future[Answer]:
        """With `is_careful`, a concurrent shard runs one slot at a time, so that a crash shows whose it is."""
        answer: asyncio.Future[Answer] = self._loop.create_future()
        if self.death is not None:
            answer.set_result(self.death)
            return answer
        ticket = next(self._tickets)
        if not self._jobs and self._pulse[TICKET] == IDLE:
            self._beats = -1
        self._jobs[ticket] = answer
        self._outbox.send(pipe_message((ticket, verb.value, shard, argument, is_careful)))
        if not self._watching:
            self._watch_soon()
        return answer

    def hand_over(self, connected: socket.socket, handoff: Handoff) -> None:
        try:
            socket.send_fds(self._handoffs, [pickle.dumps(handoff)], [connected.fileno()])
        except OSError:
            raise Unavailable("the shard's worker takes no more connections just now") from None
        self._handed_over += 1

    @property
    def connections(self) -> int:
        """Its direct connections, with those that it has yet to take up."""
        return self._handed_over - self._pulse[ENDED_CONNECTIONS]

    def is_running_direct(self, shard: int) -> bool:
        return self.death is None and self._pulse[TICKET] == DIRECT and self._pulse[SHARD] == shard

    def take_fatal_request(self, shard: int) -> FatalRequest | None:
        """This shard's direct request, if that was running when the worker died."""
        return self._fatal_requests.pop(shard, None)

    def connection_made(self, transport: Any) -> None:
        self._transport = transport
        self._outbox.resume(transport)

    def pause_writing(self) -> None:
        self._outbox.pause()

    def resume_writing(self) -> None:
        self._outbox.resume(self._transport)

    def data_received(self, data: bytes) -> None:
        self._inbox.add(data)
        while (message := self._inbox.next_message()) is not None:
            ticket, *fields = message
            if ticket == STARTED:
                if not self.ready.done():
                    self.ready.set_result(fields[0])
            elif ticket == WATCH_ME:
                if not self._watching:
                    self._watch_soon()
            elif ticket == ERRORS:
                # What the environment printed before it failed comes first.
                self.read_lines()
                self._events.add_errors(fields[0])
            elif (answer := self._jobs.pop(ticket, None)) is not None and not answer.cancelled():
                answer.set_result(Outcome._make(fields))

    def connection_lost(self, error: Exception | None) -> None:
        self.kill("crash")

    def _watch_soon(self) -> None:
        self._watching = True
        self._loop.call_later(self._tick, self._watch)

    def _watch(self) -> None:
        """Runs only while the worker has work, so that an idle server stays asleep."""
        self._watching = False
        if self.death is not None:
            return
        if self.ready.done():
            self._loop.call_soon(self.on_work, self)
        pulse = self._pulse
        is_still, self._beats = pulse[BEATS] == self._beats, pulse[BEATS]
        is_busy = bool(self._jobs) or pulse[TICKET] != IDLE or not self.ready.done()
        # Ticks are counted, not the clock, so that a pause of the whole machine is no timeout.
        self._silence = self._silence + self._tick if is_still and is_busy else 0.0
        if is_still and not is_busy:
            # One more look, in case the worker took up a request just before it could see this.
            if pulse[IS_WATCHED]:
                pulse[IS_WATCHED] = 0
                self._watch_soon()
            return
        is_importing = not self.ready.done() or (pulse[SLOT] == IMPORTING and pulse[TICKET] != IDLE)
        limit = max(self._timeout, _IMPORT_SECONDS) if is_importing else self._timeout
        if self._process.poll() is not None:
            self.kill("crash")
        elif self._silence >= limit:
            self.kill("timeout")
        else:
            self._watch_soon()

    def kill(self, why: str = "") -> None:
        """Ends the process and its children, and answers its jobs. With no `why`, it is just not needed."""
        if self.death is not None:
            return
        pulse = self._pulse.tolist()
        self._kill_process_group()
        # This also waits for it to be gone, so that it writes no more to its shards' logs.
        code = self._exit_code() if why else None
        if why == "timeout" or code == STUCK_EXIT_CODE:
            cause = "its worker was stopped because another environment on it hung"
            if pulse[TICKET] == IDLE:
                cause = "its worker stopped answering"
            own_cause = f"it passed the step timeout of {self._timeout:g} s (step_timeout)"
            guilty = Death(own_cause, guilty=True, slot=pulse[SLOT], timed_out=True)
        else:
            cause = f"its worker {_exit_text(code)}" if why else "its worker was stopped"
            guilty = Death(cause, guilty=True, slot=pulse[SLOT], was_killed=code == -signal.SIGKILL)
        if not self.ready.done():
            self.ready.set_result(f"a worker could not start: {cause}")
        self.death = Death(self.ready.result() or cause)
        if pulse[TICKET] == DIRECT:
            self._fatal_requests[pulse[SHARD]] = FatalRequest(pulse[EPOCH], pulse[SEQUENCE], guilty)
        for ticket, answer in self._jobs.items():
            if not answer.cancelled():
                answer.set_result(guilty if ticket == pulse[TICKET] else self.death)
        self._jobs.clear()
        self.read_lines()
        self._stop_reading_lines()
        self._handoffs.close()
        self._outbox.close()
        if self._transport is not None:
            self._transport.abort()
        self._loop.run_in_executor(None, self._process.wait)
        self._on_death(self, why)

    def _kill_process_group(self) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, signal.SIGKILL)
        # The children of concurrent slots have groups of their own, but are still in the worker's session.
        try:
            pids = psutil.pids()
        except OSError as error:
            # As when this process has no descriptor left. The worker's shards must be rebuilt all the same.
            log.warning("cannot look for the child processes of worker %d: %s", self.pid, error)
            return
        for pid in pids:
            with suppress(ProcessLookupError, PermissionError):
                if os.getsid(pid) == self.pid:
                    os.killpg(os.getpgid(pid), signal.SIGKILL)

    def _exit_code(self) -> int | None:
        # Its socket has closed, so it is all but gone. A huge one may take longer to unmap.
        try:
            return self._process.wait(0.05)
        except subprocess.TimeoutExpired:
            return None


def resident_bytes(pid: int) -> int:
    """Without mapped files, which the system can drop. 0 where it is not known."""
    try:
        with open(f"/proc/{pid}/statm") as file:
            _, resident, shared, *_ = map(int, file.read().split())
    except OSError:
        return 0
    return (resident - shared) * mmap.PAGESIZE


def _exit_text(code: int | None) -> str:
    if code is not None:
        with suppress(ValueError):
            return f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited with code {code}"
    return "died"
