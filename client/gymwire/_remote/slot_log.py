"""The client's record of a part whose server sends checkpoints of single slots with its replies.

It seldom needs a checkpoint of the whole part, for which all slots would have to come to rest.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from gymwire._remote.call import Call
from gymwire._remote.failover_log import FailoverLog, LoggedCall, LogLimits, bytes_held_by, slots_gone_in
from gymwire._remote.snapshot_data import Selection, SnapshotData
from gymwire.v1 import service_pb2 as pb
from gymwire.v1.snapshots_pb2 import Block, Snapshot
from gymwire.wire.contents import Content, content_of_data, held_content, split_names
from gymwire.wire.log import LOGGED_OPERATIONS, Log, needed_slots
from gymwire.wire.snapshots import pack_snapshot, unpack

# A server refuses a file that expands beyond its limit, so states are restored in groups of about this size.
_MAX_RESTORE_BYTES = 128 << 20


class _State(NamedTuple):
    block: bytes
    contents: list[Content]


class _Record(NamedTuple):
    """A call to run again, or the states that it left."""

    encoded: bytes
    slots: Collection[int]
    states: dict[int, _State] | None
    logged: LoggedCall | None = None
    digest: int = 0


class SlotLog(FailoverLog):
    def __init__(self, slots: range, limits: LogLimits) -> None:
        super().__init__(slots, limits)
        self._records: list[_Record] = []
        self._new_slot_records = self._kept_slot_records = 0
        self._unknown: set[int] = set()
        """The slots to whose present states the records do not lead."""
        self._lost: set[int] = set()
        """Those whose last checkpoint says that they cannot be saved."""
        self._checkpoint_contents: list[Content] = []
        """Later replies may name these without carrying them."""

    def record(self, call: Call, response: pb.StreamResponse) -> None:
        if call.name not in LOGGED_OPERATIONS or (
            self._records and self._records[-1].encoded is call.encoded
        ):
            return
        slots = call.slots or getattr(call.request, call.name).slots[:] or self._slots
        if response.HasField("error") and not response.HasField(call.name):
            # A step may have been refused after its restore had run.
            is_restored = call.name == "step" and call.selections
            self._lose_track(slots if is_restored else slots_gone_in(response))
            return
        # Not after adding to the records, since `forget_unanswered` may have to take the last call back.
        if self._new_slot_records > self._kept_slot_records:
            self._drop_needless()
        states, incomplete = self._read_states(response)
        added = []
        if len(response.checkpoints) < len(slots):
            added += self._to_run_again(call, response, slots)
        elif len(slots) == len(self._slots):
            self._schedule.restart(max(response.server_seconds - response.environment_seconds, 0))
        if states:
            added.append(_Record(call.encoded, states, states))
        self._records += added
        if self._unseeded and call.name in ("reset", "restore", "step"):
            self._unseeded.difference_update(slots)
        self._new_slot_records += len(slots)
        self._unknown.difference_update(states)
        self._lose_track(incomplete)

    def _to_run_again(self, call: Call, response: pb.StreamResponse, slots: Sequence[int]) -> list[_Record]:
        """The call's record, if it can be run again."""
        # A handle dies with its server.
        has_handle = not all(selection.data.file for selection in call.selections)
        # The digest covers every observation in the reply, so a replay needs the state of each.
        used = self._slots if call.request.reset.report_all else slots
        is_known = self._unknown.isdisjoint(used) and self._lost.isdisjoint(used)
        # What a new environment draws from the OS's entropy, at its first reset, cannot be replayed.
        is_first_reset = call.name == "reset" and not self._unseeded.isdisjoint(slots)
        if has_handle or slots_gone_in(response) or is_first_reset or not is_known:
            self._lose_track(slots)
            return []
        # The server's checkpoints keep the log of a single slot short. But its shards do not save together,
        # and a step that begins with a restore is never due for one.
        if len(used) > 1 or call.selections:
            size = len(call.encoded) + sum(bytes_held_by(selection.data) for selection in call.selections)
            self._schedule.add(size, response.server_seconds)
        logged = call.encoded, call.selections, call.reply_bytes
        return [_Record(call.encoded, used, None, logged, response.digest)]

    def _read_states(self, response: pb.StreamResponse) -> tuple[dict[int, _State], list[int]]:
        """Also gives the slots whose states name contents that this process does not have."""
        states, incomplete = {}, []
        carried = {content.name: content_of_data(content.data) for content in response.contents}
        for checkpoint in response.checkpoints:
            slot, encoded = checkpoint.slot, checkpoint.block
            block = Block.FromString(encoded)
            found = [carried.get(name) or held_content(name) for name in split_names(block.content_names)]
            contents = [content for content in found if content is not None]
            if len(contents) < len(found):
                incomplete.append(slot)
                continue
            states[slot] = _State(encoded, contents)
            if block.state.salvage:
                self._lost.add(slot)
            else:
                self._lost.discard(slot)
        return states, incomplete

    def _lose_track(self, slots: Collection[int]) -> None:
        self._unknown.update(slots)
        self.is_exact = not self._unknown

    def _drop_needless(self) -> None:
        self._records, needs_checkpoint = self._needed()
        if not needs_checkpoint:
            self.checkpoint, self._checkpoint_contents = None, []
        self._kept_slot_records = sum(len(record.slots) for record in self._records)
        self._new_slot_records = 0

    def _needed(self) -> tuple[list[_Record], bool]:
        """The records that a replay needs, and whether it needs the checkpoint of the whole part too."""
        needed, independent = needed_slots([(own.slots, own.states is not None) for own in self._records])
        records = []
        for record, slots in zip(self._records, needed, strict=True):
            if slots and record.states is not None:
                states = {slot: record.states[slot] for slot in slots}
                records.append(_Record(record.encoded, states, states))
            elif slots:
                records.append(record)
        return records, len(independent) < len(self._slots)

    def for_replay(self) -> Log[SnapshotData, LoggedCall]:
        records, needs_checkpoint = self._needed()
        first_states: dict[int, _State] = {}
        used: set[int] = set()
        entries: list[tuple[LoggedCall, int | None]] = []
        for record in records:
            if record.logged is not None:
                entries.append((record.logged, record.digest))
                used.update(record.slots)
            elif record.states is not None and used.isdisjoint(record.slots):
                # Each restore is a round trip, so all that can go first go together.
                first_states |= record.states
            elif record.states is not None:
                entries += _restores(record.states)
                used.update(record.slots)
        return Log(self.checkpoint if needs_checkpoint else None, [*_restores(first_states), *entries])

    def forget_unanswered(self, calls: Sequence[Call]) -> None:
        while self._records and any(self._records[-1].encoded is call.encoded for call in calls):
            self._records.pop()

    def interrupt(self, urgent: bool) -> None:
        super().interrupt(urgent)
        self._unknown = set(self._slots)

    def is_due(self, are_slots_busy: bool = False) -> bool:
        return super().is_due() and (not are_slots_busy or (self._is_full() and self.is_exact))

    def restart(self, checkpoint: SnapshotData, cost: float) -> None:
        contents = [content_of_data(content.data) for content in unpack(checkpoint.file).contents]
        self.is_exact = False
        self._records, self._checkpoint_contents, self._unknown = [], contents, set()
        self._new_slot_records = self._kept_slot_records = 0
        super().restart(checkpoint, cost)


def _restores(states: dict[int, _State]) -> Iterator[tuple[LoggedCall, None]]:
    slots: list[int] = []
    snapshot, names, size = Snapshot(), set(), 0
    for position, (slot, state) in enumerate(sorted(states.items()), start=1):
        slots.append(slot)
        snapshot.blocks.add().ParseFromString(state.block)
        size += len(state.block)
        for content in state.contents:
            if content.name not in names:
                names.add(content.name)
                snapshot.contents.add(name=content.name, data=content.data)
                size += len(content.data)
        if size > _MAX_RESTORE_BYTES or position == len(states):
            request = pb.StreamRequest(restore=pb.RestoreRequest(slots=slots)).SerializeToString()
            data = SnapshotData(len(slots), pack_snapshot(snapshot))
            yield (request, [Selection(data, range(data.count))], 1), None
            slots, snapshot, names, size = [], Snapshot(), set(), 0
