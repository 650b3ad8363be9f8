"""Who is calling, and how much they may have."""

from __future__ import annotations

import hashlib
import hmac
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

    def free(self, resource: str) -> int:
        limit = getattr(self.limits, resource, None)
        rooms: list[int] = [limit - self.used[resource]] if limit else []
        return min(rooms + ([self.server.free(resource)] if self.server else []))

    def take(self, **amounts: int) -> None:
        """Takes all of these, or none."""
        for account in self._chain():
            for resource, amount in amounts.items():
                limit = getattr(account.limits, resource, None)
                if limit and amount > 0 and account.used[resource] + amount > limit:
                    whose = "this token's" if account.server else "the server's"
                    raise AtCapacity(
                        f"{amount} more {resource.rpartition('_')[2]} would pass {whose} {resource} ({limit}, of which "
                        f"{account.used[resource]} in use)",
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
