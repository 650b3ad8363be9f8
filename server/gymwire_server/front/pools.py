"""All pools and seats: their making, their owners, their leases and their end."""

from __future__ import annotations

import asyncio
import dataclasses
import logging
import math
import time
from collections.abc import Sequence

from gymwire.errors import InvalidRequest, Unavailable, UnknownPool
from gymwire.v1 import environments_pb2 as env_pb
from gymwire.v1 import service_pb2 as pb
from gymwire.wire.descriptions import check_same_spaces
from gymwire_server.front.access import Account
from gymwire_server.front.admission import Admission
from gymwire_server.front.direct_listener import DirectListener
from gymwire_server.front.lease import Caller, Lease
from gymwire_server.front.placement import place
from gymwire_server.front.pool import Pool
from gymwire_server.front.seats import Seat, Table
from gymwire_server.front.specs import SpecResolver
from gymwire_server.front.store import Store
from gymwire_server.front.workers import Workers
from gymwire_server.settings import Settings
from gymwire_server.worker_protocol import request_decoder

log = logging.getLogger("gymwire")
_VIDEO_SECONDS = 60
_MAX_KEY_LENGTH = 128
_DRAINING = "the server is draining, and takes no new pools"


class Pools:
    def __init__(
        self, settings: Settings, workers: Workers, specs: SpecResolver, store: Store, direct: DirectListener
    ) -> None:
        self._settings, self._workers, self._specs, self._store = settings, workers, specs, store
        self._direct = direct
        self._open: dict[str, Pool | Seat] = {}
        self._tables: dict[str, Table] = {}
        """By the id of a pool that has seats."""
        self._leases: dict[str, Lease] = {}
        """By the id of a pool, which may be closed while its snapshots live on."""
        self._creations: dict[tuple[Account, str], tuple[asyncio.Future[Pool], list[Caller]]] = {}
        self._admission = Admission()
        self._closing: dict[asyncio.Future[None], Pool] = {}
        self.draining = asyncio.Event()

    def find(self, account: Account, pool_id: str) -> Pool | Seat:
        found = self._open.get(pool_id)
        if found is None or found.lease.account is not account:
            raise UnknownPool(
                "there is no such pool: it was closed, its lease ended, or it is on another server"
            )
        return found

    def lease(self, account: Account, pool_id: str) -> Lease:
        """Renews a lease."""
        lease = self._leases.get(pool_id)
        if lease is None or lease.account is not account:
            lease = self.find(account, pool_id).lease
        lease.renew()
        return lease

    def owned(self, account: Account) -> list[Pool]:
        return [
            pool for pool in self._open.values() if isinstance(pool, Pool) and pool.lease.account is account
        ]

    async def create(self, account: Account, request: pb.CreatePoolRequest, caller: Caller) -> Pool:
        if not request.key:
            return await self._create(account, request, [caller])
        if len(request.key) > _MAX_KEY_LENGTH:
            raise InvalidRequest(f"a key has at most {_MAX_KEY_LENGTH} characters")
        key = (account, request.key)
        if key not in self._creations:
            callers: list[Caller] = []
            self._creations[key] = asyncio.ensure_future(self._create(account, request, callers)), callers
        creation, callers = self._creations[key]
        callers.append(caller)
        try:
            return await creation
        except Exception:
            self._creations.pop(key, None)
            raise

    async def _create(
        self, account: Account, request: pb.CreatePoolRequest, callers: Sequence[Caller] = ()
    ) -> Pool:
        """`callers` are those that wait for it. After a cut, the same client may have come again."""
        request.num_slots = count = request.num_slots or 1
        if request.autoreset not in env_pb.Autoreset.values() or request.first_slot + count >= 2**31:
            raise InvalidRequest("autoreset is not a known mode, or the slot numbers pass 2**31")
        if not 0 <= request.wait_seconds < math.inf:
            raise InvalidRequest(
                f"wait_seconds must be a number that is not negative, but is {request.wait_seconds}"
            )
        if request.wait_seconds and self._could_ever_fit(account, request):
            pool = await self._admission.in_turn(
                account,
                request.wait_seconds,
                lambda: self._take_room(account, request),
                lambda: self._reason_to_stop(callers),
            )
        else:
            pool = await self._take_room(account, request)
        try:
            opened = await asyncio.gather(*(shard.open() for shard in pool.shards), return_exceptions=True)
            pool.set_description(_common_description(opened))
        except BaseException:
            account.give_back(max_pools=1, max_slots=count)
            self._close_soon(pool)
            raise
        pool.lease.renew()
        self._direct.routes[pool.direct.route] = pool.direct
        self._open[pool.id], self._leases[pool.id] = pool, pool.lease
        log.debug("opened pool %.6s: %d x %s for %s", pool.id, count, pool.description.id, account.name)
        return pool

    def _could_ever_fit(self, account: Account, request: pb.CreatePoolRequest) -> bool:
        limits = [self._settings.max_slots, getattr(account.limits, "max_slots", None)]
        if request.process_per_slot:
            limits.append(self._settings.max_processes)
        return all(limit is None or request.num_slots <= limit for limit in limits)

    def _reason_to_stop(self, callers: Sequence[Caller]) -> str:
        if self.draining.is_set():
            return _DRAINING
        have_left = callers and all(caller.left_at is not None for caller in callers)
        return "the client has gone" if have_left else ""

    async def _take_room(self, account: Account, request: pb.CreatePoolRequest) -> Pool:
        if self.draining.is_set():
            raise Unavailable(_DRAINING)
        account.take(max_pools=1, max_slots=request.num_slots)
        try:
            return await self._lay_out(account, request)
        except BaseException:
            account.give_back(max_pools=1, max_slots=request.num_slots)
            raise

    async def _lay_out(self, account: Account, request: pb.CreatePoolRequest) -> Pool:
        if len(request.slot_arguments) not in (0, request.num_slots):
            raise InvalidRequest(
                f"expected arguments for each of {request.num_slots} slots, "
                f"but got {len(request.slot_arguments)}"
            )
        decoder = request_decoder(self._settings.for_workers())
        own = [
            self._specs.arguments(request.spec, slot.arguments, decoder) for slot in request.slot_arguments
        ]
        spec = await self._specs.resolve(request.spec)
        if own and spec.traits.is_indivisible:
            raise InvalidRequest("a native vector environment cannot have arguments for each slot")
        spec = dataclasses.replace(spec, batched=spec.batched and not own)
        shards = place(request, spec, own, self._settings, self._workers)
        self._workers.events.open(shards[0].plan.label, account, spec.id)
        return Pool(
            request,
            shards,
            Lease(account),
            self._settings,
            self._store,
            self._workers,
        )

    async def describe(
        self, account: Account, spec: env_pb.EnvironmentSpec, reset: bool
    ) -> env_pb.Description:
        pool = await self._create(
            account,
            pb.CreatePoolRequest(spec=spec, no_recovery=not reset, encoding=pb.Encoding(per_slot=True)),
        )
        try:
            with pool.lease:
                return (
                    env_pb.Description.FromString(await pool.shards[0].describe_after_reset())
                    if reset
                    else pool.description
                )
        finally:
            self.close(pool)

    async def fork(self, pool: Pool, request: pb.ForkRequest) -> Pool:
        saved = await pool.save(pb.TakeSnapshotRequest(slots=request.slots))
        wanted = pb.CreatePoolRequest()
        wanted.CopyFrom(pool.request)
        wanted.num_slots, wanted.first_slot, wanted.key, wanted.lost = saved.states.count, 0, "", False
        del wanted.shard_sizes[:]
        if request.slots and wanted.slot_arguments:
            del wanted.slot_arguments[:]
            wanted.slot_arguments.extend(
                pool.request.slot_arguments[slot - pool.slots.start] for slot in request.slots
            )
        forked = await self._create(pool.lease.account, wanted)
        try:
            with forked.lease:
                await forked.fill(saved.states)
        except BaseException:
            self.close(forked)
            raise
        return forked

    async def open_seat(self, pool: Pool, request: pb.OpenSeatRequest) -> Seat:
        table = self._tables.get(pool.id) or Table(pool)
        seat = Seat(table, request, self._settings)
        pool.lease.account.take(max_pools=1)
        table.seats.append(seat)
        self._open[seat.id] = seat
        if not pool.has_seats:
            self._tables[pool.id] = table
            pool.set_seated(True)
            try:
                await table.load()
            except Exception:
                # Nobody has learnt this seat's id, so nobody else could free it.
                self.close(seat)
                if not table.seats and not pool.is_closed:
                    del self._tables[pool.id]
                    pool.set_seated(False)
                raise
        return seat

    def close(self, holder: Pool | Seat) -> None:
        if self._open.pop(holder.id, None) is None:
            return
        account = holder.lease.account
        if isinstance(holder, Seat):
            account.give_back(max_pools=1)
            holder.leave()
            return
        del self._direct.routes[holder.direct.route]
        if (table := self._tables.pop(holder.id, None)) is not None:
            for seat in list(table.seats):
                self.close(seat)
            table.close()
        account.give_back(max_pools=1, max_slots=len(holder.slots))
        account.steps += holder.steps
        self._creations.pop((account, holder.request.key), None)
        if not holder.lease.snapshot_ids and not holder.lease.is_busy:
            del self._leases[holder.id]
        self._close_soon(holder)

    def _close_soon(self, pool: Pool) -> None:
        """An environment's close() may be slow or hang, and no client should wait for that."""
        pool.shut()
        self._admission.note_room()
        closing = asyncio.ensure_future(pool.close())
        self._closing[closing] = pool
        closing.add_done_callback(self._closing.pop)

    async def close_all(self, timeout: float) -> None:
        for holder in list(self._open.values()):
            self.close(holder)
        if self._closing:
            await asyncio.wait(self._closing, timeout=timeout)
        # A video is encoded when its environment is closed, and would be lost if its worker were stopped first.
        if filming := [closing for closing, pool in self._closing.items() if _records_videos(pool)]:
            log.info("waiting for videos to be written")
            await asyncio.wait(filming, timeout=_VIDEO_SECONDS)
        for closing, pool in self._closing.items():
            if not closing.done():
                log.warning("the server stops before the environments of pool %s have closed", pool.label)

    async def expire_leases(self) -> None:
        seconds = self._settings.lease_seconds
        while True:
            before = time.monotonic()
            await asyncio.sleep(seconds / 4)
            # If it was the server that stood still, its clients get time to be heard.
            if time.monotonic() - before > seconds / 2:
                continue
            for pool_id, lease in list(self._leases.items()):
                if lease.idle_seconds() > seconds:
                    lease.has_ended = True
                    if pool := self._open.get(pool_id):
                        log.info("the lease of pool %.6s has ended", pool_id)
                        self.close(pool)
                    self._store.delete(lease.account, list(lease.snapshot_ids))
                    self._leases.pop(pool_id, None)


def _records_videos(pool: Pool) -> bool:
    return any("RecordVideo" in name for name, _ in pool.shards[0].plan.spec.wrappers)


def _common_description(opened: list[bytes | BaseException]) -> env_pb.Description:
    descriptions = []
    for result in opened:
        if isinstance(result, BaseException):
            raise result
        descriptions.append(env_pb.Description.FromString(result))
    check_same_spaces(descriptions)
    return descriptions[0]
