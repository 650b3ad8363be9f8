"""How a client reaches its servers."""

from __future__ import annotations

import functools
import ssl
import time
from dataclasses import dataclass, field
from typing import Literal

from gymwire._transport.addresses import keep_schemes
from gymwire._transport.endpoints import Endpoint, Tls

Transport = Literal["auto", "direct", "grpc"]


@dataclass(frozen=True)
class Access:
    addresses: tuple[str, ...]
    token: str | None = field(repr=False)
    tls: Tls | None
    timeout: float
    transport: Transport = "auto"

    def __post_init__(self) -> None:
        object.__setattr__(self, "addresses", keep_schemes(self.addresses))

    @property
    def silence(self) -> float:
        """How long a server may take over a request that it answers at once."""
        return min(3.0, self.timeout / 2)

    def tls_context(self) -> ssl.SSLContext | None:
        return None if self.tls is None else _tls_context(self.tls, int(time.time() // 3600))

    def server_name(self, endpoint: Endpoint) -> str:
        """The name that the certificate of this endpoint must have."""
        if self.tls is not None and self.tls.server_name:
            return self.tls.server_name
        return endpoint.name


@functools.lru_cache(maxsize=16)
def _tls_context(tls: Tls, _hour: int) -> ssl.SSLContext:
    """Read again now and then, so that a long run picks up renewed certificates."""
    return tls._context()
