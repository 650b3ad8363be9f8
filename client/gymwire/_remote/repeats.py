"""Knows a call that the user makes again because its results never reached them, so that it runs once."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from gymwire._remote.call import Addressed, Call
from gymwire._transport.io import this_thread

_REPEATABLE = ("step", "reset", "call", "observe")
_FOLLOW_UPS = ("render", "observe")


class Repeats:
    """Remembers the last calls of a pool, and whether the user has had their results."""

    def __init__(self) -> None:
        self._calls: Sequence[Addressed] = ()
        self._attempt = this_thread.attempt
        self._is_unfinished = self._is_following_up = False

    def unseen(self) -> Sequence[Addressed]:
        """The last calls, unless the user has had their results."""
        return self._calls if self._is_unfinished or self._attempt.was_interrupted else ()

    def find(self, calls: Sequence[Addressed]) -> Sequence[Addressed]:
        """The unseen calls, if these ask for the same."""
        unseen = self.unseen()
        return unseen if unseen and are_alike(unseen, calls) else ()

    def begin(self, calls: Sequence[Addressed]) -> None:
        """These calls have been sent, or are certain to be."""
        if not self._is_follow_up(calls):
            # Holding on to a restore would keep its handles from being freed.
            kept = calls if _is_repeatable(calls[0][1]) else ()
            self._calls, self._attempt, self._is_unfinished = kept, this_thread.attempt, True

    def finish(self, calls: Sequence[Addressed]) -> None:
        """Their replies have come. Only Ctrl-C or a failed follow-up can still keep those from the user."""
        if calls is self._calls:
            self._is_unfinished = False

    def forget(self, calls: Sequence[Addressed]) -> None:
        """The user has gone on to these other calls."""
        if not self._is_follow_up(calls):
            self._calls = ()

    def _is_follow_up(self, calls: Sequence[Addressed]) -> bool:
        return self._is_following_up and calls[0][1].name in _FOLLOW_UPS

    async def follow_up(self, work: Callable[[], Awaitable[object]]) -> None:
        """Renders or observes before the last calls' results go to the user. If that fails, they stay unseen."""
        try:
            self._is_following_up = True
            await work()
        except BaseException:
            self._is_unfinished = True
            raise
        finally:
            self._is_following_up = False


def are_alike(sent: Sequence[Addressed], calls: Sequence[Addressed]) -> bool:
    return [_content(*addressed) for addressed in sent] == [_content(*addressed) for addressed in calls]


def _is_repeatable(call: Call) -> bool:
    return call.name in _REPEATABLE and not call.selections


def _content(index: int, call: Call) -> Any:
    """What a call asks for, without what sending it adds. Calls that deal in snapshots never match."""
    if not _is_repeatable(call):
        return call
    given = getattr(call.request, call.name)
    message = type(given)()
    message.CopyFrom(given)
    message.ClearField("pool_id")
    message.ClearField("order")
    return index, call.name, message.SerializeToString(deterministic=True)
