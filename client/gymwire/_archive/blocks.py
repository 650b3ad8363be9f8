"""Expands the zstd frames inside a block, which would hide what it has in common with others, and makes them anew.

A block that has no `digest` field is named by a hash of its bytes, so it is left exactly as it is.
"""

from __future__ import annotations

from collections.abc import Iterator

import zstandard

from gymwire.errors import SnapshotError
from gymwire.v1.snapshots_pb2 import Block, Opaque, SlotState
from gymwire.v1.values_pb2 import Tensor, Value
from gymwire.wire.digests import DIGEST_BYTES
from gymwire.wire.snapshots import DEFAULT_MAX_BYTES
from gymwire.wire.tensors import compress, decompress

_MIN_COMPRESSED_TENSOR_BYTES = 16 << 10
_MAX_EXPANDED_TENSOR_BYTES = 8 << 20


def expanded(block: Block) -> bytes:
    """The block as it is stored. Each payload that has a `content_signature` holds its content, not a frame.

    Raises:
        SnapshotError: A frame in the block is damaged.
    """
    if len(block.digest) != DIGEST_BYTES:
        return block.SerializeToString()
    copy = Block()
    copy.CopyFrom(block)
    try:
        for payload in _payloads_with_signed_content(copy.state):
            if not 0 <= zstandard.frame_content_size(payload.zstd) <= DEFAULT_MAX_BYTES:
                raise SnapshotError("the snapshot is altered: a payload has an impossible size")
            payload.zstd, payload.signature = decompress(payload.zstd), b""
        for tensor in _tensors(copy.state.last):
            if (frame := tensor.zstd) and 0 < zstandard.frame_content_size(
                frame
            ) <= _MAX_EXPANDED_TENSOR_BYTES:
                tensor.data, tensor.zstd = decompress(frame), b""
    except zstandard.ZstdError as error:
        raise SnapshotError(f"the snapshot is altered: {error}") from None
    return copy.SerializeToString()


def contracted(stored: bytes) -> Block:
    """The reverse of `expanded`: a block that a server can restore."""
    block = Block.FromString(stored)
    if len(block.digest) != DIGEST_BYTES:
        return block
    for payload in _payloads_with_signed_content(block.state):
        payload.zstd = compress(payload.zstd)
    for tensor in _tensors(block.state.last):
        if len(data := tensor.data) >= _MIN_COMPRESSED_TENSOR_BYTES:
            tensor.zstd, tensor.data = compress(data), b""
    # A message keeps the memory of every value that it has ever had, and a copy does not.
    return Block.FromString(block.SerializeToString())


def key_id_of(block: Block) -> str | None:
    """The snapshot key that a server needs in order to restore the block, if it needs one."""
    state = block.state
    return state.opaque.key_id or state.attributes.key_id or state.folders.key_id or None


def _payloads_with_signed_content(state: SlotState) -> Iterator[Opaque]:
    for payload in (state.opaque, state.attributes):
        if payload.content_signature:
            yield payload
    if state.HasField("fallback"):
        yield from _payloads_with_signed_content(state.fallback)


def _tensors(value: Value) -> Iterator[Tensor]:
    match value.WhichOneof("kind"):
        case "tensor":
            yield value.tensor
        case "list" | "tuple" | "graph" | "array" as kind:
            for item in getattr(value, kind).items:
                yield from _tensors(item)
        case "dict":
            for entry in value.dict.entries:
                yield from _tensors(entry.value)
