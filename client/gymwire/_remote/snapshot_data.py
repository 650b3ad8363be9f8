"""The bytes behind a `Snapshot`: here, kept on servers, or both."""

from __future__ import annotations

import bisect
import io
import secrets
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from gymwire._remote.call import Call
from gymwire._remote.link import Link
from gymwire._remote.slot_use import SlotUse
from gymwire._transport.stream import Broken
from gymwire.errors import AtCapacity, SnapshotError
from gymwire.v1 import service_pb2 as pb
from gymwire.v1.snapshots_pb2 import Snapshot
from gymwire.wire import snapshots
from gymwire.wire.contents import Content, content_of_data, held_content
from gymwire.wire.digests import DIGEST_BYTES, digests_of

# By default nginx ends a stream that has carried 1 MiB. A chunk must get through well before that.
_CHUNK_BYTES = 256 << 10
# Few enough that a request fits the smallest max_message_bytes that is of any use.
_NAMES_IN_A_REQUEST = 256


class SnapshotData:
    """One snapshot as a server took it, or as a file held it.

    Attributes:
        file: Empty while only servers have it. It lacks the `contents`, if there are any: see `whole_file`.
        contents: Those of a fetched state with folders. Snapshots that have the same ones share them.
        digests: Those of all its slots, one after another, if they came with a handle.
    """

    def __init__(self, count: int, file: bytes = b"") -> None:
        self.count, self.file = count, file
        self.contents: Sequence[Content] = ()
        self.digests = b""
        self._digests_in_file = b""
        self.kept: dict[Link, str] = {}
        """For each link whose lease holds it, the id that it has there."""
        self.use: SlotUse | None = None
        """For a handle whose server can free some slots and keep the others."""
        self.handle_id = ""
        self._slots_in_file: Sequence[int] = ()
        """Their numbers, if the server had freed others when the file was fetched."""
        self._parsed: Snapshot | None = None

    def keep_as_handle(self, link: Link, snapshot_id: str) -> None:
        self.handle_id = snapshot_id
        if self.count > 1 and "freed_slots" in link.info.capabilities:
            self.use = SlotUse(self.count)
        self.keep_at(link, snapshot_id)

    def free_slots(self, runs: Sequence[range]) -> None:
        """No selection has these slots any more. Finalizers call this, from any thread."""
        for link, snapshot_id in list(self.kept.items()):
            if not runs or snapshot_id != self.handle_id:
                continue
            if self.file:
                # The server does not shrink what it has exported, and the file can be uploaded at need.
                self.forget(link)
            else:
                link.released.extend(f"{snapshot_id}[{run.start}:{run.stop}]" for run in runs)

    def positions(self, indexes: Sequence[int], snapshot_id: str = "") -> Sequence[int]:
        """Where these slots are in the snapshot with this id; or with none, in the file."""
        if not self._slots_in_file or snapshot_id == self.handle_id:
            return indexes
        return [bisect.bisect_left(self._slots_in_file, index) for index in indexes]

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
        # Ctrl-C may have ended the constructor.
        for link, snapshot_id in getattr(self, "kept", {}).items():
            link.released.append(snapshot_id)

    def parsed(self) -> Snapshot:
        if self._parsed is None:
            self._parsed = snapshots.unpack(self.file)
        return self._parsed

    def digests_in_file(self) -> bytes:
        if not self._digests_in_file:
            # The parsed form is many times larger than the file, and is not kept just for this.
            parsed = self._parsed or snapshots.unpack(self.file)
            self._digests_in_file = b"".join(map(digests_of, parsed.blocks))
        return self._digests_in_file

    def contents_by_name(self) -> dict[bytes, bytes]:
        return {content.name: content.data for content in self.contents or self.parsed().contents}

    def whole_file(self) -> bytes:
        if not self.contents:
            return self.file
        return snapshots.pack_blocks(self.parsed().blocks, self.contents_by_name())

    async def _fetch_from(self, link: Link, snapshot_id: str) -> None:
        slots, file = await _download(link, snapshot_id, without_contents=True)
        if snapshots.version_of(file) == snapshots.FORMAT_VERSION_WITH_FOLDERS:
            names = snapshots.needed_names(snapshots.unpack(file).blocks)
            self.contents = await fetch_contents(link, snapshot_id, names)
        self._slots_in_file, self.file = slots, file

    async def fetch(self, through: Link | None = None) -> None:
        """Makes sure that the bytes are here. Unless given its link, uses a connection of its own."""
        kept = list(self.kept.items())
        if self.file:
            return
        if not kept:
            raise SnapshotError("the snapshot's handle has expired: its lease ended, or its server went away")
        home, snapshot_id = kept[0]
        if through is not None:
            await self._fetch_from(through, snapshot_id)
            return
        link = home.new_link()
        try:
            await self._fetch_from(link, snapshot_id)
            if self.use is not None and self.use.is_partial:
                # The download may have overtaken the release of the other slots, which comes too late now.
                self.forget(home)
        except (Broken, SnapshotError) as error:
            # A drain may have brought it here meanwhile, and freed the server's copy.
            if not self.file:
                problem = f"the snapshot is kept on {home.endpoint}, which cannot be reached: {error}"
                raise (SnapshotError(problem) if isinstance(error, Broken) else error) from None
        finally:
            link.close()


