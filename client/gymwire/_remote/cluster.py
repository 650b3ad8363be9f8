"""Finds the servers behind some addresses, and chooses among them."""

from __future__ import annotations

import random
import warnings
from collections import Counter
from collections.abc import Sequence

from gymwire._remote.link import Access, HungUp, Link
from gymwire._transport.endpoints import Endpoint
from gymwire._transport.io import Io, describe_failure
from gymwire._transport.stream import Broken
from gymwire.errors import AtCapacity, Denied, GymwireError, Unavailable
from gymwire.v1 import environments_pb2 as env_pb
from gymwire.v1 import service_pb2 as pb

# What must be alike on two servers for a slot to move between them: the snapshot key and the versions.
Lineage = tuple[tuple[str, str], ...]
_TRIES = 6


async def survey(io: Io, access: Access, timeout: float | None = None) -> list[Link]:
    """A new link to each server that answers. Raises `Unavailable` if none does."""
    endpoints: list[Endpoint] = []
    problems: list[str] = []
    for address in access.addresses:
        try:
            endpoints += await io.resolve(address)
        except OSError as error:
            problems.append(f"{address}: {describe_failure(error)}")
    links: dict[str, Link] = {}
    denial = None
    timeout = timeout or (access.timeout if len(endpoints) == 1 else access.silence)
    for endpoint in dict.fromkeys(endpoints):
        try:
            link = await _open_willing(io, access, endpoint, timeout)
            if links.setdefault(link.info.server_id, link) is not link:
                link.close()
        except Broken as error:
            problems.append(f"{endpoint}: {error}")
        except Denied as error:
            denial = error
    if not links:
        raise denial or Unavailable(f"cannot reach a gymwire server at {'; '.join(problems)}")
    return list(links.values())


async def _open_willing(io: Io, access: Access, endpoint: Endpoint, timeout: float) -> Link:
    """Behind a load balancer, another try may reach a server that is neither gone, draining nor full."""
    for attempt in range(_TRIES - 1):
        try:
            link = await Link.open(io, access, endpoint, timeout)
        except HungUp:
            await io.sleep(0.02 * attempt)
            continue
        if not link.draining and link.info.free_slots:
            return link
        link.close()
    return await Link.open(io, access, endpoint, timeout)


def lineage_of(link: Link, description: env_pb.Description) -> Lineage:
    return (("snapshot key", link.info.key_id), *sorted(description.versions.items()))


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
    for link in links:
        try:
            described = await link.ask("describe_environment", pb.DescribeEnvironmentRequest(spec=spec))
            lineages[link] = lineage_of(link, described.description)
        except (Broken, Unavailable, AtCapacity):
            continue
        except GymwireError as error:
            refusals[link] = error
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
