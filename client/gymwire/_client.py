"""Makes environments on a set of servers."""

from __future__ import annotations

import dataclasses
import functools
import os
import weakref
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from typing import Any, Concatenate, Literal, ParamSpec, TypeVar, get_args

from gymnasium.vector import AutoresetMode
from typing_extensions import Self

from gymwire._embedded import implicit_server, local_server
from gymwire._envs import blocking
from gymwire._envs.aec_vector import AsyncAECVectorEnv
from gymwire._envs.base import PoolSpec, Remote
from gymwire._envs.games import AsyncAECEnv, AsyncParallelEnv
from gymwire._envs.parallel_vector import AsyncParallelVectorEnv
from gymwire._envs.single import AsyncEnv
from gymwire._envs.snapshotting import Snapshotting
from gymwire._envs.vector import AsyncVectorEnv
from gymwire._options import (
    EnvKwargs,
    PoolOptions,
    Wrapper,
    autoreset_of,
    fill_request,
    is_native,
    misplaced,
    positive,
)
from gymwire._remote import cluster
from gymwire._remote.access import Access, Transport
from gymwire._remote.link import Link
from gymwire._remote.opening import read_ticket, take_over_parts
from gymwire._remote.pool import RemotePool
from gymwire._transport.asynchronous import ASYNC
from gymwire._transport.blocking import BLOCKING
from gymwire._transport.endpoints import FilePath, Tls
from gymwire._transport.io import Io, finish
from gymwire._transport.stream import Broken
from gymwire.errors import Denied, InvalidRequest, Unavailable
from gymwire.v1 import environments_pb2 as env_pb
from gymwire.v1 import service_pb2 as pb

P = ParamSpec("P")
T = TypeVar("T")
R = TypeVar("R", bound=Snapshotting)
Address = str | Sequence[str] | None
TlsOption = Tls | FilePath | bool | None
DEFAULT_TIMEOUT = 10.0


