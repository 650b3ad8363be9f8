"""Saves a slot as a `Block`, and brings one back, by copy or by replay."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from google.protobuf.message import DecodeError

from gymwire.errors import AtCapacity, Denied, GymwireError, InvalidRequest, SnapshotError
from gymwire.v1 import snapshots_pb2 as pb
from gymwire.v1.snapshots_pb2 import Operation
from gymwire.wire.tensors import EncodeError
from gymwire.wire.values import ENCODER
from gymwire_server import state
from gymwire_server.jobs import request_decoder
from gymwire_server.worker.blueprint import METHODS, Blueprint
from gymwire_server.worker.history import History
from gymwire_server.worker.pulse import Work
from gymwire_server.worker.slot import Slot

_ARITY: dict[int, int] = {
    Operation.VERB_RESET: 2,
    Operation.VERB_STEP: 1,
    Operation.VERB_CALL: 3,
    Operation.VERB_GET: 1,
    Operation.VERB_SET: 2,
    Operation.VERB_RENDER: 0,
    Operation.VERB_RESEED: 1,
}
OVERFLOW = (
    "its operations have passed the server's max_journal_bytes or max_replay_seconds. Raise those, or make the "
    "pool with PoolOptions(rebuild_on_reset=True), which keeps only one episode's operations"
)


@dataclass
class Saved:
    """A block that has been checked and opened. It can fill any number of slots."""

    block: pb.Block
    base: state.State | None
    last: Any
    global_random: Any
    """The state of the global generators, or their seed."""
    owns_globals: bool
    replayed: bool
    takes_a_seed: bool = False
    """Set once that has been checked."""


def save(slot: Slot, block: pb.Block) -> None:
    blueprint, saved = slot.blueprint, block.state
    block.origin.CopyFrom(blueprint.origin)
    block.origin.method = METHODS[slot.method.name]
    block.count = blueprint.count
    saved.phase = slot.phase  # type: ignore[assignment]
    try:
        if slot.method.name == "replay":
            history = _history_of(slot)
            base, global_random = history.base, history.global_random
            saved.operations.extend(history.operations)
            saved.digest = history.digest(slot.env)
        else:
            base = slot.method.capture(slot.env)
            global_random = slot.global_random()
        if base is not None:
            ENCODER.value(saved.data, base.data)
            if base.opaque is not None:
                blueprint.context.signer.seal(saved.opaque, base.opaque, block.origin)
    except (state.StateError, EncodeError) as error:
        raise SnapshotError(f"{blueprint.recipe.id} cannot be saved exactly: {error}") from None
    ENCODER.value(saved.global_random, (slot.globals is not None, global_random))
    if slot.last is not None:
        for part in slot.driver.to_data(slot.last):
            ENCODER.info(saved.last.list.items.add(), part)


def _history_of(slot: Slot) -> History:
    if slot.history is None:
        cause = OVERFLOW if slot.replayable else "recovery is off for it, so its operations are not kept"
        raise state.StateError(f"it can only be replayed ({slot.method.reason}), and {cause}")
    return slot.history


def open_block(blueprint: Blueprint, block: pb.Block) -> Saved:
    blueprint.check_fit(block.origin)
    blueprint.check_layout(block)
    saved = block.state
    if not block.HasField("state") or block.count != blueprint.count:
        raise SnapshotError(
            f"the snapshot has {block.count} slots, but the environment has {blueprint.count}"
        )
    opaque = None
    if saved.HasField("opaque"):
        blueprint.check_versions(block.origin)
        opaque = blueprint.context.signer.open(saved.opaque, block.origin)
    decoder = request_decoder(blueprint.context.settings)
    try:
        base = state.State(decoder.value(saved.data), opaque) if saved.HasField("data") else None
        last = blueprint.driver.from_data(decoder.value(saved.last)) if saved.HasField("last") else None
        if saved.phase not in pb.Phase.values() or (
            last is None and saved.phase in (pb.PHASE_RUNNING, pb.PHASE_DONE)
        ):
            raise ValueError("its phase is impossible")
        owns_globals, global_random = decoder.value(saved.global_random)
        if isinstance(global_random, int) and global_random < 0:
            raise ValueError("it has a negative seed")
        replayed = block.origin.method == METHODS["replay"]
        return Saved(block, base, last, global_random, bool(owns_globals), replayed)
    except (GymwireError, TypeError, ValueError) as error:
        raise SnapshotError(f"the snapshot is altered: {error}") from None


def stage(slot: Slot, number: int, saved: Saved, seed: int | None) -> Work[Callable[[], Slot]]:
    """Does all that can fail. The result restores the state and gives the slot that now holds it."""
    try:
        if saved.replayed:
            twin = yield from _replay(slot, number, saved, seed)
            return lambda: _replace(slot, twin)
        if saved.base is None or saved.block.origin.method != METHODS[slot.method.name]:
            raise SnapshotError(f"the snapshot was not taken by this server's method, {slot.method.name}")
        own_globals = _load_globals(saved.global_random)
        if seed is not None and not saved.takes_a_seed:
            state.check_reseed(slot.env)
            saved.takes_a_seed = True
        load = slot.method.stage(slot.env, saved.base)
    except state.StateError as error:
        raise SnapshotError(f"the snapshot cannot be restored exactly: {error}") from None

    def commit() -> Slot:
        slot.phase = pb.PHASE_FAILED
        load()
        slot.last, slot.globals, slot.history = saved.last, own_globals, None
        if own_globals is None:
            slot.global_seed = saved.global_random
        if seed is not None:
            slot.perform(Operation.VERB_RESEED, seed)
        slot.phase = saved.block.state.phase
        return slot

    return commit


def _replace(old: Slot, new: Slot) -> Slot:
    old.close()
    if not old.replayable:
        new.replayable, new.history = False, None
    return new


def _load_globals(data: Any) -> state.GlobalRandom | None:
    if isinstance(data, int):
        return None
    own = state.GlobalRandom()
    own.set_state(data)
    return own


def _replay(slot: Slot, number: int, saved: Saved, seed: int | None) -> Work[Slot]:
    blueprint, pulse = slot.blueprint, slot.blueprint.context.pulse
    history = History(saved.base, saved.global_random)
    # The journal's limits apply from the next operation on: a history cut short would fail the digest.
    twin = Slot(blueprint, history, math.inf, saved.owns_globals)
    try:
        if saved.base is not None:
            state.rebuild_simulator(twin.env, blueprint.build(), saved.base)
            # The original's generators started from here, after all that was drawn in building.
            twin.globals = None
            if saved.owns_globals and isinstance(saved.global_random, int):
                twin.globals = state.GlobalRandom()
                twin.globals.seed(saved.global_random)
        if (own_globals := _load_globals(saved.global_random)) is not None:
            twin.globals = own_globals
        for encoded in saved.block.state.operations:
            yield from pulse.enter(number)
            verb, arguments = _read_operation(blueprint, encoded)
            # It failed the first time too, or the digest will tell.
            with suppress(Exception):
                twin.perform(verb, *arguments)
        if history.digest(twin.env) != saved.block.state.digest:
            raise SnapshotError(
                f"replaying {blueprint.recipe.id} gave other results than the original run (the digest differs), "
                "so it is not deterministic, or its simulator has changed. `gymwire check` finds where"
            )
        if seed is not None:
            twin.perform(Operation.VERB_RESEED, seed)
    except BaseException:
        twin.close()
        raise
    twin.phase, twin.last, twin.share = saved.block.state.phase, saved.last, slot.share
    return twin


def _read_operation(blueprint: Blueprint, encoded: bytes) -> tuple[Operation.Verb, list[Any]]:
    """A file's operations are a client's requests, and pass the same policy."""
    policy = blueprint.context.policy
    try:
        operation = Operation.FromString(encoded)
        verb, arguments = (
            operation.verb,
            request_decoder(blueprint.context.settings).values(operation.arguments),
        )
        if _ARITY.get(verb) != len(arguments):
            raise InvalidRequest("an operation has the wrong arguments")
        if verb == Operation.VERB_RESET:
            policy.check_no_files(arguments[1])
        elif verb == Operation.VERB_CALL:
            policy.check_call(*arguments)
        elif verb == Operation.VERB_GET:
            policy.check_member(*arguments)
        elif verb == Operation.VERB_SET:
            policy.check_set(*arguments)
    except Denied:
        raise
    except (DecodeError, InvalidRequest, AtCapacity, TypeError, AttributeError) as error:
        raise SnapshotError(f"the snapshot is altered: {error}") from None
    return verb, arguments
