"""Reads and compares the descriptions that the shards or the servers of one pool give."""

from __future__ import annotations

import copy
from collections.abc import Sequence

from google.protobuf.message import Message

from gymwire.errors import InvalidRequest
from gymwire.v1.environments_pb2 import Description
from gymwire.v1.values_pb2 import Space


def check_same_spaces(descriptions: Sequence[Description]) -> None:
    """Raises `InvalidRequest`."""
    first, *others = descriptions
    for other in others:
        for name in ("observation_space", "action_space", "agents"):
            if getattr(other, name) == getattr(first, name):
                continue
            if getattr(_with_sorted_text(other), name) != getattr(_with_sorted_text(first), name):
                raise InvalidRequest(
                    f"the slots of a pool must have the same spaces, but they differ in {name}"
                )


def _with_sorted_text(description: Description) -> Description:
    """Older Gymnasium lists a `Text` space's characters in the order of a set, which differs between processes."""
    result = copy.deepcopy(description)
    pending: list[Message] = [result]
    while pending:
        message = pending.pop()
        if isinstance(message, Space) and message.HasField("text"):
            message.text.characters.sort()
        for field, value in message.ListFields():
            if isinstance(value, Message):
                pending.append(value)
            elif field.message_type is not None and not field.message_type.GetOptions().map_entry:
                pending.extend(value)
    return result


def is_saved_by_slot(description: Description) -> bool:
    """Whether its log has a checkpoint for each slot, in place of one for the whole shard.

    Slots that run at the same time are never all at rest together. Those with directories are saved after
    every request, so that none is run again.
    """
    return description.concurrent or description.has_directories
