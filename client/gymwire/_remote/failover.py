"""Keeps each part of a pool on a working server: reconnects, leaves a draining one, replaces a lost one."""

from __future__ import annotations

import time
import warnings
from collections import deque
from contextlib import closing, suppress

from gymwire._remote.connecting import Silent
from gymwire._remote.failover_log import FailoverLog, LogLimits
from gymwire._remote.migration import Migration, release
from gymwire._remote.part import GIVEN_UP, GivenUp, Part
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
            if part.inherited or part.is_given_up:
                await self._catch_up(index)
                part = self.parts[index]  # noqa: PLW2901
            try:
                if part.link.draining and time.monotonic() > self._next_tries[index]:
                    await self._leave(index)
                    part = self.parts[index]  # noqa: PLW2901
                if part.log is not None and part.log.is_due(are_slots_busy=bool(part.link.pending)):
                    await part.checkpoint()
            except Broken as error:
                await self._reconnect_or_fail_over(index, error)

    async def _catch_up(self, index: int) -> None:
        """Finishes a failover that was interrupted, or that ran out of time."""
        part = self.parts[index]
        try:
            if part.is_given_up:
                raise GivenUp(GIVEN_UP)
            await part.send_inherited()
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
        """Raises `Broken` if the new server is gone too."""
        old = self.parts[index]
        new.inherited = deque(old.unanswered())
        new.failovers = old.failovers + 1 if new.inherited else old.failovers
        try:
            # Before this line the old part is whole, and after it the new one is, wherever Ctrl-C comes.
            self.parts[index], self._next_tries[index] = new, 0.0
            for data in old.link.kept_snapshots():
                data.forget(old.link)
            if old.link.connection.error is None:
                await release([old])
        finally:
            old.link.close()
        await new.send_inherited()

    async def _reconnect_or_fail_over(self, index: int, cause: Broken, patient: bool = True) -> None:
        """Gets the part a working link: to the same server if possible, and else to another."""
        while True:
            new = await self._reconnect_or_rebuild(self.parts[index], cause, patient)
            try:
                if new is None:
                    return await self.parts[index].send_inherited()
                return await self._replace(index, new)
            except Broken as error:
                cause = error

    async def _reconnect_or_rebuild(self, old: Part, cause: Broken, patient: bool) -> Part | None:
        """Gives the part that is to replace this one, or None if this one can go on."""
        pause, timeout = 0.02, self.access.timeout
        deadline = max(old.link.connection.heard + timeout, time.monotonic() + timeout / 2)
        if old.log is not None:
            old.log.forget_unanswered(old.unanswered())
        while True:
            if old.taken_over:
                raise InvalidRequest(TAKEN_OVER)
            migration = Migration(old, self._mixed_servers, [str(cause)])
            if old.is_given_up and (new := await _rebuild_given_up(migration)):
                return new
            gone = old.expired
            if not gone and not old.is_given_up:
                try:
                    if await old.link.reconnect():
                        return None
                    gone = True
                except Broken as error:
                    migration.problems.append(str(error))
                    migration.silent = old.link.endpoint if isinstance(error, Silent) else None
            late = patient and time.monotonic() > deadline
            if old.create_request is None and (gone or late):
                old.expired = True
                failure = SlotFailure(0, LOST, "a shared game cannot outlive its holder or its server")
                raise EnvLost(f"the game is lost ({cause}): {failure.message}", [failure])
            may_move = old.create_request is not None and not old.is_given_up
            if may_move and (new := await _find_home(migration, gone, late)):
                return new
            if self.closed:
                raise InvalidRequest(self.closed)
            if late or not patient:
                raise Unavailable(
                    f"lost the server at {old.link.endpoint}: {'; '.join(dict.fromkeys(migration.problems))}"
                )
            await self.io.sleep(pause := min(pause * 2, RETRY_SECONDS))


async def _rebuild_given_up(migration: Migration) -> Part | None:
    """Keeps the old pool meanwhile if it can, so that a failed replay costs none of its other slots."""
    old = migration.old
    if old.log is None or not old.log.is_exact:
        # The reply that reported the loss is then asked for again, and believed.
        old.is_given_up = False
        return None
    # Its stream may be the last that the server allows.
    old.link.close()
    with closing(old.link.new_link()) as link, suppress(Broken):
        for data in old.link.kept_snapshots():
            with suppress(SnapshotError):
                await data.fetch(link)
    try:
        new = await migration.exactly(old.log)
    except GymwireError:
        old.log.interrupt(urgent=False)
        old.is_given_up = False
        return None
    if new is None and migration.lacked_room_at_home:
        await old.free_pool()
    return new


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
