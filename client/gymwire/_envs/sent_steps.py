"""The steps that `send` has started, and whose results `recv` has yet to give to the user."""

from __future__ import annotations

from collections.abc import Sequence

from gymwire._remote.call import Addressed, Call
from gymwire._remote.repeats import are_alike
from gymwire._transport.io import this_thread


class SentSteps:
    """Ctrl-C can end `send` or `recv` at any point. So each notes what it is about to do, and a note
    counts only if that then happened.
    """

    def __init__(self) -> None:
        self._calls: list[Call] = []
        self._last_send: Sequence[Addressed] = ()
        self._last_received: Sequence[Call] = ()
        self._last_retry: tuple[Sequence[Call], Call] | None = None
        self._send_attempt = self._recv_attempt = this_thread.attempt

    def calls(self) -> list[Call]:
        if not self._calls:
            return []
        done = set() if self._recv_attempt.was_interrupted else set(self._last_received)
        if self._last_retry is not None:
            refused, replacement = self._last_retry
            if replacement.is_posted:
                done.update(refused)
        return [call for call in self._calls if call.is_posted and call not in done]

    def slots(self) -> set[int]:
        return {slot for call in self.calls() for slot in call.slots}

    def is_repeat(self, calls: Sequence[Addressed]) -> bool:
        """Whether an interrupted `send` has already started these steps."""
        if not self._send_attempt.was_interrupted:
            return False
        is_under_way = set(self.calls()).issuperset(call for _, call in self._last_send)
        return is_under_way and are_alike(self._last_send, calls)

    def note_repeat(self) -> None:
        self._send_attempt = this_thread.attempt

    def note_send(self, calls: Sequence[Addressed]) -> None:
        self._calls = [*self.calls(), *(call for _, call in calls)]
        self._last_send, self._send_attempt = calls, this_thread.attempt

    def note_retry(self, refused: Sequence[Call], calls: Sequence[Addressed]) -> None:
        """These calls take the place of the refused ones."""
        self._calls = [*self.calls(), *(call for _, call in calls)]
        self._last_retry = refused, calls[0][1]

    def note_recv(self, calls: Sequence[Call]) -> None:
        self._calls = self.calls()
        self._last_received, self._recv_attempt = calls, this_thread.attempt
