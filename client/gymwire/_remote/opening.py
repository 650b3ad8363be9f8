"""Makes a pool on the servers that suit it, or takes one over from a ticket."""

from __future__ import annotations

import base64
import itertools
import json
import random
import secrets
import time
from typing import Any

from google.protobuf.message import DecodeError

from gymwire._remote import cluster
from gymwire._remote.access import Access
from gymwire._remote.failover_log import LogLimits
from gymwire._remote.link import Link, Replaced
from gymwire._remote.migration import release
from gymwire._remote.part import Part
from gymwire._transport.endpoints import Endpoint
from gymwire._transport.io import Io, Unopened
from gymwire._transport.stream import Broken
from gymwire.errors import AtCapacity, EnvLost, InvalidRequest, Unavailable, UnknownPool
from gymwire.v1 import service_pb2 as pb
from gymwire.wire.descriptions import check_same_spaces
from gymwire.wire.fanout import even_sizes
from gymwire.wire.status import LIMITS_ON_POOLS

_TICKET_PREFIX = "gymwire1."
_ROUNDS = 8
_FIRST_PAUSE_SECONDS, _MAX_PAUSE_SECONDS = 0.05, 1.0
# Only a client can wait for a connection, since it needs one to get into a server's queue.
_LIMITS_WORTH_WAITING_FOR = (*LIMITS_ON_POOLS, "max_connections")


async def create_parts(
    io: Io,
    access: Access,
    create_request: pb.CreatePoolRequest,
    shards: int | None,
    limits: LogLimits | None,
    mixed: bool,
    wait_seconds: float = 0,
) -> list[Part]:
    """Waits for room: in the queue of the only server, or by asking several again and again."""
    deadline, pause = time.monotonic() + wait_seconds, _FIRST_PAUSE_SECONDS
    while True:
        try:
            return await _create_parts(io, access, create_request, shards, limits, mixed, deadline)
        except _CannotFit as refusal:
            raise refusal.error from None
        except AtCapacity as error:
            if error.setting not in _LIMITS_WORTH_WAITING_FOR or (left := deadline - time.monotonic()) <= 0:
                raise
        # Clients that were refused together should not come back together.
        await io.sleep(min(left, pause * random.SystemRandom().uniform(0.5, 1)))
        pause = min(2 * pause, _MAX_PAUSE_SECONDS)


class _CannotFit(Exception):
    """The servers would have no room even if they were empty, or one has already done the waiting."""

    def __init__(self, error: AtCapacity) -> None:
        self.error = error


async def _create_parts(
    io: Io,
    access: Access,
    create_request: pb.CreatePoolRequest,
    shards: int | None,
    limits: LogLimits | None,
    mixed: bool,
    deadline: float,
) -> list[Part]:
    """Tries again if a server fills up, drains or goes away between the survey and the request."""
    passed_over: dict[str, Exception] = {}
    wait_seconds = 0.0
    while True:
        links, parts = await cluster.survey(io, access, unwanted=passed_over), list[Part]()
        try:
            usable = [link for link in links if link.info.server_id not in passed_over]
            if passed_over and (not cluster.by_load(usable) or len(passed_over) >= _ROUNDS + len(links)):
                error = [*passed_over.values()][-1]
                if isinstance(error, Broken):
                    raise Unavailable(f"lost the server while making the pool: {error}")
                most_slots = sum(link.info.limits["max_slots"] for link in links)
                if isinstance(error, AtCapacity) and (wait_seconds or create_request.num_slots > most_slots):
                    raise _CannotFit(error)
                raise error
            if len(usable) > 1:
                usable = await cluster.alike(usable, _first_spec(create_request), mixed)
            sizes = cluster.allot(
                usable, create_request.num_slots, divisible=not create_request.spec.native_vector
            )
            has_queue = len(links) == 1 and "waiting" in links[0].info.capabilities
            wait_seconds = max(deadline - time.monotonic(), 0) if has_queue else 0
            if failures := await _create_shares(sizes, create_request, shards, limits, wait_seconds, parts):
                passed_over |= failures
                continue
            made = sorted(parts, key=lambda part: part.slots.start)
            check_same_spaces([part.pool.description for part in made])
            links, parts = list(set(links).difference(part.link for part in made)), []
            return made
        finally:
            await release(parts)
            for link in links:
                link.close()


