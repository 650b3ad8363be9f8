"""Reads some slots of many snapshots at once, and leaves the handles among them as they are."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from gymwire._remote.link import Link
from gymwire._remote.snapshot_data import Selection, SnapshotData
from gymwire._transport.stream import Broken
from gymwire.errors import SnapshotError
from gymwire.v1 import service_pb2 as pb
from gymwire.v1.snapshots_pb2 import Block, Snapshot, SnapshotSource
from gymwire.wire import snapshots

_SLOTS_IN_A_REQUEST = 256
Contents = dict[bytes, bytes]


async def read_slots(selections: Sequence[Selection]) -> tuple[list[Block], Contents]:
    """Gives one block for each slot, in order, and the file contents that those name.

    Raises:
        SnapshotError: A handle has expired, or is of a native vector environment, which cannot be split.
    """
    slots = [(selection.data, index) for selection in selections for index in selection.indexes]
    blocks: dict[int, Block] = {}
    contents: Contents = {}
    wanted: defaultdict[Link, dict[int, SnapshotSource]] = defaultdict(dict)
    for position, (data, index) in enumerate(slots):
        if not data.file and (kept := list(data.kept.items())):
            home, snapshot_id = kept[0]
            if "search" in home.info.capabilities:
                wanted[home][position] = SnapshotSource(snapshot_id=snapshot_id, indexes=[index])
    for home, sources in wanted.items():
        await _download(home, sources, blocks, contents)

    # What is left is here already, or is too large for one reply, or is on a server of gymwire 0.1.
    left: defaultdict[SnapshotData, dict[int, int]] = defaultdict(dict)
    for position, (data, index) in enumerate(slots):
        if position not in blocks:
            left[data][position] = index
    for data, indexes in left.items():
        await data.fetch()
        # The parsed form is many times larger than the file. It is kept only if other slots may be read later.
        snapshot = data.parsed() if len(indexes) < data.count else snapshots.unpack(data.file)
        blocks.update(zip(indexes, _split(snapshot, data.positions(list(indexes.values()))), strict=True))
        contents |= {content.name: content.data for content in data.contents}
        contents |= {content.name: content.data for content in snapshot.contents}
    return [blocks[position] for position in range(len(slots))], contents


def _split(snapshot: Snapshot, indexes: Sequence[int]) -> list[Block]:
    """Gives a block for each index. Rows are taken together first, since each `select` decodes a whole block."""
    blocks = []
    for block in snapshots.select(snapshot, indexes):
        if block.count == 1:
            blocks.append(block)
        else:
            run = snapshots.join([block])
            blocks += [snapshots.select(run, [row])[0] for row in range(block.count)]
    return blocks


async def _download(
    home: Link, sources: dict[int, SnapshotSource], blocks: dict[int, Block], contents: Contents
) -> None:
    """Adds what it can get to `blocks` and `contents`."""
    link, positions, done = home.new_link(), list(sources), 0
    try:
        while asked := positions[done : done + _SLOTS_IN_A_REQUEST]:
            request = pb.ExportSnapshotRequest(sources=[sources[position] for position in asked])
            reply = await link.ask("export_snapshot", request)
            if reply.sources:
                snapshot = snapshots.unpack(reply.chunk)
                blocks.update(zip(asked[: reply.sources], snapshot.blocks, strict=True))
                contents |= {content.name: content.data for content in snapshot.contents}
            done += max(reply.sources, 1)
    except (Broken, SnapshotError):
        # A drain may have brought the handles here meanwhile. If not, fetching each says what is wrong.
        return
    finally:
        link.close()
