"""Who is calling, and how much they may have."""

from __future__ import annotations

import hashlib
import hmac
import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from gymwire.errors import AtCapacity, Unauthenticated
from gymwire_server.settings import Settings, Tenant

_RESOURCES = ("max_pools", "max_slots", "max_snapshot_bytes")


@dataclass(eq=False)
class Account:
    """What one token, or the whole server, has in use. Each resource goes by the name of its limit."""

    name: str
    limits: Settings | Tenant | None
    server: Account | None = None
    used: dict[str, int] = field(default_factory=lambda: dict.fromkeys(_RESOURCES, 0))
    steps: int = 0
    """Those of its closed pools and of its rollouts."""

    def free(self, resource: str) -> int:
        limit = getattr(self.limits, resource, None)
        rooms: list[int] = [limit - self.used[resource]] if limit else []
        return min(rooms + ([self.server.free(resource)] if self.server else []))

    def visible_used_slots(self) -> int:
        """The server's load as this token may know it, which is enough to choose between servers.

        Its own slots count exactly. Those of other tokens are rounded down to a power of four.
        """
        assert self.server is not None
        own = self.used["max_slots"]
        others = self.server.used["max_slots"] - own
        if not others:
            return own
        rounded: int = 4 ** ((others.bit_length() - 1) // 2)
        return own + rounded

    def visible_free_slots(self) -> int:
        """Its room for more slots. The exact figure would give away how many the other tokens have.

        It errs upwards, by at most an eighth, so that no client passes over a server that has room.
        """
        assert self.server is not None
        if not self.free("max_pools"):
            return 0
        room = self.server.free("max_slots")
        unit = 1 << max(room.bit_length() - 4, 0)
        rooms = [math.ceil(room / unit) * unit]
        for account in self._chain():
            if limit := getattr(account.limits, "max_slots", None):
                rooms.append(limit - self.used["max_slots"])
        return min(rooms)

    def take(self, **amounts: int) -> None:
        """Takes all of these, or none."""
        for account in self._chain():
            for resource, amount in amounts.items():
                limit = getattr(account.limits, resource, None)
                if limit and amount > 0 and account.used[resource] + amount > limit:
                    whose = "this token's" if account.server else "the server's"
                    raise AtCapacity(
                        f"{amount} more {resource.rpartition('_')[2]} would pass {whose} {resource} "
                        f"({limit}, of which you use {self.used[resource]})",
                        resource,
                    )
        self.give_back(**{resource: -amount for resource, amount in amounts.items()})

    def give_back(self, **amounts: int) -> None:
        for account in self._chain():
            for resource, amount in amounts.items():
                account.used[resource] -= amount

    def _chain(self) -> list[Account]:
        return [self, self.server] if self.server else [self]


class Gate:
    def __init__(self, settings: Settings) -> None:
        self.server = Account("", settings)
        self._default = Account("default", None, self.server)
        tokens = [
            (tenant.token, Account(name, tenant, self.server)) for name, tenant in settings.tenants.items()
        ]
        tokens += [(settings.token, self._default)] if settings.token else []
        self._accounts = [(_digest(token.get_secret_value().strip()), account) for token, account in tokens]

    def admit(self, metadata: Iterable[Any] | None) -> Account:
        if not self._accounts:
            return self._default
        header = next((value for key, value in metadata or () if key == "authorization"), "")
        scheme, _, token = header.partition(" ")
        # Digests have one length, and every one is compared, so timing tells nothing.
        given = _digest(token)
        found = [account for digest, account in self._accounts if hmac.compare_digest(digest, given)]
        if scheme.lower() != "bearer" or not (token and found):
            raise Unauthenticated(
                "the token is wrong" if header else "this server needs a token (GYMWIRE_TOKEN)"
            )
        return found[0]


def _digest(token: str) -> bytes:
    return hashlib.sha256(token.encode(errors="replace")).digest()
