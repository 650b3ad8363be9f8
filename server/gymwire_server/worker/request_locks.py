"""Which of a concurrent shard's requests must wait for each other."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from typing import Any

from gymwire.errors import InvalidRequest
from gymwire.wire.fanout import check_slots
from gymwire_server.concurrency.row_locks import RowLocks
from gymwire_server.worker.requests import rows_used_by
from gymwire_server.worker_protocol import ShardPlan


class RequestLocks:
    """Any other shard runs one job at a time, so for it these do nothing."""

    def __init__(self, plan: ShardPlan) -> None:
        self._plan = plan
        self._rows = RowLocks() if plan.spec.concurrency else None

    def holding_all(self) -> AbstractContextManager[None]:
        """Waits for all earlier jobs, and keeps later ones waiting."""
        return nullcontext() if self._rows is None else self._rows.holding(range(len(self._plan.slots)))

    def holding(self, request: Any) -> AbstractContextManager[None]:
        """The same, for the jobs that need any of this request's slots."""
        if self._rows is None or getattr(request, "report_all", False) or not self._has_valid_slots(request):
            return self.holding_all()
        return self._rows.holding(rows_used_by(self._plan, request))

    def _has_valid_slots(self, request: Any) -> bool:
        try:
            if slots := getattr(request, "slots", ()):
                check_slots(slots, self._plan.pool_slots, is_indivisible=False)
        except InvalidRequest:
            return False
        return True

    def queue_of(self, request: Any) -> int:
        """The request's first row. The front has only one task at a time that begins with the same."""
        rows = () if self._rows is None else rows_used_by(self._plan, request)
        return rows[0] if rows else 0
