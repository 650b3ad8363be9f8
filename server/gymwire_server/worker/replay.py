"""Builds a new instance of an environment, and repeats recorded operations on it."""

from __future__ import annotations

import copy
import math
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from google.protobuf.message import DecodeError

from gymwire.errors import AtCapacity, Denied, InvalidRequest, SnapshotError
from gymwire.v1.snapshots_pb2 import Operation
from gymwire_server import snapshot_methods
from gymwire_server.snapshot_methods.entropy import Entropy
from gymwire_server.snapshot_methods.layers import simulator_of
from gymwire_server.worker.factory import EnvFactory
from gymwire_server.worker.history import Base, Birth, History
from gymwire_server.worker.lane_slot import new_slot
from gymwire_server.worker.owners import owners
from gymwire_server.worker.pulse import Work
from gymwire_server.worker.slot import Slot
from gymwire_server.worker_protocol import request_decoder

_ARITY: dict[int, int] = {
    Operation.VERB_RESET: 2,
    Operation.VERB_STEP: 1,
    Operation.VERB_CALL: 3,
    Operation.VERB_GET: 1,
    Operation.VERB_SET: 2,
    Operation.VERB_RENDER: 0,
    Operation.VERB_RESEED: 1,
}


def replay(
    factory: EnvFactory,
    number: int,
    birth: Birth,
    base: Base | None,
    operations: Iterable[bytes],
    notes_episodes: bool = True,
    resets_are_checked: bool = False,
) -> Work[Slot]:
    """Gives the new slot. Its history holds the digest of what the operations gave this time.

    Args:
        number: The slot to blame if the environment hangs or crashes.
        resets_are_checked: The options of its resets are known to have passed the file check.
    """
    pulse = factory.context.pulse
    yield from pulse.enter(number)
    with owners.replaying(number):
        slot = new_slot(factory, birth, records=True, share=math.inf)
        try:
            slot.recorder.history = History(birth)
            slot.recorder.notes_episodes = notes_episodes
            slot.recorder.keeps_history = True
            if base is not None:
                load_base(slot, base)
            for encoded in operations:
                yield from pulse.enter(number)
                _perform(slot, encoded, resets_are_checked)
        except BaseException:
            slot.close()
            raise
    slot.recorder.keeps_history = False
    return slot


def load_base(slot: Slot, base: Base) -> None:
    """Readies a new slot to take over at a reset. Its history starts there."""
    for encoded in base.assignments:
        if Operation.FromString(encoded).verb != Operation.VERB_SET:
            raise SnapshotError("the snapshot is altered: an assignment is some other operation")
        _perform(slot, encoded)
    vars(simulator_of(slot.env)).update(copy.deepcopy(base.attributes))
    snapshot_methods.load_between_episodes(slot.env, base.state)
    slot.set_global_random(base.global_random)
    slot.entropy, slot.is_new = Entropy(base.entropy), False
    if slot.recorder.history is not None:
        slot.recorder.history = History(slot.birth, base)


def _perform(slot: Slot, encoded: bytes, resets_are_checked: bool = False) -> None:
    verb, arguments = read_operation(slot.factory, encoded, resets_are_checked)
    # An operation may have raised in the original run too. If it did not, the digests will differ.
    with suppress(BaseException):
        slot.perform(verb, *arguments)


def read_operation(
    factory: EnvFactory, encoded: bytes, resets_are_checked: bool
) -> tuple[Operation.Verb, list[Any]]:
    """Decodes a recorded operation. A snapshot may come from a client, so the server's policy applies."""
    policy = factory.context.policy
    try:
        operation = Operation.FromString(encoded)
        verb = operation.verb
        arguments = request_decoder(factory.context.settings).values(operation.arguments)
        if _ARITY.get(verb) != len(arguments):
            raise InvalidRequest("an operation has the wrong arguments")
        if verb == Operation.VERB_RESET and not resets_are_checked:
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
