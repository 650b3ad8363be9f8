"""Requests and replies to one server, over as many connections as that takes."""

from __future__ import annotations

import functools
import itertools
import ssl
import time
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from google.protobuf.message import DecodeError

from gymwire._transport.endpoints import Endpoint, Tls
from gymwire._transport.io import Connection, Io, Unopened, describe_failure
from gymwire._transport.stream import Broken, GrpcStream
from gymwire.errors import AtCapacity, Denied, GymwireError, Unavailable
from gymwire.v1 import service_pb2 as pb
from gymwire.wire.status import decode_error

TICK_SECONDS = 0.25
# A load balancer gets this many tries, for each server seen behind it, to lead back to the right one.
_BALANCER_TRIES = 12
_MAX_HANG_UPS = 5
_MAX_BREAKS = 50


@dataclass(frozen=True)
class Access:
    """How to reach servers."""

    addresses: tuple[str, ...]
    token: str | None = field(repr=False)
    tls: Tls | None
    timeout: float

    @property
    def silence(self) -> float:
        """How long a server may take over a request that it answers at once."""
        return min(3.0, self.timeout / 2)


@functools.lru_cache(maxsize=16)
def _tls_context(tls: Tls, _hour: int) -> ssl.SSLContext:
    """Read again now and then, so that a long run selections up renewed certificates."""
    return tls._context()


class Call:
    """A request, and in time its reply."""

    __slots__ = ("encoded", "name", "reply_bytes", "request", "response", "selections", "sequence")

    def __init__(self, request: pb.StreamRequest, name: str, selections: Sequence[Any] = ()) -> None:
        self.request, self.name = request, name
        self.selections = selections
        """The snapshot slots that it restores, which another server would have to be sent."""
        self.encoded = b""
        self.sequence = self.reply_bytes = 0
        self.response: pb.StreamResponse | None = None

    def result(self) -> Any:
        assert self.response is not None
        if self.response.HasField("error"):
            raise decode_error(self.response.error)
        return getattr(self.response, self.name)


