"""The log from which slots are rebuilt, and its replay.

A server keeps one for each shard, against the death of a worker. A client keeps one for each server,
against the loss of that server.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from gymwire.errors import SnapshotError

# The requests that can change an environment. Even drawing one may.
LOGGED_OPERATIONS = frozenset(("step", "reset", "restore", "render", "call"))

Checkpoint = TypeVar("Checkpoint")
Request = TypeVar("Request")


@dataclass
class Log(Generic[Checkpoint, Request]):
    """A checkpoint and the requests since, each with the digest of its results.

    Attributes:
        checkpoint: None if the requests start from new slots.
        entries: One that only restores some slots has None for its digest.
    """

    checkpoint: Checkpoint | None = None
    entries: list[tuple[Request, int | None]] = field(default_factory=list)

    async def replay(
        self,
        restore: Callable[[Checkpoint], Awaitable[None]],
        run: Callable[[Sequence[Request]], Awaitable[Sequence[int]]],
        batch_size: int,
    ) -> None:
        """Brings new slots into the state at the end of the log.

        Args:
            restore: Loads the checkpoint into them.
            run: Runs requests on them in order, and gives the digest of each.
            batch_size: The most requests to give to `run` at once.

        Raises:
            SnapshotError: A request gave other results than it did the first time.
        """
        if self.checkpoint is not None:
            await restore(self.checkpoint)
        for start in range(0, len(self.entries), batch_size):
            requests, digests = zip(*self.entries[start : start + batch_size], strict=True)
            given = await run(requests)
            if any(digest not in (None, new) for digest, new in zip(digests, given, strict=True)):
                raise SnapshotError(
                    "replaying the log gave other results, so the environment is not deterministic"
                )


def needed_slots(entries: Sequence[tuple[Collection[int], bool]]) -> tuple[list[set[int]], set[int]]:
    """Finds what a replay can leave out of a log in which slots have checkpoints of their own.

    Args:
        entries: For each entry its slots, and True if it holds their states or False if it is a request.

    Returns:
        For each entry, the slots for whose sake it is needed. And the slots that need no earlier state.
    """
    saved_later: set[int] = set()
    needed = []
    for slots, has_states in reversed(entries):
        needed.append(set(slots) - saved_later)
        if has_states:
            saved_later.update(slots)
        elif needed[-1]:
            # A request runs on all of its slots, so each must be in the right state for it.
            saved_later.difference_update(slots)
    return needed[::-1], saved_later
