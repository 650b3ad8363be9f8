"""Top-level functions that make a `Client` and call its method of the same name."""

from __future__ import annotations

from typing import Any

from gymwire._client import Address, Client
from gymwire._envs.blocking import (
    RemoteAECEnv,
    RemoteEnv,
    RemoteParallelEnv,
    RemoteParallelVectorEnv,
    RemoteVectorEnv,
)


def make(env_id: Any, *, address: Address = None, **kwargs: Any) -> RemoteEnv:
    """Makes a `gymnasium.Env` that runs on a server. See `Client.make`."""
    return Client(address).make(env_id, **kwargs)


def make_vec(env_id: Any, num_envs: int = 1, *, address: Address = None, **kwargs: Any) -> RemoteVectorEnv:
    """Makes a `gymnasium.vector.VectorEnv` that runs on one or more servers. See `Client.make_vec`."""
    return Client(address).make_vec(env_id, num_envs, **kwargs)


def make_parallel(env_id: Any, *, address: Address = None, **kwargs: Any) -> RemoteParallelEnv:
    """Makes a `pettingzoo.ParallelEnv` that runs on a server. See `Client.make_parallel`."""
    return Client(address).make_parallel(env_id, **kwargs)


def make_aec(env_id: Any, *, address: Address = None, **kwargs: Any) -> RemoteAECEnv:
    """Makes a `pettingzoo.AECEnv` that runs on a server. See `Client.make_aec`."""
    return Client(address).make_aec(env_id, **kwargs)


def make_parallel_vec(
    env_id: Any, num_envs: int = 1, *, address: Address = None, **kwargs: Any
) -> RemoteParallelVectorEnv:
    """Makes a pool of parallel games. See `Client.make_parallel_vec`."""
    return Client(address).make_parallel_vec(env_id, num_envs, **kwargs)


def attach(ticket: str) -> Any:
    """Takes over an environment or a seat, given its ticket. See `Client.attach`."""
    return Client().attach(ticket)