class AsyncClient:
    """Makes environments whose methods are awaited. It holds no connection, so it can be pickled.

    Args:
        address: "HOST:PORT", "unix:PATH", or a list of those. A name may have several DNS records. By default
            it is $GYMWIRE_ADDRESS, or else an embedded server.
        token: The secret that the servers ask for. By default, $GYMWIRE_TOKEN.
        tls: True, the path of the authority's certificate, or a `Tls`. By default it comes from
            $GYMWIRE_TLS_CA.
        timeout: For how many seconds a call goes on trying to reach a server.
        transport: "auto" sends steps straight to the workers if it can reach them, and otherwise uses gRPC.
            "direct" raises `Unavailable` if it cannot reach them, and "grpc" never tries. By default it is
            $GYMWIRE_TRANSPORT, or else "auto".

    Raises:
        InvalidRequest: An argument is invalid.
    """

    _io: Io = ASYNC

    def __init__(
        self,
        address: Address = None,
        *,
        token: str | None = None,
        tls: TlsOption = None,
        timeout: float = DEFAULT_TIMEOUT,
        transport: Transport | None = None,
    ) -> None:
        if address is None:
            address = os.environ.get("GYMWIRE_ADDRESS") or None
        listed = address.split(",") if isinstance(address, str) else address
        if listed is not None and not (
            isinstance(listed, Sequence) and listed and all(isinstance(each, str) for each in listed)
        ):
            raise InvalidRequest(f"address must be 'HOST:PORT' or a list of those, but is {address!r}")
        addresses = tuple(each.strip() for each in listed or ())
        local = local_server(addresses[0]) if addresses else None
        token = token or (local and local._token) or os.environ.get("GYMWIRE_TOKEN") or ""
        if not (isinstance(token, str) and (token := token.strip()).isascii() and token.isprintable()):
            raise InvalidRequest("a token must be printable ASCII text")
        if not (isinstance(timeout, int | float) and timeout > 0):
            raise InvalidRequest(f"timeout must be a positive number of seconds, but is {timeout!r}")
        self._given = Access(addresses, token or None, _read_tls(tls), timeout, _read_transport(transport))
        self._made: weakref.WeakSet[Remote] = weakref.WeakSet()

    @property
    def _access(self) -> Access:
        if self._given.addresses:
            return self._given
        return dataclasses.replace(self._given, addresses=(implicit_server().address,), token=None, tls=None)

    def __getstate__(self) -> Access:
        return self._given

    def __setstate__(self, access: Access) -> None:
        self._given, self._made = access, weakref.WeakSet()

    async def make(
        self,
        env_id: Any,
        /,
        *,
        wrappers: Sequence[Wrapper] = (),
        env_kwargs: EnvKwargs | None = None,
        pool: PoolOptions | None = None,
        **kwargs: Any,
    ) -> AsyncEnv:
        """Makes one Gymnasium environment on a server.

        Args:
            env_id: An id that the server has. An embedded server also takes a class.
            wrappers: Wrappers to run on the server, innermost first. Each is a name, a class, or a pair of
                one of those and a dict of its arguments.
            env_kwargs: Constructor arguments, for those whose names clash with this method's own.
            pool: How the server runs the environment.
            **kwargs: Arguments for the environment's constructor.

        Returns:
            The environment. Reset it before its first step.

        Raises:
            InvalidRequest: The id is unknown, or an argument is invalid.
            EnvError: The constructor failed for another reason.
            Denied: The token is wrong, or the server's policy forbids this id, argument or wrapper.
            AtCapacity: The server has no room.
            Unavailable: No server answered in time.
        """
        return await self._open(
            AsyncEnv, _one(env_pb.KIND_SINGLE_AGENT), env_id, kwargs, env_kwargs, wrappers, pool
        )

    async def make_vec(
        self,
        env_id: Any,
        /,
        num_envs: int = 1,
        *,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        vectorization_mode: Any = None,
        wrappers: Sequence[Wrapper] = (),
        env_kwargs: EnvKwargs | None = None,
        pool: PoolOptions | None = None,
        **kwargs: Any,
    ) -> AsyncVectorEnv:
        """Makes a pool of Gymnasium environments, which gives the same results as a `SyncVectorEnv`.

        Args:
            env_id: An id that the server has. An embedded server also takes a class.
            num_envs: The number of slots, each of which holds one environment.
            autoreset_mode: When a finished slot is reset, as in Gymnasium: on the next step, in the same
                step, or never.
            vectorization_mode: "vector_entry_point" runs the vector class that the id is registered with.
                "sync" and "async" are accepted, and change nothing.
            wrappers: Wrappers to run on the server around each environment, innermost first. Each is a name,
                a class, or a pair of one of those and a dict of its arguments.
            env_kwargs: Constructor arguments, as one dict for all slots, or as a list with a dict for each
                slot.
            pool: How the servers run the pool.
            **kwargs: Arguments for every environment's constructor.

        Returns:
            The pool, as a vector environment. Its slots are spread over the client's servers.

        Raises:
            InvalidRequest: The id is unknown, or an argument is invalid.
            EnvError: The constructor failed for another reason.
            Denied: The token is wrong, or the server's policy forbids this id, argument or wrapper.
            AtCapacity: The server has no room.
            Unavailable: No server answered in time.
        """
        request = _many(env_pb.KIND_SINGLE_AGENT, num_envs, autoreset_mode)
        request.spec.native_vector = is_native(vectorization_mode)
        made = await self._open(AsyncVectorEnv, request, env_id, kwargs, env_kwargs, wrappers, pool)
        if request.autoreset != env_pb.AUTORESET_NEXT_STEP and made.metadata.get(
            "autoreset_mode"
        ) != AutoresetMode(autoreset_mode):
            await made.close()
            raise InvalidRequest(
                f"the vector class of {env_id} has its own autoreset mode; pass its own arguments in env_kwargs"
            )
        return made

    async def make_parallel(
        self,
        env_id: Any,
        /,
        *,
        wrappers: Sequence[Wrapper] = (),
        env_kwargs: EnvKwargs | None = None,
        pool: PoolOptions | None = None,
        **kwargs: Any,
    ) -> AsyncParallelEnv:
        """Makes one PettingZoo game whose agents act at the same time.

        Args:
            env_id: An id that the server has. An embedded server also takes a class.
            wrappers: Wrappers to run on the server, innermost first. Each is a name, a class, or a pair of
                one of those and a dict of its arguments.
            env_kwargs: Constructor arguments, for those whose names clash with this method's own.
            pool: How the server runs the environment.
            **kwargs: Arguments for the environment's constructor.

        Returns:
            The game, as a parallel environment.

        Raises:
            InvalidRequest: The id is unknown, or an argument is invalid.
            EnvError: The constructor failed for another reason.
            Denied: The token is wrong, or the server's policy forbids this id, argument or wrapper.
            AtCapacity: The server has no room.
            Unavailable: No server answered in time.
        """
        return await self._open(
            AsyncParallelEnv, _one(env_pb.KIND_PARALLEL), env_id, kwargs, env_kwargs, wrappers, pool
        )

    async def make_aec(
        self,
        env_id: Any,
        /,
        *,
        wrappers: Sequence[Wrapper] = (),
        env_kwargs: EnvKwargs | None = None,
        pool: PoolOptions | None = None,
        **kwargs: Any,
    ) -> AsyncAECEnv:
        """Makes one PettingZoo game whose agents take turns.

        Args:
            env_id: An id that the server has. An embedded server also takes a class.
            wrappers: Wrappers to run on the server, innermost first. Each is a name, a class, or a pair of
                one of those and a dict of its arguments.
            env_kwargs: Constructor arguments, for those whose names clash with this method's own.
            pool: How the server runs the environment.
            **kwargs: Arguments for the environment's constructor.

        Returns:
            The game, as an AEC environment.

        Raises:
            InvalidRequest: The id is unknown, or an argument is invalid.
            EnvError: The constructor failed for another reason.
            Denied: The token is wrong, or the server's policy forbids this id, argument or wrapper.
            AtCapacity: The server has no room.
            Unavailable: No server answered in time.
        """
        return await self._open(
            AsyncAECEnv, _one(env_pb.KIND_TURN_BASED), env_id, kwargs, env_kwargs, wrappers, pool
        )

    async def make_parallel_vec(
        self,
        env_id: Any,
        /,
        num_envs: int = 1,
        *,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        wrappers: Sequence[Wrapper] = (),
        env_kwargs: EnvKwargs | None = None,
        pool: PoolOptions | None = None,
        **kwargs: Any,
    ) -> AsyncParallelVectorEnv:
        """Makes a pool of PettingZoo games whose agents act at the same time.

        Args:
            env_id: An id that the server has. An embedded server also takes a class.
            num_envs: The number of slots, each of which holds one environment.
            autoreset_mode: When a finished slot is reset, as in Gymnasium: on the next step, in the same
                step, or never.
            wrappers: Wrappers to run on the server around each environment, innermost first. Each is a name,
                a class, or a pair of one of those and a dict of its arguments.
            env_kwargs: Constructor arguments, as one dict for all slots, or as a list with a dict for each
                slot.
            pool: How the servers run the pool.
            **kwargs: Arguments for every environment's constructor.

        Returns:
            The pool. Its actions and results map each agent to a batch, with one row for each game.

        Raises:
            InvalidRequest: The id is unknown, or an argument is invalid.
            EnvError: The constructor failed for another reason.
            Denied: The token is wrong, or the server's policy forbids this id, argument or wrapper.
            AtCapacity: The server has no room.
            Unavailable: No server answered in time.
        """
        request = _many(env_pb.KIND_PARALLEL, num_envs, autoreset_mode)
        return await self._open(AsyncParallelVectorEnv, request, env_id, kwargs, env_kwargs, wrappers, pool)

    async def make_aec_vec(
        self,
        env_id: Any,
        /,
        num_envs: int = 1,
        *,
        wrappers: Sequence[Wrapper] = (),
        env_kwargs: EnvKwargs | None = None,
        pool: PoolOptions | None = None,
        **kwargs: Any,
    ) -> AsyncAECVectorEnv:
        """Makes a pool of PettingZoo games whose agents take turns.

        Args:
            env_id: An id that the server has. An embedded server also takes a class.
            num_envs: The number of slots, each of which holds one environment.
            wrappers: Wrappers to run on the server around each environment, innermost first. Each is a name,
                a class, or a pair of one of those and a dict of its arguments.
            env_kwargs: Constructor arguments, as one dict for all slots, or as a list with a dict for each
                slot.
            pool: How the servers run the pool.
            **kwargs: Arguments for every environment's constructor.

        Returns:
            The pool. One step makes one move in each game, and no game is reset automatically.

        Raises:
            InvalidRequest: The id is unknown, or an argument is invalid.
            EnvError: The constructor failed for another reason.
            Denied: The token is wrong, or the server's policy forbids this id, argument or wrapper.
            AtCapacity: The server has no room.
            Unavailable: No server answered in time.
        """
        request = _many(env_pb.KIND_TURN_BASED, num_envs, AutoresetMode.DISABLED)
        request.encoding.batched_turns = True
        return await self._open(AsyncAECVectorEnv, request, env_id, kwargs, env_kwargs, wrappers, pool)

    async def _open(
        self,
        kind: type[R],
        request: pb.CreatePoolRequest,
        env_id: Any,
        arguments: dict[str, Any],
        env_kwargs: EnvKwargs | None,
        wrappers: Sequence[Wrapper] | None,
        options: PoolOptions | None,
    ) -> R:
        options, access = options or PoolOptions(), self._access
        if not isinstance(options, PoolOptions):
            raise InvalidRequest(f"pool must be a PoolOptions, but is {options!r}")
        local = local_server(access.addresses[0]) if len(access.addresses) == 1 else None
        if not self._given.addresses:
            # The embedded server lives and dies with this program.
            options = dataclasses.replace(options, failover=False)
        human = fill_request(request, env_id, arguments, env_kwargs, wrappers or (), options, local)
        definition = local._shared.get((request.spec.kind, request.spec.id), b"") if local else b""
        given_id = env_id if isinstance(env_id, str) else ""
        try:
            made = await kind._open(self._io, access, PoolSpec(request, options, human, definition, given_id))
        except (InvalidRequest, Denied, Unavailable) as error:
            if hint := misplaced(arguments):
                raise type(error)(f"{error} ({hint})") from None
            raise
        made._belong_to(self._made)
        return made

    async def attach(self, ticket: str) -> Any:
        """Takes over a detached environment, or takes a seat in a game.

        Args:
            ticket: What `detach` or `open_seat` returned.

        Returns:
            An environment of the same kind as the one that gave the ticket.

        Raises:
            InvalidRequest: The ticket is malformed.
            EnvLost: The ticket has expired, or its environment has been closed.
            Denied: The server refuses the token.
            Unavailable: The server did not answer in time.
        """
        facts = read_ticket(ticket)
        kinds = {known.__name__: known for known in blocking.FACADES if issubclass(known, Snapshotting)}
        known_options = {field.name for field in dataclasses.fields(PoolOptions)}
        if facts["class"] not in kinds or facts["options"].keys() - known_options:
            raise InvalidRequest("this ticket is damaged, or comes from a newer gymwire")
        kind = kinds[facts["class"]]
        options, access = (
            PoolOptions(**facts["options"]),
            dataclasses.replace(self._given, addresses=facts["addresses"]),
        )
        parts = await take_over_parts(self._io, access, facts, options._log_limits())
        request = pb.CreatePoolRequest()
        for part in parts:
            if part.create_request is not None:
                request.MergeFrom(
                    part.create_request
                    if part is parts[0]
                    else pb.CreatePoolRequest(slot_arguments=part.create_request.slot_arguments)
                )
        request.num_slots, request.lost = parts[-1].slots.stop, False
        del request.shard_sizes[:]
        made = kind(RemotePool(parts, options.mixed_servers), PoolSpec(request, options))
        made._belong_to(self._made)
        await made._catch_up()
        return made

    async def list_environments(self, containing: str = "") -> dict[str, list[str]]:
        """Asks the first server that answers which environments it has.

        Args:
            containing: List only the ids that contain this text.

        Returns:
            For each id, a list of its kinds: "single_agent", "parallel" or "turn_based".

        Raises:
            Denied: The token is missing or wrong.
            Unavailable: No server answered in time.
        """
        (_, listing), *_ = await self._ask(
            "list_environments", pb.ListEnvironmentsRequest(filter=containing), first=True
        )
        return {entry.id: [kind_name(kind) for kind in entry.kinds] for entry in listing.environments}

    @asynccontextmanager
    async def _links(self) -> AsyncIterator[list[Link]]:
        """A link to each server that answers. Raises if none does."""
        links = await cluster.survey(self._io, self._access)
        try:
            yield links
        finally:
            for link in links:
                link.close()

    async def _check_servers(self) -> None:
        """Raises unless a server answers, by a transport that is allowed."""
        async with self._links() as links:
            await links[0].check_transport()

    async def _why_not_direct(self) -> str:
        """Why steps to the first server would go over gRPC; empty if they would not."""
        async with self._links() as links:
            await links[0].check_transport()
            port = links[0].direct_port()
        if self._access.transport == "grpc":
            return "it was asked for"
        if port is None:
            return "the server has no direct port"
        if await port.probe(self._io, port.timeout):
            return ""
        return f"cannot reach the direct port at {port.endpoint}: {port.problem}"

    async def _ask(self, name: str, request: Any, first: bool = False) -> list[tuple[str, Any]]:
        """Asks each server, or only the first that answers. Gives their addresses and replies."""
        replies, problem = [], None
        async with self._links() as links:
            for link in links:
                try:
                    replies.append((str(link.endpoint), await link.ask(name, request)))
                except Broken as error:
                    problem = f"lost the server at {link.endpoint}: {error}"
                if first and replies:
                    break
        if not replies:
            raise Unavailable(problem)
        return replies

    async def close(self) -> None:
        """Closes the environments that this client made or attached, and their forks."""
        for made in list(self._made):
            await made.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


