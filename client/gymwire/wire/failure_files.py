"""Reads and writes the files of `EnvError.save`."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence

import numpy as np
from google.protobuf.message import DecodeError

from gymwire.errors import InvalidRequest, SnapshotError
from gymwire.v1.failures_pb2 import FailureFile, FailureRecord
from gymwire.wire.tensors import decompress_into

MAGIC = b"GYMWIRE FAILURE\n"
FORMAT_VERSION = 1
_CHECKSUM_BYTES = 32


def pack(envelope: bytes, definitions: Sequence[bytes] = ()) -> bytes:
    """Returns the contents of a file, given the encoded `FailureFile` that a server sent."""
    # Encoded messages that are joined are read as one.
    content = envelope + FailureFile(definitions=definitions).SerializeToString()
    return MAGIC + content + hashlib.sha256(content).digest()


def unpack(file: bytes, max_bytes: int) -> tuple[FailureFile, FailureRecord]:
    """Verifies and parses the contents of a file. Nothing in it is unpickled or run.

    Raises:
        SnapshotError: The file is foreign, truncated, damaged or of a newer format, or it expands
            beyond `max_bytes`.
    """
    if not file.startswith(MAGIC):
        raise SnapshotError(
            "this is not a file that EnvError.save() wrote, or it is truncated: "
            "it does not start with GYMWIRE FAILURE"
        )
    content, checksum = file[len(MAGIC) : -_CHECKSUM_BYTES], file[-_CHECKSUM_BYTES:]
    if hashlib.sha256(content).digest() != checksum:
        raise SnapshotError("the file is truncated or damaged: its checksum does not match")
    try:
        envelope = FailureFile.FromString(content)
        if envelope.format_version > FORMAT_VERSION:
            raise SnapshotError(
                f"the file has the newer format version {envelope.format_version}, and this gymwire "
                f"reads up to {FORMAT_VERSION}: upgrade gymwire"
            )
        if envelope.size > max_bytes:
            raise SnapshotError(
                f"the file expands to {envelope.size} bytes, more than max_decompressed_bytes ({max_bytes})"
            )
        # The OS allocates pages only when they are written, so an overstated size uses no real memory.
        body = np.empty(envelope.size, np.uint8)
        decompress_into(envelope.zstd, body)
        record = FailureRecord.FromString(body.tobytes())
    except (DecodeError, InvalidRequest) as error:
        raise SnapshotError(f"the file is altered: {error}") from None
    if not (envelope.format_version and record.spec.id and record.HasField("failure")):
        raise SnapshotError("the file is altered: it holds no failure")
    return envelope, record
