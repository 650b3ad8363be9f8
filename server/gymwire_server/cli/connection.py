"""Turns a command's options into a client, and into environments."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import gymwire
from gymwire._embedded import local_server
from gymwire._options import fill_request
from gymwire._transport.io import finish
from gymwire.v1 import environments_pb2 as env_pb
from gymwire.v1 import service_pb2 as pb
from gymwire_server.cli.options import Environment, Servers
from gymwire_server.cli.terminal import progress

# Variables that are meant for a real server must not lock the embedded one, or make it open ports.
_PRIVATE: dict[str, Any] = {
    **dict.fromkeys(("token", "tls_cert", "tls_key", "tls_client_ca", "health_port", "metrics_port")),
    "tenants": {},
    # The command reports what goes wrong itself.
    "log_level": "error",
    # Ctrl-Z stops the heartbeats too.
    "lease_seconds": 7 * 86400,
}


def start_embedded(servers: Servers, **settings: Any) -> gymwire.Server:
    """A setting that is None or empty is left to the variables."""
    chosen = {"imports": list(servers.imports), **settings}
    with progress("starting a server"):
        return gymwire.serve(**_PRIVATE, **{name: value for name, value in chosen.items() if value})


@contextmanager
def connected(servers: Servers, workers: int | None = 1) -> Iterator[gymwire.Client]:
    """With no address, starts an embedded server with that many workers; None leaves it to the settings."""
    with ExitStack() as stack:
        if servers.addresses:
            files = (servers.tls_ca, servers.tls_client_cert, servers.tls_client_key, servers.tls_server_name)
            tls = gymwire.Tls(*files) if servers.tls or any(files) else False
            client = gymwire.Client(
                servers.addresses,
                token=servers.token,
                tls=tls,
                timeout=servers.timeout,
                transport=servers.transport,
            )
        else:
            server = stack.enter_context(start_embedded(servers, workers=workers, allow_files=["*"]))
            client = gymwire.Client(
                server.address, tls=False, timeout=servers.timeout, transport=servers.transport
            )
        yield stack.enter_context(client)


def describe(client: gymwire.Client, environment: Environment, reset: bool = False) -> env_pb.Description:
    kind: Any = f"KIND_{(environment.kind or 'unspecified').upper()}"
    pool = pb.CreatePoolRequest(spec=env_pb.EnvironmentSpec(kind=kind))
    arguments, wrappers = environment.arguments, environment.wrappers
    fill_request(pool, environment.id, arguments, None, wrappers, gymwire.PoolOptions(), None)
    if server := local_server(client._inner._given.addresses[0]):
        server._share_bridged_id(pool.spec.kind, environment.id)
    request = pb.DescribeEnvironmentRequest(spec=pool.spec, reset=reset)
    with progress(f"building {environment.id}"):
        (_, reply), *_ = finish(client._inner._ask("describe_environment", request, first=True))
    description: env_pb.Description = reply.description
    return description


def make(client: gymwire.Client, environment: Environment, kind: int, slots: int = 0, **options: Any) -> Any:
    """A pool of `slots`, or by default one environment. `options` are those of `PoolOptions`."""
    makers: dict[int, Any] = {
        env_pb.KIND_SINGLE_AGENT: client.make_vec if slots else client.make,
        env_pb.KIND_PARALLEL: client.make_parallel_vec if slots else client.make_parallel,
        env_pb.KIND_TURN_BASED: client.make_aec,
    }
    with progress(f"building {environment.id}"):
        return makers[kind](
            environment.id,
            *([slots] if slots else []),
            env_kwargs=environment.arguments,
            wrappers=environment.wrappers,
            pool=gymwire.PoolOptions(**options),
        )
