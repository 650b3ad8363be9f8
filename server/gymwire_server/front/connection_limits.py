"""Divides the descriptors that a process may open, so that connections never take the last of them."""

from __future__ import annotations

import resource
import sys
from typing import NamedTuple

from gymwire.errors import AtCapacity

# For listeners, event loops, shared files, metrics, and the start of one worker.
_OWN_DESCRIPTORS = 64
_DESCRIPTORS_FOR_A_WORKER = 4
_MAX_UNPROVEN = 1024


class Limit(NamedTuple):
    most: int
    reason: str

    def check(self, used: int, what: str) -> None:
        """Raises `AtCapacity` if there is no room for one more."""
        if used >= self.most:
            problem = f"the server has no room for more than {self.most} {what} ({self.reason})"
            raise AtCapacity(problem, "max_connections")


class ConnectionLimits(NamedTuple):
    """Streams and direct connections are counted apart, since a client can do without the second only."""

    streams: Limit
    direct: Limit
    direct_on_a_worker: Limit
    grpc_sockets: int
    """More than `streams`, so that a client can still connect and be told why it is refused."""
    unproven: int
    """Connections to the direct port that have yet to greet; and as many to the health port."""


def descriptor_limit() -> int:
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return sys.maxsize if limit == resource.RLIM_INFINITY else limit


def connection_limits(max_connections: int, descriptors: int, processes: int) -> ConnectionLimits:
    """
    Args:
        descriptors: The most that one process may open. Workers inherit the front's limit.
        processes: The most workers that there may be.
    """
    kept = min(_OWN_DESCRIPTORS + _DESCRIPTORS_FOR_A_WORKER * processes, descriptors // 2)
    unproven = max(min(descriptors // 32, _MAX_UNPROVEN), 1)
    grpc_sockets = min(descriptors - kept - 2 * unproven, 2**31 - 1)
    by_setting = Limit(max_connections, "max_connections")
    reason = f"max_connections, lowered to fit its limit of {descriptors} open files: see `ulimit -n`"
    return ConnectionLimits(
        streams=min(by_setting, Limit(grpc_sockets - unproven, reason)),
        direct=by_setting,
        # The rest are for its environments.
        direct_on_a_worker=Limit(descriptors * 3 // 4 - _OWN_DESCRIPTORS, reason),
        grpc_sockets=grpc_sockets,
        unproven=unproven,
    )
