"""Answers one request, however it arrived."""

from __future__ import annotations

import asyncio
import logging
import secrets
from collections.abc import Awaitable
from importlib import metadata
from time import perf_counter
from typing import Any

from google.protobuf.message import DecodeError

from gymwire.errors import Denied, GymwireError, InvalidRequest, UnknownPool
from gymwire.v1 import service_pb2 as pb
from gymwire.v1.monitoring_pb2 import ListEventsRequest, PeekRequest
from gymwire.wire.status import encode_error
from gymwire.wire.tensors import to_plain_numbers
from gymwire_server.front.access import Account, Gate
from gymwire_server.front.direct_listener import DirectListener
from gymwire_server.front.lease import Caller
from gymwire_server.front.ledger import Backlog, backlogs
from gymwire_server.front.memory_limit import MemoryLimit, container_memory
from gymwire_server.front.metrics import Metrics
from gymwire_server.front.monitor import Monitor
from gymwire_server.front.pace import Pacer
from gymwire_server.front.pool import Pool
from gymwire_server.front.pools import Pools
from gymwire_server.front.rollouts import roll_out
from gymwire_server.front.seats import Seat
from gymwire_server.front.specs import SpecResolver
from gymwire_server.front.store import MissingSnapshots, Store
from gymwire_server.front.workers import Workers
from gymwire_server.settings import Settings
from gymwire_server.signing import Signer

log = logging.getLogger("gymwire")
_NUMBERED = {
    "step",
    "reset",
    "observe",
    "render",
    "call",
    "take_snapshot",
    "restore",
    "fork",
    "rollout",
    "open_seat",
}
_MAX_UINT32 = 2**32 - 1
_NEEDS_CHECK = pb.StreamResponse(needs_check=True).SerializeToString()
_CAPABILITIES = (
    "zstd",
    "shards",
    "snapshots",
    "rollouts",
    "seats",
    "snapshot_options",
    "packed_results",
    "freed_slots",
    "slot_options",
    "waiting",
    "search",
    "monitoring",
    "failure_records",
)


