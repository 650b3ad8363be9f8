"""The digests by which states are compared."""

from __future__ import annotations

import numpy as np
import xxhash

from gymwire.v1 import snapshots_pb2 as pb
from gymwire.v1.values_pb2 import Value
from gymwire.wire.snapshots import read_columns
from gymwire.wire.values import ENCODER

DIGEST_BYTES = 16


def digests_of(block: pb.Block) -> bytes:
    """The digest of each slot of a block, one after another."""
    if block.HasField("columns"):
        return b"".join(_digests_of_rows(block))
    digest = block.digest
    if len(digest) != DIGEST_BYTES:
        # gymwire 0.1 wrote none. Such a state equals only its own copies.
        digest = combined_digest(block.origin.fingerprint + block.state.SerializeToString())
    if block.count == 1:
        return digest
    return b"".join(combined_digest(b"%b%d" % (digest, row)) for row in range(block.count))


def combined_digest(content: bytes) -> bytes:
    return xxhash.xxh3_128_digest(content)


def _digests_of_rows(block: pb.Block) -> list[bytes]:
    columns = read_columns(block)
    # This column is there if a client has added attributes to any slot of the block.
    extras = columns.pop("extras", None)
    header = repr([(name, column.dtype.str, column.shape[1:]) for name, column in sorted(columns.items())])
    start = combined_digest((block.origin.identity or block.origin.fingerprint) + header.encode())
    parts = [np.broadcast_to(np.frombuffer(start, np.uint8), (block.count, DIGEST_BYTES))]
    for _, column in sorted(columns.items()):
        content = b"".join(map(_encoded, column)) if column.dtype.hasobject else column.tobytes()
        parts.append(np.frombuffer(content, np.uint8).reshape(block.count, -1))
    rows = [row.tobytes() for row in np.hstack(parts)]
    if extras is not None:
        rows = [row + _encoded(own) if own else row for row, own in zip(rows, extras, strict=True)]
    return [combined_digest(row) for row in rows]


def _encoded(value: object) -> bytes:
    message = Value()
    ENCODER.value(message, value)
    return combined_digest(message.SerializeToString())
