"""The shards of a worker, and the jobs that the front can give it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from gymwire.errors import GymwireError, InvalidRequest, UnknownPool
from gymwire.wire.status import slot_error
from gymwire_server.shared_memory.counters import Counters
from gymwire_server.shared_memory.shard_log import ShardLog
from gymwire_server.shared_memory.shard_table import ShardTable
from gymwire_server.worker import catalog
from gymwire_server.worker.describe import describe
from gymwire_server.worker.factory import Context
from gymwire_server.worker.pulse import Work
from gymwire_server.worker.shard_server import ShardServer
from gymwire_server.worker_protocol import IMPORTING, Outcome, ResolvedSpec, ShardPlan, Task, Verb


class Jobs:
    """
    Attributes:
        shards: By the number that the front gave each.
        before_close: Is told a shard's number just before its environments are closed.
    """

    def __init__(self, context: Context, table: ShardTable, logs_descriptor: int, counters: Counters) -> None:
        self._context, self._table, self._counters = context, table, counters
        self._logs_descriptor = logs_descriptor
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
            case Verb.CHECK_FORM:
                yield from self._shard(number).shard.check_form(Task(*argument))
                return Outcome()
            case Verb.PROGRESS:
                return Outcome(self._shard(number).replies.progress())
            case Verb.LOAD:
                return (yield from self._shard(number).load(argument))
            case Verb.SAVE:
                return (yield from self._shard(number).save(may_have_files=argument))
            case Verb.REPLAY:
                return (yield from self._shard(number).replay(argument))
            case Verb.LIST:
                yield from self._context.pulse.enter(IMPORTING)
                return Outcome(catalog.list_environments())
            case Verb.RESOLVE:
                return (yield from self._resolve(argument))
            case Verb.OPEN:
                return (yield from self._open(number, *argument))
            case Verb.DESCRIBE:
                return (yield from self._describe(number))
            case Verb.CLOSE | Verb.CLOSE_SPARE:
                return (yield from self._close(number, is_spare=verb is Verb.CLOSE_SPARE))

    def _shard(self, number: int) -> ShardServer:
        if number not in self.shards:
            raise UnknownPool("the pool is closed")
        return self.shards[number]

    def _resolve(self, spec: ResolvedSpec) -> Work[Outcome]:
        yield from self._context.pulse.enter(IMPORTING)
        try:
            return Outcome(catalog.resolve(spec))
        except GymwireError:
            raise
        except Exception as error:
            raise InvalidRequest(f"cannot load {spec.id}: {type(error).__name__}: {error}") from None

    def _open(self, number: int, plan: ShardPlan, index: int) -> Work[Outcome]:
        row = self._table.row(index)
        shard_log = ShardLog(self._logs_descriptor, index, row)
        server = self.shards[number] = ShardServer(self._context, plan, row, shard_log, self._counters)
        yield from server.shard.build()
        return Outcome(describe(server.shard.host).SerializeToString())

    def _describe(self, number: int) -> Work[Outcome]:
        host = self._shard(number).shard.host
        report = yield from host.reset(range(1), [0], None)
        if report.failures:
            raise slot_error(report.failures)
        yield from host.finish_trial()
        return Outcome(describe(host).SerializeToString())

    def _close(self, number: int, is_spare: bool) -> Work[Outcome]:
        self.before_close(number)
        if (server := self.shards.pop(number, None)) is None:
            return Outcome()
        if is_spare and server.shard.host.has_fixed_files():
            self._never_closed.append(server)
        else:
            yield from server.shard.host.close()
        return Outcome()
