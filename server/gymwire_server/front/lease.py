"""The lease that keeps a pool and its kept snapshots alive."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass, field

from gymwire_server.front.access import Account


@dataclass(eq=False)
class Caller:
    """A stream, or one unary call."""

    left_at: float | None = None

    def leave(self) -> None:
        self.left_at = time.monotonic()


@dataclass(eq=False)
class Lease:
    """It does not end while a client waits for a reply, nor within `with lease:`, for the server's own work."""

    account: Account
    renewed: float = field(default_factory=time.monotonic)
    has_ended: bool = False
    snapshot_ids: set[str] = field(default_factory=set)
    last_direct_use: Callable[[], float] | None = None
    """When a request last went straight to one of the pool's workers."""
    _holds: int = 0
    _requests: int = 0
    _waiting: set[Caller] = field(default_factory=set)

    @property
    def is_busy(self) -> bool:
        return bool(self._holds or self._requests)

    def renew(self) -> None:
        self.renewed = time.monotonic()

    def begin_request(self, caller: Caller) -> None:
        """The request holds the lease only while its caller is there: a rollout can take hours."""
        self._requests += 1
        self._waiting.add(caller)
        self.renew()

    def end_request(self) -> None:
        self._requests -= 1
        if not self._requests:
            self._waiting.clear()
        self.renew()

    def note_heartbeat(self, caller: Caller) -> None:
        """A caller that sends heartbeats while it waits is judged by them. A frozen one stays connected."""
        self._waiting.discard(caller)

    def idle_seconds(self) -> float:
        for caller in list(self._waiting):
            if caller.left_at is not None:
                self._waiting.remove(caller)
                self.renewed = max(self.renewed, caller.left_at)
        if self._holds or self._waiting:
            return 0.0
        if self.last_direct_use is not None:
            self.renewed = max(self.renewed, self.last_direct_use())
        return time.monotonic() - self.renewed

    def __enter__(self) -> None:
        self._holds += 1

    def __exit__(self, *_: object) -> None:
        self._holds -= 1
        self.renew()
