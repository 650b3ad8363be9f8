"""Cuts one slot's own part out of a shard's requests and states."""

from __future__ import annotations

from typing import Any

from gymwire.v1 import service_pb2 as pb
from gymwire.v1.failures_pb2 import FailureRecord
from gymwire.v1.snapshots_pb2 import Block
from gymwire.wire import snapshots
from gymwire.wire.values import DECODER, EXACT_ENCODER
from gymwire_server.blocks import Blocks, snapshot_pieces
from gymwire_server.worker.host import Host
from gymwire_server.worker.requests import Share, share_of
from gymwire_server.worker_protocol import Task


def state_at(blocks: Blocks, position: int) -> bytes:
    """An encoded `Snapshot` of one of the states. Blocks that hold a single state give it for any position."""
    if len(blocks) == 1 and blocks[0].slots == 1:
        position = 0
    for block in blocks:
        if position < block.slots:
            break
        position -= block.slots
    if block.slots > 1 and (message := Block.FromString(block.message)).HasField("columns"):
        return snapshots.join(snapshots.select(snapshots.join([message]), [position])).SerializeToString()
    return b"".join(snapshot_pieces([block]))


def entry_for(host: Host, row: int, task: Task, digest: int | None) -> FailureRecord.Entry | None:
    """The task as it would be for a pool that has only this row. None if it leaves the row alone."""
    plan = host.plan
    envelope = pb.StreamRequest.FromString(task.request)
    operation = envelope.WhichOneof("request")
    request = getattr(envelope, operation)
    if operation == "step" and request.own_rows:
        share = Share(range(len(plan.slots)), slice(0, len(plan.slots)), plan.slots)
    else:
        share = share_of(plan, request.slots)
    if row not in share.rows:
        return None
    index = share.rows.index(row)

    entry = FailureRecord.Entry()
    reports_others = getattr(request, "report_all", False) and len(plan.slots) > 1
    if digest is not None and len(share.rows) == 1 and not reports_others:
        entry.digest = digest
    if task.states:
        entry.state = state_at(task.states, index)
    if task.skip:
        entry.was_skipped = any(failure.slot == plan.slots[row] for failure in task.skip)

    # Whoever has the pool's id can use the pool.
    for name in ("pool_id", "order", "slots"):
        request.ClearField(name)
    if len(share.addressed) > 1 and not plan.spec.traits.is_indivisible:
        _keep_position(host, request, share.positions.start + index, len(share.addressed))
    if operation == "step":
        request.own_rows = request.snapshot_after = False
    elif operation == "reset":
        request.ClearField("voucher")
    envelope.ClearField("id")
    envelope.ClearField("release")
    entry.request = envelope.SerializeToString()
    return entry


def _keep_position(host: Host, request: Any, position: int, count: int) -> None:
    """Drops what a request to `count` slots has for all but one of them."""
    match request:
        case pb.StepRequest():
            _keep_actions(host, request, position, count)
        case pb.ResetRequest():
            _keep_item(request.seeds, position)
            _keep_item(request.slot_options, position)
        case pb.RestoreRequest():
            _keep_item(request.seeds, position)
        case pb.CallRequest(mode=pb.CallRequest.MODE_SET) if len(request.arguments) > 1:
            _keep_item(request.arguments, position)


def _keep_item(items: Any, position: int) -> None:
    del items[position + 1 :]
    del items[:position]


def _keep_actions(host: Host, request: pb.StepRequest, position: int, count: int) -> None:
    api, rows = host.factory.api, slice(position, position + 1)
    if not api.has_batch(request):
        _keep_item(request.slot_actions, position)
    elif request.agent_actions:
        for own in request.agent_actions:
            agent = DECODER.value(own.agent)
            batches = api.take_rows(host.env(0), {agent: DECODER.value(own.action)}, rows)
            own.action.Clear()
            EXACT_ENCODER.value(own.action, batches[agent])
    elif data := request.actions.tensor.data:
        # This is the usual case. Cutting the bytes is several times quicker than decoding them.
        size = len(data) // count
        request.actions.tensor.data = data[position * size : (position + 1) * size]
        request.actions.tensor.shape[0] = 1
    else:
        batch = api.take_rows(host.env(0), DECODER.value(request.actions), rows)
        request.actions.Clear()
        EXACT_ENCODER.value(request.actions, batch)
