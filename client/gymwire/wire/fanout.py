"""Deals a request out to the shards of a pool, and joins their replies.

The front does this for gRPC clients. On the direct path the client does it, for all of its servers.
"""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Iterable, Sequence

from gymwire.errors import InvalidRequest, SlotFailure
from gymwire.v1 import service_pb2 as pb
from gymwire.v1.errors_pb2 import Error
from gymwire.wire.actions import check_batch
from gymwire.wire.spaces import ARRAY_SPACES, AnySpace
from gymwire.wire.status import decode_error, decode_failures, encode_error, slot_error
from gymwire.wire.tensors import Budget, decode_tensor

_UINT64 = 2**64 - 1
# Cutting up a smaller request costs more than it does for every shard to read all of it.
MIN_BYTES_TO_SPLIT = 4096


def consecutive_ranges(first: int, sizes: Iterable[int]) -> list[range]:
    """Ranges of these sizes, one after another from `first`."""
    bounds = itertools.accumulate(sizes, initial=first)
    return [range(start, stop) for start, stop in itertools.pairwise(bounds)]


def even_sizes(total: int, parts: int) -> list[int]:
    """Sizes that add up to `total`, and differ by at most one."""
    size, extra = divmod(total, parts)
    return [size + 1] * extra + [size] * (parts - extra)


def positions_in(slots: Sequence[int], own: range) -> range:
    """Where the slots of one shard, or of one server, are among the ascending `slots` of a request."""
    return range(bisect.bisect_left(slots, own.start), bisect.bisect_left(slots, own.stop))


def check_slots(slots: Sequence[int], pool: range, is_indivisible: bool) -> None:
    """Raises `InvalidRequest` unless a request may name these slots, of which there is at least one."""
    slots = slots[: len(pool) + 1]
    if slots[0] < pool.start or slots[-1] >= pool.stop or slots != sorted(set(slots)):
        raise InvalidRequest(
            f"slots must be distinct, in ascending order, and from {pool[0]} to {pool[-1]}, "
            f"but are {slots[:20]}"
        )
    if is_indivisible and len(slots) != len(pool):
        raise InvalidRequest("a native vector environment can only be used whole, not in some of its slots")


def split_step(
    request: pb.StepRequest,
    space: AnySpace | None,
    shards: Sequence[range],
    budget: Budget,
    request_id: int = 1,
) -> list[bytes] | None:
    """Checks a step's actions once, and gives each shard an encoded `StreamRequest` with only its own rows.

    Returns:
        None unless the step is of all slots, and its actions are one array. Each shard then needs the
        whole request, and checks all of it.

    Raises:
        InvalidRequest: The actions do not fit `space`.
        AtCapacity: They are larger than the budget.
    """
    if request.slots or not isinstance(space, ARRAY_SPACES) or not request.actions.HasField("tensor"):
        return None
    whole, first = request.actions.tensor, shards[0].start
    actions = decode_tensor(whole, budget)
    check_batch(space, actions, shards[-1].stop - first, lambda row: f"the action of slot {first + row}")
    envelope = pb.StreamRequest(id=request_id)
    step = envelope.step
    step.own_rows, step.packed_results = True, request.packed_results
    step.order.CopyFrom(request.order)
    tensor = step.actions.tensor
    tensor.dtype = whole.dtype
    shape = tensor.shape
    shape.extend(actions.shape)
    narrow = whole.narrow
    data = narrow or actions.tobytes()
    row_bytes = len(data) // len(actions)
    pieces = []
    for own in shards:
        shape[0] = len(own)
        rows = data[(own.start - first) * row_bytes : (own.stop - first) * row_bytes]
        if narrow:
            tensor.narrow = rows
        else:
            tensor.data = rows
        pieces.append(envelope.SerializeToString())
    return pieces


def is_refusal(response: pb.StreamResponse) -> bool:
    """True if nothing was done. A reply in which only some slots failed has results beside its error."""
    return response.HasField("error") and not response.HasField("response")


def join_responses(responses: Sequence[pb.StreamResponse], shards: Sequence[range]) -> pb.StreamResponse:
    """One reply out of those of several shards, which have these slots. It may change the first of them."""
    joined = responses[0]
    if len(responses) == 1:
        return joined
    digest, environment_seconds, server_seconds, has_error = 0, 0.0, 0.0, False
    for response in responses:
        digest += response.digest
        environment_seconds = max(environment_seconds, response.environment_seconds)
        server_seconds = max(server_seconds, response.server_seconds)
        has_error = has_error or response.HasField("error")
    failures: list[SlotFailure] = []
    if has_error:
        if (refusal := _common_refusal(responses)) is not None:
            return pb.StreamResponse(error=refusal, needs_check=any(own.needs_check for own in responses))
        for response, slots in zip(responses, shards, strict=True):
            if response.HasField("error"):
                failures += failures_of(response.error, slots)
    for response in responses[1:]:
        joined.MergeFrom(response)
    joined.digest = digest & _UINT64
    joined.environment_seconds, joined.server_seconds = environment_seconds, server_seconds
    if failures:
        joined.error.CopyFrom(encode_error(slot_error(failures)))
    return joined


def _common_refusal(responses: Sequence[pb.StreamResponse]) -> Error | None:
    """The error that stands for the whole request, or None if there are results to report."""
    refusals = [response.error for response in responses if is_refusal(response)]
    if len(refusals) == len(responses):
        return join_refusals(refusals)
    # Once some shards have stepped, their results must not be lost.
    if any(response.HasField("step") for response in responses):
        return None
    return next((refusal for refusal in refusals if not refusal.failures), None)


def join_refusals(refusals: Sequence[Error]) -> Error:
    """Shards refuse a request for the same reason, unless each names its own lost slots."""
    if all(refusal.failures for refusal in refusals):
        return encode_error(slot_error([failure for error in refusals for failure in decode_failures(error)]))
    return refusals[0]


def failures_of(error: Error, slots: range) -> list[SlotFailure]:
    """The slots that an error names; or all of `slots`, if it refused what others went on to do."""
    if error.failures:
        return decode_failures(error)
    refusal = decode_error(error)
    return [SlotFailure(slot, type(refusal).__name__, str(refusal)) for slot in slots]