def _read_tls(tls: TlsOption) -> Tls | None:
    if isinstance(tls, Tls):
        return tls
    if tls is None:
        return Tls._from_environment()
    if tls is True:
        return Tls()
    return Tls(ca=tls) if tls else None


def _read_transport(transport: Any) -> Transport:
    source = "transport"
    if transport is None:
        source = "GYMWIRE_TRANSPORT"
        transport = os.environ.get(source, "").strip().lower() or "auto"
    known: tuple[Transport, ...] = get_args(Transport)
    for name in known:
        if transport == name:
            return name
    raise InvalidRequest(f"{source} must be 'auto', 'direct' or 'grpc', but is {transport!r}")


def transport_of(env: Any) -> Literal["direct", "grpc", "mixed"] | None:
    """Tells which path an environment's last step took.

    Args:
        env: An environment from any of gymwire's `make` functions, blocking or not. It may be inside
            wrappers.

    Returns:
        "direct" or "grpc"; "mixed" if the path differed between its servers; or None before the first step.

    Raises:
        InvalidRequest: It is not a gymwire environment.
    """
    remote = env if isinstance(env, Remote) else getattr(getattr(env, "unwrapped", env), "_inner", None)
    if not isinstance(remote, Remote):
        raise InvalidRequest(f"expected an environment that gymwire made, but got a {type(env).__name__}")
    paths = {part.link.last_was_direct for part in remote._pool.parts} - {None}
    if not paths:
        return None
    if len(paths) > 1:
        return "mixed"
    return "direct" if paths.pop() else "grpc"


