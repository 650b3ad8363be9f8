"""The results of many slots as columns: built in shards by workers, joined by whoever reads them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import concatenate

from gymwire.errors import GymwireError
from gymwire.v1 import environments_pb2 as pb
from gymwire.v1.values_pb2 import Tensor, Value
from gymwire.wire.infos import encode_vector_infos, merge_infos
from gymwire.wire.plain_data import data_if_record
from gymwire.wire.spaces import ARRAY_SPACES, AnySpace
from gymwire.wire.tensors import DTYPES, Array, decode_tensor, encode_tensor
from gymwire.wire.values import DECODER, ENCODER, Encoder, decode

_ABSENT = object()


def stack(space: AnySpace, samples: Sequence[Any], absent: Any = None) -> Any:
    """A batch of samples, cast as `SyncVectorEnv` casts them. An `absent` one gives a row of zeros."""
    if isinstance(space, ARRAY_SPACES):
        try:
            batch = np.array(samples)
            if batch.dtype == space.dtype and batch.shape[1:] == space.shape:
                return batch
        except ValueError:
            pass
        zero = np.zeros(space.shape or (), space.dtype)
        filled = [zero if sample is absent else sample for sample in samples]
        if wrong := {np.shape(sample) for sample in filled} - {zero.shape}:
            raise ValueError(f"an observation has the shape {wrong.pop()}, which does not fit {space}")
        return concatenate(space, filled, np.empty((len(samples), *zero.shape), space.dtype))

    def part(key: Any, subspace: AnySpace) -> Any:
        return stack(subspace, [_ABSENT if sample is absent else sample[key] for sample in samples], _ABSENT)

    if isinstance(space, spaces.Dict):
        samples = [sample if type(sample) is dict else data_if_record(sample) for sample in samples]
        return {key: part(key, subspace) for key, subspace in space.spaces.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(part(index, subspace) for index, subspace in enumerate(space.spaces))
    return [None if sample is absent else sample for sample in samples]


def set_slots(batch: pb.Batch, slots: Sequence[int]) -> None:
    batch.count, batch.first_slot = len(slots), slots[0]
    if slots[-1] - slots[0] + 1 != len(slots):
        batch.slots.extend(slots)


def slots_of(batches: Sequence[pb.Batch]) -> list[int]:
    return [
        slot
        for batch in batches
        for slot in batch.slots or range(batch.first_slot, batch.first_slot + batch.count)
    ]


@dataclass(slots=True)
class Columns:
    """One agent's results over some rows. After a reset there are no rewards or flags."""

    observations: Any
    rewards: Array | None = None
    terminated: Array | None = None
    truncated: Array | None = None
    infos: dict[Any, Any] = field(default_factory=dict)
    alive: Array | None = None

    def encode(self, message: pb.Columns, encoder: Encoder) -> None:
        encoder.value(message.observations, self.observations)
        self.encode_outcomes(message, encoder)

    def encode_outcomes(self, message: pb.Columns, encoder: Encoder) -> None:
        """Writes all but the observations."""
        if self.rewards is not None:
            assert self.terminated is not None and self.truncated is not None
            encode_tensor(message.rewards, self.rewards, encoder.compressor)
            encode_tensor(message.terminated, self.terminated)
            encode_tensor(message.truncated, self.truncated)
        if self.infos:
            encode_vector_infos(message.infos, self.infos, encoder)


def join_columns(
    shards: Sequence[pb.Columns], counts: Sequence[int], leaf: type = tuple, widen: bool = False
) -> Columns:
    """Joins shards. `leaf` holds the samples of a space that does not stack. For `widen`, see `merge_infos`."""
    first = shards[0]
    if first.HasField("native_infos"):
        return join_outcomes(decode(first.observations), shards, counts)
    return join_outcomes(join_values([shard.observations for shard in shards], leaf), shards, counts, widen)


