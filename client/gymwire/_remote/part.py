"""The slots of a pool that live on one server."""

from __future__ import annotations

import secrets
import time
import warnings
from collections import deque
from collections.abc import Sequence
from contextlib import suppress

from gymwire._remote.call import Call
from gymwire._remote.cluster import lineage_of
from gymwire._remote.failover_log import FailoverLog, LogLimits
from gymwire._remote.link import Link
from gymwire._remote.numbering import Numbering
from gymwire._remote.slot_log import SlotLog
from gymwire._remote.snapshot_data import Selection, SnapshotData, download, fill_sources, forget_evicted
from gymwire._transport.stream import Broken
from gymwire.errors import AtCapacity, GymwireError, InvalidRequest, Unavailable, UnknownPool
from gymwire.v1 import service_pb2 as pb
from gymwire.v1.errors_pb2 import REASON_TAKEN_OVER, REASON_UNKNOWN_POOL
from gymwire.wire.status import encode_error, name_slots

INLINE_BYTES = 1 << 20
GIVEN_UP = "it could not rebuild some slots"
_MAX_FAILOVERS = 3
_MAX_COUNTED_WAIT = 1.0
# A server takes only a finite time. This is thirty years.
_LONGEST_WAIT_SECONDS = 1e9
_SNAPSHOT_OPTIONS = "snapshot_options"
Purpose = pb.TakeSnapshotRequest.Purpose


def require_capability(link: Link, capability: str, what: str) -> None:
    """An older server would ignore the fields that it does not know."""
    if capability not in link.info.capabilities:
        raise InvalidRequest(f"the server at {link.endpoint} is too old for {what}: upgrade it")


def require_snapshot_options(link: Link, what: str) -> None:
    require_capability(link, _SNAPSHOT_OPTIONS, what)


def _add_voucher(call: Call, reply: pb.ResetResponse) -> None:
    """Spares a replay of the reset a second file check. Encoded messages that are joined are read as one."""
    addition = pb.StreamRequest(reset=pb.ResetRequest(voucher=reply.voucher)).SerializeToString()
    # After Ctrl-C a reply may come twice, and the log knows a call by the identity of these bytes.
    if not call.encoded.endswith(addition):
        call.encoded += addition


class Expired(Broken):
    """The server is there, but no longer has the pool."""


class GivenUp(Broken):
    """The server has lost slots that the client's own log can rebuild."""


