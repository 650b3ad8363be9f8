"""Encodes what a shard's slots gave, in the layout that the pool asked for."""

from __future__ import annotations

from gymwire.v1 import environments_pb2 as pb
from gymwire.wire.batches import set_slots
from gymwire.wire.tensors import Compressor
from gymwire.wire.values import Encoder
from gymwire_server.worker.digest import Hasher
from gymwire_server.worker.host import Host, Report, failure_of

CANNOT_BE_SENT = "its result cannot be sent"


class Reporter:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._plan = plan = host.plan
        self.encoder = Encoder(Compressor() if plan.zstd else None, self._on_replaced)
        self._writer = host.factory.api.writer(plan, host.env, self.encoder)
        self._has_changed_spaces = False

    def _on_replaced(self, key: str, type_name: str) -> None:
        subject = f"the value of {key!r:.200}" if key else "a value"
        self._host.warnings.add(
            f"{subject} is a {type_name}, which cannot be sent: an Untransferable stands in its place"
        )

    def write(self, message: pb.Results, report: Report, may_pack: bool, after_step: bool) -> int:
        """Encodes the results and gives their digest. A slot whose result cannot be encoded fails."""
        changed = self._host.changed_spaces(report.rows, after_step)
        if report.rows and (changed or self._has_changed_spaces):
            self._has_changed_spaces = True
            self._writer.follow_spaces_of(self._host.env(report.rows[0]))
        digest = self._write_or_blame(message, report, may_pack)
        message.SetInParent()
        if changed:
            message.spaces.extend(changed)
        return digest

    def _write_or_blame(self, message: pb.Results, report: Report, may_pack: bool) -> int:
        try:
            return self._write(message, report, may_pack)
        except BaseException:
            message.Clear()
        # Encode each slot alone, to find those at fault.
        kept = {}
        for row, result in zip(report.rows, self._host.listed(report), strict=True):
            try:
                self._write(pb.Results(), Report([row], [result]))
                kept[row] = result
            except BaseException as error:
                failure = failure_of(self._plan.slots[row], error)
                message_text = f"{CANNOT_BE_SENT}: {failure.message}"
                report.failures.append(failure._replace(message=message_text))
                self._host.fail([row])
        return self._write(message, Report(list(kept), list(kept.values())))

    def _write(self, message: pb.Results, report: Report, may_pack: bool = False) -> int:
        rows, plan, hasher = report.rows, self._plan, Hasher()
        if not rows:
            return 0
        if plan.per_slot:
            for row, result in zip(rows, self._host.listed(report), strict=True):
                slot_message = message.slots.add(slot=plan.slots[row])
                if result is not None:
                    self._writer.write_slot(slot_message, row, result, hasher, may_pack)
        else:
            batch = message.batches.add()
            is_whole = len(rows) == len(plan.slots) or plan.spec.traits.is_indivisible
            set_slots(batch, plan.slots if is_whole else [plan.slots[row] for row in rows])
            self._writer.write_batch(batch, report.results, hasher, may_pack)
        return hasher.intdigest()
