"""A worker's main loop: it reads jobs from the front, and gives each a turn until it is done."""

from __future__ import annotations

import logging
import os
import pickle
import select
import socket
from collections import deque
from contextlib import suppress
from typing import Any, NamedTuple

from gymwire.errors import GymwireError, InvalidRequest, UnknownPool
from gymwire.wire.status import encode_error, slot_error
from gymwire_server.snapshot_methods.global_random import clear_global_random
from gymwire_server.worker import catalog
from gymwire_server.worker.describe import describe
from gymwire_server.worker.factory import Context
from gymwire_server.worker.host import failure_of
from gymwire_server.worker.pulse import Work
from gymwire_server.worker.shard import Shard
from gymwire_server.worker_protocol import HEADER, IMPORTING, Outcome, ResolvedSpec, ShardPlan, Task, frame

log = logging.getLogger("gymwire")


class Pipe:
    """Whole messages to and from the front."""

    def __init__(self, connection: socket.socket) -> None:
        self._socket = connection
        self._buffer = bytearray()
        self._poll = select.poll()
        self._poll.register(connection, select.POLLIN)

    def send(self, message: Any) -> None:
        header, payload = frame(message)
        self._socket.sendall(header + payload)

    def has_news(self, seconds: float = 0) -> bool:
        return bool(self._buffer or self._poll.poll(seconds * 1000))

    def wait_on_core(self, core: int) -> None:
        """Workers that are woken together often land on one core, and take turns while another idles.

        The worker is held only while it sleeps, so an environment's own threads still get every core.
        """
        if self._buffer:
            return
        # The process may have lost that core since.
        with suppress(OSError):
            usable = os.sched_getaffinity(0)
            os.sched_setaffinity(0, (core,))
            self._poll.poll()
            os.sched_setaffinity(0, usable)

    def receive(self) -> Any:
        """Raises EOFError when the front has gone."""
        buffer = self._buffer
        while len(buffer) < HEADER.size or len(buffer) < (end := HEADER.size + HEADER.unpack_from(buffer)[0]):
            # A recv() that waits is also woken, in vain, whenever the front reads a reply.
            self._poll.poll()
            if not (chunk := self._socket.recv(1 << 18)):
                raise EOFError
            buffer += chunk
        message = pickle.loads(buffer[HEADER.size : end])
        del buffer[:end]
        return message


class _Job(NamedTuple):
    ticket: int
    shard: int
    work: Work[Outcome]


class Worker:
    def __init__(self, pipe: Pipe, context: Context) -> None:
        self._pipe, self._context = pipe, context
        self._shards: dict[int, Shard] = {}
        self._waiting: deque[_Job] = deque()
        context.pulse.rest = self._rest

    def _rest(self, seconds: float) -> None:
        # The other jobs may be waiting too, so even then the worker must not spin.
        self._pipe.has_news(0.001 if self._waiting else seconds)

    def serve(self) -> None:
        """The front sends a shard one job at a time, so jobs can take turns in any order."""
        waiting = self._waiting
        while True:
            if not waiting or self._pipe.has_news():
                ticket, verb, shard, argument = self._pipe.receive()
                waiting.append(_Job(ticket, shard, self._start(verb, shard, argument)))
            job = waiting.popleft()
            if (outcome := self._advance(job.ticket, job.work)) is None:
                waiting.append(job)
            else:
                self._pipe.send((job.ticket, *outcome))
                if not waiting and (done := self._shards.get(job.shard)) and done.host.plan.core is not None:
                    self._pipe.wait_on_core(done.host.plan.core)

    def _advance(self, ticket: int, work: Work[Outcome]) -> Outcome | None:
        self._context.pulse.begin(ticket)
        clear_global_random()
        try:
            next(work)
        except StopIteration as done:
            return done.value  # type: ignore[no-any-return]
        except GymwireError as error:
            return Outcome(refusal=encode_error(error).SerializeToString())
        except (Exception, SystemExit) as error:
            log.debug("a job raised", exc_info=True)
            failure = failure_of(max(0, self._context.pulse.slot), error)
            return Outcome(refusal=encode_error(slot_error([failure])).SerializeToString())
        finally:
            self._context.pulse.end()
        return None

    def _start(self, verb: str, shard: int, argument: Any) -> Work[Outcome]:
        if shard and shard not in self._shards and verb not in ("open", "close"):
            return _refuse_closed()
        if verb == "run":
            return self._shards[shard].run(Task(*argument))
        if verb in ("check", "check_form"):
            return getattr(self._shards[shard], verb)(Task(*argument))  # type: ignore[no-any-return]
        return getattr(self, f"_{verb}")(shard, argument)  # type: ignore[no-any-return]

    def _list(self, _shard: int, _: None) -> Work[Outcome]:
        yield from self._context.pulse.enter(IMPORTING)
        return Outcome(catalog.list_environments())

    def _resolve(self, _shard: int, spec: ResolvedSpec) -> Work[Outcome]:
        yield from self._context.pulse.enter(IMPORTING)
        try:
            return Outcome(catalog.resolve(spec))
        except GymwireError:
            raise
        except Exception as error:
            raise InvalidRequest(f"cannot load {spec.id}: {type(error).__name__}: {error}") from None

    def _open(self, number: int, plan: ShardPlan) -> Work[Outcome]:
        shard = self._shards[number] = Shard(self._context, plan)
        yield from shard.build()
        return Outcome(describe(shard.host).SerializeToString(), needs_check=True)

    def _describe(self, number: int, _: None) -> Work[Outcome]:
        """Describes a throw-away shard after a reset and a trial."""
        host = self._shards[number].host
        if failures := (yield from host.reset(range(1), [0], None)).failures:
            raise slot_error(failures)
        yield from host.finish_trial()
        return Outcome(describe(host).SerializeToString())

    def _load(self, number: int, checkpoint: bytes) -> Work[Outcome]:
        return self._shards[number].load(checkpoint)

    def _replay(self, number: int, entries: list[tuple[Any, int]]) -> Work[Outcome]:
        """Runs journal entries again. The body tells whether each gave its digest."""
        for task, digest in entries:
            if (yield from self._shards[number].run(Task(*task), replaying=True)).digest != digest:
                return Outcome(False)
        return Outcome(True, needs_check=True)

    def _close(self, number: int, _: None) -> Work[Outcome]:
        if (shard := self._shards.pop(number, None)) is not None:
            # Work that was under way must not go on in closed environments.
            for index, job in enumerate(list(self._waiting)):
                if job.shard == number:
                    job.work.close()
                    self._waiting[index] = job._replace(work=_refuse_closed())
            yield from shard.host.close()
        return Outcome()


def _refuse_closed() -> Work[Outcome]:
    yield
    raise UnknownPool("the pool is closed")
