"""Kept snapshots, with their uploads and downloads.

A snapshot takes its room in one of three places:

- Its token's account, under `max_snapshot_bytes`. It stays until it is freed, or its lease ends. The
  account pays once for the states, and the contents of files, that several of its snapshots hold.
- An evictable upload waits for its first use as an inline file would, within `max_message_bytes` for the
  whole server. It cannot be evicted yet, so a client that uploads it again always gets further.
- After that it is cached, in whatever room the accounts leave.
"""

from __future__ import annotations

import asyncio
import re
import secrets
from collections import OrderedDict, defaultdict
from collections.abc import Sequence

from gymwire.errors import AtCapacity, InvalidRequest, SnapshotError, UnknownPool
from gymwire.v1 import service_pb2 as pb
from gymwire.v1.snapshots_pb2 import SnapshotSource
from gymwire.wire.contents import NAME_BYTES, Content
from gymwire_server.blocks import size_of_contents
from gymwire_server.front.access import Account
from gymwire_server.front.charges import Charges
from gymwire_server.front.kept import Kept, Upload
from gymwire_server.front.lease import Lease
from gymwire_server.front.snapshot_files import expand_file, read_states, write_file
from gymwire_server.front.specs import SpecResolver
from gymwire_server.front.states import States
from gymwire_server.settings import Settings

CHUNK_BYTES = 1 << 20
_MAX_ID_LENGTH = 64
_RUN_OF_SLOTS = re.compile(r"(.+)\[(\d{1,10}):(\d{1,10})\]", re.ASCII)


class MissingSnapshots(SnapshotError):
    """A request names snapshots that are not here. A client that has their files can upload them again."""

    def __init__(self, snapshot_ids: Sequence[str]) -> None:
        super().__init__(
            "the snapshot's handle has expired: it was freed, its lease ended, or it is on another server"
        )
        self.snapshot_ids = [each for each in dict.fromkeys(snapshot_ids) if len(each) <= _MAX_ID_LENGTH]