def kind_name(kind: int) -> str:
    return env_pb.Kind.Name(kind).removeprefix("KIND_").lower()


def _one(kind: env_pb.Kind) -> pb.CreatePoolRequest:
    spec = env_pb.EnvironmentSpec(kind=kind)
    return pb.CreatePoolRequest(
        spec=spec, num_slots=1, autoreset=env_pb.AUTORESET_NONE, encoding=pb.Encoding(per_slot=True)
    )


def _many(kind: env_pb.Kind, count: int, mode: AutoresetMode | str) -> pb.CreatePoolRequest:
    spec = env_pb.EnvironmentSpec(kind=kind)
    return pb.CreatePoolRequest(
        spec=spec, num_slots=positive("num_envs", count), autoreset=autoreset_of(mode)
    )


class _BlockingClient(AsyncClient):
    _io = BLOCKING


def _making(method: Callable[Concatenate[Any, P], Any], _: type[T]) -> Callable[Concatenate[Any, P], T]:
    @functools.wraps(method, assigned=("__name__", "__doc__"))
    def make(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> T:
        inner = finish(method(self._inner, *args, **kwargs))
        return blocking.FACADES[type(inner)](inner)  # type: ignore[no-any-return]

    return make


class Client:
    """Makes environments on a set of servers. `connect` builds one, and also checks that a server answers.

    It holds no connection, so it can be pickled. The pickle includes the token.

    Args:
        address: "HOST:PORT", "unix:PATH", or a list of those. A name may have several DNS records. By default
            it is $GYMWIRE_ADDRESS, or else an embedded server.
        token: The secret that the servers ask for. By default, $GYMWIRE_TOKEN.
        tls: True, the path of the authority's certificate, or a `Tls`. By default it comes from
            $GYMWIRE_TLS_CA.
        timeout: For how many seconds a call goes on trying to reach a server.
        transport: "auto" sends steps straight to the workers if it can reach them, and otherwise uses gRPC.
            "direct" raises `Unavailable` if it cannot reach them, and "grpc" never tries. By default it is
            $GYMWIRE_TRANSPORT, or else "auto".

    Raises:
        InvalidRequest: An argument is invalid.
    """

    def __init__(
        self,
        address: Address = None,
        *,
        token: str | None = None,
        tls: TlsOption = None,
        timeout: float = DEFAULT_TIMEOUT,
        transport: Transport | None = None,
    ) -> None:
        self._inner = _BlockingClient(address, token=token, tls=tls, timeout=timeout, transport=transport)

    make = _making(AsyncClient.make, blocking.RemoteEnv)
    make_vec = _making(AsyncClient.make_vec, blocking.RemoteVectorEnv)
    make_parallel = _making(AsyncClient.make_parallel, blocking.RemoteParallelEnv)
    make_aec = _making(AsyncClient.make_aec, blocking.RemoteAECEnv)
    make_aec_vec = _making(AsyncClient.make_aec_vec, blocking.RemoteAECVectorEnv)
    make_parallel_vec = _making(AsyncClient.make_parallel_vec, blocking.RemoteParallelVectorEnv)
    attach = _making(AsyncClient.attach, object)
    list_environments = blocking.blocking(AsyncClient.list_environments)
    close = blocking.blocking(AsyncClient.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def connect(
    address: Address = None,
    *,
    token: str | None = None,
    tls: TlsOption = None,
    timeout: float = DEFAULT_TIMEOUT,
    transport: Transport | None = None,
) -> Client:
    """Checks that a server answers, and makes a client for it.

    Args:
        address: "HOST:PORT", "unix:PATH", or a list of those. A name may have several DNS records. By default
            it is $GYMWIRE_ADDRESS, or else an embedded server.
        token: The secret that the servers ask for. By default, $GYMWIRE_TOKEN.
        tls: True, the path of the authority's certificate, or a `Tls`. By default it comes from
            $GYMWIRE_TLS_CA.
        timeout: For how many seconds a call goes on trying to reach a server.
        transport: "auto" sends steps straight to the workers if it can reach them, and otherwise uses gRPC.
            "direct" raises `Unavailable` if it cannot reach them, and "grpc" never tries. By default it is
            $GYMWIRE_TRANSPORT, or else "auto".

    Returns:
        The client. Closing it closes the environments that it has made.

    Raises:
        InvalidRequest: An argument is invalid.
        Denied: The token is missing or wrong, or the server's certificate is not trusted.
        Unavailable: No server answered in time.
    """
    client = Client(address, token=token, tls=tls, timeout=timeout, transport=transport)
    finish(client._inner._check_servers())
    return client
