"""Writes a slot's state into a `Block`, and reads one back. `staging` puts it into a slot."""

from __future__ import annotations

import pickle
from dataclasses import dataclass
from typing import Any, NamedTuple

from gymwire.errors import GymwireError, SnapshotError
from gymwire.v1 import snapshots_pb2 as pb
from gymwire.wire.tensors import EncodeError, decompress
from gymwire.wire.values import ENCODER
from gymwire_server import snapshot_methods
from gymwire_server.blocks import Payloads, content_of, encode_blocks, set_aside, size_of
from gymwire_server.directories.manifest import Listing
from gymwire_server.snapshot_methods.opaque import Opaque, from_frame, to_frame
from gymwire_server.worker import directory_state, origins
from gymwire_server.worker.checked_resets import vouch_for_resets
from gymwire_server.worker.factory import METHODS, EnvFactory
from gymwire_server.worker.history import Base, Birth, History
from gymwire_server.worker.last_results import write_last
from gymwire_server.worker.payload_values import PayloadDecoder, PayloadEncoder
from gymwire_server.worker.slot import Slot
from gymwire_server.worker.slot_folders import SlotFolders
from gymwire_server.worker_protocol import request_decoder

_LARGE_BYTES = 8 << 20


class Start(NamedTuple):
    """What decides which actions a saved state takes."""

    phase: int
    last: Any


@dataclass
class Saved:
    """A state that has been checked and opened. It can fill any number of slots."""

    block: pb.Block
    message: pb.SlotState
    replayed: bool
    base: snapshot_methods.State | None
    last: Any
    global_random: Any
    """The state of the global generators, or their seed."""
    birth: Birth
    attributes: dict[str, Any]
    folders: list[Listing] | None = None
    fallback: Saved | None = None
    """A copy to load if the replay gives other results."""
    takes_a_seed: bool = False
    """The environment is known to support reseeding, so later restores need not check."""

    is_large: bool = False
    """It takes too much memory to be kept in case it is restored again."""

    def replay_base(self) -> Base | None:
        if self.base is None:
            return None
        return Base(
            state=self.base,
            global_random=self.global_random,
            entropy=self.message.entropy,
            assignments=self.message.assignments[:],
            attributes=self.attributes,
        )


class Written(NamedTuple):
    """What has just been written to a block."""

    source: snapshot_methods.State | History
    last_digest: bytes
    size: int = 0
    """That of a copy, before compression."""


def save_copy(
    slot: Slot, block: pb.Block, payloads: Payloads | None = None, as_fallback: bool = False
) -> Written:
    """Raises StateError, and then leaves `block` alone.

    With no `payloads`, nothing is set aside.
    """
    captured = slot.examine(slot.method.capture, slot.env)
    return _write_copy(slot, captured, block, payloads, as_fallback)


def save_folders(
    slot: Slot, folders: SlotFolders, captured: snapshot_methods.State, block: pb.Block, payloads: Payloads
) -> Written:
    """Saves the slot's files, with the attributes that have just been `captured`."""
    sealed = directory_state.save_files(folders, block, payloads)
    written = _write_copy(slot, captured, block, payloads, as_fallback=False)
    block.state.folders.zstd = sealed
    slot.factory.context.signer.seal(block.state.folders, sealed, block.origin)
    return written


def _write_copy(
    slot: Slot,
    captured: snapshot_methods.State,
    block: pb.Block,
    payloads: Payloads | None,
    as_fallback: bool,
) -> Written:
    if not as_fallback:
        _write_origin(slot, block, slot.knowledge.method.name)
    message = block.state.fallback if as_fallback else block.state
    set_aside_bytes = _write_state(slot, block.origin, message, captured, slot.global_random(), payloads)
    last_digest = _write_phase_and_last(slot, message)
    message.entropy = slot.entropy.state
    return Written(
        captured, last_digest, len(captured.opaque or b"") + message.data.ByteSize() + set_aside_bytes
    )


def save_replay(slot: Slot, block: pb.Block, history: History, payloads: Payloads) -> Written:
    _write_origin(slot, block, "replay")
    _write_base(slot, block, history.birth, history.base, payloads)
    block.state.operations.extend(history.operations)
    vouch_for_resets(slot.factory.context, block)
    block.state.digest = history.digest(slot.env)
    return Written(history, _write_phase_and_last(slot, block.state))


def save_salvage(slot: Slot, block: pb.Block, payloads: Payloads) -> None:
    """Saves what the slot is to keep if it is lost."""
    _write_origin(slot, block, "replay")
    try:
        # Its attributes would lead into folders that are lost with it.
        keeps_nothing = slot.is_new or slot.folders is not None
        base = None if keeps_nothing else slot.capture_base(slot.knowledge.episodes.carried)
    except snapshot_methods.StateError:
        base = None
    _write_base(slot, block, slot.birth, base, payloads)
    block.state.salvage, block.state.phase = True, pb.PHASE_LOST


def _write_origin(slot: Slot, block: pb.Block, method: str) -> None:
    block.origin.CopyFrom(slot.factory.origin)
    block.origin.method = METHODS[method]
    block.count = slot.factory.count


