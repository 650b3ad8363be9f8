"""Takes a part to another server, ahead of a drain or after a loss: restores a checkpoint, and replays."""

from __future__ import annotations

import time
import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from gymwire._remote import cluster
from gymwire._remote.call import Call
from gymwire._remote.failover_log import FailoverLog, LoggedCall
from gymwire._remote.link import Link
from gymwire._remote.part import Part
from gymwire._remote.snapshot_data import SnapshotData
from gymwire._transport.endpoints import Endpoint
from gymwire._transport.stream import Broken
from gymwire.errors import AtCapacity, Denied, GymwireError, Unavailable
from gymwire.v1 import service_pb2 as pb
from gymwire.wire.status import decode_error

_REPLAY_BATCH, _REPLAY_BYTES = 128, 32 << 20
_RELEASE_SECONDS = 1.0


@dataclass
class Migration:
    """One search for a new home for a part."""

    old: Part
    mixed_servers: bool
    problems: list[str] = field(default_factory=list)
    silent: Endpoint | None = None
    lacked_room_at_home: bool = False
    """The part's own server would have to let go of it before it could build it anew."""
    met_incompatible: bool = False
    """A server had room, but another snapshot key or other versions."""

    @property
    def _may_stay(self) -> bool:
        """Whether a new pool on the same server would do."""
        return self.old.expired or self.old.is_given_up

    async def has_somewhere_to_go(self) -> bool:
        links = await self._survey()
        for link in links:
            link.close()
        return bool(self._candidates(links))

    async def exactly(self, log: FailoverLog) -> Part | None:
        """The rebuilt part, or None if no server took it. Raises `SnapshotError` if it came out different."""
        return await self._anywhere(log, across=False)

    async def as_lost(self, across: bool) -> Part | None:
        """New slots that report their loss. With `across`, even on a server with another key or versions."""
        return await self._anywhere(None, across)

    async def _survey(self) -> list[Link]:
        old = self.old.link
        unwanted = () if self._may_stay else (old.info.server_id,)
        try:
            return await cluster.survey(old.io, old.access, old.access.silence, unwanted, self.silent)
        except (Unavailable, Denied) as error:
            self.problems.append(str(error))
            return []

    def _candidates(self, links: list[Link]) -> list[Link]:
        old, candidates = self.old, []
        for link in cluster.by_load(links):
            if link.info.free_slots < len(old.slots):
                self.problems.append(f"{link.endpoint} has no room for {len(old.slots)} more slots")
                self.lacked_room_at_home |= link.info.server_id == old.link.info.server_id
            elif self._may_stay or link.info.server_id != old.link.info.server_id:
                candidates.append(link)
        return candidates

    async def _anywhere(self, log: FailoverLog | None, across: bool) -> Part | None:
        links, new = await self._survey(), None
        try:
            for link in self._candidates(links):
                try:
                    return (new := await self._build(link, log, across))
                except (Broken, AtCapacity, Unavailable) as error:
                    self.problems.append(f"{link.endpoint}: {error}")
            return None
        finally:
            for link in links:
                if new is None or link is not new.link:
                    link.close()

    async def _build(self, link: Link, log: FailoverLog | None, across: bool) -> Part:
        old, create_request = self.old, pb.CreatePoolRequest()
        assert old.create_request is not None
        create_request.CopyFrom(old.create_request)
        # Digests are of shards, so only the same shards give the same ones.
        create_request.shard_sizes[:] = old.pool.shard_sizes
        create_request.lost = log is None
        try:
            new = await Part.create(link, create_request, limits=None)
        except GymwireError as error:
            if isinstance(error, AtCapacity) and link.info.server_id == old.link.info.server_id:
                self.lacked_room_at_home = True
            raise Unavailable(str(error)) from None
        try:
            self._check_lineage(new, across)
            if log is not None:
                await _replay(new, log)
            elif old.log is not None and old.log.salvage is not None:
                with suppress(GymwireError):
                    await new.restore(SnapshotData(len(new.slots), old.log.salvage.file))
        except BaseException as error:
            await release([new])
            if new.server_losses and isinstance(error, GymwireError):
                # The new server lost the slots, which does not show that the log is wrong.
                raise Unavailable("it lost the slots while they were being rebuilt") from None
            raise
        if log is not None:
            new.log = old.log
        elif old.log is not None:
            new.log = new.new_log(old.log.limits)
            new.log.begin_lost()
        return new

    def _check_lineage(self, new: Part, across: bool) -> None:
        if not (difference := cluster.difference(self.old.lineage, new.lineage)):
            return
        self.met_incompatible = True
        same_versions = all(name == cluster.KEY for name, _ in set(self.old.lineage) ^ set(new.lineage))
        # After `EnvLost` the user chooses to go on. A truncation would go on unasked.
        asked = new.create_request is not None and not new.create_request.truncate_lost
        if not (self.mixed_servers or (across and (same_versions or asked))):
            raise Unavailable(f"it has {difference}")
        warnings.warn(f"slots go to the server at {new.link.endpoint}, which has {difference}", stacklevel=2)


async def _replay(part: Part, kept: FailoverLog) -> None:
    log = kept.for_replay()

    async def restore(checkpoint: SnapshotData) -> None:
        await part.restore(SnapshotData(checkpoint.count, checkpoint.file))

    async def run(logged: Sequence[LoggedCall]) -> list[int]:
        calls = [_as_call(entry) for entry in logged]
        await part.run(calls)
        return [_digest_of(call) for call in calls]

    # Both sides hold the replies of a whole batch, and these may be less well compressed than the first time.
    room = min(_REPLAY_BYTES, int(part.link.info.limits["max_unread_bytes"]) // 8)
    largest = max((reply_bytes for (_, _, reply_bytes), _ in log.entries), default=1)
    await log.replay(restore, run, batch_size=max(1, min(_REPLAY_BATCH, room // largest)))


def _as_call(logged: LoggedCall) -> Call:
    encoded, selections, _ = logged
    request = pb.StreamRequest.FromString(encoded)
    if request.step.snapshot_after:
        request.step.snapshot_after = False
    return Call(request, request.WhichOneof("request"), selections)


def _digest_of(call: Call) -> int:
    assert call.response is not None
    if call.response.HasField("error") and not call.response.error.failures:
        # The log holds no refused request, and a method call has no digest that would show the gap.
        raise decode_error(call.response.error)
    return call.response.digest


async def release(parts: Sequence[Part], reconnect: bool = False) -> None:
    """Frees the parts' pools if their servers answer at once. Otherwise their leases will."""
    deadline = time.monotonic() + _RELEASE_SECONDS
    for link, call in [(part.link, part.request_close()) for part in parts]:
        with suppress(Broken, GymwireError):
            while call.response is None and (left := deadline - time.monotonic()) > 0:
                await link.io.wait([link.connection], left)
                try:
                    link.take_in()
                except Broken:
                    if not (reconnect and await link.reconnect(left)):
                        break
