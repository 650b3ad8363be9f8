"""Turns a client's addresses into endpoints, within a time limit."""

from __future__ import annotations

import time

from gymwire._remote.access import Access
from gymwire._transport.endpoints import Endpoint
from gymwire._transport.io import Io, describe_failure
from gymwire._transport.lookups import StillResolving


async def resolve_all(io: Io, access: Access, timeout: float) -> tuple[list[Endpoint], list[str]]:
    """Gives the endpoints, and a problem for each address that has none."""
    started = time.monotonic()

    async def resolve(address: str) -> list[Endpoint]:
        while True:
            try:
                found = await io.resolve(address)
            except StillResolving:
                # One slow name must leave time for the servers of the others.
                if time.monotonic() - started > (min(timeout, access.silence) if resolved else timeout):
                    raise
            else:
                resolved.append(address)
                return found

    resolved: list[str] = []
    endpoints: list[Endpoint] = []
    problems = []
    results = await io.together([resolve(address) for address in access.addresses])
    for address, result in zip(access.addresses, results, strict=True):
        if isinstance(result, OSError):
            problems.append(f"{address}: {describe_failure(result)}")
        elif isinstance(result, BaseException):
            raise result
        else:
            endpoints += result
    return list(dict.fromkeys(endpoints)), problems
