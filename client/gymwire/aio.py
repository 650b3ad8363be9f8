"""The asyncio client. It has the blocking one's logic and methods; those that reach a server are awaited."""

from __future__ import annotations

from typing import Any

from gymwire._archive.archive import put
from gymwire._client import DEFAULT_TIMEOUT, Address, AsyncClient, TlsOption
from gymwire._envs.aec_vector import AsyncAECVectorEnv
from gymwire._envs.games import AsyncAECEnv, AsyncParallelEnv
from gymwire._envs.parallel_vector import AsyncParallelVectorEnv
from gymwire._envs.single import AsyncEnv
from gymwire._envs.vector import AsyncVectorEnv
from gymwire._remote.access import Transport
from gymwire._snapshot import export

__all__ = [
    "AsyncAECEnv",
    "AsyncAECVectorEnv",
    "AsyncClient",
    "AsyncEnv",
    "AsyncParallelEnv",
    "AsyncParallelVectorEnv",
    "AsyncVectorEnv",
    "attach",
    "connect",
    "export",
    "make",
    "make_aec",
    "make_aec_vec",
    "make_parallel",
    "make_parallel_vec",
    "make_vec",
    "put",
]


async def connect(
    address: Address = None,
    *,
    token: str | None = None,
    tls: TlsOption = None,
    timeout: float = DEFAULT_TIMEOUT,
    transport: Transport | None = None,
) -> AsyncClient:
    """Checks that a server answers, and makes an asyncio client for it.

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
    client = AsyncClient(address, token=token, tls=tls, timeout=timeout, transport=transport)
    await client._check_servers()
    return client


async def make(env_id: Any, *, address: Address = None, **kwargs: Any) -> AsyncEnv:
    """Makes one Gymnasium environment on a server.

    Args:
        env_id: An id that the server has. An embedded server also takes a class.
        address: "HOST:PORT", "unix:PATH", or a list of those. By default it is $GYMWIRE_ADDRESS, or else an
            embedded server.
        **kwargs: The other arguments of `AsyncClient.make`, such as `wrappers` and `pool`, and arguments for
            the environment's constructor.

    Returns:
        The environment. Its methods that reach a server are awaited.

    Raises:
        InvalidRequest: The id is unknown, or an argument is invalid.
        EnvError: The constructor failed for another reason.
        Denied: The token is wrong, or the server's policy forbids this id, argument or wrapper.
        AtCapacity: The server has no room.
        Unavailable: No server answered in time.
    """
    return await AsyncClient(address).make(env_id, **kwargs)


async def make_vec(
    env_id: Any, num_envs: int = 1, *, address: Address = None, **kwargs: Any
) -> AsyncVectorEnv:
    """Makes a pool of Gymnasium environments on one or more servers.

    Args:
        env_id: An id that the server has. An embedded server also takes a class.
        num_envs: The number of slots, each of which holds one environment.
        address: "HOST:PORT", "unix:PATH", or a list of those. By default it is $GYMWIRE_ADDRESS, or else an
            embedded server.
        **kwargs: The other arguments of `AsyncClient.make_vec`, such as `wrappers` and `pool`, and arguments
            for the environment's constructor.

    Returns:
        The pool, as a vector environment. Its methods that reach a server are awaited.

    Raises:
        InvalidRequest: The id is unknown, or an argument is invalid.
        EnvError: The constructor failed for another reason.
        Denied: The token is wrong, or the server's policy forbids this id, argument or wrapper.
        AtCapacity: The server has no room.
        Unavailable: No server answered in time.
    """
    return await AsyncClient(address).make_vec(env_id, num_envs, **kwargs)


async def make_parallel(env_id: Any, *, address: Address = None, **kwargs: Any) -> AsyncParallelEnv:
    """Makes one PettingZoo game whose agents act at the same time.

    Args:
        env_id: An id that the server has. An embedded server also takes a class.
        address: "HOST:PORT", "unix:PATH", or a list of those. By default it is $GYMWIRE_ADDRESS, or else an
            embedded server.
        **kwargs: The other arguments of `AsyncClient.make_parallel`, such as `wrappers` and `pool`, and
            arguments for the environment's constructor.

    Returns:
        The game, as a parallel environment. Its methods that reach a server are awaited.

    Raises:
        InvalidRequest: The id is unknown, or an argument is invalid.
        EnvError: The constructor failed for another reason.
        Denied: The token is wrong, or the server's policy forbids this id, argument or wrapper.
        AtCapacity: The server has no room.
        Unavailable: No server answered in time.
    """
    return await AsyncClient(address).make_parallel(env_id, **kwargs)


async def make_aec(env_id: Any, *, address: Address = None, **kwargs: Any) -> AsyncAECEnv:
    """Makes one PettingZoo game whose agents take turns.

    Args:
        env_id: An id that the server has. An embedded server also takes a class.
        address: "HOST:PORT", "unix:PATH", or a list of those. By default it is $GYMWIRE_ADDRESS, or else an
            embedded server.
        **kwargs: The other arguments of `AsyncClient.make_aec`, such as `wrappers` and `pool`, and arguments
            for the environment's constructor.

    Returns:
        The game, as an AEC environment. Its methods that reach a server are awaited.

    Raises:
        InvalidRequest: The id is unknown, or an argument is invalid.
        EnvError: The constructor failed for another reason.
        Denied: The token is wrong, or the server's policy forbids this id, argument or wrapper.
        AtCapacity: The server has no room.
        Unavailable: No server answered in time.
    """
    return await AsyncClient(address).make_aec(env_id, **kwargs)


async def make_aec_vec(
    env_id: Any, num_envs: int = 1, *, address: Address = None, **kwargs: Any
) -> AsyncAECVectorEnv:
    """Makes a pool of PettingZoo games whose agents take turns.

    Args:
        env_id: An id that the server has. An embedded server also takes a class.
        num_envs: The number of slots, each of which holds one environment.
        address: "HOST:PORT", "unix:PATH", or a list of those. By default it is $GYMWIRE_ADDRESS, or else an
            embedded server.
        **kwargs: The other arguments of `AsyncClient.make_aec_vec`, such as `wrappers` and `pool`, and
            arguments for the environment's constructor.

    Returns:
        The pool, in which one step makes one move in each game. Its methods that reach a server are awaited.

    Raises:
        InvalidRequest: The id is unknown, or an argument is invalid.
        EnvError: The constructor failed for another reason.
        Denied: The token is wrong, or the server's policy forbids this id, argument or wrapper.
        AtCapacity: The server has no room.
        Unavailable: No server answered in time.
    """
    return await AsyncClient(address).make_aec_vec(env_id, num_envs, **kwargs)


async def make_parallel_vec(
    env_id: Any, num_envs: int = 1, *, address: Address = None, **kwargs: Any
) -> AsyncParallelVectorEnv:
    """Makes a pool of PettingZoo games whose agents act at the same time.

    Args:
        env_id: An id that the server has. An embedded server also takes a class.
        num_envs: The number of slots, each of which holds one environment.
        address: "HOST:PORT", "unix:PATH", or a list of those. By default it is $GYMWIRE_ADDRESS, or else an
            embedded server.
        **kwargs: The other arguments of `AsyncClient.make_parallel_vec`, such as `wrappers` and `pool`, and
            arguments for the environment's constructor.

    Returns:
        The pool, whose actions and results map each agent to a batch. Its methods that reach a server are
        awaited.

    Raises:
        InvalidRequest: The id is unknown, or an argument is invalid.
        EnvError: The constructor failed for another reason.
        Denied: The token is wrong, or the server's policy forbids this id, argument or wrapper.
        AtCapacity: The server has no room.
        Unavailable: No server answered in time.
    """
    return await AsyncClient(address).make_parallel_vec(env_id, num_envs, **kwargs)


async def attach(ticket: str) -> Any:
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
    return await AsyncClient().attach(ticket)
