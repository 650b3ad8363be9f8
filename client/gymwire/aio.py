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
    """Checks that a server answers, and gives a client for it. The arguments are those of `gymwire.connect`."""
    client = AsyncClient(address, token=token, tls=tls, timeout=timeout, transport=transport)
    await client._check_servers()
    return client


async def make(env_id: Any, *, address: Address = None, **kwargs: Any) -> AsyncEnv:
    return await AsyncClient(address).make(env_id, **kwargs)


async def make_vec(
    env_id: Any, num_envs: int = 1, *, address: Address = None, **kwargs: Any
) -> AsyncVectorEnv:
    return await AsyncClient(address).make_vec(env_id, num_envs, **kwargs)


async def make_parallel(env_id: Any, *, address: Address = None, **kwargs: Any) -> AsyncParallelEnv:
    return await AsyncClient(address).make_parallel(env_id, **kwargs)


async def make_aec(env_id: Any, *, address: Address = None, **kwargs: Any) -> AsyncAECEnv:
    return await AsyncClient(address).make_aec(env_id, **kwargs)


async def make_aec_vec(
    env_id: Any, /, num_envs: int = 1, *, address: Address = None, **kwargs: Any
) -> AsyncAECVectorEnv:
    return await AsyncClient(address).make_aec_vec(env_id, num_envs, **kwargs)


async def make_parallel_vec(
    env_id: Any, num_envs: int = 1, *, address: Address = None, **kwargs: Any
) -> AsyncParallelVectorEnv:
    return await AsyncClient(address).make_parallel_vec(env_id, num_envs, **kwargs)


async def attach(ticket: str) -> Any:
    return await AsyncClient().attach(ticket)
