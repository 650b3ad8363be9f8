"""Reads and writes snapshot files, and selects slots from snapshots."""

from __future__ import annotations

import bisect
import hashlib
import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, get_args

import numpy as np
import zstandard
from google.protobuf.message import DecodeError

from gymwire.errors import GymwireError, InvalidRequest, SnapshotError
from gymwire.v1 import snapshots_pb2 as pb
from gymwire.wire import failure_files
from gymwire.wire.contents import split_names
from gymwire.wire.fields import field_header, read_fields
from gymwire.wire.tensors import Array, Budget, compress, decompress_into
from gymwire.wire.values import ENCODER, Decoder

MAGIC = b"GYMWIRE\n"
# A file has the lowest version that can hold it, so that older releases read all that they can.
FORMAT_VERSION, FORMAT_VERSION_WITH_FOLDERS = 1, 2
SnapshotMethod = Literal["clone_state", "adapter", "copy", "replay", "full_replay", "none"]
SNAPSHOT_METHODS: tuple[str, ...] = get_args(SnapshotMethod)
DEFAULT_MAX_BYTES = 1 << 30
_MAX_SLOTS = 1 << 24
_SLICE_BYTES = 1 << 20
_MAX_ENVELOPE_FIELDS = 16


def pack(body: bytes, version: int = FORMAT_VERSION) -> bytes:
    """Returns the contents of a snapshot file, given a serialised `Snapshot` message."""
    frame = compress(body)
    return _file_header(frame, len(body), version) + frame


def pack_snapshot(message: pb.Snapshot) -> bytes:
    """Returns the contents of a snapshot file, of the format version that the snapshot needs."""
    return pack(message.SerializeToString(), version_for(message.blocks))


def version_for(blocks: Iterable[pb.Block]) -> int:
    return FORMAT_VERSION_WITH_FOLDERS if any(block.content_names for block in blocks) else FORMAT_VERSION


def version_of(file: bytes) -> int:
    """The format version of a file that a server has just written, which puts that field first."""
    return pb.SnapshotFile.FromString(file[len(MAGIC) : len(MAGIC) + 2]).format_version


def content_pieces(contents: Iterable[tuple[bytes, bytes]]) -> list[bytes]:
    """The pieces of an encoded `Snapshot.contents`, given names and data. The data is not copied."""
    pieces = []
    for name, data in contents:
        start = field_header(pb.Content.NAME_FIELD_NUMBER, len(name)) + name
        start += field_header(pb.Content.DATA_FIELD_NUMBER, len(data))
        pieces += [field_header(pb.Snapshot.CONTENTS_FIELD_NUMBER, len(start) + len(data)) + start, data]
    return pieces


def needed_names(blocks: Iterable[pb.Block]) -> list[bytes]:
    """The names of the contents that these blocks need, each once."""
    listed = dict.fromkeys(block.content_names for block in blocks)
    return list(dict.fromkeys(name for joined in listed for name in split_names(joined)))


def pack_blocks(blocks: Sequence[pb.Block], available: Mapping[bytes, bytes]) -> bytes:
    """Returns a file of these blocks, with those of the `available` contents that they need.

    Raises:
        SnapshotError: One that they need is not available.
    """
    body, names = join(blocks).SerializeToString(), needed_names(blocks)
    if not names:
        return pack(body)
    if not all(name in available for name in names):
        raise SnapshotError("the snapshot is altered: it lacks the contents of some of its files")
    pieces = content_pieces((name, available[name]) for name in names)
    return bytes(pack_pieces([body, *pieces], FORMAT_VERSION_WITH_FOLDERS))


def pack_pieces(pieces: Sequence[bytes], version: int = FORMAT_VERSION) -> bytearray:
    """As `pack` of the joined pieces. It needs no more memory than the file takes."""
    size = sum(map(len, pieces))
    if size <= _SLICE_BYTES:
        return bytearray(pack(b"".join(pieces), version))
    compressor, file = zstandard.ZstdCompressor(level=1).compressobj(size), bytearray()
    for piece in pieces:
        for start in range(0, len(piece), _SLICE_BYTES):
            file += compressor.compress(memoryview(piece)[start : start + _SLICE_BYTES])
    file += compressor.flush()
    file[:0] = _file_header(file, size, version)
    return file


def _file_header(frame: bytes | bytearray, size: int, version: int) -> bytes:
    envelope = pb.SnapshotFile(format_version=version, checksum=hashlib.sha256(frame).digest(), size=size)
    return MAGIC + envelope.SerializeToString() + field_header(pb.SnapshotFile.ZSTD_FIELD_NUMBER, len(frame))


def unpack(file: bytes, max_bytes: int = DEFAULT_MAX_BYTES) -> pb.Snapshot:
    """Verifies and parses the contents of a snapshot file. Nothing in it is unpickled or run.

    Raises:
        SnapshotError: The file is truncated, altered or of a newer format, or expands beyond `max_bytes`.
    """
    try:
        snapshot = pb.Snapshot.FromString(expand(file, max_bytes).tobytes())
    except DecodeError as error:
        raise SnapshotError(f"the snapshot is altered: {error}") from None
    check_count(count_slots(snapshot))
    check_count(min(block.count for block in snapshot.blocks))
    return snapshot


