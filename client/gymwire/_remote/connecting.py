"""Opens a gRPC stream to a server, and learns which server it is."""

from __future__ import annotations

import ssl
import time

from google.protobuf.message import DecodeError

from gymwire._remote.access import Access
from gymwire._transport.endpoints import Endpoint
from gymwire._transport.grpc_stream import GrpcStream
from gymwire._transport.io import Connection, Io, describe_failure
from gymwire._transport.stream import Broken
from gymwire.errors import Denied, GymwireError
from gymwire.v1 import service_pb2 as pb


class Silent(Broken):
    """Nothing at the address answered in time."""


class HungUp(Broken):
    """The connection was accepted and then closed, as a proxy does when it has no server or is cut."""


def next_response(connection: Connection) -> pb.StreamResponse:
    try:
        return pb.StreamResponse.FromString(connection.stream.inbox.popleft())
    except DecodeError:
        connection.stream.inbox.clear()
        connection.fail(error := Broken("the peer sent something that is not a gymwire reply"))
        raise error from None


async def open_stream(
    io: Io, access: Access, endpoint: Endpoint, timeout: float
) -> tuple[Connection, pb.GetServerInfoResponse]:
    """Raises `Broken` if no server answers, and `Denied` if either side refuses the other."""
    timeout = min(timeout, 3600)
    deadline, tls = time.monotonic() + timeout, access.tls
    name, context = access.server_name(endpoint), access.tls_context()
    stream = GrpcStream(name, tls is not None, access.token)
    try:
        connection = await io.adopt(await io.connect(endpoint, timeout), name, context, stream, timeout)
    except ssl.SSLCertVerificationError as error:
        raise Denied(f"the certificate of {endpoint} cannot be trusted: {error.verify_message}") from None
    except TimeoutError:
        raise Silent(f"it did not answer within {timeout:g} s") from None
    except (ConnectionResetError, ssl.SSLEOFError) as error:
        raise HungUp(describe_failure(error)) from None
    except OSError as error:
        raise Broken(describe_failure(error)) from None
    try:
        connection.send(pb.StreamRequest(get_server_info=pb.GetServerInfoRequest()).SerializeToString())
        while True:
            while stream.inbox:
                if (response := next_response(connection)).HasField("get_server_info"):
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