class Part:
    """Numbers its requests, so that the link may repeat them.

    Args:
        create_request: How to make these slots again; None for a seat, which cannot be.
        limits: Those of the log; None to keep none.
    """

    def __init__(
        self, link: Link, pool: pb.Pool, create_request: pb.CreatePoolRequest | None, limits: LogLimits | None
    ) -> None:
        self.link, self.pool, self.create_request = link, pool, create_request
        first = create_request.first_slot if create_request else 0
        self.slots = range(first, first + pool.num_slots)
        self.lineage = lineage_of(link, pool.description)
        self.log = self.new_log(limits) if limits and pool.recovery else None
        self.expired = self.taken_over = False
        self.is_given_up = False
        """The reply that reported a loss is held back, until the log has been tried."""
        self.server_losses = 0
        """How many times its server has given up some of its slots."""
        self.failovers = 0
        """How many times in a row it has failed over with the same unanswered request."""
        self.inherited: deque[Call] = deque()
        """Calls that the part before it left unanswered, and that it has yet to send."""
        self._epoch = pool.epoch
        self._numbering = Numbering(pool.epoch, int(link.info.limits["max_unread_bytes"]))
        link.serve_pool(pool, first)
        link.on_reply = self._on_reply

    def new_log(self, limits: LogLimits) -> FailoverLog:
        kind = SlotLog if self.pool.checkpoints_in_replies else FailoverLog
        return kind(self.slots, limits)

    @classmethod
    async def create(
        cls,
        link: Link,
        create_request: pb.CreatePoolRequest,
        limits: LogLimits | None,
        wait_seconds: float = 0,
    ) -> Part:
        if create_request.thread_per_slot:
            require_capability(link, "waiting", "thread_per_slot")
        if create_request.encoding.batched_turns:
            require_capability(link, "search", "make_aec_vec")
        if create_request.snapshot_method or create_request.HasField("global_seed"):
            require_snapshot_options(link, "snapshot_method and global_seed")
        await link.check_transport()
        create_request.key = secrets.token_urlsafe(16)
        # The part keeps its request for a failover, which must go on to another server and not wait.
        waiting = pb.CreatePoolRequest(wait_seconds=min(wait_seconds, _LONGEST_WAIT_SECONDS))
        waiting.MergeFrom(create_request)
        pool = (await link.ask("create_pool", waiting)).pool
        return cls(link, pool, create_request, limits)

    async def name_sources(self, call: Call) -> None:
        message = getattr(call.request, call.name)
        await fill_sources(
            message.restore_first if call.name == "step" else message.sources, call.selections, self.link
        )

    def prepare(self, call: Call) -> None:
        message = getattr(call.request, call.name)
        message.pool_id = self.link.pool_id
        call.sequence = self._numbering.number(message.order, self.link.pending.values())
        self.link.prepare(call)

    def mark_apart(self, calls: Sequence[Call]) -> None:
        """In a concurrent pool, lets those calls overtake the unanswered ones that share no slot with any."""
        if not self.link.is_concurrent:
            return
        busy: set[int] = set()
        for earlier in self.link.pending.values():
            if earlier.sequence:
                busy.update(earlier.slots or self.slots)
        for call in calls:
            if not call.slots:
                request = getattr(call.request, call.name)
                if not getattr(request, "report_all", False):
                    call.slots = tuple(getattr(request, "slots", ()))
            call.is_apart = not busy or (bool(call.slots) and busy.isdisjoint(call.slots))

    def _on_reply(self, call: Call, response: pb.StreamResponse) -> None:
        if not call.sequence:
            return
        if response.HasField("error"):
            if response.error.reason == REASON_UNKNOWN_POOL:
                self.expired = True
                raise Expired(response.error.message)
            self.taken_over |= response.error.reason == REASON_TAKEN_OVER
        if response.losses > self.server_losses:
            # A request that loses its slots wherever it runs must report that in the end.
            if self.log is not None and self.log.is_exact and self.failovers < _MAX_FAILOVERS - 1:
                self.is_given_up = True
                raise GivenUp(GIVEN_UP)
            self.server_losses = response.losses
        self.failovers = 0
        self._numbering.note_reply(call)
        if self.log is not None and not (call.selections and response.error.missing_snapshot_ids):
            if call.name == "reset" and response.reset.HasField("voucher"):
                _add_voucher(call, response.reset)
            self.log.record(call, response)

    def unanswered(self) -> list[Call]:
        """Its numbered calls, oldest first."""
        calls = dict.fromkeys([*self.link.pending.values(), *self.inherited])
        return [call for call in calls if call.sequence and call.response is None]

    async def send_inherited(self) -> None:
        """Can be interrupted at any point, and called again. Raises `Broken` if this server has gone too."""
        while self.inherited:
            call = self.inherited[0]
            if call.response is None and self.link.pending.get(call.request.id) is not call:
                try:
                    await self._send_again(call)
                except UnknownPool as error:
                    self.expired = True
                    raise Expired(str(error)) from None
                except GymwireError as error:
                    call.response = pb.StreamResponse(error=encode_error(error))
            self.inherited.popleft()
        if self.failovers >= _MAX_FAILOVERS:
            self.failovers = 0

    async def _send_again(self, call: Call) -> None:
        if self.failovers >= _MAX_FAILOVERS:
            # The request itself may be killing the servers, as by using up a container's memory.
            raise Unavailable(f"{_MAX_FAILOVERS} servers in a row were lost over this request")
        if call.selections:
            await self.name_sources(call)
        call.is_direct = False
        self.prepare(call)
        self.link.post(call)

    async def run(self, calls: Sequence[Call]) -> None:
        """Runs calls on this server alone. Raises `Broken` if it has gone."""
        for call in calls:
            if call.selections:
                await self._run_with_uploads(call)
            else:
                self.prepare(call)
                self.link.post(call)
        await self.link.finish(calls)

    async def _run_with_uploads(self, call: Call) -> None:
        """Waits for the reply, since no later call may run before a restore that has to be sent again."""
        while call.response is None or forget_evicted(call, self.link):
            call.response = None
            await self.name_sources(call)
            self.prepare(call)
            self.link.post(call)
            await self.link.finish([call])

    async def restore(self, data: SnapshotData) -> None:
        call = Call(pb.StreamRequest(), "restore", [Selection(data, range(data.count))])
        await self.run([call])
        call.result()

    async def checkpoint(
        self, purpose: Purpose = pb.TakeSnapshotRequest.PURPOSE_CHECKPOINT
    ) -> SnapshotData | None:
        """Saves the slots and starts the log anew, unless the server refuses."""
        started = time.monotonic()
        # A reply that came after the checkpoint would be replayed on top of it.
        if self.link.pending:
            await self.link.finish(list(self.link.pending.values()))
        # That wait holds up `send`, so it counts as cost; but only so much, or replays would grow very long.
        started, log = max(started, time.monotonic() - _MAX_COUNTED_WAIT), self.log
        try:
            data = await self._save(purpose)
        except GymwireError as error:
            if log is not None and log.postpone(time.monotonic() - started):
                warnings.warn(
                    f"{name_slots(self.slots)} would not survive the loss of a server: {error}", stacklevel=2
                )
            if log is not None and not log.is_exact and _SNAPSHOT_OPTIONS in self.link.info.capabilities:
                with suppress(GymwireError):
                    log.salvage = await self._save(pb.TakeSnapshotRequest.PURPOSE_SALVAGE)
            return None
        if log is not None:
            log.restart(data, time.monotonic() - started)
        return data

    async def _save(self, purpose: Purpose) -> SnapshotData:
        # A file in one reply costs the server several times its size, so a large one comes in chunks.
        try:
            return await self._save_within(purpose, 8 * INLINE_BYTES)
        except AtCapacity as error:
            if error.setting != "max_snapshot_bytes":
                raise
        return await self._save_within(purpose, 64 * INLINE_BYTES)

    async def _save_within(self, purpose: Purpose, inline_bytes: int) -> SnapshotData:
        request = pb.TakeSnapshotRequest(inline_bytes=inline_bytes, include_failed=True, purpose=purpose)
        call = Call(pb.StreamRequest(take_snapshot=request), "take_snapshot")
        await self.run([call])
        if file := call.result().file:
            return SnapshotData(len(self.slots), file)
        try:
            return SnapshotData(len(self.slots), await download(self.link, call.result().snapshot_id))
        finally:
            self.link.released.append(call.result().snapshot_id)

    async def free_pool(self) -> None:
        """Ends the pool on its server, and keeps its unanswered calls for the part that replaces it."""
        self.expired, self.is_given_up = True, False
        link = self.link.new_link()
        try:
            with suppress(Broken, GymwireError):
                await link.ask("close_pool", self._close_request())
        finally:
            link.close()

    def _close_request(self) -> pb.ClosePoolRequest:
        return pb.ClosePoolRequest(pool_id=self.pool.id, order=pb.Order(epoch=self._epoch))

    def request_close(self) -> Call:
        """Does not wait. If it goes unheard, the lease frees the pool."""
        call = Call(pb.StreamRequest(close_pool=self._close_request()), "close_pool")
        self.link.on_reply = None
        self.link.drop_pending()
        self.link.prepare(call)
        self.link.post(call)
        return call
