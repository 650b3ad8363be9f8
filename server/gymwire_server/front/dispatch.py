"""Sends tasks to several shards at once, in the order in which their requests arrived."""

from __future__ import annotations

import asyncio
import itertools
from collections.abc import Sequence

from gymwire.v1.errors_pb2 import Error
from gymwire.wire.fanout import join_refusals
from gymwire.wire.status import decode_error
from gymwire_server.blocks import Blocks
from gymwire_server.front.shard_handle import ShardHandle
from gymwire_server.worker_protocol import Outcome, Task, Verb

_serials = itertools.count(1)


def new_task(request: bytes, states: Blocks = (), sequences: range | None = None) -> Task:
    return Task(request, states, sequences, serial=next(_serials))


class Turn:
    """A place in the queue of some shards, taken when it is made.

    Args:
        slots: Those that it needs, if not all. In a concurrent shard, it then waits only for their queues.
    """

    __slots__ = ("_ahead", "_done")

    def __init__(self, shards: Sequence[ShardHandle], slots: Sequence[int] = ()) -> None:
        self._done: asyncio.Future[None] = asyncio.Future()
        ahead = [shard.turn for shard in shards]
        for shard in shards:
            if slots and shard.is_concurrent:
                own = [slot for slot in slots if slot in shard.plan.slots]
                ahead += map(shard.slot_turns.get, own)
                shard.slot_turns.update(dict.fromkeys(own, self._done))
            else:
                if shard.slot_turns:
                    ahead += shard.slot_turns.values()
                    shard.slot_turns.clear()
                shard.turn = self._done
        self._ahead = [turn for turn in ahead if turn is not None and not turn.done()]

    async def __aenter__(self) -> None:
        for ahead in self._ahead:
            await ahead

    async def __aexit__(self, *_: object) -> None:
        if not self._done.done():
            self._done.set_result(None)


async def run_all(
    shards: Sequence[ShardHandle], tasks: Sequence[Task], verb: Verb = Verb.RUN
) -> list[Outcome]:
    """Call it within a `Turn` of these shards."""
    begun = [(shard, task, shard.begin(verb, task)) for shard, task in zip(shards, tasks, strict=True)]
    answers = [await answer for _, _, answer in begun if answer is not None]
    if len(outcomes := [answer for answer in answers if type(answer) is Outcome]) == len(shards):
        return outcomes
    # Side by side, since each may replay a log, or wait for a worker for as long as `step_timeout`.
    return await asyncio.gather(*(shard.finish(answer, verb, task) for shard, task, answer in begun))


def raise_refusals(outcomes: Sequence[Outcome]) -> None:
    if refusals := [Error.FromString(outcome.refusal) for outcome in outcomes if outcome.refusal]:
        raise decode_error(join_refusals(refusals))
