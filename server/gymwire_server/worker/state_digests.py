"""Gives a saved state its digest, which covers all that bears on the slot's future."""

from __future__ import annotations

import pickle
from types import SimpleNamespace
from typing import Any

import xxhash

from gymwire.v1 import snapshots_pb2 as pb
from gymwire_server.snapshot_methods import State
from gymwire_server.snapshot_methods.chance import Chance
from gymwire_server.snapshot_methods.graph_digest import Digests, graph_digest
from gymwire_server.snapshot_methods.opaque import Compressed
from gymwire_server.worker.history import History
from gymwire_server.worker.slot import Slot


def write_digest(slot: Slot, block: pb.Block, source: State | History, last_digest: bytes) -> None:
    """Gives `block` its digest and its key. Call it just after the state has been written there.

    Args:
        source: The copy that was written, or the history of a replay.
        last_digest: Covers the last observation and info.
    """
    state = block.state
    parts = [slot.factory.identity, bytes([state.phase]), last_digest, state.folders.zstd]
    copied: State | None
    if isinstance(source, State):
        copied = source
    else:
        copied = None if source.base is None else source.base.state
        parts += [
            b"%d" % state.digest,
            *state.operations,
            b"",
            *state.assignments,
            state.attributes.signature,
        ]
    sharing = b""
    if copied is not None:
        opaque, sharing = _digests_of_opaque(copied)
        parts += [_digest_of_data(copied.data), opaque]
    generators = [
        state.global_random.SerializeToString(),
        state.birth.SerializeToString(),
        b"%d" % state.entropy,
    ]
    if _generators_matter(slot):
        parts += generators
    block.digest = _digest_of(parts)
    # Blocks with equal keys stand in for each other. So the key covers the generators even where they seem
    # not to matter, since that is a guess from reading the environment's code.
    unused = [] if slot.globals is None else generators
    block.key = _digest_of(
        [block.digest, sharing, block.origin.SerializeToString(deterministic=True), *unused]
    )


def _generators_matter(slot: Slot) -> bool:
    """Whether the slot's global generators, or its entropy, could bear on its future."""
    if slot.globals is None:
        return False
    if type(slot.global_random()) is not int or slot.factory.spec.interpreter is not None:
        return True
    knowledge = slot.knowledge
    if slot.is_new:
        # Its first reset may bring in other objects, with other code.
        return True
    if knowledge.chance is None:
        knowledge.chance = slot.examine(Chance, slot.env)
    return slot.factory.is_listed_as_drawing or knowledge.chance.matters_to(slot.simulator)


def _digests_of_opaque(state: State) -> Digests:
    """Where a graph is too large to walk, its bytes will do: equal ones mean equal states, if not the reverse."""
    if isinstance(state.opaque, Compressed):
        return Digests(state.opaque.frame, b"")
    walked = None if state.digest_opaque is None else state.digest_opaque()
    return walked or Digests(state.opaque or b"", b"")


def _digest_of_data(data: Any) -> bytes:
    if data is None:
        return b""
    if digest := graph_digest(data, lambda _: NotImplemented):
        return digest.content
    hasher = xxhash.xxh3_128()
    pickle.Pickler(SimpleNamespace(write=hasher.update), protocol=5).dump(data)
    return hasher.digest()


def _digest_of(parts: list[bytes]) -> bytes:
    hasher = xxhash.xxh3_128(repr([len(part) for part in parts]).encode())
    for part in parts:
        hasher.update(part)
    return hasher.digest()
