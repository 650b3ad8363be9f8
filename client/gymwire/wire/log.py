"""The log from which slots are rebuilt, and its replay.

A server keeps one for each shard, against the death of a worker. A client keeps one for each server,
against the loss of that server.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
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
    """

    checkpoint: Checkpoint | None = None
    entries: list[tuple[Request, int]] = field(default_factory=list)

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
            if tuple(await run(requests)) != digests:
                raise SnapshotError(
                    "replaying the log gave other results, so the environment is not deterministic"
                )
