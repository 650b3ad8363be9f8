"""Writes a slot's last observation and info into its state."""

from __future__ import annotations

import numpy as np
import xxhash

from gymwire.v1.values_pb2 import Tensor, Value
from gymwire.wire.tensors import Array, compress
from gymwire.wire.values import Encoder
from gymwire_server.worker.slot import Slot


def write_last(slot: Slot, message: Value) -> bytes:
    """Compresses large arrays, for a picture would often be most of a state. Gives a digest of what it wrote."""
    if slot.last is None:
        return b""
    large: list[tuple[Tensor, Array]] = []

    def put_off(tensor: Tensor, array: Array) -> bool:
        # The digest must not depend on the version of zstd, so a hash stands in until that has been taken.
        content = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
        tensor.zstd = xxhash.xxh3_128_digest(content.data)
        large.append((tensor, content))
        return True

    encoder, items = Encoder(put_off), message.list.items
    for part in slot.driver.to_data(slot.last):
        encoder.info(items.add(), part)
    digest = xxhash.xxh3_128_digest(message.SerializeToString())
    for tensor, content in large:
        tensor.zstd = compress(content)
    return digest
