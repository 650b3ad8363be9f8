"""Takes a part to another server: ahead of a drain, or after a loss. Both restore a checkpoint and replay."""

from __future__ import annotations

import time
import warnings
from contextlib import suppress
from dataclasses import dataclass, field

from gymwire._remote import cluster
from gymwire._remote.journal import Journal
from gymwire._remote.link import Call, Link
from gymwire._remote.part import Part
from gymwire._remote.states import Content
from gymwire._transport.stream import Broken
from gymwire.errors import AtCapacity, GymwireError, SnapshotError, Unavailable
from gymwire.v1 import service_pb2 as pb
from gymwire.wire.status import encode_error

_REPLAY_BATCH = 128
_RELEASE_SECONDS = 1.0


@dataclass
class Move:
    """One search for a new home for a part."""

    old: Part
    mixed_servers: bool
    problems: list[str] = field(default_factory=list)

    async def exactly(self, journal: Journal) -> Part | None:
        """The rebuilt part, or None if no server would take it. Raises `SnapshotError` if it came out different."""
        return await self._anywhere(journal, self.mixed_servers)

    async def as_lost(self, across: bool) -> Part | None:
        """New slots that report their loss. With `across`, even on a server with other versions."""
        return await self._anywhere(None, across or self.mixed_servers)

    async def _anywhere(self, journal: Journal | None, mixed: bool) -> Part | None:
        old = self.old
        try:
            links = await cluster.survey(old.link.io, old.link.access, old.link.access.silence)
        except Unavailable as error:
            self.problems.append(str(error))
            return None
        new = None
        try:
            for link in cluster.by_load(links):
                if link.info.server_id == old.link.info.server_id and not old.expired:
                    continue
                try:
                    if new := await self._build(link, journal, mixed):
                        return new
                except (Broken, AtCapacity, Unavailable) as error:
                    self.problems.append(f"{link.endpoint}: {error}")
            return None
        finally:
            for link in links:
                if new is None or link is not new.link:
                    link.close()

    async def _build(self, link: Link, journal: Journal | None, mixed: bool) -> Part | None:
        old, recipe = self.old, pb.CreatePoolRequest()
        assert old.recipe is not None
        recipe.CopyFrom(old.recipe)
        # Digests are of shards, so only the same shards give the same ones.
        recipe.shard_sizes[:] = old.pool.shard_sizes
        recipe.lost = journal is None
        try:
            new = await Part.create(link, recipe, journaled=False)
        except (AtCapacity, Unavailable):
            raise
        except GymwireError as error:
            raise Unavailable(str(error)) from None
        try:
            if difference := cluster.difference(old.lineage, new.lineage):
                if not mixed:
                    raise Unavailable(f"it has {difference}")
                warnings.warn(
                    f"slots go to the server at {link.endpoint}, which has {difference}", stacklevel=2
                )
            if journal is not None:
                await _replay(new, journal)
        except BaseException:
            await release(new)
            raise
        if old.journal is not None:
            new.journal = old.journal if journal else Journal()
            if journal is None:
                new.journal.interrupt(urgent=True)
        return new


async def _replay(part: Part, journal: Journal) -> None:
    if journal.checkpoint is not None:
        await part.restore(Content(journal.checkpoint.count, journal.checkpoint.file))
    for start in range(0, len(journal.entries), _REPLAY_BATCH):
        entries = journal.entries[start : start + _REPLAY_BATCH]
        requests = [pb.StreamRequest.FromString(entry.encoded) for entry in entries]
        calls = [
            Call(request, request.WhichOneof("request"), entry.picks)
            for request, entry in zip(requests, entries, strict=True)
        ]
        for request in requests:
            if request.step.snapshot_after:
                request.step.snapshot_after = False
        await part.run(calls)
        if any(
            call.response and call.response.digest != entry.digest
            for call, entry in zip(calls, entries, strict=True)
        ):
            raise SnapshotError(
                "replaying the journal gave other results, so the environment is not deterministic"
            )


async def hand_over(old: Part, new: Part) -> None:
    """Sends the old part's unanswered calls to the new one."""
    for content in list(old.link.contents):
        content.forget(old.link)
    for call in [call for call in old.link.pending.values() if call.sequence]:
        try:
            if call.picks:
                await new.name_sources(call)
            new.prepare(call)
            new.link.post(call)
        except (GymwireError, Broken) as error:
            refusal = (
                error
                if isinstance(error, GymwireError)
                else Unavailable(f"a second server failed too: {error}")
            )
            call.response = pb.StreamResponse(error=encode_error(refusal))
    old.link.pending.clear()


async def release(part: Part, reconnect: bool = False) -> None:
    """Frees the part's pool if its server answers at once. Otherwise its lease will."""
    link, deadline = part.link, time.monotonic() + _RELEASE_SECONDS
    call = part.request_close()
    with suppress(Broken, GymwireError):
        while call.response is None and (left := deadline - time.monotonic()) > 0:
            await link.io.wait([link.connection], left)
            try:
                link.take_in()
            except Broken:
                if not (reconnect and await link.reconnect(left)):
                    return