def expand(file: bytes | bytearray, max_bytes: int) -> memoryview:
    """Verifies a snapshot file, and returns its serialised `Snapshot`. Raises as `unpack` does."""
    if file.startswith(failure_files.MAGIC):
        raise SnapshotError("this is a saved failure, and not a snapshot: run it with `gymwire replay`")
    if not file.startswith(MAGIC):
        raise SnapshotError(
            "this is not a gymwire snapshot, or it is truncated: it does not start with GYMWIRE"
        )
    try:
        envelope, frame = _read_envelope(memoryview(file)[len(MAGIC) :])
    except DecodeError:
        raise SnapshotError("the snapshot is truncated or altered: its envelope cannot be read") from None
    if envelope.format_version > FORMAT_VERSION_WITH_FOLDERS:
        raise SnapshotError(
            f"the snapshot has the newer format version {envelope.format_version}, and this gymwire reads "
            f"up to {FORMAT_VERSION_WITH_FOLDERS}: upgrade gymwire"
        )
    if not envelope.format_version or hashlib.sha256(frame).digest() != envelope.checksum:
        raise SnapshotError("the snapshot is truncated or altered: its checksum does not match")
    if envelope.size > max_bytes:
        raise SnapshotError(
            f"the snapshot expands to {envelope.size} bytes, more than max_decompressed_bytes ({max_bytes})"
        )
    # The OS allocates pages only when they are written, so an overstated size uses no real memory.
    body = np.empty(envelope.size, np.uint8)
    try:
        decompress_into(frame, body)
    except InvalidRequest as error:
        raise SnapshotError(f"the snapshot is altered: {error}") from None
    return body.data


def _read_envelope(encoded: memoryview) -> tuple[pb.SnapshotFile, Any]:
    """Gives the envelope, and its frame. A large frame is not copied."""
    if len(encoded) > _SLICE_BYTES:
        for field in itertools.islice(read_fields(encoded), _MAX_ENVELOPE_FIELDS):
            is_frame = field.number == pb.SnapshotFile.ZSTD_FIELD_NUMBER and field.content is not None
            if is_frame and field.end == len(encoded):
                return pb.SnapshotFile.FromString(encoded[: field.start].tobytes()), field.content
    envelope = pb.SnapshotFile.FromString(encoded.tobytes())
    return envelope, envelope.zstd


def check_count(count: int) -> None:
    """Raises `SnapshotError` unless a snapshot, or a block, can have this many slots."""
    if not 0 < count <= _MAX_SLOTS:
        raise SnapshotError("the snapshot is altered: its number of slots is impossible")


def count_slots(snapshot: pb.Snapshot) -> int:
    return sum(block.count for block in snapshot.blocks)


def read_columns(block: pb.Block, max_bytes: int = DEFAULT_MAX_BYTES) -> dict[str, Array]:
    """Returns the state in a block of built-in environments: one array per field, with one row per slot.

    Raises:
        SnapshotError: The columns are malformed, or expand beyond `max_bytes`.
    """
    try:
        columns = Decoder(Budget(max_bytes, max_bytes)).value(block.columns)
    except GymwireError as error:
        raise SnapshotError(f"the snapshot is altered: {error}") from None
    if not isinstance(columns, dict) or not all(
        isinstance(column, np.ndarray) and column.shape[:1] == (block.count,) for column in columns.values()
    ):
        raise SnapshotError("the snapshot is altered: its columns do not have one row for each slot")
    return columns


def select(snapshot: pb.Snapshot, indexes: Sequence[int]) -> list[pb.Block]:
    """Returns blocks that hold the slots at `indexes`, in that order.

    Raises:
        SnapshotError: An index is out of range, or a native vector environment would have to be split.
    """
    blocks = snapshot.blocks
    ends = list(itertools.accumulate(block.count for block in blocks))
    if indexes and max(indexes) >= ends[-1]:
        raise SnapshotError(f"the snapshot has {ends[-1]} slots, so it has no slot {max(indexes)}")
    chosen: list[pb.Block] = []
    for number, run in itertools.groupby(indexes, lambda index: bisect.bisect_right(ends, index)):
        block = blocks[number]
        first_index = ends[number] - block.count
        rows = [index - first_index for index in run]
        # Repeats of a built-in slot go into one block of columns, and not into a block each.
        repeats_columns = block.HasField("columns") and len(rows) > 1
        if block.count == 1 and not repeats_columns:
            chosen += [block] * len(rows)
        elif len(rows) == block.count and rows == list(range(block.count)):
            chosen.append(block)
        elif block.HasField("columns"):
            part = pb.Block(origin=block.origin, count=len(rows))
            ENCODER.value(part.columns, {name: column[rows] for name, column in read_columns(block).items()})
            chosen.append(part)
        else:
            raise SnapshotError("a snapshot of a native vector environment cannot be split into slots")
    return chosen


def join(blocks: Iterable[pb.Block]) -> pb.Snapshot:
    return pb.Snapshot(blocks=blocks)
