"""Kept snapshots, with their uploads and downloads."""

from __future__ import annotations

import asyncio
import itertools
import secrets
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from gymwire.errors import AtCapacity, InvalidRequest, SnapshotError, UnknownPool
from gymwire.v1 import service_pb2 as pb
from gymwire.v1.snapshots_pb2 import SnapshotSource
from gymwire.wire import snapshots
from gymwire_server.front.access import Account
from gymwire_server.front.lease import Lease
from gymwire_server.front.specs import SpecResolver
from gymwire_server.front.states import States
from gymwire_server.settings import Settings

T = TypeVar("T")
CHUNK_BYTES = 1 << 20
_ENTRY_BYTES = 400


@dataclass
class _Kept:
    lease: Lease
    size: int
    body: bytes = b""
    """The encoded `Snapshot`; empty while it is being uploaded."""
    count: int = 0
    file: bytes | bytearray = b""
    """Only during an upload or a download."""


async def off_loop(size: int, function: Callable[..., T], *arguments: Any) -> T:
    """Keeps work on large data from delaying other clients."""
    return await asyncio.to_thread(function, *arguments) if size > CHUNK_BYTES else function(*arguments)


class Store:
    def __init__(self, settings: Settings, specs: SpecResolver) -> None:
        self._settings, self._specs = settings, specs
        self._kept: dict[tuple[Account, str], _Kept] = {}

    def __len__(self) -> int:
        return len(self._kept)

    def keep(self, lease: Lease, body: bytes, count: int) -> str:
        snapshot_id = secrets.token_urlsafe(16)
        self._add(snapshot_id, _Kept(lease, len(body) + _ENTRY_BYTES, body, count))
        return snapshot_id

    def _add(self, snapshot_id: str, kept: _Kept) -> None:
        if kept.lease.has_ended:
            raise UnknownPool("the pool's lease has ended")
        kept.lease.account.take(max_snapshot_bytes=kept.size)
        kept.lease.snapshot_ids.add(snapshot_id)
        self._kept[kept.lease.account, snapshot_id] = kept

    def delete(self, account: Account, snapshot_ids: Sequence[str]) -> None:
        for snapshot_id in snapshot_ids:
            if (kept := self._kept.pop((account, snapshot_id), None)) is not None:
                account.give_back(max_snapshot_bytes=kept.size)
                kept.lease.snapshot_ids.discard(snapshot_id)

    def _find(self, account: Account, snapshot_id: str) -> _Kept:
        if (kept := self._kept.get((account, snapshot_id))) is None or not kept.body:
            raise SnapshotError(
                "the snapshot's handle has expired: it was freed, its lease ended, or it is on another server"
            )
        kept.lease.renew()
        return kept

    async def gather(self, account: Account, sources: Sequence[SnapshotSource], wanted: int) -> States:
        """Reads the sources of a request that needs one state, or `wanted` of them."""
        parts, size, limit = [], 0, self._settings.max_decompressed_bytes
        for source in sources:
            if source.snapshot_id:
                kept = self._find(account, source.snapshot_id)
                body, count = kept.body, kept.count
            else:
                body, count = await self._open(source.file)
            if indexes := source.indexes[: wanted + 1]:
                blocks = States(body, count).blocks(indexes)
                if sum(block.ByteSize() for block in blocks) > limit:
                    raise _too_large(limit)
                body, count = snapshots.join(blocks).SerializeToString(), len(source.indexes)
            if (size := size + len(body)) > limit:
                raise _too_large(limit)
            parts.append((body, count))
        count = sum(count for _, count in parts)
        if count not in (1, wanted):
            raise SnapshotError(
                f"wrong slot count: the snapshot has {count} slots, where {wanted} (or one for all) fit"
            )
        return States(b"".join(body for body, _ in parts), count)

    async def _open(self, file: bytes) -> tuple[bytes, int]:
        # A small file can still expand to a lot.
        snapshot = await off_loop(
            len(file) * 64, snapshots.unpack, file, self._settings.max_decompressed_bytes
        )
        for spec, _ in itertools.groupby(block.origin.spec for block in snapshot.blocks):
            self._specs.check(spec)
        return snapshot.SerializeToString(), snapshots.count_slots(snapshot)

    async def export_chunk(
        self, account: Account, request: pb.ExportSnapshotRequest
    ) -> pb.ExportSnapshotResponse:
        kept = self._find(account, request.snapshot_id)
        file = kept.file or await off_loop(len(kept.body), snapshots.pack, kept.body)
        end = request.offset + CHUNK_BYTES
        kept.file = file if end < len(file) else b""
        return pb.ExportSnapshotResponse(chunk=bytes(file[request.offset : end]), size=len(file))

    async def import_chunk(
        self, lease: Lease, request: pb.ImportSnapshotRequest
    ) -> pb.ImportSnapshotResponse:
        account, snapshot_id = lease.account, request.snapshot_id
        if not 16 <= len(snapshot_id) <= 64:
            raise InvalidRequest("snapshot_id must be a random string of 16 to 64 characters")
        if (kept := self._kept.get((account, snapshot_id))) is None:
            self._add(snapshot_id, kept := _Kept(lease, request.size + _ENTRY_BYTES, file=bytearray()))
        if kept.body:
            return pb.ImportSnapshotResponse(complete=True)
        try:
            file, size, chunk = kept.file, kept.size - _ENTRY_BYTES, request.chunk
            assert isinstance(file, bytearray)
            if request.size != size or request.offset > len(file) or request.offset + len(chunk) > size:
                raise InvalidRequest(f"expected the chunk at offset {len(file)} of a file of {size} bytes")
            file += chunk[len(file) - request.offset :]
            if len(file) < size:
                return pb.ImportSnapshotResponse()
            body, count = await self._open(bytes(file))
            self.delete(account, [snapshot_id])
            self._add(snapshot_id, _Kept(lease, len(body) + _ENTRY_BYTES, body, count))
        except Exception:
            self.delete(account, [snapshot_id])
            raise
        return pb.ImportSnapshotResponse(complete=True)


def _too_large(limit: int) -> AtCapacity:
    return AtCapacity(
        f"the states are larger than max_decompressed_bytes ({limit})", "max_decompressed_bytes"
    )
