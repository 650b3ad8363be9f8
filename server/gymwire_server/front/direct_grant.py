"""Who may reach a pool's workers directly."""

from __future__ import annotations

import itertools
import secrets
import socket
from collections.abc import Sequence

from gymwire.errors import Denied, InvalidRequest
from gymwire.v1 import direct_pb2
from gymwire_server.front.shard_handle import ShardHandle
from gymwire_server.shared_memory.shard_table import FENCE, GRANT

_SECRET_BYTES = 16
_grants = itertools.count(1)


def end_connections(shard: ShardHandle) -> None:
    """The shard's open connections take no more requests. New ones can be made with the same key."""
    if shard.row[GRANT]:
        shard.row[GRANT] = next(_grants)


class DirectGrant:
    """The secrets that a client gets over gRPC, and shows on the direct port."""

    def __init__(self, shards: Sequence[ShardHandle]) -> None:
        self._shards = shards
        self.route, self.proof = secrets.token_bytes(_SECRET_BYTES), secrets.token_bytes(_SECRET_BYTES)
        self._is_suspended = False
        self.renew(epoch=0)

    def renew(self, epoch: int) -> None:
        """Makes a new key. Connections that were opened with the last one take no more requests."""
        self._key, self._epoch = secrets.token_bytes(_SECRET_BYTES), epoch
        self.set_suspended(self._is_suspended)
        self.fence(0)

    def set_suspended(self, is_suspended: bool) -> None:
        """Either way, the connections that are open take no more requests."""
        self._is_suspended = is_suspended
        grant = 0 if is_suspended else next(_grants)
        for shard in self._shards:
            shard.row[GRANT] = grant

    def fence(self, sequence: int) -> None:
        """This request has come over gRPC. A copy of it, or an older one, may still be on its way directly."""
        for shard in self._shards:
            shard.row[FENCE] = sequence

    def hand_over(self, connected: socket.socket, shard: int) -> None:
        if self._is_suspended:
            raise Denied("this game has seats, and only they can move it")
        if shard >= len(self._shards):
            raise InvalidRequest(f"the pool has {len(self._shards)} shards, and so no shard {shard}")
        self._shards[shard].hand_over(connected, self._key, self._epoch)

    def message(self, port: int) -> direct_pb2.DirectAccess:
        return direct_pb2.DirectAccess(port=port, route=self.route, proof=self.proof, key=self._key)
