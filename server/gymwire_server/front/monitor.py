"""Answers those who watch pools. Nothing here renews a lease, takes a turn, or rebuilds a shard."""

from __future__ import annotations

import asyncio
from collections import defaultdict

from gymwire.errors import InvalidRequest, UnknownPool
from gymwire.v1 import monitoring_pb2 as pb
from gymwire.v1.service_pb2 import ListPoolsResponse
from gymwire_server.front.access import Account
from gymwire_server.front.pool import Pool
from gymwire_server.front.pools import Pools
from gymwire_server.front.process import Answer, WorkerProcess
from gymwire_server.front.shard_handle import ShardHandle
from gymwire_server.front.workers import Workers
from gymwire_server.shared_memory.shard_table import EPISODE_RETURNS, EPISODE_STEPS, EPISODES
from gymwire_server.worker_protocol import Outcome, Verb

_PEEK_SECONDS = 0.5
# Peeks wait in a worker that is in a long step, and must not pile up there.
_MAX_PEEKS_OF_A_SHARD = 64
_BUSY = "its worker is busy with a long call"
_SEATED = "the game has seats, and a seat must not see what other agents observe"
_NO_WORKER = "its worker has died, and the slot is rebuilt when its client next uses it"


class Monitor:
    def __init__(self, pools: Pools, workers: Workers, has_tenants: bool) -> None:
        self._pools, self._workers, self._has_tenants = pools, workers, has_tenants
        self._peeks: dict[ShardHandle, dict[int, asyncio.Future[Answer]]] = {}
        """The peeks that workers have yet to answer, by shard and by the slot's position in it."""

    def list_pools(self, account: Account) -> ListPoolsResponse:
        response = ListPoolsResponse()
        by_worker: dict[WorkerProcess, list[ShardHandle]] = defaultdict(list)
        for pool in self._pools.owned(account):
            response.pools.add(
                label=pool.label,
                environment_id=pool.description.id,
                num_slots=len(pool.slots),
                steps=pool.steps,
                idle_seconds=pool.lease.idle_seconds(),
                direct=pool.is_stepped_directly,
                episodes=_episode_totals(pool),
                errors=self._workers.events.errors_of(pool.label),
                first_slot=pool.slots.start,
            )
            for shard in pool.shards:
                if shard.worker.death is None:
                    by_worker[shard.worker].append(shard)
        for worker in sorted(by_worker, key=lambda worker: worker.number):
            response.workers.append(self._status(worker, by_worker[worker]))
        return response

    def _status(self, worker: WorkerProcess, shards: list[ShardHandle]) -> pb.WorkerStatus:
        status = pb.WorkerStatus(
            number=worker.number,
            slots=sum(len(shard.plan.slots) for shard in shards),
            pool_labels=dict.fromkeys(shard.plan.label for shard in shards),
        )
        if not self._has_tenants:
            status.memory_bytes, status.cpu_seconds = worker.memory_bytes(), worker.cpu_seconds()
        return status

    def list_events(self, account: Account, request: pb.ListEventsRequest) -> pb.ListEventsResponse:
        for worker in self._workers.alive():
            worker.read_lines()
        return self._workers.events.after(account, request.after)

    async def peek(self, account: Account, request: pb.PeekRequest) -> pb.PeekResponse:
        pool = next((pool for pool in self._pools.owned(account) if pool.label == request.pool_label), None)
        if pool is None:
            raise UnknownPool(f"there is no pool with the label {request.pool_label!r:.80}")
        if request.slot >= len(pool.slots):
            raise InvalidRequest(
                f"expected a slot from 0 to {len(pool.slots) - 1} on this server, but got {request.slot}"
            )
        response = pb.PeekResponse()
        if not pool.has_seats:
            slot = pool.slots[request.slot]
            shard = next(shard for shard in pool.shards if slot in shard.plan.slots)
            response = await self._peek(shard, slot - shard.plan.slots.start)
        # A seat may have been opened meanwhile.
        return pb.PeekResponse(problem=_SEATED) if pool.has_seats else response

    async def _peek(self, shard: ShardHandle, position: int) -> pb.PeekResponse:
        if not shard.is_healthy:
            return pb.PeekResponse(problem=_NO_WORKER)
        waiting = self._peeks.setdefault(shard, {})
        if position not in waiting:
            if len(waiting) >= _MAX_PEEKS_OF_A_SHARD:
                return pb.PeekResponse(problem=_BUSY)
            waiting[position] = shard.worker.submit(Verb.PEEK, shard.number, position)
            waiting[position].add_done_callback(lambda _: self._forget_peek(shard, position))
        answer = waiting[position]
        await asyncio.wait([answer], timeout=_PEEK_SECONDS)
        if not answer.done():
            return pb.PeekResponse(problem=_BUSY)
        outcome = answer.result()
        if not isinstance(outcome, Outcome):
            return pb.PeekResponse(problem=_NO_WORKER)
        if outcome.refusal:
            return pb.PeekResponse(problem="the slot is being moved or closed")
        return pb.PeekResponse.FromString(outcome.body)

    def _forget_peek(self, shard: ShardHandle, position: int) -> None:
        del self._peeks[shard][position]
        if not self._peeks[shard]:
            del self._peeks[shard]


def _episode_totals(pool: Pool) -> pb.EpisodeTotals:
    totals = pb.EpisodeTotals()
    for shard in pool.shards:
        totals.count += shard.row[EPISODES]
        totals.returns += shard.row.cast("B").cast("d")[EPISODE_RETURNS]
        totals.steps += shard.row[EPISODE_STEPS]
    return totals