def _write_base(slot: Slot, block: pb.Block, birth: Birth, base: Base | None, payloads: Payloads) -> None:
    message = block.state
    ENCODER.value(message.birth, tuple(birth))
    if base is None:
        _write_state(slot, block.origin, message, None, birth.global_random, payloads)
        return
    _write_state(slot, block.origin, message, base.state, base.global_random, payloads)
    message.entropy = base.entropy
    message.assignments.extend(base.assignments)
    if base.attributes:
        # Signed, since plain data from a client must not reach private attributes.
        _seal(slot, message.attributes, pickle.dumps(base.attributes), block.origin, payloads)


def _write_state(
    slot: Slot,
    origin: pb.Origin,
    message: pb.SlotState,
    captured: snapshot_methods.State | None,
    global_random: Any,
    payloads: Payloads | None,
) -> int:
    """Gives the size of the plain data that was set aside."""
    encoder = PayloadEncoder(payloads)
    if captured is not None:
        try:
            encoder.value(message.data, captured.data)
        except EncodeError as error:
            raise snapshot_methods.StateError(str(error)) from None
        if captured.opaque is not None:
            _seal(slot, message.opaque, captured.opaque, origin, payloads)
    ENCODER.value(message.global_random, (slot.globals is not None, global_random))
    return encoder.bytes_set_aside


def _seal(
    slot: Slot, message: pb.Opaque, state: Opaque, origin: pb.Origin, payloads: Payloads | None
) -> None:
    frame = to_frame(state)
    message.zstd = set_aside(frame, payloads)
    slot.factory.context.signer.seal(message, frame, origin, state if isinstance(state, bytes) else None)


def _write_phase_and_last(slot: Slot, message: pb.SlotState) -> bytes:
    message.phase = slot.phase  # type: ignore[assignment]
    return write_last(slot, message.last)


def open_block(factory: EnvFactory, block: pb.Block, payloads: Payloads | None = None) -> Saved:
    payloads = payloads or {}
    factory.check_fit(block.origin)
    origins.check_layout(factory.spec, block)
    if not block.HasField("state") or block.count != factory.count:
        raise SnapshotError(f"the snapshot has {block.count} slots, but the environment has {factory.count}")
    saved = _open(factory, block, block.state, payloads, replayed=block.origin.method == METHODS["replay"])
    if block.state.HasField("fallback"):
        saved.fallback = _open(factory, block, block.state.fallback, payloads, replayed=False)
    if block.state.HasField("folders"):
        saved.folders = _open_folders(factory, block, payloads)
    saved.is_large = bool(payloads) and size_of(encode_blocks([block], payloads)) > _LARGE_BYTES
    return saved


def _open_folders(factory: EnvFactory, block: pb.Block, payloads: Payloads) -> list[Listing]:
    sealed = block.state.folders
    factory.context.signer.check(sealed, sealed.zstd, block.origin)
    try:
        return directory_state.open_files(sealed.zstd, block, payloads, factory.context.settings)
    except snapshot_methods.StateError as error:
        raise SnapshotError(f"the snapshot cannot be restored: {error}") from None


def _open(
    factory: EnvFactory, block: pb.Block, message: pb.SlotState, payloads: Payloads, replayed: bool
) -> Saved:
    def unseal(sealed: pb.Opaque) -> bytes:
        origins.check_versions(factory.origin, block.origin)
        frame = content_of(sealed.zstd, payloads)
        factory.context.signer.check(sealed, frame, block.origin)
        return frame

    opaque = from_frame(unseal(message.opaque)) if message.HasField("opaque") else None
    attributes = decompress(unseal(message.attributes)) if message.HasField("attributes") else None
    settings = factory.context.settings
    decoder = PayloadDecoder(settings, payloads) if payloads else request_decoder(settings)
    try:
        base = (
            snapshot_methods.State(decoder.value(message.data), opaque) if message.HasField("data") else None
        )
        last = factory.driver.from_data(decoder.value(message.last)) if message.HasField("last") else None
        if message.phase not in pb.Phase.values() or (
            last is None and message.phase in (pb.PHASE_RUNNING, pb.PHASE_DONE)
        ):
            raise ValueError("its phase is impossible")
        _, global_random = decoder.value(message.global_random)
        birth = Birth(*decoder.value(message.birth)) if message.HasField("birth") else Birth(global_random, 0)
        if any(isinstance(seed, int) and seed < 0 for seed in (global_random, *birth)):
            raise ValueError("it has a negative seed")
        if type(birth.entropy) is not int:
            raise ValueError("its entropy is not a number")
        plain = dict(pickle.loads(attributes)) if attributes else {}
        return Saved(
            block=block,
            message=message,
            replayed=replayed,
            base=base,
            last=last,
            global_random=global_random,
            birth=birth,
            attributes=plain,
        )
    except (GymwireError, TypeError, ValueError, pickle.UnpicklingError) as error:
        raise SnapshotError(f"the snapshot is altered: {error}") from None
