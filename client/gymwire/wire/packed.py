"""A step's results as `Packed` messages, in a fixed layout or as MessagePack. The general codec takes the rest."""

from __future__ import annotations

import itertools
import struct
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from gymwire.errors import GymwireError
from gymwire.v1 import environments_pb2 as pb
from gymwire.v1.values_pb2 import Value
from gymwire.wire.batches import Columns, join_columns, join_outcomes
from gymwire.wire.infos import FINAL_OBS, stack_alike
from gymwire.wire.layouts import MAX_ARRAY_BYTES, Layout, NotFixed, flatten, read_layout
from gymwire.wire.message_pack import read_array, write_array
from gymwire.wire.tensors import DTYPE_CODES, Array, encode_tensor
from gymwire.wire.values import DECODER, ENCODER

# Stands in place of a layout.
_MESSAGE_PACK = Value(text="msgpack").SerializeToString()


def pack_timestep(message: pb.SlotResult, timestep: tuple[Any, ...]) -> bool:
    """Writes one slot's five results. Gives False, and writes nothing, if they fit neither form."""
    if type(timestep[0]) in (str, dict, list) and pack_values(message, timestep):
        return True
    try:
        layout, leaves = flatten(timestep)
        data = layout.row.pack(*leaves)
    except (NotFixed, struct.error):
        return False
    packed = message.packed
    packed.layout, packed.data = layout.encoded, data
    return True


def pack_values(message: pb.SlotResult | pb.Columns, values: Sequence[Any]) -> bool:
    """Writes MessagePack. Gives False, and writes nothing, if that would not keep the values exact."""
    if (data := write_array(values)) is None:
        return False
    packed = message.packed
    packed.layout, packed.data = _MESSAGE_PACK, data
    return True


def unpack_timestep(message: pb.Packed) -> tuple[Any, ...]:
    if (encoded := message.layout) == _MESSAGE_PACK:
        return tuple(read_array(message.data))
    layout = read_layout(encoded)
    leaves = list(layout.row.unpack(message.data))
    for index, leaf in layout.numpy_leaves:
        leaves[index] = leaf.from_bytes(leaves[index])
    timestep: tuple[Any, ...] = layout.build(iter(leaves))
    return timestep


class ColumnPacker:
    """Packs the steps of one shard, whose observations always have the same structure."""

    def __init__(self) -> None:
        self._signature: list[Any] = []
        self._layout = b""

    def pack(self, message: pb.Columns, columns: Columns, infos: Sequence[Any]) -> bool:
        """Gives False, and writes nothing, unless all rows have one fixed layout.

        Args:
            columns: The observations, rewards and flags. Its own `infos` are not read.
            infos: One for each row, or none at all.
        """
        parts = (columns.observations, columns.rewards, columns.terminated, columns.truncated)
        arrays: list[Array] = []
        try:
            _collect_arrays(parts, arrays)
            info = _stack_infos(infos, arrays) if any(infos) else {}
            signature = _signature_of(info, arrays)
            if signature != self._signature:
                self._layout = flatten((*_first_row(parts), _checked_info(info)))[0].encoded
                self._signature = signature
        except NotFixed:
            return False
        packed = message.packed
        packed.layout, packed.data = self._layout, b"".join([array.tobytes() for array in arrays])
        return True


class RowPacker:
    """Writes what a `ColumnPacker` would for observations that are one array, but stacks no rewards or flags."""

    def __init__(self) -> None:
        self._signature: list[Any] | None = None
        self._layout = b""

    def pack(
        self, message: pb.Columns, observations: Array, rewards: Any, flags: Any, infos: Sequence[Any]
    ) -> bytes | None:
        """Writes one step of a shard.

        Args:
            flags: Whether each row is terminated, and then whether each is truncated.

        Returns:
            The data without that of the infos; or None if the rows have no fixed layout.
        """
        count, arrays = len(rewards), list[Array]()
        try:
            data = observations.tobytes() + struct.pack(f"<{count}d{2 * count}?", *rewards, *flags)
            info = _stack_infos(infos, arrays) if any(infos) else {}
            signature = _signature_of(info, arrays)
            if 8 * count >= MAX_ARRAY_BYTES:
                return None
            if signature != self._signature:
                first_row = (observations[0], np.float64(0), np.False_, np.False_, _checked_info(info))
                self._layout, self._signature = flatten(first_row)[0].encoded, signature
        except (NotFixed, struct.error):
            return None
        packed = message.packed
        packed.layout, packed.data = self._layout, data + b"".join([array.tobytes() for array in arrays])
        return data