class Service:
    def __init__(self, settings: Settings, signer: Signer) -> None:
        self.settings, self._key_id = settings, signer.key_id
        self._id, self._version = secrets.token_hex(8), metadata.version("gymwire")
        self.gate = Gate(settings)
        self.metrics = Metrics(exported=settings.metrics_port is not None)
        self.workers = Workers(settings, signer, self.metrics)
        memory_limit = MemoryLimit(self.workers, settings.max_worker_bytes, container_memory())
        self.workers.observers += [memory_limit.check, Pacer(self.workers, settings.max_processes).check]
        self.specs = SpecResolver(settings, self.workers)
        self._store = Store(settings, self.specs, self.gate.server)
        self.direct = DirectListener(has_tls=settings.tls_cert is not None)
        self.pools = Pools(settings, self.workers, self.specs, self._store, self.direct)
        self._monitor = Monitor(self.pools, self.workers, has_tenants=bool(settings.tenants))
        server, gauge = self.gate.server, self.metrics.gauge
        gauge("pools", "Open pools and seats.", lambda: server.used["max_pools"])
        gauge("slots_used", "Slots in open pools.", lambda: server.used["max_slots"])
        gauge("slots_free", "Slots left under max_slots.", lambda: server.free("max_slots"))
        gauge("snapshots", "Kept snapshots.", lambda: len(self._store))
        gauge("snapshot_bytes", "The size of all kept snapshots.", lambda: server.used["max_snapshot_bytes"])
        gauge("workers", "Worker processes.", lambda: self.workers.processes)
        gauge("draining", "1 while the server is draining.", self.pools.draining.is_set)

    def is_empty(self) -> bool:
        return not any(self.gate.server.used.values())

    async def answer(
        self, account: Account, raw: bytes, unread: tuple[Backlog, ...] = (), caller: Caller | None = None
    ) -> bytes:
        """Turns an encoded `StreamRequest` into a `StreamResponse`. Needs its own task, never cancelled."""
        arrived, caller = perf_counter(), caller or Caller()
        try:
            envelope = pb.StreamRequest.FromString(raw)
        except DecodeError:
            return self._failure(
                InvalidRequest("the request is not valid protobuf, or is nested far past max_depth")
            )
        name = envelope.WhichOneof("request")
        try:
            if envelope.release:
                self._store.delete(account, envelope.release)
            if name in _NUMBERED:
                body = await self._once(account, name, getattr(envelope, name), raw, unread, caller)
            elif name is None:
                raise InvalidRequest("the request has no operation that this server knows")
            else:
                response = await self._answer_unnumbered(account, getattr(envelope, name), caller)
                body = pb.StreamResponse(**{name: response}).SerializeToString()
        except Exception as error:
            body = self._failure(error)
        seconds = perf_counter() - arrived
        if self.metrics.exported:
            self.metrics.counters.answered(name or "unknown", seconds)
        tail = pb.StreamResponse(
            id=envelope.id, draining=self.pools.draining.is_set(), server_seconds=seconds
        )
        return body + tail.SerializeToString()

    def _failure(self, error: Exception) -> bytes:
        if not isinstance(error, GymwireError):
            log.error("a request met a fault in the server", exc_info=error)
            error = GymwireError(f"a fault in the server: {type(error).__name__}: {error}")
        message = encode_error(error)
        if isinstance(error, MissingSnapshots):
            message.missing_snapshot_ids.extend(error.snapshot_ids)
        self.metrics.counters.failed(message.reason)
        return pb.StreamResponse(error=message).SerializeToString()

    async def _once(
        self,
        account: Account,
        name: str,
        request: Any,
        raw: bytes,
        unread: tuple[Backlog, ...],
        caller: Caller,
    ) -> bytes:
        holder, order = self.pools.find(account, request.pool_id), request.order
        holder.lease.begin_request(caller)
        try:
            if (earlier := holder.ledger.find(order)) is not None:
                return await asyncio.shield(earlier)
            reply = holder.ledger.enter(sequence := order.sequence)
            # A seat's request may carry the other seats' moves, which must not fail for its sake.
            if type(holder) is Pool:
                backlogs.set((*unread, holder.ledger.backlog) if sequence else unread)
                if sequence:
                    holder.direct.fence(sequence)
            try:
                body = await self._operate(holder, name, request, raw)
            except Exception as error:
                body = self._failure(error)
            if type(holder) is Pool and holder.needs_check:
                body += _NEEDS_CHECK
            if type(holder) is Pool and (losses := holder.losses):
                body += pb.StreamResponse(losses=losses).SerializeToString()
            holder.ledger.settle(sequence, reply, body)
            return body
        finally:
            holder.lease.end_request()

    def _operate(self, holder: Pool | Seat, name: str, request: Any, raw: bytes) -> Awaitable[bytes]:
        match name:
            case "step":
                return holder.step(request, raw)
            case "reset":
                return holder.reset(request, raw)
            case "observe":
                return holder.observe(request, raw)
            case "call":
                return holder.call(request, raw)
        if isinstance(holder, Seat):
            raise Denied(f"a seat sees only its own agents, so it cannot {name.replace('_', ' ')}")
        match name:
            case "render":
                return holder.render(request, raw)
            case "take_snapshot":
                return holder.take_snapshot(request)
            case "restore":
                return holder.restore(request)
            case "rollout":
                return roll_out(holder, request, self.settings)
            case "fork":
                return self._fork(holder, request)
            case _:
                return self._open_seat(holder, request)

    async def _fork(self, pool: Pool, request: pb.ForkRequest) -> bytes:
        forked = await self.pools.fork(pool, request)
        return pb.StreamResponse(
            fork=pb.ForkResponse(pool=forked.message(self.direct.port))
        ).SerializeToString()

    async def _open_seat(self, pool: Pool, request: pb.OpenSeatRequest) -> bytes:
        seat = await self.pools.open_seat(pool, request)
        return pb.StreamResponse(open_seat=pb.OpenSeatResponse(seat=seat.message())).SerializeToString()

    async def _answer_unnumbered(self, account: Account, request: Any, caller: Caller) -> Any:
        """These are harmless to repeat."""
        match request:
            case pb.HeartbeatRequest():
                if request.pool_id:
                    self.pools.lease(account, request.pool_id).note_heartbeat(caller)
                return pb.HeartbeatResponse(draining=self.pools.draining.is_set())
            case pb.GetServerInfoRequest():
                return self._get_server_info(account)
            case pb.ListEnvironmentsRequest():
                return await self._list_environments(request)
            case pb.DescribeEnvironmentRequest():
                return await self._describe_environment(account, request)
            case pb.CreatePoolRequest():
                pool = await self.pools.create(account, request, caller)
                return pb.CreatePoolResponse(pool=pool.message(self.direct.port))
            case pb.GetPoolRequest():
                self.pools.lease(account, request.pool_id)
                holder = self.pools.find(account, request.pool_id)
                return pb.GetPoolResponse(pool=holder.message(self.direct.port))
            case pb.ListPoolsRequest():
                return self._monitor.list_pools(account)
            case ListEventsRequest():
                return self._monitor.list_events(account, request)
            case PeekRequest():
                return await self._monitor.peek(account, request)
            case pb.ClosePoolRequest():
                return self._close_pool(account, request)
            case pb.TakeOverRequest():
                return await self._take_over(account, request)
            case pb.ExportSnapshotRequest() if request.sources:
                return await self._store.export_sources(account, request.sources)
            case pb.ExportSnapshotRequest():
                return await self._store.export_chunk(account, request)
            case pb.ImportSnapshotRequest():
                with (lease := self.pools.lease(account, request.pool_id)):
                    return await self._store.import_chunk(lease, request)
            case _:
                self._store.delete(account, request.snapshot_ids)
                return pb.DeleteSnapshotsResponse()

    def _get_server_info(self, account: Account) -> pb.GetServerInfoResponse:
        limits = {
            name: value
            for name, value in self.settings
            if (name.startswith("max_") or name == "step_timeout") and value is not None
        }
        return pb.GetServerInfoResponse(
            server_id=self._id,
            version=self._version,
            capabilities=_CAPABILITIES,
            key_id=self._key_id,
            limits=limits,
            lease_seconds=self.settings.lease_seconds,
            draining=self.pools.draining.is_set(),
            workers=self.workers.count,
            used_slots=min(account.visible_used_slots(), _MAX_UINT32),
            own_slots=account.used["max_slots"],
            free_slots=min(account.visible_free_slots(), _MAX_UINT32),
            steps=account.steps + sum(pool.steps for pool in self.pools.owned(account)),
            direct=self.direct.message(),
        )

    async def _list_environments(self, request: pb.ListEnvironmentsRequest) -> pb.ListEnvironmentsResponse:
        response, wanted = pb.ListEnvironmentsResponse(), request.filter.lower()
        for env_id, kinds in sorted((await self.specs.listing()).items()):
            if wanted in env_id.lower():
                response.environments.add(id=env_id, kinds=kinds)
        return response

    async def _describe_environment(self, account: Account, request: pb.DescribeEnvironmentRequest) -> Any:
        description = await self.pools.describe(account, request.spec, request.reset)
        if request.plain_numbers:
            to_plain_numbers(description)
        return pb.DescribeEnvironmentResponse(description=description)

    def _close_pool(self, account: Account, request: pb.ClosePoolRequest) -> pb.ClosePoolResponse:
        try:
            holder = self.pools.find(account, request.pool_id)
        except UnknownPool:
            return pb.ClosePoolResponse()
        holder.ledger.check_epoch(request.order)
        self.pools.close(holder)
        return pb.ClosePoolResponse()

    async def _take_over(self, account: Account, request: pb.TakeOverRequest) -> pb.TakeOverResponse:
        holder = self.pools.find(account, request.pool_id)
        with holder.lease:
            await holder.take_over(request.key[:128])
        return pb.TakeOverResponse(pool=holder.message(self.direct.port))
