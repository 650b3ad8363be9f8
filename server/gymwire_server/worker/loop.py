"""A worker's main loop: it reads requests from the front and from clients, and gives each a turn."""

from __future__ import annotations

import gc
import selectors
import socket
from collections import deque
from dataclasses import dataclass
from time import perf_counter

from gymwire.errors import UnknownPool
from gymwire.v1.errors_pb2 import Error
from gymwire.v1.service_pb2 import StreamResponse
from gymwire_server.concurrency.fibers import TICK_SECONDS, Scheduler, give_way
from gymwire_server.snapshot_methods.global_random import clear_global_random
from gymwire_server.worker.direct_connection import DirectConnection
from gymwire_server.worker.direct_connections import DirectConnections
from gymwire_server.worker.factory import Context
from gymwire_server.worker.jobs import Jobs
from gymwire_server.worker.pipe import Pipe
from gymwire_server.worker.pulse import Work
from gymwire_server.worker.shard_server import HangUp, refusal_for
from gymwire_server.worker.shortcuts import Shortcut
from gymwire_server.worker.waiting import Events, Waiter
from gymwire_server.worker_protocol import NO_SLOT, WATCH_ME, Outcome, Verb

# How often to look for connections that are late with their credentials, while there are any.
_HANDSHAKE_CHECK_SECONDS = 0.25
_YOUNG_OBJECTS_BETWEEN_COLLECTIONS = 20_000
_CLOSED = "the pool is closed"


@dataclass(slots=True, eq=False)
class _Job:
    work: Work[Outcome]
    shard: int
    """0 for a job that needs no shard, or must not wait for it."""
    ticket: int
    """What the reply is to carry: the front's ticket, or the id of a direct request."""
    connection: DirectConnection | None = None
    sequence: int = 0
    arrived: float = 0.0
    seconds: float = 0.0
    """How long it has held the worker, without the time for which it gave way."""
    closes: int = 0
    """The shard that it closes."""
    is_careful: bool = False
    """It is suspected of a crash, so in a concurrent shard it runs one slot at a time, with nothing beside it."""
    is_queued: bool = False
    """The shard's later jobs wait for it."""
    is_cancelled: bool = False