def _signature_of(info: dict[Any, Any], arrays: list[Array]) -> list[Any]:
    signature = [*info, *map(type, info.values())]
    for array in arrays:
        if array.nbytes >= MAX_ARRAY_BYTES:
            raise NotFixed
        signature += (array.dtype, array.shape[1:])
    return signature


def _collect_arrays(parts: Iterable[Any], arrays: list[Array]) -> None:
    """In the order of a row's leaves."""
    for part in parts:
        kind = type(part)
        if kind is np.ndarray:
            arrays.append(part)
        elif kind is tuple:
            _collect_arrays(part, arrays)
        elif kind is dict:
            _collect_arrays(part.values(), arrays)
        else:
            raise NotFixed


def _first_row(batch: Any) -> Any:
    if isinstance(batch, tuple):
        return tuple(map(_first_row, batch))
    if isinstance(batch, dict):
        return {key: _first_row(part) for key, part in batch.items()}
    if batch.dtype not in DTYPE_CODES:
        raise NotFixed
    return batch[0]


def _stack_infos(infos: Sequence[Any], arrays: list[Array]) -> dict[Any, Any]:
    """Appends a column for each key, and gives the first info."""
    if set(map(type, infos)) != {dict} or len(set(map(tuple, infos))) > 1:
        raise NotFixed
    for values in zip(*map(dict.values, infos), strict=True):
        column = stack_alike(values)
        if column is None:
            raise NotFixed
        arrays.append(column)
    first: dict[Any, Any] = infos[0]
    return first


def _checked_info(info: dict[Any, Any]) -> dict[Any, Any]:
    # Gymnasium treats `final_obs` specially, and a key such as "_x" would collide with the mask of "x".
    if FINAL_OBS in info or any(f"_{key}" in info for key in info):
        raise NotFixed
    return info


def join_shards(batches: Sequence[pb.Batch], widen: bool = False) -> Columns:
    """Joins the shards of a single agent's results, in whichever form each came. For `widen`, see `merge_infos`."""
    shards = [batch.columns for batch in batches]
    packed = [shard.packed for shard in shards]
    layouts = {message.layout for message in packed}
    if _MESSAGE_PACK in layouts:
        observations = tuple(itertools.chain.from_iterable(map(_listed_observations, shards)))
        return join_outcomes(observations, shards, [batch.count for batch in batches], widen)
    if len(layouts) == 1 and (encoded := layouts.pop()):
        columns = _unpack_columns(read_layout(encoded), [message.data for message in packed])
        if columns.infos:
            columns.infos = _with_masks(columns.infos)
        return columns
    shards = [_as_general(shard.packed) if shard.HasField("packed") else shard for shard in shards]
    return join_columns(shards, [batch.count for batch in batches], widen=widen)


def _listed_observations(shard: pb.Columns) -> list[Any]:
    if shard.packed.layout == _MESSAGE_PACK:
        observations: list[Any] = read_array(shard.packed.data)
        return observations
    if not shard.observations.HasField("list"):
        raise GymwireError("the slots' spaces have changed in different ways, so their results make no batch")
    return DECODER.values(shard.observations.list.items)


def _unpack_columns(layout: Layout, shards: list[bytes]) -> Columns:
    counts = [len(data) // layout.row.size for data in shards]
    total, arrays, start = sum(counts), [], 0
    for leaf in layout.leaves:
        # In a shard of n rows, this leaf's column is n times as far in, and as long, as it is in one row.
        end = start + leaf.size
        column = b"".join(
            [data[start * rows : end * rows] for data, rows in zip(shards, counts, strict=True)]
        )
        arrays.append(np.ndarray((total, *leaf.shape), leaf.dtype, column).copy())
        start = end
    return Columns(*layout.build(iter(arrays)))


def _with_masks(columns: dict[Any, Array]) -> dict[Any, Array]:
    """Gymnasium's vector infos, for keys that every row has."""
    infos = {}
    everyone = np.ones(len(next(iter(columns.values()))), np.bool_)
    for key, column in columns.items():
        infos[key] = column
        infos[f"_{key}"] = everyone.copy()
    return infos


def _as_general(packed: pb.Packed) -> pb.Columns:
    """A new message, since a reply must stay whole in case it has to be read again."""
    layout, message = read_layout(packed.layout), pb.Columns()
    columns = _unpack_columns(layout, [packed.data])
    infos, columns.infos = columns.infos, {}
    columns.encode(message, ENCODER)
    info_leaves = layout.leaves[len(layout.leaves) - len(infos) :]
    for (key, array), leaf in zip(infos.items(), info_leaves, strict=True):
        column = message.infos.add(plain_scalars=leaf.is_plain)
        column.key.text = key
        encode_tensor(column.tensor, array)
    return message
