"""A pool over one or more servers. It runs calls exactly once, whatever happens to connections and servers."""

from __future__ import annotations

import os
import time
import warnings
from collections.abc import Sequence
from contextlib import suppress

from gymwire._remote.journal import Journal
from gymwire._remote.link import TICK_SECONDS, Call
from gymwire._remote.moving import Move, hand_over, release
from gymwire._remote.part import Part
from gymwire._remote.states import Content
from gymwire._transport.stream import Broken
from gymwire.errors import (
    AtCapacity,
    Denied,
    EnvError,
    EnvLost,
    GymwireError,
    InvalidRequest,
    SlotFailure,
    SnapshotError,
    Unavailable,
    UnknownPool,
)
from gymwire.wire.status import LOST, name_slots

# A call, and the index of the part that it is for. A part may be replaced, but it keeps its index.
Addressed = tuple[int, Call]
_RETRY_SECONDS = 0.5
_CLOSE_SECONDS = 2.0


class RemotePool:
    """Hold it with `async with` around any use: one caller at a time has its connections."""

    def __init__(self, parts: list[Part], mixed_servers: bool) -> None:
        self.parts = parts
        self.io, self.access = parts[0].link.io, parts[0].link.access
        self.size = sum(len(part.slots) for part in parts)
        self.closed = ""
        """Why the pool can no longer be used, if it cannot."""
        self.abandoned = False
        """Its user has dropped it. Set by a finalizer, which can do nothing that waits."""
        self._mixed_servers = mixed_servers
        self._lock = self.io.new_lock()
        self._pid = os.getpid()
        self._released = self._tending = False
        self._next_try = 0.0
        self.io.keep(self)

    async def __aenter__(self) -> None:
        self._check_open()
        await self._lock.acquire()

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is not None and issubclass(kind, KeyboardInterrupt | SystemExit):
            # It may have come in the middle of a frame. What is unanswered goes again on new connections.
            for part in self.parts:
                part.link.close()
                part.link.connection.stream.inbox.clear()
        self._lock.release()

    def _check_open(self) -> None:
        if self._pid != os.getpid():
            raise InvalidRequest(
                f"this environment belongs to process {self._pid}, and cannot be used after a fork: make a new one "
                "here, or hand it over with detach() and gymwire.attach()"
            )
        if self.closed:
            raise InvalidRequest(self.closed)

    async def post(self, calls: Sequence[Addressed]) -> None:
        """Sends calls without waiting for their replies: all of them, or on an error none."""
        self._check_open()
        await self._upkeep()
        while any(call.picks for _, call in calls) and not await self._name_sources(calls):
            pass
        for index, call in calls:
            self.parts[index].prepare(call)
        for index, call in calls:
            self.parts[index].link.post(call)

    async def _name_sources(self, calls: Sequence[Addressed]) -> bool:
        for index, call in calls:
            try:
                if call.picks:
                    await self.parts[index].name_sources(call)
            except UnknownPool as error:
                self.parts[index].expired = True
                await self._heal(index, Broken(str(error)))
                return False
            except Broken as error:
                await self._heal(index, error)
                return False
        return True

    async def run(self, calls: Sequence[Addressed]) -> None:
        await self.post(calls)
        for _, call in calls:
            while call.response is None:
                await self.wait()
        if calls[0][1].name == "reset":
            await self._upkeep()

    async def wait(self, timeout: float = TICK_SECONDS) -> None:
        """Takes in the next news from any server, and mends what has broken."""
        parts = self.parts
        await self.io.wait([part.link.connection for part in parts], timeout)
        if self.closed:
            raise InvalidRequest(self.closed)
        for index, part in enumerate(parts):
            try:
                if part.expired:
                    raise Broken("the server no longer has the pool")
                part.link.take_in()
            except Broken as error:
                await self._heal(index, error)

    async def _upkeep(self) -> None:
        for index, part in enumerate(self.parts):
            try:
                if part.link.draining and time.monotonic() > self._next_try:
                    await self._leave(index)
                elif part.journal is not None and part.journal.is_due():
                    await self._checkpoint(part)
            except Broken as error:
                await self._heal(index, error)

    async def _checkpoint(self, part: Part) -> Content | None:
        started, journal = time.monotonic(), part.journal
        try:
            content = await part.checkpoint()
        except (SnapshotError, AtCapacity, EnvLost) as error:
            if journal is not None and journal.postpone(time.monotonic() - started):
                warnings.warn(
                    f"{name_slots(part.slots)} would not survive the loss of a server: {error}", stacklevel=2
                )
            return None
        if journal is not None:
            journal.restart(content, time.monotonic() - started)
        return content

    async def _leave(self, index: int) -> None:
        """Moves off a draining server if another will have the slots, and else is ready for its end."""
        old = self.parts[index]
        self._next_try = time.monotonic() + _RETRY_SECONDS
        await self._fetch_kept(old)
        if old.recipe is None:
            return
        journal = Journal()
        journal.checkpoint = await self._checkpoint(old)
        with suppress(SnapshotError):
            if journal.checkpoint is not None and (
                new := await Move(old, self._mixed_servers).exactly(journal)
            ):
                self._next_try = 0.0
                await self._replace(index, new)

    async def _fetch_kept(self, part: Part) -> None:
        """Brings handles here, from where they go to whichever server next needs them."""
        for content in list(part.link.contents):
            with suppress(SnapshotError):
                await content.fetch(part.link)
            content.forget(part.link)

    async def _replace(self, index: int, new: Part) -> None:
        old, self.parts[index] = self.parts[index], new
        try:
            await hand_over(old, new)
        except BaseException:
            self.closed = "the environment was interrupted while it moved to another server, and is closed"
            raise
        if old.link.connection.error is None:
            await release(old)
        old.link.close()

    async def _heal(self, index: int, cause: Broken, patient: bool = True) -> None:
        """Gets the part a working link: to the same server if possible, and else to another."""
        old, pause = self.parts[index], 0.02
        deadline = max(
            old.link.connection.heard + self.access.timeout, time.monotonic() + self.access.timeout / 2
        )
        while True:
            move, late = Move(old, self._mixed_servers, [str(cause)]), patient and time.monotonic() > deadline
            gone = old.expired
            if not gone:
                try:
                    if await old.link.reconnect():
                        return
                    gone = True
                except Broken as error:
                    move.problems.append(str(error))
            if old.recipe is None and (gone or late):
                failure = SlotFailure(0, LOST, "a shared game cannot outlive its holder or its server")
                raise EnvLost(f"the game is lost ({cause}): {failure.message}", [failure])
            if old.recipe is not None and (new := await self._find_home(move, gone, late)):
                return await self._replace(index, new)
            if late or not patient or self.closed:
                raise Unavailable(
                    f"lost the server at {old.link.endpoint}: {'; '.join(dict.fromkeys(move.problems))}"
                )
            await self.io.sleep(pause := min(pause * 2, _RETRY_SECONDS))

    async def _find_home(self, move: Move, gone: bool, late: bool) -> Part | None:
        """Slots are given up only once their server is known to be gone, or has had its time."""
        journal = move.old.journal
        if journal is not None and journal.exact:
            try:
                if (new := await move.exactly(journal)) or not late:
                    return new
            except (SnapshotError, EnvError, InvalidRequest, Denied) as error:
                warnings.warn(f"{name_slots(move.old.slots)} could not be rebuilt: {error}", stacklevel=2)
                journal.interrupt(urgent=False)
        return await move.as_lost(across=late) if gone or late else None

    def is_finished(self) -> bool:
        return self._released and not self._tending and all(part.link.connection.error for part in self.parts)

    async def needs_tending(self) -> bool:
        if self._tending or not await self._lock.acquire(0):
            return False
        try:
            due = (self.abandoned or bool(self.closed)) and not self._released
            for part in self.parts:
                due |= self._look_at(part) and time.monotonic() > self._next_try
            self._tending = due
            return due
        finally:
            self._lock.release()

    def _look_at(self, part: Part) -> bool:
        link = part.link
        try:
            link.connection.poll()
            link.take_in()
        except (Broken, GymwireError):
            return bool(link.contents) or not self._released
        if self._released and not link.contents and not link.released:
            link.close()
        return link.draining

    async def tend(self) -> None:
        """What the next call would do, done while the user is busy elsewhere."""
        try:
            if self.abandoned or self.closed:
                await self.close()
            await self._lock.acquire()
            try:
                for index in range(len(self.parts)):
                    await self._tend_part(index)
            finally:
                self._lock.release()
        finally:
            self._tending = False

    async def _tend_part(self, index: int) -> None:
        part = self.parts[index]
        try:
            if self._released:
                await self._tend_handles(part)
            elif part.link.connection.error is not None or part.expired:
                await self._heal(index, Broken(str(part.link.connection.error)), patient=False)
            elif part.link.draining:
                await self._leave(index)
        except (Broken, GymwireError):
            self._next_try = time.monotonic() + 2 * _RETRY_SECONDS

    async def _tend_handles(self, part: Part) -> None:
        link = part.link
        if link.contents and link.connection.error is not None and not await link.reconnect():
            for content in list(link.contents):
                content.forget(link)
        elif link.draining:
            await self._fetch_kept(part)

    async def close(self, why: str = "the environment is closed", free: bool = True) -> None:
        """Always returns, and soon. Unless told to `free` it, the pool stays on its servers for a lease."""
        if self._pid != os.getpid():
            return
        self.closed = self.closed or why
        # A call on another thread sees `closed` within a tick.
        if self._released or not await self._lock.acquire(_CLOSE_SECONDS):
            return
        try:
            if not self._released:
                self._released = True
                for part in self.parts:
                    await self._let_go(part, free)
        finally:
            self._lock.release()

    async def _let_go(self, part: Part, free: bool) -> None:
        link, part.journal = part.link, None
        for content in list(link.contents):
            if content.file:
                content.forget(link)
        if free:
            await release(part, reconnect=True)
        if not link.contents:
            link.close()

    def disown(self) -> None:
        for part in self.parts:
            part.link.close()
