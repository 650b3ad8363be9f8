"""Finds the way back to one particular server: through a load balancer, or by another address."""

from __future__ import annotations

import math
import time

from gymwire._remote.access import Access
from gymwire._remote.connecting import Answer, Dialer, HungUp, Silent
from gymwire._remote.resolving import resolve_all
from gymwire._transport.endpoints import Endpoint
from gymwire._transport.io import Io
from gymwire._transport.stream import Broken
from gymwire.errors import GymwireError

# A load balancer gets this many tries, for each server seen behind it, to lead back to the right one.
_BALANCER_TRIES = 12
# Most other addresses have one other server each, and there may be hundreds of them.
_TRIES_ELSEWHERE = 3
_MAX_HANG_UPS = 5


async def find_server(
    io: Io, access: Access, endpoint: Endpoint, server_id: str, timeout: float | None
) -> Answer | None:
    """A new stream to this server, or None if others answer at its endpoint and no address leads to it.

    Args:
        endpoint: Where it was last reached.
        timeout: Try only there, and for no longer than this.

    Raises:
        Broken: No server answers at that endpoint, and no other address leads to this one.
    """
    if timeout is not None:
        return await _find_at(io, access, endpoint, server_id, timeout, time.monotonic() + timeout)
    try:
        answer = await _find_at(io, access, endpoint, server_id, access.silence)
    except Broken:
        if (answer := await _find_elsewhere(io, access, endpoint, server_id)) is None:
            raise
    return answer or await _find_elsewhere(io, access, endpoint, server_id)


async def _find_at(
    io: Io,
    access: Access,
    endpoint: Endpoint,
    server_id: str,
    timeout: float,
    deadline: float = math.inf,
    tries_for_one_server: int = 2 * _BALANCER_TRIES,
) -> Answer | None:
    others: set[str] = set()
    tries = hang_ups = 0
    last_answer = time.monotonic()
    with Dialer(io, access, endpoint, timeout, deadline) as dialer:
        while True:
            tries += 1
            most = _BALANCER_TRIES * (len(others) + 1)
            if len(others) == 1:
                # There may be no balancer here at all.
                most = tries_for_one_server
            if tries > most and not dialer.is_waiting:
                return None
            try:
                answer = await dialer.next_answer(may_dial=tries <= most)
            except HungUp:
                # One more cut is no reason to give up a server, and the snapshots that it keeps.
                hang_ups += 1
                if hang_ups > _MAX_HANG_UPS or time.monotonic() - last_answer > timeout:
                    raise
                await io.sleep(0.01 * hang_ups)
                continue
            except Silent as error:
                if others:
                    # The endpoint itself is not silent, so the slots may yet find a home behind it.
                    raise Broken(str(error)) from None
                raise
            if answer.info.server_id == server_id:
                return answer
            others.add(answer.info.server_id)
            answer.connection.close()
            last_answer = time.monotonic()


async def _find_elsewhere(io: Io, access: Access, tried: Endpoint, server_id: str) -> Answer | None:
    # If the server is really gone, all of this only delays the failover.
    timeout = access.silence / 3
    deadline = time.monotonic() + timeout
    answers: list[Answer] = []

    async def try_one(endpoint: Endpoint) -> None:
        if answer := await _find_at(io, access, endpoint, server_id, timeout, deadline, _TRIES_ELSEWHERE):
            answers.append(answer)

    try:
        endpoints, _ = await resolve_all(io, access, timeout / 2)
        for result in await io.together([try_one(endpoint) for endpoint in endpoints if endpoint != tried]):
            if result is not None and not isinstance(result, Broken | GymwireError):
                raise result
        return answers.pop(0) if answers else None
    finally:
        for spare in answers:
            spare.connection.close()
