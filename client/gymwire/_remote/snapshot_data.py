"""The bytes behind a `Snapshot`: here, kept on servers, or both."""

from __future__ import annotations

import secrets
from collections.abc import Sequence
from typing import Any, NamedTuple

from gymwire._remote.link import Link
from gymwire._transport.stream import Broken
from gymwire.errors import AtCapacity, SnapshotError
from gymwire.v1 import service_pb2 as pb
from gymwire.v1.snapshots_pb2 import Snapshot
from gymwire.wire import snapshots

# By default nginx ends a stream that has carried 1 MiB. A chunk must get through well before that.
_CHUNK_BYTES = 256 << 10


class SnapshotData:
    """One snapshot as a server took it, or as a file held it."""

    def __init__(self, count: int, file: bytes = b"") -> None:
        self.count, self.file = count, file
        self.kept: dict[Link, str] = {}
        """For each link whose lease holds it, the id that it has there."""
        self._parsed: Snapshot | None = None

    def keep_at(self, link: Link, snapshot_id: str) -> SnapshotData:
        self.kept[link] = snapshot_id
        link.snapshots[snapshot_id] = self
        return self

    def forget(self, link: Link) -> None:
        """The server's copy is gone, or no longer wanted."""
        if (snapshot_id := self.kept.pop(link, None)) is not None:
            link.snapshots.pop(snapshot_id, None)
            link.released.append(snapshot_id)

    def id_at(self, link: Link) -> str:
        """How a request on this link names it; empty if it must be sent first."""
        for home, snapshot_id in list(self.kept.items()):
            # Another pool's copy ends with that pool's lease, so it is used only when there is no other.
            if home is link or (not self.file and home.info.server_id == link.info.server_id):
                return snapshot_id
        return ""

    def __del__(self) -> None:
        for link, snapshot_id in self.kept.items():
            link.released.append(snapshot_id)

    def parsed(self) -> Snapshot:
        if self._parsed is None:
            self._parsed = snapshots.unpack(self.file)
        return self._parsed

    async def fetch(self, through: Link | None = None) -> None:
        """Makes sure that the bytes are here. Unless given its link, uses a connection of its own."""
        kept = list(self.kept.items())
        if self.file:
            return
        if not kept:
            raise SnapshotError("the snapshot's handle has expired: its lease ended, or its server went away")
        home, snapshot_id = kept[0]
        if through is not None:
            self.file = await download(through, snapshot_id)
            return
        link = home.new_link()
        try:
            self.file = await download(link, snapshot_id)
        except (Broken, SnapshotError) as error:
            # A drain may have brought it here meanwhile, and freed the server's copy.
            if not self.file:
                problem = f"the snapshot is kept on {home.endpoint}, which cannot be reached: {error}"
                raise (SnapshotError(problem) if isinstance(error, Broken) else error) from None
        finally:
            link.close()


class Selection(NamedTuple):
    """Some slots of a data."""

    data: SnapshotData
    indexes: Sequence[int]


def take(selections: Sequence[Selection], positions: slice) -> list[Selection]:
    """A run of the slots that the selections hold together."""
    taken, start, stop = [], positions.start, positions.stop
    for data, indexes in selections:
        if own := indexes[max(start, 0) : max(stop, 0)]:
            taken.append(Selection(data, own))
        start, stop = start - len(indexes), stop - len(indexes)
    return taken


async def download(link: Link, snapshot_id: str) -> bytes:
    file = bytearray()
    while True:
        part = await link.ask(
            "export_snapshot", pb.ExportSnapshotRequest(snapshot_id=snapshot_id, offset=len(file))
        )
        file += part.chunk
        if len(file) >= part.size:
            return bytes(file)


async def _upload(link: Link, file: bytes) -> str:
    request = pb.ImportSnapshotRequest(
        pool_id=link.pool_id, snapshot_id=secrets.token_urlsafe(16), size=len(file)
    )
    size = min(_CHUNK_BYTES, int(link.info.limits["max_message_bytes"]) // 2)
    for request.offset in range(0, len(file), size):
        request.chunk = file[request.offset : request.offset + size]
        await link.ask("import_snapshot", request)
    return request.snapshot_id


async def fill_sources(sources: Any, selections: Sequence[Selection], link: Link) -> None:
    """Names the selections in a request. Bytes are sent once; or every time, if the server has no room for them."""
    del sources[:]
    for data, indexes in selections:
        source = sources.add()
        if indexes != range(data.count):
            source.indexes.extend(indexes)
        if not (snapshot_id := data.id_at(link)):
            await data.fetch()
            try:
                data.keep_at(link, snapshot_id := await _upload(link, data.file))
            except AtCapacity:
                source.file = data.file
                continue
        source.snapshot_id = snapshot_id
