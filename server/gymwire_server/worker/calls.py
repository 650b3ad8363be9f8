"""Reads and runs requests that call methods, access attributes, render, or use a custom space."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np

from gymwire.errors import GymwireError, InvalidRequest, SlotFailure
from gymwire.v1 import service_pb2 as pb
from gymwire.v1.snapshots_pb2 import Operation
from gymwire.wire.spaces import subspace
from gymwire.wire.values import Decoder, Encoder
from gymwire_server.worker.apis.driver import sample
from gymwire_server.worker.host import Host, failure_of
from gymwire_server.worker.pulse import Work
from gymwire_server.worker.requests import Share

# What to do in one row: the row, the verb and its arguments.
Call = tuple[int, Operation.Verb, tuple[Any, ...]]


def read_calls(request: pb.CallRequest, host: Host, share: Share, decoder: Decoder) -> list[Call]:
    policy, name = host.factory.context.policy, request.name
    arguments = decoder.values(request.arguments)
    if request.mode == pb.CallRequest.MODE_GET:
        policy.check_member(name)
        return [(row, Operation.VERB_GET, (name,)) for row in share.rows]
    if request.mode == pb.CallRequest.MODE_SET:
        count = 1 if host.plan.spec.traits.is_indivisible else len(share.addressed)
        if len(arguments) not in (1, count):
            raise InvalidRequest(
                f"expected one value, or one for each of {count} slots, but got {len(arguments)}"
            )
        for value in arguments:
            policy.check_set(name, value)
        values = arguments[share.positions] if len(arguments) > 1 else arguments * len(share.rows)
        return [
            (row, Operation.VERB_SET, (name, value)) for row, value in zip(share.rows, values, strict=True)
        ]
    keywords = decoder.arguments(request.keywords)
    policy.check_call(name, arguments, keywords)
    return [(row, Operation.VERB_CALL, (name, arguments, keywords)) for row in share.rows]


def run_calls(
    calls: list[Call], host: Host, values: Any, encoder: Encoder, skip: tuple[SlotFailure, ...]
) -> Work[list[SlotFailure]]:
    """Appends one value to `values` for each row, and leaves it empty if the row failed."""
    failures, skipped = list(skip), {failure.slot for failure in skip}
    messages = [values.add() for _ in calls]

    def run(index: int) -> Work[None]:
        row, verb, arguments = calls[index]
        slot = host.plan.slots[row]
        if slot in skipped:
            return
        yield from host.factory.context.pulse.enter(slot)
        try:
            result = host.perform(row, verb, *copy.deepcopy(arguments))
        except BaseException as error:
            # The request can be refused as a whole only while no other row has run.
            if isinstance(error, GymwireError) and index == 0:
                raise
            failures.append(failure_of(slot, error))
        else:
            encoder.info(messages[index], result, arguments[0] if arguments else "render()")

    if calls:
        yield from run(0)
        yield from host.for_each(run, range(1, len(calls)))
    return failures


def use_space(request: pb.CallRequest, host: Host, decoder: Decoder) -> Any:
    """Runs `sample` or `contains` for the client's stand-in of a custom space."""
    space_path = decoder.values(request.space_path)
    arguments = decoder.values(request.arguments)
    root, *path = space_path
    try:
        if not isinstance(root, str) or root not in ("observation_space", "action_space", "state_space"):
            raise KeyError(root)
        space = host.factory.api.named_space(host.env(0), root, path)
        for key in path:
            space = subspace(space, key)
    except Exception:
        raise InvalidRequest(f"the environment has no space at {[root, *path]!r:.200}") from None
    if request.name == "contains" and len(arguments) == 1:
        return bool(space.contains(arguments[0]))
    if request.name != "sample" or len(arguments) != 1 or not isinstance(arguments[0], np.random.Generator):
        raise InvalidRequest("a space runs only contains(value) and sample(generator)")
    # Sample from a copy, because the space's own generator is part of the environment's snapshots.
    copied = copy.deepcopy(space)
    copied._np_random = arguments[0]
    return sample(copied, **decoder.arguments(request.keywords)), copied.np_random