class Link:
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
        """Kept snapshots to free with the next request. Finalizers append here, from any thread."""
        self.snapshots: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()
        """The snapshots that this link's lease keeps, by their ids."""
        self.on_reply: Callable[[Call, pb.StreamResponse], None] | None = None
        self.bytes_moved = 0
        self._ids = itertools.count(1)
        self._max_bytes = int(info.limits["max_message_bytes"])
        self._renewed = self._asked = time.monotonic()
        self._probed = 0.0
        self._breaks = 0

    @classmethod
    async def open(cls, io: Io, access: Access, endpoint: Endpoint, timeout: float) -> Link:
        """Raises `Broken` if the server cannot be reached."""
        return cls(io, access, endpoint, *await _greet(io, access, endpoint, timeout))

    def new_link(self) -> Link:
        """A link to the same server, which connects when it is first used."""
        return Link(self.io, self.access, self.endpoint, Unopened(), self.info)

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
        if call.sequence:
            self._renewed = now
        self.pending[call.request.id] = call
        if self.released:
            self._send_heartbeat(now)
        self._send(call.encoded)

    def _send(self, encoded: bytes) -> None:
        self.bytes_moved += len(encoded)
        self.connection.stream.send(encoded)
        self.connection.flush()

    def _send_heartbeat(self, now: float) -> None:
        released = [self.released.popleft() for _ in range(min(len(self.released), self._max_bytes // 100))]
        heartbeat = pb.HeartbeatRequest(pool_id=self.pool_id)
        self._renewed = now
        self._send(
            pb.StreamRequest(id=next(self._ids), release=released, heartbeat=heartbeat).SerializeToString()
        )

    def take_in(self) -> None:
        """Handles what has arrived, and renews the lease. Raises `Broken` if the server is gone or silent."""
        connection = self.connection
        inbox = connection.stream.inbox
        while inbox:
            self.bytes_moved += (size := len(inbox[0]))
            response = _next_response(connection)
            self.draining |= response.draining
            if (call := self.pending.get(response.id)) is not None:
                call.reply_bytes = size
                if self.on_reply is not None:
                    self.on_reply(call, response)
                call.response, self._breaks = response, 0
                del self.pending[response.id]
        if connection.error is not None:
            raise connection.error.with_traceback(None)
        now = time.monotonic()
        if self._probed > connection.heard:
            if now - self._probed > self.access.silence:
                connection.poll()
                if self._probed > connection.heard:
                    connection.fail(Broken(f"the server has been silent for {now - connection.heard:.0f} s"))
                    raise Broken(str(connection.error))
        elif (self.pending and now - max(connection.heard, self._asked) > self.access.silence / 3) or (
            now - self._renewed > min(self.info.lease_seconds / 4, 15) or (self.released and not self.pending)
        ):
            self._probed = now
            self._send_heartbeat(now)

    async def reconnect(self, timeout: float | None = None) -> bool:
        """Sends the unanswered requests again, or gives False if another server answers in its place.

        Raises `Broken` if none does.
        """
        cause = self.connection.error
        self.connection.close()
        self._breaks += bool(self.pending)
        if self._breaks > _MAX_BREAKS:
            self._breaks = 0
            raise Unavailable(
                f"the connection to {self.endpoint} broke {_MAX_BREAKS} times over one request: {cause}"
            )
        other_servers: set[str] = set()
        tries = hang_ups = 0
        while (tries := tries + 1) <= _BALANCER_TRIES * (len(other_servers) + 1):
            try:
                connection, info = await _greet(
                    self.io, self.access, self.endpoint, timeout or self.access.silence
                )
            except HungUp:
                # One more cut is no reason to give up a server, and the snapshots that it keeps.
                if (hang_ups := hang_ups + 1) > _MAX_HANG_UPS:
                    raise
                await self.io.sleep(0.01 * hang_ups)
                continue
            except Silent as error:
                if other_servers:
                    raise Broken(str(error)) from None
                raise
            if info.server_id == self.info.server_id:
                self._resume(connection, info)
                return True
            other_servers.add(info.server_id)
            connection.close()
        return False

    def _resume(self, connection: Connection, info: pb.GetServerInfoResponse) -> None:
        self.connection, self.info, self.draining = connection, info, info.draining
        self._max_bytes = int(info.limits["max_message_bytes"])
        self._probed = 0.0
        for call in self.pending.values():
            self._send(call.encoded)
        if self.pool_id:
            self._send_heartbeat(time.monotonic())

    async def finish(self, calls: Sequence[Call]) -> None:
        """Waits for these replies. Raises `Broken` if this server cannot be reached again."""
        failures = 0
        while calls[-1].response is None or any(call.response is None for call in calls):
            await self.io.wait([self.connection], TICK_SECONDS)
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

    def close(self) -> None:
        self.connection.close()


class Replaced(Broken):
    """Another server answers at the address."""


class Silent(Broken):
    """Nothing at the address answered in time."""


class HungUp(Broken):
    """The connection was accepted and then closed, as a proxy does when it has no server or is cut."""


def _next_response(connection: Connection) -> pb.StreamResponse:
    try:
        return pb.StreamResponse.FromString(connection.stream.inbox.popleft())
    except DecodeError:
        connection.stream.inbox.clear()
        connection.fail(error := Broken("the peer sent something that is not a gymwire reply"))
        raise error from None


async def _greet(
    io: Io, access: Access, endpoint: Endpoint, timeout: float
) -> tuple[Connection, pb.GetServerInfoResponse]:
    timeout = min(timeout, 3600)
    deadline, tls = time.monotonic() + timeout, access.tls
    if tls is not None and tls.server_name:
        endpoint = endpoint._replace(name=tls.server_name)
    stream = GrpcStream(endpoint.name, tls is not None, access.token)
    try:
        connection = await io.connect(
            endpoint, _tls_context(tls, int(time.time() // 3600)) if tls else None, stream, timeout
        )
    except ssl.SSLCertVerificationError as error:
        raise Denied(f"the certificate of {endpoint} cannot be trusted: {error.verify_message}") from None
    except TimeoutError:
        raise Silent(f"it did not answer within {timeout:g} s") from None
    except (ConnectionResetError, ssl.SSLEOFError) as error:
        raise HungUp(describe_failure(error)) from None
    except OSError as error:
        raise Broken(describe_failure(error)) from None
    try:
        stream.send(pb.StreamRequest(get_server_info=pb.GetServerInfoRequest()).SerializeToString())
        connection.flush()
        while True:
            while stream.inbox:
                if (response := _next_response(connection)).HasField("get_server_info"):
                    return connection, response.get_server_info
            if isinstance(connection.error, GymwireError):
                raise connection.error
            if connection.error is not None:
                doubt = "Does it want a client certificate?" if tls else "Does it need tls=?"
                raise HungUp(f"{connection.error}. {doubt}")
            if (left := deadline - time.monotonic()) <= 0:
                raise Silent(f"it did not answer within {timeout:g} s")
            await io.wait([connection], left)
    except BaseException:
        connection.close()
        raise
