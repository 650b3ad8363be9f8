"""Turns states into snapshot files and back, without delaying other clients."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from typing import Any, TypeVar

from google.protobuf.message import DecodeError

from gymwire.errors import SnapshotError
from gymwire.v1.environments_pb2 import EnvironmentSpec
from gymwire.wire import snapshots
from gymwire_server.blocks import read_blocks, snapshot_pieces
from gymwire_server.front.specs import SpecResolver
from gymwire_server.front.states import States

T = TypeVar("T")
_MAX_BYTES_ON_LOOP = 1 << 20


async def _off_loop(size: int, function: Callable[..., T], *arguments: Any) -> T:
    if size > _MAX_BYTES_ON_LOOP:
        return await asyncio.to_thread(function, *arguments)
    return function(*arguments)


async def write_file(states: States, with_contents: bool = True) -> bytearray:
    size = states.size if with_contents else states.size_without_contents
    version = snapshots.FORMAT_VERSION_WITH_FOLDERS if states.contents else snapshots.FORMAT_VERSION
    return await _off_loop(
        size, lambda: snapshots.pack_pieces(snapshot_pieces(states.blocks, with_contents), version)
    )


async def expand_file(file: bytes | bytearray, max_bytes: int) -> memoryview:
    """The first half of reading a file. The caller can drop the file before the second."""
    # A small file can still expand to a lot.
    return await _off_loop(len(file) * 64, snapshots.expand, file, max_bytes)


async def read_states(expanded: memoryview, specs: SpecResolver) -> States:
    """Raises unless the states are well formed, and of environments that the policy allows."""
    states, found = await _off_loop(len(expanded), _split, expanded)
    for spec in found:
        specs.check(EnvironmentSpec.FromString(spec))
    return states


def _split(expanded: memoryview) -> tuple[States, set[bytes]]:
    """Also gives the encoded specs that the blocks have."""
    blocks, specs, count = [], set(), 0
    try:
        for message, block in read_blocks(expanded):
            count += block.slots
            snapshots.check_count(block.slots)
            snapshots.check_count(count)
            specs.add(message.origin.spec.SerializeToString(deterministic=True))
            blocks.append(block)
    except DecodeError as error:
        raise SnapshotError(f"the snapshot is altered: {error}") from None
    snapshots.check_count(count)
    return States(blocks), specs