class Store:
    def __init__(self, settings: Settings, specs: SpecResolver, server: Account) -> None:
        self._settings, self._specs, self._server = settings, specs, server
        self._kept: dict[tuple[Account, str], Kept] = {}
        self._waiting: set[Kept] = set()
        self._cache: OrderedDict[Kept, None] = OrderedDict()
        """The least recently used first."""
        self._waiting_bytes = self._cached_bytes = 0
        self._charges = Charges()

    def __len__(self) -> int:
        return len(self._kept)

    def keep(self, lease: Lease, states: States) -> str:
        kept = Kept(
            secrets.token_urlsafe(16), lease, self._charges.shared(lease.account, states), can_shrink=True
        )
        self._add(kept)
        return kept.id

    def _add(self, kept: Kept) -> None:
        if kept.lease.has_ended:
            raise UnknownPool("the pool's lease has ended")
        if kept.is_evictable and self._waiting_bytes + kept.size <= self._settings.max_message_bytes:
            self._waiting.add(kept)
            self._waiting_bytes += kept.size
        else:
            self._charges.take(kept.lease.account, *kept.charge)
            self._trim_cache()
        kept.lease.snapshot_ids.add(kept.id)
        self._kept[kept.lease.account, kept.id] = kept

    def _remove(self, kept: Kept) -> None:
        if self._kept.get((kept.lease.account, kept.id)) is kept:
            del self._kept[kept.lease.account, kept.id]
            kept.lease.snapshot_ids.discard(kept.id)
            self._give_room_back(kept)

    def _give_room_back(self, kept: Kept) -> None:
        if kept in self._cache:
            del self._cache[kept]
            self._cached_bytes -= kept.size
        elif kept in self._waiting:
            self._waiting.remove(kept)
            self._waiting_bytes -= kept.size
        else:
            self._charges.give_back(kept.lease.account, *kept.charge)

    def _note_use(self, kept: Kept) -> None:
        kept.lease.renew()
        if kept.is_evictable:
            self._give_room_back(kept)
            self._cache[kept] = None
            self._cached_bytes += kept.size
            if kept.size > self._server.free("max_snapshot_bytes"):
                # Evicting all the others would not make room for it.
                self._remove(kept)

    def _trim_cache(self) -> None:
        while self._cache and self._cached_bytes > self._server.free("max_snapshot_bytes"):
            self._remove(next(iter(self._cache)))

    def delete(self, account: Account, names: Sequence[str]) -> None:
        """Frees snapshots by their ids, and runs of their slots by names of the form ID[START:STOP]."""
        runs: defaultdict[str, list[slice]] = defaultdict(list)
        for name in names:
            if (kept := self._kept.get((account, name))) is not None:
                self._remove(kept)
            elif match := _RUN_OF_SLOTS.fullmatch(name):
                runs[match[1]].append(slice(int(match[2]), int(match[3])))
        for snapshot_id, own in runs.items():
            kept = self._kept.get((account, snapshot_id))
            if kept is None or not kept.can_shrink:
                continue
            before = kept.states
            if not kept.free_slots(own):
                self._remove(kept)
            elif kept.states is not before:
                self._charges.shrink(account, before, kept.states)

    def _find(self, account: Account, snapshot_ids: Sequence[str]) -> dict[str, Kept]:
        found, missing = {}, []
        for snapshot_id in snapshot_ids:
            kept = self._kept.get((account, snapshot_id))
            if kept is None or isinstance(kept.content, Upload):
                missing.append(snapshot_id)
            else:
                found[snapshot_id] = kept
        if missing:
            raise MissingSnapshots(missing)
        return found

    async def gather(self, account: Account, sources: Sequence[SnapshotSource], wanted: int) -> States:
        """Reads the sources of a request that needs one state, or `wanted` of them."""
        found = self._find(account, [source.snapshot_id for source in sources if source.snapshot_id])
        for kept in found.values():
            self._note_use(kept)
        self._trim_cache()
        parts, size, count, limit = [], 0, 0, self._settings.max_decompressed_bytes
        counted: set[Content] = set()
        for source in sources:
            indexes = source.indexes[: wanted + 1]
            if source.snapshot_id:
                states = found[source.snapshot_id].select(indexes)
            else:
                states = await read_states(await expand_file(source.file, limit), self._specs)
                if indexes:
                    states = states.select(indexes)
            size += states.size_without_contents
            if states.contents:
                size += size_of_contents(set(states.contents.values()) - counted)
                counted.update(states.contents.values())
            if size > limit:
                raise AtCapacity(
                    f"the states are larger than max_decompressed_bytes ({limit})", "max_decompressed_bytes"
                )
            count += len(source.indexes) or states.count
            parts.append(states)
        if count not in (1, wanted):
            raise SnapshotError(
                f"wrong slot count: the snapshot has {count} slots, where {wanted} (or one for all) fit"
            )
        return parts[0] if len(parts) == 1 else States.joined(part.blocks for part in parts)

    async def export_chunk(
        self, account: Account, request: pb.ExportSnapshotRequest
    ) -> pb.ExportSnapshotResponse:
        (kept,) = self._find(account, [request.snapshot_id]).values()
        kept.lease.renew()
        kept.can_shrink = False
        if request.content_names:
            return pb.ExportSnapshotResponse(contents=_first_contents(kept.states, request.content_names))
        with_contents = not request.without_contents
        file = kept.downloads.get(with_contents) or await write_file(kept.states, with_contents)
        end = request.offset + CHUNK_BYTES
        if end < len(file):
            kept.downloads[with_contents] = file
        else:
            kept.downloads.pop(with_contents, None)
        response = pb.ExportSnapshotResponse(chunk=bytes(file[request.offset : end]), size=len(file))
        if kept.slots is not None and not request.offset:
            response.slots.extend(kept.slots.tolist())
        return response

    async def export_sources(
        self, account: Account, sources: Sequence[SnapshotSource]
    ) -> pb.ExportSnapshotResponse:
        """One file of the first sources. It takes no room, so it works when the account is full."""
        found = self._find(account, [source.snapshot_id for source in sources])
        parts, size = [], 0
        for source in sources:
            kept = found[source.snapshot_id]
            kept.lease.renew()
            if len(source.indexes) > kept.states.count:
                break
            states = kept.select(source.indexes[:])
            size += states.size
            if size > CHUNK_BYTES:
                break
            parts.append(states.blocks)
        if not parts:
            return pb.ExportSnapshotResponse()
        file = await write_file(States.joined(parts))
        return pb.ExportSnapshotResponse(chunk=bytes(file), size=len(file), sources=len(parts))

    async def import_chunk(
        self, lease: Lease, request: pb.ImportSnapshotRequest
    ) -> pb.ImportSnapshotResponse:
        if not 16 <= len(request.snapshot_id) <= _MAX_ID_LENGTH:
            raise InvalidRequest(f"snapshot_id must be a random string of 16 to {_MAX_ID_LENGTH} characters")
        kept = self._kept.get((lease.account, request.snapshot_id))
        if kept is None:
            kept = Kept(request.snapshot_id, lease, Upload(request.size), is_evictable=request.evictable)
            self._add(kept)
        upload = kept.content
        if not isinstance(upload, Upload):
            return pb.ImportSnapshotResponse(complete=True)
        if upload.reading is None:
            file, size, chunk = upload.file, upload.size, request.chunk
            if request.size != size or request.offset > len(file) or request.offset + len(chunk) > size:
                self._remove(kept)
                raise InvalidRequest(f"expected the chunk at offset {len(file)} of a file of {size} bytes")
            file += chunk[len(file) - request.offset :]
            if len(file) < size:
                return pb.ImportSnapshotResponse()
            del file
            upload.reading = asyncio.ensure_future(self._read_upload(kept, upload))
        # After a cut, the last chunk may come again while the file is being read.
        await upload.reading
        return pb.ImportSnapshotResponse(complete=True)

    async def _read_upload(self, kept: Kept, upload: Upload) -> None:
        try:
            expanded = await expand_file(upload.file, self._settings.max_decompressed_bytes)
            upload.file = bytearray()
            states = await read_states(expanded, self._specs)
            if self._kept.get((kept.lease.account, kept.id)) is not kept:
                raise SnapshotError("the snapshot was freed during its upload")
        finally:
            self._remove(kept)
        self._add(Kept(kept.id, kept.lease, states, is_evictable=kept.is_evictable))


def _first_contents(states: States, names: bytes) -> list[bytes]:
    """The data of as many of the named contents as fit in a chunk, and at least of one."""
    chosen: list[bytes] = []
    size = 0
    for start in range(0, len(names), NAME_BYTES):
        content = states.contents.get(names[start : start + NAME_BYTES])
        if content is None:
            raise InvalidRequest("content_names has a name that the snapshot does not")
        size += size_of_contents([content])
        if chosen and size > CHUNK_BYTES:
            break
        chosen.append(content.data)
    return chosen
