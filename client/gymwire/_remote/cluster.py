"""Finds the servers behind some addresses, and chooses among them."""

from __future__ import annotations

import random
import time
import warnings
from collections import Counter
from collections.abc import Collection, Sequence

from gymwire._remote.access import Access
from gymwire._remote.connecting import Answer, Crowded, Dialer, HungUp, Silent
from gymwire._remote.link import Link
from gymwire._remote.resolving import resolve_all
from gymwire._transport.endpoints import Endpoint
from gymwire._transport.io import Io
from gymwire._transport.stream import Broken
from gymwire.errors import AtCapacity, Denied, GymwireError, Unavailable
from gymwire.v1 import environments_pb2 as env_pb
from gymwire.v1 import service_pb2 as pb

# What must be alike on two servers for a slot to move between them: the snapshot key and the versions.
Lineage = tuple[tuple[str, str], ...]
KEY = "snapshot key"
_TRIES = 8


class NoFreeConnection(AtCapacity, Unavailable):
    """A server answers, but is at its `max_connections`. For a failover, that is one more that is unavailable."""


async def survey(
    io: Io,
    access: Access,
    timeout: float | None = None,
    unwanted: Collection[str] = (),
    silent: Endpoint | None = None,
) -> list[Link]:
    """A new link to each server that answers. Raises `Unavailable` if none does.

    It never takes longer than the client's own timeout.

    Args:
        timeout: How long each endpoint may take.
        unwanted: The ids of servers to look past, where a load balancer has others.
        silent: An endpoint that has just had its time to answer.
    """
    deadline = time.monotonic() + access.timeout
    endpoints, problems = await resolve_all(io, access, access.timeout)
    timeout = timeout or (access.timeout if len(endpoints) == 1 else access.silence)
    if silent in endpoints:
        endpoints.remove(silent)
        problems.append(f"{silent}: it does not answer")
    opened: list[Link] = []
    links: dict[str, Link] = {}
    denials: dict[Endpoint, Denied] = {}

    async def open_one(endpoint: Endpoint) -> Link:
        own_deadline = min(deadline, time.monotonic() + timeout)
        with Dialer(io, access, endpoint, timeout, own_deadline) as dialer:
            opened.append(link := Link(io, access, *await _find_willing(io, dialer, own_deadline, unwanted)))
        return link

    try:
        results = await io.together([open_one(endpoint) for endpoint in endpoints])
        for endpoint, result in zip(endpoints, results, strict=True):
            if isinstance(result, Link):
                links.setdefault(result.info.server_id, result)
            elif isinstance(result, Broken):
                problems.append(f"{endpoint}: {result}")
            elif isinstance(result, Denied):
                denials[endpoint] = result
            else:
                raise result
    finally:
        for link in set(opened).difference(links.values()):
            link.close()
    if not links:
        if denials:
            raise next(iter(denials.values()))
        if any(isinstance(result, Crowded) for result in results):
            raise NoFreeConnection(f"{'; '.join(problems)}. Each open pool holds one", "max_connections")
        raise Unavailable(f"cannot reach a gymwire server at {'; '.join(problems)}")
    for endpoint, denial in denials.items():
        warnings.warn(f"the server at {endpoint} is passed over: {denial}", stacklevel=2)
    for link in links.values():
        link.spare_seconds = deadline - time.monotonic()
    return list(links.values())


async def _find_willing(io: Io, dialer: Dialer, deadline: float, unwanted: Collection[str]) -> Answer:
    """Behind a load balancer, another try may reach a server that is neither gone, draining nor full.

    If none does, gives the last that answered.
    """
    seen: set[str] = set()
    unwilling: list[Answer] = []
    tries = 0
    try:
        while True:
            tries += 1
            is_last = tries >= _TRIES * max(len(seen), 1)
            try:
                answer = await dialer.next_answer()
            except (HungUp, Silent) as error:
                pause = 0.02 * min(tries - 1, _TRIES)
                if is_last or isinstance(error, Silent) or time.monotonic() + pause >= deadline:
                    if unwilling:
                        return unwilling.pop()
                    raise
                await io.sleep(pause)
                continue
            info = answer.info
            if is_last or (not info.draining and info.free_slots and info.server_id not in unwanted):
                return answer
            seen.add(info.server_id)
            if unwilling:
                unwilling.pop().connection.close()
            unwilling.append(answer)
    finally:
        for spare in unwilling:
            spare.connection.close()


def lineage_of(link: Link, description: env_pb.Description) -> Lineage:
    return ((KEY, link.info.key_id), *sorted(description.versions.items()))


def difference(ours: Lineage, theirs: Lineage) -> str:
    own, other = dict(ours), dict(theirs)
    return ", ".join(
        f"{name} {other.get(name)}, not {own.get(name)}"
        for name in own | other
        if own.get(name) != other.get(name)
    )


async def alike(links: list[Link], spec: env_pb.EnvironmentSpec, mixed: bool) -> list[Link]:
    """The largest group of servers that can take each other's slots. Warns of the rest."""
    lineages: dict[Link, Lineage] = {}
    refusals: dict[Link, GymwireError] = {}
    request = pb.DescribeEnvironmentRequest(spec=spec)
    results = await links[0].io.together([link.ask("describe_environment", request) for link in links])
    for link, result in zip(links, results, strict=True):
        if isinstance(result, Broken | Unavailable | AtCapacity):
            continue
        if isinstance(result, GymwireError):
            refusals[link] = result
        elif isinstance(result, BaseException):
            raise result
        else:
            lineages[link] = lineage_of(link, result.description)
    if not lineages:
        if refusals:
            raise next(iter(refusals.values()))
        return links
    common = Counter(lineages.values()).most_common(1)[0][0]
    problems = {link: str(error) for link, error in refusals.items()}
    if not mixed:
        problems |= {
            link: f"it has {difference(common, own)}" for link, own in lineages.items() if own != common
        }
    for link, problem in problems.items():
        warnings.warn(f"the server at {link.endpoint} is passed over for {spec.id}: {problem}", stacklevel=2)
    return [link for link in lineages if link not in problems]


def by_load(links: Sequence[Link]) -> list[Link]:
    """The servers that take new pools, the least loaded first. Ties are broken at random."""
    willing = [link for link in links if not link.draining]
    return sorted(
        willing, key=lambda link: (link.info.used_slots / link.info.workers, random.SystemRandom().random())
    )


def allot(links: Sequence[Link], count: int, divisible: bool) -> list[tuple[Link, int]]:
    """Shares out slots in proportion to free capacity."""
    if not (ranked := by_load(links)):
        raise Unavailable("every server is draining")
    total = sum(link.info.free_slots for link in ranked)
    if len(ranked) == 1 or not divisible or count == 1 or total < count:
        # If there is no room, the server's own refusal names its limit.
        return [(next((link for link in ranked if link.info.free_slots >= count), ranked[0]), count)]
    shares = {link: divmod(count * link.info.free_slots, total) for link in ranked}
    spare = count - sum(whole for whole, _ in shares.values())
    lucky = sorted(ranked, key=lambda link: -shares[link][1])[:spare]
    sizes = [(link, shares[link][0] + (link in lucky)) for link in links if link in shares]
    return [(link, size) for link, size in sizes if size]