class Worker:
    def __init__(self, pipe: Pipe, handoffs: socket.socket, context: Context, jobs: Jobs) -> None:
        self._pipe, self._pulse, self._jobs = pipe, context.pulse, jobs
        self._selector = selectors.DefaultSelector()
        self._selector.register(pipe.socket, selectors.EVENT_READ, pipe)
        self._connections = DirectConnections(handoffs, self._selector, context.settings, context.pulse)
        self._waiter = Waiter(self._selector)
        self._last_shard = 0
        self._runnable: deque[_Job] = deque()
        self._queues: dict[int, deque[_Job]] = {}
        """For each shard that has a runnable job, the jobs that wait for that one."""
        self._fibers: Scheduler | None = None
        self._in_fibers: set[_Job] = set()
        self._unflushed: set[DirectConnection] = set()
        context.pulse.rest = self._rest
        context.pulse.ask_to_be_watched = lambda: pipe.send((WATCH_ME,))
        jobs.before_close = self._cancel_jobs

    def serve(self) -> None:
        """Runs until the front has gone, and then raises EOFError."""
        self._take_front_jobs()
        while True:
            if self._runnable or (self._fibers is not None and self._fibers.has_work):
                self.take_turn(self._selector.select(0))
            elif self._in_fibers:
                self.take_turn(self._selector.select(TICK_SECONDS))
            else:
                self.take_turn(
                    self._waiter.wait(_HANDSHAKE_CHECK_SECONDS if self._connections.unproven else None)
                )

    def take_turn(self, events: Events) -> bool:
        """Reads from the sockets that are ready, and advances each job once. False if there was nothing to do."""
        self._read(events)
        if self._connections.unproven:
            self._connections.check_credentials()
        count = len(self._runnable)
        for _ in range(count):
            self._advance(self._runnable.popleft())
        if self._fibers is not None:
            self._run_fibers(self._fibers)
        return bool(events or count)

    def _run_fibers(self, fibers: Scheduler) -> None:
        if not (self._in_fibers or fibers.has_work):
            return
        # A worker whose slots only wait has not hung.
        self._pulse.beat(NO_SLOT)
        fibers.run_ready()
        self._pulse.end()
        self._last_shard = 0
        for connection in self._unflushed:
            connection.flush()
            self._take_direct_request(connection)
        self._unflushed.clear()

    def _rest(self, seconds: float) -> None:
        # The other jobs may be waiting too, so even then the worker must not spin.
        self._selector.select(0.001 if self._runnable else seconds)

    def _read(self, events: Events) -> None:
        for key, mask in events:
            source = key.data
            if type(source) is DirectConnection:
                if mask & selectors.EVENT_READ:
                    source.read()
                else:
                    source.write()
                if source.shortcut is None or not self._take_shortcut(source, source.shortcut):
                    self._take_direct_request(source)
            elif source is self._pipe:
                self._pipe.read()
                self._take_front_jobs()
            elif isinstance(source, Scheduler):
                source.take_wakeups()
            else:
                self._connections.accept(self._jobs.shards)

    def _take_front_jobs(self) -> None:
        while (message := self._pipe.next_message()) is not None:
            ticket, code, shard, argument, is_careful = message
            verb = Verb(code)
            work = self._jobs.work_for(verb, shard, argument)
            if verb in (Verb.CLOSE, Verb.CLOSE_SPARE):
                self._enqueue(_Job(work, 0, ticket, closes=shard))
            elif verb is Verb.PEEK:
                self._enqueue(_Job(work, 0, ticket))
            else:
                self._enqueue(_Job(work, shard, ticket, is_careful=is_careful))

    def _take_shortcut(self, connection: DirectConnection, shortcut: Shortcut) -> bool:
        """Takes the shortcut, if it applies to what the connection has just read."""
        shard = connection.handoff.shard
        if not connection.has_one_request() or shard in self._queues:
            return False
        self._switch_to(shard)
        try:
            reply = shortcut.run(connection.inbox[0], connection.handoff)
        finally:
            self._pulse.end()
        if reply is None:
            return False
        connection.inbox.clear()
        if isinstance(reply, bytes):
            connection.send(reply)
            self._waiter.core, self._waiter.may_poll = self._jobs.shards[shard].plan.core, True
        else:
            connection.running += 1
            job = _Job(reply.work, shard, reply.request_id, connection, reply.sequence, reply.started)
            job.seconds = perf_counter() - reply.started
            # Before any other job: its environment might write to a buffer that this result lies in.
            self._queues[shard], job.is_queued = deque(), True
            self._advance(job)
        self._connections.update(connection)
        return True

    def _take_direct_request(self, connection: DirectConnection) -> None:
        while (request := connection.next_request()) is not None:
            raw, envelope, operation = request
            handoff, arrived = connection.handoff, perf_counter()
            work = self._jobs.shards[handoff.shard].run_direct(raw, envelope, operation, handoff, arrived)
            sequence = getattr(envelope, operation).order.sequence
            connection.running += 1
            self._enqueue(_Job(work, handoff.shard, envelope.id, connection, sequence, arrived))
        self._connections.update(connection)

    def _enqueue(self, job: _Job) -> None:
        """A shard runs one job at a time, in the order of their arrival. A concurrent one has its own queues."""
        if self._jobs.is_concurrent(job.shard) and job.shard not in self._queues:
            self._runnable.append(job)
            return
        job.is_queued = bool(job.shard)
        if job.shard in self._queues:
            self._queues[job.shard].append(job)
            return
        if job.shard:
            self._queues[job.shard] = deque()
        self._runnable.append(job)

    def _switch_to(self, shard: int) -> None:
        """Clears what other code left in the global generators, unless this shard's direct request came last.

        Args:
            shard: 0 for a job from the front.
        """
        if not shard or shard != self._last_shard:
            clear_global_random()
            self._last_shard = shard

    def _advance(self, job: _Job) -> None:
        """Runs a job until it is done, or gives way."""
        if self._jobs.is_concurrent(job.shard or job.closes):
            self._start_fiber(job)
            return
        self._begin(job)
        self._switch_to(0 if job.connection is None else job.shard)
        outcome: Outcome | HangUp
        started = perf_counter()
        try:
            next(job.work)
        except StopIteration as done:
            outcome = done.value
        except BaseException as error:
            outcome = self._outcome_of(error)
        else:
            self._runnable.append(job)
            return
        finally:
            self._pulse.end()
            job.seconds += perf_counter() - started
        self._finish(job, outcome)

    def _outcome_of(self, error: BaseException) -> Outcome | HangUp:
        return error if isinstance(error, HangUp) else refusal_for(error, self._pulse.slot)

    def _begin(self, job: _Job) -> None:
        if job.connection is None:
            self._pulse.begin(job.ticket, job.shard or job.closes)
        else:
            self._pulse.begin_direct(job.connection.handoff, job.sequence)

    def _start_fiber(self, job: _Job) -> None:
        if self._fibers is None:
            # With many steps under way, so many young objects are alive that collections would be constant.
            gc.set_threshold(_YOUNG_OBJECTS_BETWEEN_COLLECTIONS)
            self._fibers = Scheduler()
            self._selector.register(self._fibers.wakeups, selectors.EVENT_READ, self._fibers)
        self._in_fibers.add(job)
        self._fibers.start(lambda: self._run_in_fiber(job), lambda: self._begin(job), blocks=job.is_careful)

    def _run_in_fiber(self, job: _Job) -> None:
        outcome: Outcome | HangUp = Outcome()
        try:
            while not job.is_cancelled:
                next(job.work)
                give_way()
            job.work.close()
        except StopIteration as done:
            outcome = done.value
        except BaseException as error:
            outcome = self._outcome_of(error)
        self._in_fibers.remove(job)
        self._finish(job, refusal_for(UnknownPool(_CLOSED), 0) if job.is_cancelled else outcome)

    def _finish(self, job: _Job, outcome: Outcome | HangUp) -> None:
        connection = job.connection
        if connection is None:
            assert isinstance(outcome, Outcome)
            self._pipe.send((job.ticket, *outcome))
        elif isinstance(outcome, HangUp):
            connection.hang_up(outcome.reason)
        elif not connection.is_closed:
            # Encoded messages that are joined are read as one.
            rest = StreamResponse(id=job.ticket, server_seconds=perf_counter() - job.arrived)
            if outcome.refusal:
                rest.error.CopyFrom(Error.FromString(outcome.refusal))
                # A refusal is rare, and often comes from a slot that the next step would trip over too.
                rest.needs_check = True
            if connection.max_running == 1:
                connection.send(outcome.body + rest.SerializeToString())
            else:
                # Each write would also hand the interpreter to the lanes, so a turn's replies go together.
                connection.send_later(outcome.body + rest.SerializeToString())
                self._unflushed.add(connection)
        if job.is_queued:
            if queue := self._queues[job.shard]:
                self._runnable.append(queue.popleft())
            else:
                del self._queues[job.shard]
        if connection is not None:
            connection.running -= 1
            self._take_direct_request(connection)
        if (server := self._jobs.shards.get(job.shard)) is not None:
            server.note_job_time(job.seconds)
        self._waiter.core = None if server is None else server.plan.core
        # For a pool with several shards, the front needs a core more than this worker's polling helps it.
        is_only_shard = (
            server is not None and server.plan.core is None and server.plan.slots == server.plan.pool_slots
        )
        # Polling would keep the interpreter from the lanes.
        self._waiter.may_poll = (connection is not None or is_only_shard) and not self._in_fibers

    def _cancel_jobs(self, shard: int) -> None:
        """Work that was under way must not go on in closed environments."""
        self._connections.close_shard(shard)
        for job in (*self._runnable, *self._queues.get(shard, ())):
            if job.shard == shard:
                job.work.close()
                job.work = _refuse_closed()
        for job in self._in_fibers:
            job.is_cancelled |= job.shard == shard


def _refuse_closed() -> Work[Outcome]:
    yield
    raise UnknownPool(_CLOSED)
