"""The asyncio client. It has the blocking one's logic and methods; those that reach a server are awaited."""

from __future__ import annotations

from typing import Any

from gymwire._client import DEFAULT_TIMEOUT, Address, AsyncClient, TlsOption
from gymwire._envs.games import AsyncAECEnv, AsyncParallelEnv
from gymwire._envs.single import AsyncEnv
from gymwire._envs.vector import AsyncParallelVectorEnv, AsyncVectorEnv
from gymwire._snapshot import export
from gymwire.v1.service_pb2 import HeartbeatRequest

__all__ = [
    "AsyncAECEnv",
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
    "make_parallel",
    "make_parallel_vec",
    "make_vec",
]


async def connect(
    address: Address = None,
    *,
    token: str | None = None,
    tls: TlsOption = None,
    timeout: float = DEFAULT_TIMEOUT,
) -> AsyncClient:
    """Checks that a server answers, and gives a client for it."""
    client = AsyncClient(address, token=token, tls=tls, timeout=timeout)
    await client._ask("heartbeat", HeartbeatRequest(), first=True)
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


async def make_parallel_vec(
    env_id: Any, num_envs: int = 1, *, address: Address = None, **kwargs: Any
) -> AsyncParallelVectorEnv:
    return await AsyncClient(address).make_parallel_vec(env_id, num_envs, **kwargs)


async def attach(ticket: str) -> Any:
    return await AsyncClient().attach(ticket)
