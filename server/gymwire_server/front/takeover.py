"""Brings a pool's shards level after a takeover.

The last holder's step may have reached some shards directly, and been shut out of the others.
"""

from __future__ import annotations

from collections.abc import Sequence

from gymwire.errors import SlotFailure
from gymwire.v1 import service_pb2 as pb
from gymwire_server.front.dispatch import Turn, new_task, run_all
from gymwire_server.front.shard_handle import ShardHandle
from gymwire_server.worker_protocol import Progress, Verb


async def finish_last_step(shards: Sequence[ShardHandle]) -> None:
    """Shards that missed that step take it now. If no other shard has their actions, their slots fail."""
    async with Turn(shards):
        outcomes = await run_all(shards, [new_task(b"")] * len(shards), Verb.PROGRESS)
        known: dict[ShardHandle, Progress] = {
            shard: outcome.body
            for shard, outcome in zip(shards, outcomes, strict=True)
            if not outcome.refusal
        }
        if not known:
            return
        ahead = max(known.values(), key=lambda progress: progress.last_whole_step)
        behind = [shard for shard, progress in known.items() if progress.last_request < ahead.last_whole_step]
        if ahead.request:
            tasks = [new_task(ahead.request)] * len(behind)
        else:
            epoch, sequence = ahead.last_whole_step
            reset = pb.StreamRequest(reset=pb.ResetRequest(order=pb.Order(epoch=epoch, sequence=sequence)))
            # A task fails the slots that it is told to skip, and a reset needs no actions.
            task = new_task(reset.SerializeToString())
            tasks = [task._replace(skip=_left_behind(shard)) for shard in behind]
        await run_all(behind, tasks)


def _left_behind(shard: ShardHandle) -> tuple[SlotFailure, ...]:
    return tuple(
        SlotFailure(slot, "TakenOver", "it missed the last holder's step") for slot in shard.plan.slots
    )
