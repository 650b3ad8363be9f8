"""Opens a gRPC stream to a server, and learns which server it is."""

from __future__ import annotations

import math
import ssl
import time
from typing import NamedTuple

from google.protobuf.message import DecodeError
from typing_extensions import Self

from gymwire._remote.access import Access
from gymwire._transport.endpoints import Endpoint
from gymwire._transport.grpc_stream import GrpcStream, is_http2
from gymwire._transport.io import Connection, Io, describe_failure
from gymwire._transport.stream import Broken
from gymwire.errors import Denied, GymwireError
from gymwire.v1 import service_pb2 as pb
from gymwire.v1.direct_pb2 import Welcome
from gymwire.v1.errors_pb2 import REASON_AT_CAPACITY
from gymwire.wire.frames import LENGTH

_MAX_TIMEOUT = 3600.0
# After this long with no answer, one more stream is opened. The pause then doubles.
_FIRST_PAUSE_SECONDS = 0.5
# OpenSSL's words for a reply that is not TLS at all.
_NOT_TLS = ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE", "PACKET_LENGTH_TOO_LONG")


class Silent(Broken):
    """Nothing at the address answered in time."""


class HungUp(Broken):
    """The connection was accepted and then closed or refused, as by a proxy that has no server or is cut."""


class Crowded(HungUp):
    """The server has as many streams as it allows."""


class Answer(NamedTuple):
    """An open stream, and the server at its other end."""

    endpoint: Endpoint
    connection: Connection
    info: pb.GetServerInfoResponse


class _Attempt(NamedTuple):
    connection: Connection
    stream: GrpcStream
    deadline: float


def next_response(connection: Connection) -> pb.StreamResponse:
    try:
        return pb.StreamResponse.FromString(connection.stream.inbox.popleft())
    except DecodeError:
        connection.stream.inbox.clear()
        connection.fail(error := Broken("the peer sent something that is not a gymwire reply"))
        raise error from None


class Dialer:
    """Opens streams to one endpoint. Use it in a `with` block, which closes those that never answered.

    A load balancer may give a stream to a frozen server. So while one is silent others are opened, and
    it is kept meanwhile, for its server may only be slow.

    Args:
        timeout: How long each stream may take to answer.
        deadline: When all must have.
    """

    def __init__(
        self, io: Io, access: Access, endpoint: Endpoint, timeout: float, deadline: float = math.inf
    ) -> None:
        self._io, self._access, self._endpoint = io, access, endpoint
        self._timeout, self._deadline = min(timeout, _MAX_TIMEOUT), deadline
        self._waiting: list[_Attempt] = []
        self._failure: Broken | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for attempt in self._waiting:
            attempt.connection.close()

    @property
    def is_waiting(self) -> bool:
        """Whether some stream has yet to answer."""
        return bool(self._waiting)

    async def next_answer(self, may_dial: bool = True) -> Answer:
        """The next stream to answer, which is then the caller's to close.

        Args:
            may_dial: False only waits for the streams that are already open, of which there must be one.

        Raises:
            Broken: No server answers.
            Denied: Either side refuses the other.
        """
        pause = min(_FIRST_PAUSE_SECONDS, self._timeout / 3)
        next_dial = 0.0 if may_dial else math.inf
        while (answer := self._take_answer()) is None:
            now = time.monotonic()
            limit = min(self._waiting[0].deadline if self._waiting else now + self._timeout, self._deadline)
            if now >= limit:
                raise self._silent()
            if now < next_dial:
                connections = [attempt.connection for attempt in self._waiting]
                await self._io.wait(connections, _time_until(min(limit, next_dial)))
                continue
            try:
                # Nobody listens to the earlier streams while this one connects.
                await self._dial(min(limit, now + pause) if self._waiting else limit)
            except Broken as error:
                self._note_failure(error)
            next_dial, pause = time.monotonic() + pause, 2 * pause
        return answer

    def _silent(self) -> Silent:
        earlier = f" ({self._failure})" if self._failure else ""
        return Silent(f"it did not answer within {self._timeout:.3g} s{earlier}")

    def _note_failure(self, error: Broken) -> None:
        """Raises unless another stream may still answer."""
        if not isinstance(error, Silent):
            self._failure = error
        if not self._waiting:
            raise error

    async def _dial(self, limit: float) -> None:
        io, access, endpoint, started = self._io, self._access, self._endpoint, time.monotonic()
        name, context = access.server_name(endpoint), access.tls_context()
        stream = GrpcStream(endpoint.authority(name), context is not None, access.token)
        try:
            connected = await io.connect(endpoint, _time_until(limit))
            connection = await io.adopt(connected, name, context, stream, _time_until(limit))
        except ssl.SSLCertVerificationError as error:
            raise Denied(f"the certificate of {endpoint} cannot be trusted: {error.verify_message}") from None
        except TimeoutError:
            raise self._silent() from None
        except (ConnectionResetError, ssl.SSLEOFError) as error:
            raise HungUp(describe_failure(error)) from None
        except OSError as error:
            if getattr(error, "reason", None) in _NOT_TLS:
                raise Broken(
                    "it does not answer in TLS. Has it no certificate, or is this a direct port?"
                ) from None
            raise Broken(describe_failure(error)) from None
        self._waiting.append(_Attempt(connection, stream, started + self._timeout))
        connection.send(pb.StreamRequest(get_server_info=pb.GetServerInfoRequest()).SerializeToString())

    def _take_answer(self) -> Answer | None:
        for attempt in list(self._waiting):
            connection = attempt.connection
            connection.poll()
            if (info := _read_info(connection)) is not None:
                self._waiting.remove(attempt)
                return Answer(self._endpoint, connection, info)
            if isinstance(connection.error, GymwireError):
                raise connection.error
            if connection.error is not None:
                self._waiting.remove(attempt)
                self._note_failure(self._explain(connection.error, attempt.stream.first_bytes))
        return None

    def _explain(self, error: Broken, first_bytes: bytes) -> Broken:
        """Why a stream ended before any server had answered on it."""
        if isinstance(error, Crowded):
            return error
        if is_http2(first_bytes):
            return HungUp(str(error))
        if _is_direct_port(first_bytes):
            return Broken("this is a server's direct port (direct_port): give its gRPC port (port) instead")
        if first_bytes.startswith(b"HTTP/1."):
            doubt = "" if self._access.tls else ", or the client needs tls="
            return Broken(f"it answers in HTTP/1: a proxy needs HTTP/2 turned on{doubt}")
        doubt = "Does it want a client certificate?" if self._access.tls else "Does it need tls=?"
        return HungUp(f"{error}. {doubt}")


def _time_until(deadline: float) -> float:
    # To a socket, a timeout of zero means something else.
    return max(deadline - time.monotonic(), 1e-3)


def _read_info(connection: Connection) -> pb.GetServerInfoResponse | None:
    while connection.stream.inbox:
        try:
            response = next_response(connection)
        except Broken:
            return None
        if response.HasField("get_server_info"):
            return response.get_server_info
        if response.error.reason == REASON_AT_CAPACITY:
            # This says more than the end of the stream, which may have come with it.
            connection.error = Crowded(response.error.message)
            connection.close()
    return None


def _is_direct_port(first_bytes: bytes) -> bool:
    """That port answers whatever is not a greeting with one frame, which holds an error."""
    size, message = first_bytes[: LENGTH.size], first_bytes[LENGTH.size :]
    try:
        return int.from_bytes(size, "big") == len(message) and Welcome.FromString(message).HasField("error")
    except DecodeError:
        return False
