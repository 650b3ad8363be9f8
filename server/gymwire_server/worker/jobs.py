"""The shards of a worker, and the jobs that the front can give it."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

from gymwire.errors import GymwireError, InvalidRequest, UnknownPool
from gymwire.wire.status import slot_error
from gymwire_server.shared_memory.counters import Counters
from gymwire_server.shared_memory.episode_table import EpisodeTable
from gymwire_server.shared_memory.shard_log import ShardLog
from gymwire_server.shared_memory.shard_table import ShardTable
from gymwire_server.worker import catalog
from gymwire_server.worker.concurrent_host import ConcurrentHost
from gymwire_server.worker.describe import describe
from gymwire_server.worker.error_reports import report_exception, report_failures
from gymwire_server.worker.factory import Context, NeedsLanes
from gymwire_server.worker.owners import KnownShard, owners
from gymwire_server.worker.peeking import peek
from gymwire_server.worker.pulse import Work, reraise_if_cancelled
from gymwire_server.worker.shard_server import ShardServer
from gymwire_server.worker_protocol import IMPORTING, Outcome, ResolvedSpec, ShardPlan, Task, Verb


class Jobs:
    """
    Attributes:
        shards: By the number that the front gave each.
        before_close: Is told a shard's number just before its environments are closed.
    """

    def __init__(
        self,
        context: Context,
        table: ShardTable,
        logs_descriptor: int,
        counters: Counters,
        episode_table: EpisodeTable | None = None,
    ) -> None:
        self._context, self._table, self._counters = context, table, counters
        self._logs_descriptor, self._episode_table = logs_descriptor, episode_table
        self.shards: dict[int, ShardServer] = {}
        self._never_closed: list[ShardServer] = []
        """Their `close`, or their finalizers, might delete files that another copy is using."""
        self.before_close: Callable[[int], None] = lambda _: None

    def work_for(self, verb: Verb, number: int, argument: Any) -> Work[Outcome]:
        """Nothing is done, or looked up, until the work is first advanced."""
        match verb:
            case Verb.RUN:
                return (yield from self._shard(number).run(Task(*argument)))
            case Verb.CHECK:
                return (yield from self._shard(number).check(Task(*argument)))
            case Verb.CHECK_FORM | Verb.PROGRESS | Verb.LOAD | Verb.SAVE | Verb.REPLAY:
                server = self._shard(number)
                with server.locks.holding_all():
                    return (yield from _work_on_whole_shard(server, verb, argument))
            case Verb.PEEK:
                return Outcome(peek(self._shard(number).shard.host, argument).SerializeToString())
            case Verb.LIST:
                yield from self._context.pulse.enter(IMPORTING)
                return Outcome(catalog.list_environments())
            case Verb.RESOLVE:
                return (yield from self._resolve(*argument))
            case Verb.OPEN:
                return (yield from self._open(number, *argument))
            case Verb.DESCRIBE:
                return (yield from self._describe(number))
            case Verb.CLOSE | Verb.CLOSE_SPARE:
                if argument and number in owners.shards:
                    owners.shards[number].is_ending = True
                return (yield from self._close(number, is_spare=verb is Verb.CLOSE_SPARE))

    def _shard(self, number: int) -> ShardServer:
        if number not in self.shards:
            raise UnknownPool("the pool is closed")
        return self.shards[number]

    def _resolve(self, spec: ResolvedSpec, is_preset: bool) -> Work[Outcome]:
        yield from self._context.pulse.enter(IMPORTING)
        try:
            return Outcome(catalog.resolve(spec, is_preset))
        except GymwireError:
            raise
        except Exception as error:
            raise InvalidRequest(f"cannot load {spec.id}: {type(error).__name__}: {error}") from None

    def is_concurrent(self, number: int) -> bool:
        """Whether the shard's jobs must run in fibers. This can become true in the middle of its first."""
        return number in self.shards and self.shards[number].is_concurrent

    def _open(self, number: int, plan: ShardPlan, index: int) -> Work[Outcome]:
        owners.shards[number] = KnownShard(plan)
        row = self._table.row(index)
        shard_log = ShardLog(self._logs_descriptor, index, row)
        server = self.shards[number] = ShardServer(self._context, plan, row, shard_log, self._counters)
        if server.is_concurrent:
            # From here on, this job runs in a fiber.
            yield
        try:
            with server.locks.holding_all():
                yield from server.build(self._episode_table)
                return Outcome(describe(server.shard.host).SerializeToString())
        except NeedsLanes as needed:
            spec = dataclasses.replace(plan.spec, concurrency=needed.concurrency)
        except BaseException as error:
            reraise_if_cancelled(error)
            report_exception(self._context, plan, "build", error)
            raise
        yield from server.shard.host.close()
        return (yield from self._open(number, dataclasses.replace(plan, spec=spec), index))

    def _describe(self, number: int) -> Work[Outcome]:
        server = self._shard(number)
        host = server.shard.host
        owners.shards[number].is_throwaway = True
        with server.locks.holding_all():
            report = yield from host.reset(range(1), [0], None)
            if report.failures:
                report_failures(self._context, server.plan, "reset", report.failures)
                raise slot_error(report.failures)
            yield from host.finish_trial()
        return Outcome(describe(host).SerializeToString())

    def _close(self, number: int, is_spare: bool) -> Work[Outcome]:
        try:
            return (yield from self._close_environments(number, is_spare))
        finally:
            owners.flush_output()
            owners.shards.pop(number, None)

    def _close_environments(self, number: int, is_spare: bool) -> Work[Outcome]:
        self.before_close(number)
        if (server := self.shards.pop(number, None)) is None:
            return Outcome()
        host = server.shard.host
        if isinstance(host, ConcurrentHost):
            host.cancel()
        with server.locks.holding_all():
            if is_spare and host.has_fixed_files():
                self._never_closed.append(server)
            else:
                yield from host.close()
        return Outcome()


def _work_on_whole_shard(server: ShardServer, verb: Verb, argument: Any) -> Work[Outcome]:
    match verb:
        case Verb.CHECK_FORM:
            yield from server.shard.check_form(Task(*argument))
            return Outcome()
        case Verb.PROGRESS:
            return Outcome(server.replies.progress())
        case Verb.LOAD:
            with owners.replaying():
                return (yield from server.load(argument))
        case Verb.SAVE:
            return (yield from server.save(may_have_files=argument))
        case _:
            with owners.replaying():
                return (yield from server.replay(argument))
