"""What environments have raised, printed and logged: the front logs the errors, and keeps the latest of all."""

from __future__ import annotations

import asyncio
import itertools
import logging
import secrets
import time
from dataclasses import dataclass, field

from gymwire.errors import SlotFailure
from gymwire.v1.monitoring_pb2 import Event, ListEventsResponse
from gymwire.wire.status import printable, shortened
from gymwire_server.allowance import Allowance
from gymwire_server.front.access import Account
from gymwire_server.front.event_store import EventStore
from gymwire_server.logs import Labels
from gymwire_server.worker_protocol import MAX_EVENT_TEXT, ErrorReport, Line, ShardPlan

log = logging.getLogger("gymwire")
_LABEL_LENGTH = 6
_MAX_TRACEBACK = 8000
_MAX_TYPE = 200
# So many errors are logged and kept in each period. The others are only counted.
_PERIOD_SECONDS, _ERRORS_OF_A_POOL, _ERRORS_OF_A_TOKEN = 5, 10, 100


class _OfToken:
    """Errors and lines are kept apart, so that chatter never pushes an error out.

    Together they stay under the 4 MiB that a gRPC client accepts by default.
    """

    def __init__(self) -> None:
        self.numbers = itertools.count(1)
        self.errors = EventStore(most_for_a_pool=20, max_bytes=1 << 20)
        self.lines = EventStore(most_for_a_pool=500, max_bytes=2 << 20)
        self.allowance = Allowance(_ERRORS_OF_A_TOKEN, _PERIOD_SECONDS)
        self.left_out = 0
        """How many errors of closed pools were not logged. Their count has yet to be logged."""


@dataclass
class _OfPool:
    label: str
    env_id: str
    token: _OfToken
    errors: int = 0
    left_out: int = 0
    allowance: Allowance = field(default_factory=lambda: Allowance(_ERRORS_OF_A_POOL, _PERIOD_SECONDS))


class Events:
    """
    Attributes:
        error_level: The level at which errors of environments are logged.
    """

    def __init__(self) -> None:
        self.error_level = logging.WARNING
        self._tokens: dict[Account, _OfToken] = {}
        self._pools: dict[str, _OfPool] = {}

    def new_label(self) -> str:
        """One that no open pool has, so that no event goes to another token."""
        while (label := secrets.token_urlsafe(_LABEL_LENGTH)[:_LABEL_LENGTH]) in self._pools:
            pass
        return label

    def open(self, label: str, account: Account, env_id: str) -> None:
        if account not in self._tokens:
            self._tokens[account] = _OfToken()
        self._pools[label] = _OfPool(label, env_id, self._tokens[account])

    def close(self, label: str) -> None:
        """Call it once the pool's environments are closed. Its events are kept for a while."""
        pool = self._pools.pop(label)
        token = pool.token
        if pool.left_out and token.allowance.take():
            self._tell_left_out(pool)
        elif pool.left_out:
            # A client that makes failing pools in a loop must not get a line of the log for each.
            if not token.left_out:
                asyncio.get_running_loop().call_later(_PERIOD_SECONDS, self._tell_left_out_of_closed, token)
            token.left_out += pool.left_out
            pool.left_out = 0
        token.errors.note_closed(label)
        token.lines.note_closed(label)

    def errors_of(self, label: str) -> int:
        return self._pools[label].errors

    def after(self, account: Account, number: int) -> ListEventsResponse:
        response = ListEventsResponse()
        if (token := self._tokens.get(account)) is not None:
            for _, encoded in sorted([*token.errors.after(number), *token.lines.after(number)]):
                response.events.add().MergeFromString(encoded)
        return response

    def add_line(self, line: Line) -> None:
        """Keeps a line that is already in the log."""
        if (pool := self._pools.get(line.label)) is not None:
            text = line.text if len(line.text) <= MAX_EVENT_TEXT else f"{line.text[:MAX_EVENT_TEXT]} ..."
            event = _new_event(pool, line.slot, line.source, line.level, text)
            event.time = line.time
            pool.token.lines.add(event)

    def warn(self, label: str, text: str, level: int = logging.WARNING) -> None:
        """Logs and keeps what the server itself has to say about a pool."""
        if (pool := self._pools.get(label)) is not None:
            self._warn(pool, text, level)

    def _warn(self, pool: _OfPool, text: str, level: int) -> None:
        log.log(level, "%s", text, extra={"labels": Labels(pool.label, pool.env_id)})
        pool.token.lines.add(_new_event(pool, None, "log", "warning", shortened(text, MAX_EVENT_TEXT)))

    def add_crash(self, plan: ShardPlan, operation: str, failure: SlotFailure) -> None:
        self.add_errors(ErrorReport(plan.label, operation, [(plan.slot_to_show(failure.slot), failure)], 1))

    def add_errors(self, report: ErrorReport) -> None:
        if (pool := self._pools.get(report.label)) is None:
            return
        pool.errors += report.count_in_all
        left_out = report.count_in_all
        for slot, failure in report.failures:
            if pool.allowance.take() and pool.token.allowance.take():
                self._add_error(pool, report.operation, slot, failure)
                left_out -= 1
        if left_out and not pool.left_out:
            asyncio.get_running_loop().call_later(_PERIOD_SECONDS, self._tell_left_out, pool)
        pool.left_out += left_out

    def _add_error(self, pool: _OfPool, operation: str, slot: int | None, failure: SlotFailure) -> None:
        event = _new_event(pool, slot, "error", failure.type, shortened(failure.message, MAX_EVENT_TEXT))
        event.operation = operation
        event.traceback = _safe(shortened(failure.traceback, _MAX_TRACEBACK))
        pool.token.errors.add(event)
        log.log(
            self.error_level,
            "%s failed in %s: %s: %s\n%s",
            *(pool.env_id, operation, event.type, event.text, event.traceback),
            extra={"labels": Labels(pool.label, pool.env_id, slot, "error")},
        )

    def _tell_left_out(self, pool: _OfPool) -> None:
        if pool.left_out:
            self._warn(pool, f"errors came too fast to log: {pool.left_out} left out", self.error_level)
            pool.left_out = 0

    def _tell_left_out_of_closed(self, token: _OfToken) -> None:
        log.log(self.error_level, "errors of closed pools came too fast to log: %d left out", token.left_out)
        token.left_out = 0


def _new_event(pool: _OfPool, slot: int | None, source: str, kind: str, text: str) -> Event:
    return Event(
        number=next(pool.token.numbers),
        time=time.time(),
        pool_label=pool.label,
        environment_id=_safe(pool.env_id),
        slot=slot,
        source=source,
        type=_safe(kind[:_MAX_TYPE]),
        text=_safe(text),
    )


def _safe(text: str) -> str:
    """With control characters escaped, and so also the lone surrogates that protobuf would refuse."""
    return text if text.isprintable() else printable(text, limit=len(text))
