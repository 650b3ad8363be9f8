"""One request to one server."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from gymwire.v1 import service_pb2 as pb
from gymwire.wire.status import decode_error


class Call:
    """A request, and in time its reply.

    Attributes:
        name: The operation.
        selections: The snapshot slots that it restores, which another server would have to be sent.
        slots: The slots that it uses, for a step from `send` or any call to a concurrent pool. Empty for all.
        is_apart: When it was sent, no unanswered call used any of its slots.
        is_checked: The actions of a game have been checked against the agents that are alive.
        is_direct: It was last sent straight to the workers.
        is_posted: It has been sent, or will be whatever happens.
    """

    __slots__ = (
        "encoded",
        "is_apart",
        "is_checked",
        "is_direct",
        "is_posted",
        "name",
        "reply_bytes",
        "request",
        "response",
        "selections",
        "sequence",
        "slots",
    )

    def __init__(self, request: pb.StreamRequest, name: str, selections: Sequence[Any] = ()) -> None:
        self.request, self.name, self.selections = request, name, selections
        self.encoded = b""
        self.sequence = self.reply_bytes = 0
        self.slots: tuple[int, ...] = ()
        self.is_apart = self.is_checked = self.is_direct = self.is_posted = False
        self.response: pb.StreamResponse | None = None

    def result(self) -> Any:
        assert self.response is not None
        if self.response.HasField("error"):
            raise decode_error(self.response.error)
        return getattr(self.response, self.name)


# A call, and the index of the part that it is for.
Addressed = tuple[int, Call]
