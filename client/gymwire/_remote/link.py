"""Requests and replies to one server, over as many connections as that takes."""

from __future__ import annotations

import itertools
import time
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

from gymwire._remote.access import Access
from gymwire._remote.call import Call
from gymwire._remote.connecting import Answer, Silent, next_response
from gymwire._remote.direct import DirectPath, unreachable
from gymwire._remote.direct_port import DirectPort, direct_port_of
from gymwire._remote.releases import Releases
from gymwire._remote.returning import find_server
from gymwire._transport.endpoints import Endpoint
from gymwire._transport.io import Connection, Io, Unopened
from gymwire._transport.stream import Broken
from gymwire.errors import AtCapacity, Unavailable
from gymwire.v1 import service_pb2 as pb
from gymwire.wire.tensors import Budget

TICK_SECONDS = 0.25
_MAX_BREAKS = 50
_MAX_RENEW_SECONDS = 15
# Unless told otherwise, nginx ends a stream that has sent this much.
_USUAL_PROXY_LIMIT = 1 << 20


class Link:
    """A call goes over gRPC, or straight to the workers. Whatever is unanswered can go again over gRPC.

    Attributes:
        pending: The unanswered calls on either path, by their ids, oldest first.
        direct: The direct path of its pool, if the server has one and the user allows it.
    """

    def __init__(
        self,
        io: Io,
        access: Access,
        endpoint: Endpoint,
        connection: Connection,
        info: pb.GetServerInfoResponse,
    ) -> None:
        self.io, self.access, self.endpoint = io, access, endpoint
        self.connection, self.info = connection, info
        self.draining = info.draining
        self.pending: dict[int, Call] = {}
        self.pool_id = ""
        """Whose lease the heartbeats renew."""
        self.released: deque[str] = deque()
        """Kept snapshots to free, until the server has done so. Finalizers append here, from any thread."""
        self._releases = Releases(self.released)
        self.snapshots: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()
        """The snapshots that this link's lease keeps, by their ids."""
        self.on_reply: Callable[[Call, pb.StreamResponse], None] | None = None
        self.direct: DirectPath | None = None
        self.is_concurrent = False
        self.last_was_direct: bool | None = None
        """The path of the last step, if there has been one."""
        self.spare_seconds = access.timeout
        """What finding the server left of the client's timeout."""
        self._grpc_bytes = 0
        self._ids = itertools.count(1)
        self._read_limits()
        self._renewed = self._asked = time.monotonic()
        self._probed = 0.0
        self._breaks = 0
        self._one_at_a_time = False
        """Only the oldest pending call has been sent on this connection."""

    def _read_limits(self) -> None:
        self._max_bytes = int(self.info.limits["max_message_bytes"])
        self._renew_seconds = min(self.info.lease_seconds / 4, _MAX_RENEW_SECONDS)

    def new_link(self) -> Link:
        """A link to the same server, which connects when it is first used."""
        return Link(self.io, self.access, self.endpoint, Unopened(), self.info)

    @property
    def bytes_moved(self) -> int:
        return self._grpc_bytes + (self.direct.bytes_moved if self.direct else 0)

    def direct_port(self) -> DirectPort | None:
        """None if the server has none, or the user wants gRPC alone."""
        if self.access.transport == "grpc" or not self.info.HasField("direct"):
            return None
        return direct_port_of(self.endpoint, self.info.direct, self.access.tls is not None)

    async def check_transport(self) -> None:
        """Raises `Unavailable` if the user asked for the direct path alone, and it cannot be had."""
        if self.access.transport != "direct":
            return
        if (port := self.direct_port()) is None:
            raise Unavailable(
                f"the server at {self.endpoint} has no direct port: it is too old, or its setting "
                "direct is false. Use transport='auto' or 'grpc'"
            )
        timeout = min(self.access.silence, max(self.spare_seconds, 0.01))
        if (port.problem or not port.has_answered) and not await port.probe(self.io, timeout):
            raise unreachable(port, port.problem)

    def serve_pool(self, pool: pb.Pool, first_slot: int) -> None:
        self.pool_id, self.is_concurrent = pool.id, pool.description.concurrent
        if pool.HasField("direct") and (port := self.direct_port()) is not None:
            limits = self.info.limits
            budget = Budget(int(limits["max_tensor_bytes"]), int(limits["max_decompressed_bytes"]))
            self.direct = DirectPath(self.io, self.access, port, pool, first_slot, budget)

    def kept_snapshots(self) -> list[Any]:
        """Safe while other threads let snapshots go."""
        return [data for reference in self.snapshots.valuerefs() if (data := reference()) is not None]

    def is_overdue(self) -> bool:
        """Whether half of the lease has passed with nobody looking after it."""
        return time.monotonic() - self._renewed > self.info.lease_seconds / 2

    async def renew_aside(self) -> None:
        """Renews the lease without touching this link's connection, which another thread may have."""
        self._renewed, other = time.monotonic(), self.new_link()
        try:
            await other.ask("heartbeat", pb.HeartbeatRequest(pool_id=self.pool_id))
        finally:
            other.close()

    def prepare(self, call: Call) -> None:
        """Encodes a call for this link. Raises if the server would end the stream over its size."""
        request = call.request
        request.id = next(self._ids)
        call.encoded = request.SerializeToString()
        if len(call.encoded) > self._max_bytes:
            raise AtCapacity(
                f"a request of {len(call.encoded)} bytes is larger than the server's "
                f"max_message_bytes ({self._max_bytes})",
                "max_message_bytes",
            )

    def post(self, call: Call) -> None:
        now = time.monotonic()
        if not self.pending:
            self._asked = now
        self.pending[call.request.id] = call
        if self.released and self._releases.has_unsent():
            self._send_heartbeat(now)
        direct = self.direct
        if direct is not None and direct.is_open and call.sequence:
            # Calls to the same slot must not overtake each other, so they take the same path.
            if (call.is_apart or len(self.pending) == direct.unanswered + 1) and direct.post(call):
                call.is_direct = True
                if call.name == "step":
                    self.last_was_direct = True
                return
            if direct.unanswered and not call.is_apart:
                direct.close()
                self._send_direct_calls_again()
        if call.sequence:
            self._renewed = now
        if call.name == "step":
            self.last_was_direct = False
        if not self._one_at_a_time:
            self._send(call.encoded)

    def _send(self, encoded: bytes) -> None:
        self._grpc_bytes += len(encoded)
        self.connection.send(encoded)

    def _send_direct_calls_again(self) -> None:
        for call in self.pending.values():
            if call.is_direct:
                call.is_direct = self.last_was_direct = False
                self._send(call.encoded)

    def connections(self) -> list[Connection]:
        """Those worth waiting for."""
        direct = self.direct
        if direct is not None and direct.unanswered:
            return [self.connection, *direct.connections()]
        return [self.connection]

    def _send_heartbeat(self, now: float) -> None:
        request = pb.StreamRequest(id=next(self._ids), heartbeat=pb.HeartbeatRequest(pool_id=self.pool_id))
        request.release.extend(self._releases.take(request.id, self._max_bytes))
        self._renewed = now
        self._send(request.SerializeToString())

    def take_in(self) -> None:
        """Handles what has arrived, and renews the lease. Raises `Broken` if the server is gone or silent."""
        connection = self.connection
        if self.direct is not None and self.direct.unanswered:
            self._take_in_direct(self.direct)
        inbox = connection.stream.inbox
        while inbox:
            size = len(inbox[0])
            self._grpc_bytes += size
            response = next_response(connection)
            self.draining |= response.draining
            if (call := self.pending.get(response.id)) is not None:
                call.reply_bytes = size
                if self.direct is not None and call.sequence:
                    self.direct.needs_check = response.needs_check
                self._complete(call, response)
                if self._one_at_a_time:
                    self._send_oldest()
            else:
                self._releases.confirm(response.id)
        if connection.error is not None:
            raise connection.error.with_traceback(None)
        self._check_liveness(time.monotonic())

    def _take_in_direct(self, direct: DirectPath) -> None:
        finished: list[tuple[Call, pb.StreamResponse]] = []
        is_broken = False
        try:
            direct.take_in(finished)
        except Broken:
            direct.give_up()
            is_broken = True
        for call, response in finished:
            self._complete(call, response)
        if is_broken:
            self._send_direct_calls_again()

    def _complete(self, call: Call, response: pb.StreamResponse) -> None:
        if self.on_reply is not None:
            self.on_reply(call, response)
        call.response, self._breaks = response, 0
        del self.pending[call.request.id]

    def _check_liveness(self, now: float) -> None:
        """Sends a heartbeat when one is due. Raises `Broken` if the last has gone unanswered for too long."""
        connection = self.connection
        if self._probed > connection.heard:
            if now - self._probed > self.access.silence:
                connection.poll()
                if self._probed > connection.heard:
                    connection.fail(Broken(f"the server has been silent for {now - connection.heard:.0f} s"))
                    raise Broken(str(connection.error))
            return
        if self.pending:
            is_due = now - max(connection.heard, self._asked) > self.access.silence / 3
        else:
            is_due = self._releases.has_unsent()
        if is_due or now - self._renewed > self._renew_seconds:
            self._probed = now
            self._send_heartbeat(now)

    async def reconnect(self, timeout: float | None = None) -> bool:
        """Sends the unanswered requests again, or gives False if another server answers in its place.

        Raises `Broken` if none does. Unless given a timeout, it also tries the client's other addresses.
        """
        cause = self.connection.error
        self.close()
        if self.pending:
            self._breaks += 1
        if self._breaks > _MAX_BREAKS:
            self._breaks = 0
            raise self._broke_too_often(cause)
        answer = await find_server(self.io, self.access, self.endpoint, self.info.server_id, timeout)
        if answer is not None:
            self._resume(answer)
        return answer is not None

    def _broke_too_often(self, cause: Exception | None) -> Unavailable:
        message = f"the connection to {self.endpoint} broke {_MAX_BREAKS} times over one request: {cause}"
        size = max((len(call.encoded) for call in self.pending.values()), default=0)
        if size > _USUAL_PROXY_LIMIT // 2:
            message += (
                f". It has {size} bytes: does a proxy limit that, as nginx's client_max_body_size does?"
            )
        return Unavailable(message)

    def _resume(self, answer: Answer) -> None:
        self._probed = 0.0
        self._releases.send_again()
        self.endpoint, self.connection, self.info = answer
        self.draining = self.info.draining
        self._read_limits()
        if self.direct is not None and (port := self.direct_port()) is not None:
            self.direct.port = port
        for call in self.pending.values():
            call.is_direct = False
        # Room that was freed before a call must be free when it arrives.
        if self.pool_id or self.released:
            self._send_heartbeat(time.monotonic())
        # Where a proxy limits a stream's bytes, sending them all again could pass that limit every time.
        self._one_at_a_time = self._breaks > 1
        if self._one_at_a_time:
            self._send_oldest()
        else:
            for call in self.pending.values():
                self._send(call.encoded)

    def _send_oldest(self) -> None:
        if self.pending:
            self._send(next(iter(self.pending.values())).encoded)
        else:
            self._one_at_a_time = False

    async def finish(self, calls: Sequence[Call]) -> None:
        """Waits for these replies. Raises `Broken` if this server cannot be reached again."""
        failures = 0
        while calls[-1].response is None or any(call.response is None for call in calls):
            await self.io.wait(self.connections(), TICK_SECONDS)
            try:
                self.take_in()
            except Broken:
                if self.connection.error is None:
                    raise
                try:
                    if not await self.reconnect():
                        raise Replaced("the server has been replaced by another") from None
                except Broken as error:
                    if (failures := failures + 1) > 3 or isinstance(error, Replaced | Silent):
                        raise
                    await self.io.sleep(0.05 * failures)

    async def ask(self, name: str, message: Any) -> Any:
        """For a request that is harmless to repeat."""
        call = Call(pb.StreamRequest(**{name: message}), name)
        self.prepare(call)
        self.post(call)
        await self.finish([call])
        return call.result()

    def drop_pending(self) -> None:
        if self.direct is not None:
            self.direct.close()
        self.pending.clear()
        self._one_at_a_time = False

    def hang_up(self) -> None:
        """Closes by the client's own choice, so the unanswered calls are not suspected of the break."""
        self.close()
        self.connection.stream.inbox.clear()
        self._breaks = 0

    def close(self) -> None:
        self.connection.close()
        if self.direct is not None:
            self.direct.close()


class Replaced(Broken):
    """Another server answers at the address."""