def join_outcomes(
    observations: Any, shards: Sequence[pb.Columns], counts: Sequence[int], widen: bool = False
) -> Columns:
    """Joins the rewards, flags and infos of shards, whose observations are joined already."""
    first, joined = shards[0], Columns(observations)
    if first.HasField("native_infos"):
        joined.infos = decode(first.native_infos)
    else:
        start, total = 0, sum(counts)
        for shard, count in zip(shards, counts, strict=True):
            if shard.infos:
                merge_infos(joined.infos, shard.infos, range(start, start + count), total, widen)
            start += count
    if first.HasField("rewards"):
        joined.rewards = join_rewards([decode_tensor(shard.rewards) for shard in shards])
        joined.terminated = join_tensors([shard.terminated for shard in shards])
        joined.truncated = join_tensors([shard.truncated for shard in shards])
    return joined


def join_rewards(shards: list[Array]) -> Array:
    """A shard that took no real step gives plain zeros, even where the others give vectors."""
    if len(shards) == 1:
        return shards[0]
    widest = max(shards, key=np.ndim)
    return np.concatenate(
        [
            shard
            if shard.ndim == widest.ndim
            else np.zeros(shard.shape + widest.shape[shard.ndim :], widest.dtype)
            for shard in shards
        ]
    )


def join_agents(batches: Sequence[pb.Batch], leaf: type = tuple) -> dict[Any, Columns]:
    """Joins the shards of a pool of games. Every shard lists the same agents."""
    counts = [batch.count for batch in batches]
    joined = {}
    for parts in zip(*(batch.agents for batch in batches), strict=True):
        columns = joined[decode(parts[0].agent)] = join_columns(
            [part.columns for part in parts], counts, leaf
        )
        columns.alive = join_tensors([part.alive for part in parts])
    return joined


def join_values(shards: Sequence[Value], leaf: type) -> Any:
    kind = shards[0].WhichOneof("kind")
    if kind == "tensor":
        return join_tensors([shard.tensor for shard in shards])
    if kind == "dict":
        groups = zip(*(shard.dict.entries for shard in shards), strict=True)
        return {decode(group[0].key): join_values([entry.value for entry in group], leaf) for group in groups}
    if kind == "tuple":
        parts = zip(*(shard.tuple.items for shard in shards), strict=True)
        return tuple(join_values(group, leaf) for group in parts)
    return leaf([item for shard in shards for item in DECODER.values(shard.list.items)])


def join_tensors(shards: Sequence[Tensor]) -> Array:
    first = shards[0]
    if len(shards) == 1:
        return decode_tensor(first)
    counts = [shard.shape[0] for shard in shards]
    shape, dtype = (sum(counts), *first.shape[1:]), DTYPES[first.dtype]
    for shard in shards[1:]:
        if shard.dtype != first.dtype or shard.shape[1:] != first.shape[1:]:
            raise GymwireError(
                f"the slots' spaces have changed in different ways, so their results make no batch: one gives "
                f"{dtype} {shape[1:]}, and another {DTYPES[shard.dtype]} {tuple(shard.shape[1:])}"
            )
    if all(pieces := [shard.data for shard in shards]):
        return np.frombuffer(b"".join(pieces), dtype).reshape(shape).copy()
    joined, start = np.empty(shape, dtype), 0
    for shard, count in zip(shards, counts, strict=True):
        decode_tensor(shard, out=joined[start : start + count])
        start += count
    return joined


def encode_agents(batch: pb.Batch, agents: dict[Any, Columns], encoder: Encoder) -> None:
    for agent, columns in agents.items():
        assert columns.alive is not None
        part = batch.agents.add()
        encoder.value(part.agent, agent)
        encode_tensor(part.alive, columns.alive)
        columns.encode(part.columns, encoder)


def merge_batches(results: pb.Results, encoder: Encoder = ENCODER) -> None:
    """Replaces the shards of a reply with one batch."""
    batches = results.batches
    if len(batches) < 2:
        return
    merged = pb.Batch()
    set_slots(merged, slots_of(batches))
    if batches[0].agents:
        encode_agents(merged, join_agents(batches, list), encoder)
    if batches[0].HasField("turns"):
        encode_tensor(merged.turns, join_tensors([batch.turns for batch in batches]))
    if batches[0].HasField("columns"):
        shards, counts = [batch.columns for batch in batches], [batch.count for batch in batches]
        join_columns(shards, counts, list).encode(merged.columns, encoder)
    del batches[:]
    batches.append(merged)
