"""A pool over one or more servers. It runs calls exactly once, whatever happens to connections and servers."""

from __future__ import annotations

import functools
import os
import time
from collections.abc import Sequence

from gymwire._remote.call import Addressed, Call
from gymwire._remote.direct import open_all
from gymwire._remote.direct_port import DirectPort
from gymwire._remote.failover import RETRY_SECONDS, TAKEN_OVER, Failover, fetch_kept
from gymwire._remote.link import TICK_SECONDS, Link
from gymwire._remote.migration import release
from gymwire._remote.part import Part
from gymwire._remote.repeats import Repeats
from gymwire._remote.snapshot_data import forget_evicted
from gymwire._transport.io import Chore
from gymwire._transport.stream import Broken
from gymwire.errors import GymwireError, InvalidRequest, TakenOver, Unavailable, UnknownPool

_CLOSE_SECONDS = 2.0


class RemotePool(Failover):
    """Hold it with `async with` around any use: one caller at a time has its connections."""

    def __init__(self, parts: list[Part], mixed_servers: bool) -> None:
        super().__init__(parts, mixed_servers)
        self.size = sum(len(part.slots) for part in parts)
        self.abandoned = False
        """Its user has dropped it. Set by a finalizer, which can do nothing that waits."""
        self._lock = self.io.new_lock(self._drop_connections)
        self._pid = os.getpid()
        self._restores: Sequence[Addressed] = ()
        """The last calls that name snapshots, for as long as they may have to be sent again."""
        self._released = self._tending = False
        self._free = True
        self.repeats = Repeats()
        self.io.keep(self)

    async def __aenter__(self) -> None:
        self._check_open()
        await self._lock.acquire()

    async def __aexit__(self, _: object, error: BaseException | None, __: object) -> None:
        self._lock.release(error)

    def _drop_connections(self) -> None:
        """Ctrl-C may have come in the middle of a frame. What is unanswered goes again on new connections."""
        for part in self.parts:
            part.link.hang_up()

    def _check_open(self) -> None:
        if self._pid != os.getpid():
            raise InvalidRequest(
                f"this environment belongs to process {self._pid}, and cannot be used after a fork: "
                "make a new one here, or hand it over with detach() and gymwire.attach()"
            )
        if self.closed:
            raise (TakenOver if self.closed == TAKEN_OVER else InvalidRequest)(self.closed)

    async def post(self, calls: Sequence[Addressed], is_awaited: bool = False) -> None:
        """Sends calls without waiting for their replies: all of them, or on an error none.

        Args:
            is_awaited: The caller is about to wait for them. If it is interrupted, it may ask again.
        """
        self._check_open()
        self.repeats.forget(calls)
        await self._upkeep()
        if self._restores:
            await self._finish_restores()
        parts, has_selections, closed_paths = self.parts, False, []
        self._mark_apart(calls)
        for index, call in calls:
            link = parts[index].link
            if call.selections:
                has_selections = True
            elif call.name == "step" and link.direct and link.direct.wants_opening():
                may_change_path = call.is_apart or not link.pending
                if may_change_path:
                    closed_paths.append(link.direct)
        if closed_paths:
            await open_all(self.io, list(dict.fromkeys(closed_paths)))
        while has_selections and not await self._name_sources(calls):
            pass
        for index, call in calls:
            parts[index].prepare(call)
        if has_selections:
            self._restores = calls
        self._send(calls, is_awaited)

    def _mark_apart(self, calls: Sequence[Addressed]) -> None:
        for index, part in enumerate(self.parts):
            if part.link.is_concurrent:
                part.mark_apart([call for own, call in calls if own == index])

    async def settle(self) -> None:
        """Waits until every call has taken effect, even those whose callers have given up."""
        while any(part.link.pending or part.inherited for part in self.parts):
            await self.wait()
        await self._finish_restores()

    async def _finish_restores(self) -> None:
        """Sends those again, under new numbers, that a server refused because it had evicted an upload.

        No other call is sent until this is done, even if the caller of the restore has given up.
        """
        while calls := self._restores:
            while any(call.is_posted and call.response is None for _, call in calls):
                await self.wait()
            refused = [(index, call) for index, call in calls if forget_evicted(call, self.parts[index].link)]
            if not refused:
                self._restores = ()
                return
            try:
                while not await self._name_sources(refused):
                    pass
                for index, call in refused:
                    self.parts[index].prepare(call)
            except GymwireError as error:
                # Other servers may have run it, so a fault that may pass is no reason to drop it.
                if not isinstance(error, Unavailable):
                    self._restores = ()
                raise
            self._send(refused, is_awaited=False)

    def _send(self, calls: Sequence[Addressed], is_awaited: bool) -> None:
        parts = self.parts
        try:
            if is_awaited:
                self.repeats.begin(calls)
            for index, call in calls:
                call.is_posted, call.response = True, None
                parts[index].link.post(call)
        except BaseException:
            # Ctrl-C must not leave some servers a step ahead of the others.
            for index, call in calls:
                call.is_posted, call.response = True, None
                parts[index].link.pending[call.request.id] = call
            if is_awaited:
                self.repeats.begin(calls)
            raise

    async def _name_sources(self, calls: Sequence[Addressed]) -> bool:
        for index, call in calls:
            try:
                if call.selections:
                    await self.parts[index].name_sources(call)
            except UnknownPool as error:
                self.parts[index].expired = True
                await self._reconnect_or_fail_over(index, Broken(str(error)))
                return False
            except Broken as error:
                await self._reconnect_or_fail_over(index, error)
                return False
        return True

    async def run(self, calls: Sequence[Addressed]) -> None:
        """If the user never had the results of the last calls, and these are the same, they get those."""
        if sent := self.repeats.find(calls):
            self.repeats.begin(sent)
        else:
            self._mark_apart(calls)
            for index, call in calls:
                # If this call needs gRPC, direct steps from `send` would have to be repeated there first.
                while (direct := self.parts[index].link.direct) and direct.unanswered and not _may_pass(call):
                    await self.wait()
            await self.post(calls, is_awaited=True)
            sent = calls
        for index, call in sent:
            if call.is_direct:
                await self._wait_briefly(index, call)
            while call.response is None:
                await self.wait()
        if self._restores:
            await self._finish_restores()
        if sent is not calls:
            for (_, call), (_, earlier) in zip(calls, sent, strict=True):
                call.response = earlier.response
        # An unseeded reset needs its checkpoint at once. The parts that a reset leaves alone are observed.
        if calls[0][1].name in ("reset", "observe"):
            await self._upkeep()
        self.repeats.finish(sent)

    async def run_step(self, call: Call) -> None:
        """Holds the pool and runs one step on its only server. It is `run`, with a shortcut for the usual case."""
        calls = ((0, call),)
        async with self:
            if self._restores:
                await self._finish_restores()
            part = self.parts[0]
            link, log = part.link, part.log
            direct = link.direct
            is_usual = direct is not None and direct.is_open and not (link.pending or link.draining)
            if not is_usual or self.closed or self.repeats.unseen() or (log is not None and log.is_due()):
                return await self.run(calls)
            assert direct is not None
            part.prepare(call)
            self._send(calls, is_awaited=True)
            await self.io.wait(link.connections(), TICK_SECONDS, direct.is_quick)
            try:
                link.take_in()
            except Broken as error:
                await self._reconnect_or_fail_over(0, error)
            while call.response is None:
                await self.wait()
            self.repeats.finish(calls)

    async def _wait_briefly(self, index: int, call: Call) -> None:
        """Waits for one server alone. Watching them all at each reply would cost the square of their number."""
        link, deadline = self.parts[index].link, time.monotonic() + TICK_SECONDS
        if (direct := link.direct) is None:
            return
        try:
            while call.response is None and direct.in_order and direct.unanswered:
                await self.io.wait(link.connections(), TICK_SECONDS, direct.is_quick)
                if self.closed:
                    self._check_open()
                link.take_in()
                if call.response is None and time.monotonic() > deadline:
                    return
        except Broken as error:
            await self._reconnect_or_fail_over(index, error)

    async def wait(self, timeout: float = TICK_SECONDS) -> None:
        """Takes in the next news from any server, and reconnects or fails over if need be."""
        parts = self.parts
        for index, part in enumerate(parts):
            if (part.inherited or part.is_given_up) and not self.closed:
                await self._catch_up(index)
        if not self.closed:
            await self.io.wait([each for part in parts for each in part.link.connections()], timeout)
        if self.closed:
            self._check_open()
        for index, part in enumerate(parts):
            try:
                if part.expired:
                    raise Broken("the server no longer has the pool")
                part.link.take_in()
            except Broken as error:
                await self._reconnect_or_fail_over(index, error)

    def is_finished(self) -> bool:
        unused = (part.link.connection.error and not part.link.snapshots for part in self.parts)
        return self._released and not self._tending and all(unused)

    async def look(self) -> Chore | None:
        for part in self.parts:
            direct = part.link.direct
            if direct is not None and not self.closed and direct.port.claim_probe():
                return functools.partial(self._probe, direct.port)
        if self._tending or not await self._lock.acquire(0):
            # Whoever has the pool may be busy with one server for longer than the others' leases.
            return self._renew_leases if any(part.link.is_overdue() for part in self.parts) else None
        try:
            due = False
            for part, next_try in zip(self.parts, self._next_tries, strict=True):
                due |= self._look_at(part) and time.monotonic() > next_try
            self._tending = due or ((self.abandoned or bool(self.closed)) and not self._released)
            return self._tend if self._tending else None
        finally:
            self._lock.release()

    async def _probe(self, port: DirectPort) -> None:
        await port.probe(self.io)

    async def _renew_leases(self) -> None:
        await self.io.together([part.link.renew_aside() for part in self.parts if part.link.is_overdue()])

    def _look_at(self, part: Part) -> bool:
        link = part.link
        if part.taken_over:
            self.shut(TAKEN_OVER, free=False)
        try:
            for connection in link.connections():
                connection.poll()
            link.take_in()
        except (Broken, GymwireError):
            return bool(link.snapshots) or not self._released
        if self._released and not link.snapshots and not link.released:
            link.close()
        # While replies are out, a checkpoint would keep `recv` waiting for the slowest slot.
        is_moving = link.draining or part.is_given_up or bool(part.inherited)
        return is_moving or (part.log is not None and not link.pending and part.log.is_due())

    async def _tend(self) -> None:
        """What the next call would do, done while the user is busy elsewhere."""
        try:
            if self.abandoned or self.closed:
                await self.close()
            await self._lock.acquire()
            try:
                for index in range(len(self.parts)):
                    if time.monotonic() > self._next_tries[index]:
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
            elif self.closed:
                return
            elif part.link.connection.error is not None or part.expired or part.is_given_up:
                await self._reconnect_or_fail_over(
                    index, Broken(str(part.link.connection.error)), patient=False
                )
            elif part.inherited:
                await part.send_inherited()
            elif part.link.draining:
                await self._leave(index)
            elif part.log is not None and not part.link.pending and part.log.is_due():
                await part.checkpoint()
        except (Broken, GymwireError):
            self._next_tries[index] = time.monotonic() + 2 * RETRY_SECONDS

    async def _tend_handles(self, part: Part) -> None:
        link = part.link
        if link.snapshots and link.connection.error is not None and not await _may_keep_handles(link):
            for data in link.kept_snapshots():
                data.forget(link)
        elif link.draining:
            await fetch_kept(part)

    def shut(self, why: str, free: bool) -> None:
        """Refuses all further calls, and stops failovers. `close` does the rest."""
        if not self.closed:
            self._free, self.closed = free, why
            self._restores = ()

    async def close(self, why: str = "the environment is closed", free: bool = True) -> None:
        """Always returns, and soon. Unless told to `free` it, the pool stays on its servers for a lease."""
        if self._pid != os.getpid():
            return
        self.shut(why, free)
        # A call on another thread sees `closed` within a tick.
        if self._released or not await self._lock.acquire(_CLOSE_SECONDS):
            return
        try:
            if not self._released:
                self._released = True
                await self._let_go()
        finally:
            self._lock.release()

    async def _let_go(self) -> None:
        self.repeats = Repeats()
        for part in self.parts:
            part.log = None
            for data in part.link.kept_snapshots():
                if data.file:
                    data.forget(part.link)
        if self._free:
            await release(self.parts, reconnect=True)
        for part in self.parts:
            if not part.link.snapshots and (self._free or not part.link.released):
                part.link.close()

    def disown(self) -> None:
        for part in self.parts:
            part.link.close()


def _may_pass(call: Call) -> bool:
    """Whether it can be sent while direct steps are under way. A reset goes the same way as they do."""
    return call.is_apart or call.name == "reset"


async def _may_keep_handles(link: Link) -> bool:
    """Reconnects. Raises if the server cannot be reached, but its lease may not have ended yet."""
    try:
        return await link.reconnect()
    except (Broken, GymwireError):
        if time.monotonic() - link.connection.heard < link.info.lease_seconds:
            raise
        return False