class Selection:
    """Some slots of a `SnapshotData`. A server keeps a handle's slot for as long as a selection has it."""

    __slots__ = ("_use", "data", "indexes")

    def __init__(self, data: SnapshotData, indexes: Sequence[int]) -> None:
        self._use: SlotUse | None = None
        self.data, self.indexes = data, indexes
        if data.use is not None:
            data.free_slots(data.use.change(indexes, +1))
            self._use = data.use

    def digests(self) -> list[bytes]:
        """One for each slot. The data must have its digests, or its file."""
        data = self.data
        if data.digests:
            joined, positions = data.digests, self.indexes
        else:
            joined, positions = data.digests_in_file(), data.positions(self.indexes)
        return [joined[DIGEST_BYTES * position : DIGEST_BYTES * (position + 1)] for position in positions]

    def __del__(self) -> None:
        # Ctrl-C may have cut `__init__` short.
        if (use := getattr(self, "_use", None)) is not None:
            self.data.free_slots(use.change(self.indexes, -1))


def take(selections: Sequence[Selection], positions: slice) -> list[Selection]:
    """A run of the slots that the selections hold together."""
    taken, start, stop = [], positions.start, positions.stop
    for selection in selections:
        indexes = selection.indexes
        if own := indexes[max(start, 0) : max(stop, 0)]:
            taken.append(selection if len(own) == len(indexes) else Selection(selection.data, own))
        start, stop = start - len(indexes), stop - len(indexes)
    return taken


async def download(link: Link, snapshot_id: str) -> bytes:
    _, file = await _download(link, snapshot_id)
    return file


async def fetch_contents(link: Link, snapshot_id: str, names: Sequence[bytes]) -> list[Content]:
    """Gives these contents of a kept snapshot. Only those that this process lacks are downloaded."""
    found = {name: content for name in names if (content := held_content(name)) is not None}
    missing = [name for name in names if name not in found]
    done = 0
    while wanted := missing[done : done + _NAMES_IN_A_REQUEST]:
        request = pb.ExportSnapshotRequest(snapshot_id=snapshot_id, content_names=b"".join(wanted))
        arrived = [content_of_data(data) for data in (await link.ask("export_snapshot", request)).contents]
        if not arrived or [content.name for content in arrived] != wanted[: len(arrived)]:
            raise SnapshotError("the server sent other file contents than the snapshot names")
        found |= {content.name: content for content in arrived}
        done += len(arrived)
    return [found[name] for name in names]


async def _download(link: Link, snapshot_id: str, without_contents: bool = False) -> tuple[list[int], bytes]:
    """Gives the numbers of the file's slots if it lacks some, and the file."""
    slots, file = [], io.BytesIO()
    while True:
        request = pb.ExportSnapshotRequest(
            snapshot_id=snapshot_id, offset=file.tell(), without_contents=without_contents
        )
        part = await link.ask("export_snapshot", request)
        slots += part.slots
        file.write(part.chunk)
        if file.tell() >= part.size:
            return slots, file.getvalue()


async def _upload(link: Link, file: bytes) -> str:
    request = pb.ImportSnapshotRequest(
        pool_id=link.pool_id, snapshot_id=secrets.token_urlsafe(16), size=len(file), evictable=True
    )
    size = min(_CHUNK_BYTES, int(link.info.limits["max_message_bytes"]) // 2)
    try:
        for offset in range(0, len(file), size):
            chunk = pb.ImportSnapshotRequest(offset=offset, chunk=file[offset : offset + size])
            chunk.MergeFrom(request)
            await link.ask("import_snapshot", chunk)
    except BaseException:
        link.released.append(request.snapshot_id)
        raise
    return request.snapshot_id


async def fill_sources(sources: Any, selections: Sequence[Selection], link: Link) -> None:
    """Names the selections in a request. A file goes inline only if the server refuses its upload."""
    del sources[:]
    for selection in selections:
        data, source = selection.data, sources.add()
        snapshot_id = data.id_at(link)
        if not snapshot_id:
            await data.fetch()
            with suppress(AtCapacity):
                snapshot_id = await _upload(link, data.whole_file())
                data.keep_at(link, snapshot_id)
        if snapshot_id:
            source.snapshot_id = snapshot_id
        else:
            source.file = data.whole_file()
        if selection.indexes != range(data.count):
            source.indexes.extend(data.positions(selection.indexes, snapshot_id))


def forget_evicted(call: Call, link: Link) -> bool:
    """Whether the call did nothing, only for want of files that are here. Naming them again uploads them."""
    if call.response is None or not (missing := set(call.response.error.missing_snapshot_ids)):
        return False
    named = [selection.data for selection in call.selections]
    if any(not data.file and data.handle_id in missing for data in named):
        return False
    for data in named:
        if data.kept.get(link) in missing:
            data.forget(link)
    return bool(named)
