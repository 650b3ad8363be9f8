"""Keeps each part of a pool on a working server: reconnects, leaves a draining one, replaces a lost one."""

from __future__ import annotations

import time
import warnings
from contextlib import suppress

from gymwire._remote.connecting import Silent
from gymwire._remote.failover_log import FailoverLog, LogLimits
from gymwire._remote.migration import Migration, hand_over, release
from gymwire._remote.part import Part
from gymwire._transport.stream import Broken
from gymwire.errors import EnvLost, GymwireError, InvalidRequest, SlotFailure, SnapshotError, Unavailable
from gymwire.v1 import service_pb2 as pb
from gymwire.wire.status import LOST, name_slots

RETRY_SECONDS = 0.5
TAKEN_OVER = "another client has taken this pool over"


class Failover:
    """Holds the parts. One may be replaced, but it keeps its index."""

    def __init__(self, parts: list[Part], mixed_servers: bool) -> None:
        self.parts = parts
        self.io, self.access = parts[0].link.io, parts[0].link.access
        self.closed = ""
        """Why the pool can no longer be used, if it cannot."""
        self._mixed_servers = mixed_servers
        self._next_tries = [0.0] * len(parts)

    async def _upkeep(self) -> None:
        for index, part in enumerate(self.parts):
            try:
                if part.link.draining and time.monotonic() > self._next_tries[index]:
                    await self._leave(index)
                    part = self.parts[index]  # noqa: PLW2901
                if part.log is not None and part.log.is_due():
                    await part.checkpoint()
            except Broken as error:
                await self._reconnect_or_fail_over(index, error)

    async def _leave(self, index: int) -> None:
        """Moves off a draining server if another will have the slots, and else is ready for its end."""
        old = self.parts[index]
        started, migration = time.monotonic(), Migration(old, self._mixed_servers)
        await fetch_kept(old)
        if old.create_request is not None and await migration.has_somewhere_to_go():
            log = await self._latest_log(old)
            new = None
            if log is not None and not old.taken_over:
                with suppress(GymwireError):
                    new = await migration.exactly(log)
            if new is not None:
                return await self._replace(index, new)
        elif old.log is not None and not old.log.is_exact:
            await old.checkpoint()
        # Tries that come to nothing must leave most of the time for stepping.
        self._next_tries[index] = (now := time.monotonic()) + max(RETRY_SECONDS, 2 * (now - started))

    async def _latest_log(self, part: Part) -> FailoverLog | None:
        if (checkpoint := await part.checkpoint(pb.TakeSnapshotRequest.PURPOSE_MOVE)) is None:
            return part.log if part.log is not None and part.log.is_exact else None
        log = FailoverLog(part.slots, LogLimits(max_bytes=0, max_seconds=0))
        log.checkpoint = checkpoint
        return log

    async def _replace(self, index: int, new: Part) -> None:
        old = self.parts[index]
        try:
            self.parts[index], self._next_tries[index] = new, 0.0
            await hand_over(old, new)
        except BaseException:
            self.closed = "the environment was interrupted while it moved to another server, and is closed"
            raise
        else:
            if old.link.connection.error is None:
                await release([old])
        finally:
            old.link.close()

    async def _reconnect_or_fail_over(self, index: int, cause: Broken, patient: bool = True) -> None:
        """Gets the part a working link: to the same server if possible, and else to another."""
        old, pause, timeout = self.parts[index], 0.02, self.access.timeout
        deadline = max(old.link.connection.heard + timeout, time.monotonic() + timeout / 2)
        while True:
            if old.taken_over:
                raise InvalidRequest(TAKEN_OVER)
            migration, gone = Migration(old, self._mixed_servers, [str(cause)]), old.expired
            if not gone:
                try:
                    if await old.link.reconnect():
                        return
                    gone = True
                except Broken as error:
                    migration.problems.append(str(error))
                    migration.silent = old.link.endpoint if isinstance(error, Silent) else None
            late = patient and time.monotonic() > deadline
            if old.create_request is None and (gone or late):
                old.expired = True
                failure = SlotFailure(0, LOST, "a shared game cannot outlive its holder or its server")
                raise EnvLost(f"the game is lost ({cause}): {failure.message}", [failure])
            if old.create_request is not None and (new := await _find_home(migration, gone, late)):
                return await self._replace(index, new)
            if self.closed:
                raise InvalidRequest(self.closed)
            if late or not patient:
                raise Unavailable(
                    f"lost the server at {old.link.endpoint}: {'; '.join(dict.fromkeys(migration.problems))}"
                )
            await self.io.sleep(pause := min(pause * 2, RETRY_SECONDS))


async def _find_home(migration: Migration, gone: bool, late: bool) -> Part | None:
    """Slots are given up only once their server is known to be gone, or has had its time."""
    log = migration.old.log
    if log is not None and log.is_exact:
        try:
            if (new := await migration.exactly(log)) or not (late and migration.met_incompatible):
                return new
        except GymwireError as error:
            log.interrupt(urgent=False)
            warnings.warn(f"{name_slots(migration.old.slots)} could not be rebuilt: {error}", stacklevel=2)
    return await migration.as_lost(across=late) if gone or late else None


async def fetch_kept(part: Part) -> None:
    """Brings handles here, from where they go to whichever server next needs them."""
    for data in part.link.kept_snapshots():
        with suppress(SnapshotError):
            await data.fetch(part.link)
        data.forget(part.link)