async def _create_shares(
    sizes: list[tuple[Link, int]],
    create_request: pb.CreatePoolRequest,
    shards: int | None,
    limits: LogLimits | None,
    wait_seconds: float,
    parts: list[Part],
) -> dict[str, Exception]:
    """Adds each part to `parts` as soon as it exists. Gives the error of each server that made none."""

    async def create(link: Link, first: int, size: int) -> None:
        parts.append(
            await Part.create(link, _share(create_request, first, size, shards), limits, wait_seconds)
        )

    firsts = itertools.accumulate((size for _, size in sizes), initial=0)
    works = [create(link, first, size) for (link, size), first in zip(sizes, firsts, strict=False)]
    failures: dict[str, Exception] = {}
    for (link, _), result in zip(sizes, await sizes[0][0].io.together(works), strict=True):
        if isinstance(result, Broken | Unavailable | AtCapacity):
            failures[link.info.server_id] = result
        elif result is not None:
            raise result
    return failures


def _first_spec(create_request: pb.CreatePoolRequest) -> Any:
    spec = pb.DescribeEnvironmentRequest(spec=create_request.spec).spec
    for slot in create_request.slot_arguments[:1]:
        for name, value in slot.arguments.items():
            spec.arguments[name].CopyFrom(value)
    return spec


def _share(
    create_request: pb.CreatePoolRequest, first: int, size: int, shards: int | None
) -> pb.CreatePoolRequest:
    share = pb.CreatePoolRequest()
    share.CopyFrom(create_request)
    share.first_slot, share.num_slots = first, size
    del share.slot_arguments[first + size :]
    del share.slot_arguments[:first]
    if shards is not None:
        share.shard_sizes.extend(even_sizes(size, min(shards, size)))
    return share


def write_ticket(
    facts: dict[str, Any], access: Access, places: list[tuple[Link, str, pb.CreatePoolRequest | None]]
) -> str:
    """A ticket holds no token, but with the token it gives full use of the pool."""
    parts = [
        [
            link.endpoint,
            link.info.server_id,
            pool_id,
            create_request and base64.b64encode(create_request.SerializeToString()).decode(),
        ]
        for link, pool_id, create_request in places
    ]
    content = json.dumps({**facts, "addresses": access.addresses, "parts": parts})
    return _TICKET_PREFIX + base64.urlsafe_b64encode(content.encode()).decode()


def read_ticket(ticket: str) -> dict[str, Any]:
    try:
        facts: dict[str, Any] = json.loads(
            base64.urlsafe_b64decode(ticket.strip().removeprefix(_TICKET_PREFIX))
        )
        facts["addresses"] = tuple(facts["addresses"])
        facts["parts"] = [
            (
                Endpoint(name, family, target if isinstance(target, str) else tuple(target)),
                server_id,
                pool_id,
                create_request and pb.CreatePoolRequest.FromString(base64.b64decode(create_request)),
            )
            for (name, family, target), server_id, pool_id, create_request in facts["parts"]
        ]
        if not (facts["parts"] and isinstance(facts["class"], str) and isinstance(facts["options"], dict)):
            raise ValueError
    except (ValueError, TypeError, KeyError, AttributeError, DecodeError):
        raise InvalidRequest("this is not a whole ticket from detach() or open_seat()") from None
    return facts


async def take_over_parts(
    io: Io, access: Access, facts: dict[str, Any], limits: LogLimits | None
) -> list[Part]:
    parts: list[Part] = []
    links: list[Link] = []
    try:
        for endpoint, server_id, pool_id, create_request in facts["parts"]:
            info = pb.GetServerInfoResponse(server_id=server_id, limits={"max_message_bytes": 1024})
            links.append(link := Link(io, access, endpoint, Unopened(), info))
            if access.transport == "direct":
                await link.ask("heartbeat", pb.HeartbeatRequest())
                await link.check_transport()
            request = pb.TakeOverRequest(pool_id=pool_id, key=secrets.token_urlsafe(16))
            parts.append(
                part := Part(link, (await link.ask("take_over", request)).pool, create_request, limits)
            )
            if create_request is None:
                part.log = None
            elif part.log is not None:
                part.log.interrupt(urgent=True)
    except BaseException as error:
        for link in links:
            link.close()
        if isinstance(error, UnknownPool | Replaced):
            raise EnvLost(f"the ticket has expired: {error}") from None
        if isinstance(error, Broken):
            raise Unavailable(f"cannot reach the ticket's server at {links[-1].endpoint}: {error}") from None
        raise
    return parts
