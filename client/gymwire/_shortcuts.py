"""Functions that make a `Client` and call one of its methods."""

from __future__ import annotations

from typing import Any

from gymwire._client import Address, Client
from gymwire._envs.blocking import (
    RemoteAECEnv,
    RemoteAECVectorEnv,
    RemoteEnv,
    RemoteParallelEnv,
    RemoteParallelVectorEnv,
    RemoteVectorEnv,
)
from gymwire._envs.specs import limit_given_to_gymnasium, outlasts
from gymwire._options import PoolOptions


def make(env_id: Any, *, address: Address = None, **kwargs: Any) -> RemoteEnv:
    """Makes a `gymnasium.Env` that runs on a server. See `Client.make`."""
    return _make_for_limit(limit_given_to_gymnasium(), env_id, address=address, **kwargs)


def _make_for_limit(limit: int | None, env_id: Any, /, *, address: Address, **kwargs: Any) -> RemoteEnv:
    env = Client(address).make(env_id, **kwargs)
    if env.spec is None or not outlasts(limit, env.spec.max_episode_steps):
        return env
    env.close()
    kwargs["max_episode_steps"] = limit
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


def make_aec_vec(
    env_id: Any, /, num_envs: int = 1, *, address: Address = None, **kwargs: Any
) -> RemoteAECVectorEnv:
    """Makes a pool of turn-based games. See `Client.make_aec_vec`."""
    return Client(address).make_aec_vec(env_id, num_envs, **kwargs)


def make_parallel_vec(
    env_id: Any, num_envs: int = 1, *, address: Address = None, **kwargs: Any
) -> RemoteParallelVectorEnv:
    """Makes a pool of parallel games. See `Client.make_parallel_vec`."""
    return Client(address).make_parallel_vec(env_id, num_envs, **kwargs)


def attach(ticket: str) -> Any:
    """Takes over an environment or a seat, given its ticket. See `Client.attach`."""
    return Client().attach(ticket)


def make_from_json(gymwire: dict[str, Any], **kwargs: Any) -> RemoteEnv:
    """The entry point that a spec's JSON names. Users keep such files, so its name and arguments must stay."""
    kwargs.pop("num_envs", None)
    own_kwargs = gymwire["env_kwargs"] and gymwire["env_kwargs"][:1]
    arguments = _arguments_from_json(gymwire, kwargs)
    return _make_for_limit(limit_given_to_gymnasium(), gymwire["id"], env_kwargs=own_kwargs, **arguments)


def make_vec_from_json(gymwire: dict[str, Any], num_envs: int = 1, **kwargs: Any) -> RemoteVectorEnv:
    """As `make_from_json`, for a pool."""
    own = {name: gymwire[name] for name in ("env_kwargs", "autoreset_mode", "vectorization_mode")}
    return make_vec(gymwire["id"], num_envs, **own, **_arguments_from_json(gymwire, kwargs))


def _arguments_from_json(facts: dict[str, Any], kwargs: dict[str, Any]) -> dict[str, Any]:
    # The server has this limit anyway, and its policy might refuse it as an argument.
    if "max_episode_steps" in kwargs and kwargs["max_episode_steps"] == facts["registered_limit"]:
        del kwargs["max_episode_steps"]
    return {
        "address": facts["address"],
        "wrappers": facts["wrappers"],
        "pool": PoolOptions(**facts["pool"]),
        **kwargs,
    }
