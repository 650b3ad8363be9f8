"""The lease that keeps a pool and its kept snapshots alive."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass, field

from gymwire_server.front.access import Account


@dataclass(eq=False)
class Lease:
    """Use it as a context manager around a request. While any is under way, the lease does not end."""

    account: Account
    renewed: float = field(default_factory=time.monotonic)
    busy: int = 0
    snapshot_ids: set[str] = field(default_factory=set)
    last_direct_use: Callable[[], float] | None = None
    """When a request last went straight to one of the pool's workers."""

    def renew(self) -> None:
        self.renewed = time.monotonic()

    def idle_seconds(self) -> float:
        if self.busy:
            return 0.0
        if self.last_direct_use is not None:
            self.renewed = max(self.renewed, self.last_direct_use())
        return time.monotonic() - self.renewed

    def __enter__(self) -> None:
        self.busy += 1

    def __exit__(self, *_: object) -> None:
        self.busy -= 1
        self.renew()
