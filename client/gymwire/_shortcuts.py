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
    """Makes one Gymnasium environment on a server.

    Args:
        env_id: An id that the server has. An embedded server also takes a class.
        address: "HOST:PORT", "unix:PATH", or a list of those. By default it is $GYMWIRE_ADDRESS, or else an
            embedded server.
        **kwargs: The other arguments of `Client.make`, such as `wrappers` and `pool`, and arguments for the
            environment's constructor.

    Returns:
        The environment.

    Raises:
        InvalidRequest: The id is unknown, or an argument is invalid.
        EnvError: The constructor failed for another reason.
        Denied: The token is wrong, or the server's policy forbids this id, argument or wrapper.
        AtCapacity: The server has no room.
        Unavailable: No server answered in time.
    """
    return _make_for_limit(limit_given_to_gymnasium(), env_id, address=address, **kwargs)


def _make_for_limit(limit: int | None, env_id: Any, /, *, address: Address, **kwargs: Any) -> RemoteEnv:
    env = Client(address).make(env_id, **kwargs)
    if env.spec is None or not outlasts(limit, env.spec.max_episode_steps):
        return env
    env.close()
    kwargs["max_episode_steps"] = limit
    return Client(address).make(env_id, **kwargs)


def make_vec(env_id: Any, num_envs: int = 1, *, address: Address = None, **kwargs: Any) -> RemoteVectorEnv:
    """Makes a pool of Gymnasium environments on one or more servers.

    Args:
        env_id: An id that the server has. An embedded server also takes a class.
        num_envs: The number of slots, each of which holds one environment.
        address: "HOST:PORT", "unix:PATH", or a list of those. By default it is $GYMWIRE_ADDRESS, or else an
            embedded server.
        **kwargs: The other arguments of `Client.make_vec`, such as `wrappers` and `pool`, and arguments for
            the environment's constructor.

    Returns:
        The pool, as a vector environment.

    Raises:
        InvalidRequest: The id is unknown, or an argument is invalid.
        EnvError: The constructor failed for another reason.
        Denied: The token is wrong, or the server's policy forbids this id, argument or wrapper.
        AtCapacity: The server has no room.
        Unavailable: No server answered in time.
    """
    return Client(address).make_vec(env_id, num_envs, **kwargs)


def make_parallel(env_id: Any, *, address: Address = None, **kwargs: Any) -> RemoteParallelEnv:
    """Makes one PettingZoo game whose agents act at the same time.

    Args:
        env_id: An id that the server has. An embedded server also takes a class.
        address: "HOST:PORT", "unix:PATH", or a list of those. By default it is $GYMWIRE_ADDRESS, or else an
            embedded server.
        **kwargs: The other arguments of `Client.make_parallel`, such as `wrappers` and `pool`, and arguments
            for the environment's constructor.

    Returns:
        The game, as a parallel environment.

    Raises:
        InvalidRequest: The id is unknown, or an argument is invalid.
        EnvError: The constructor failed for another reason.
        Denied: The token is wrong, or the server's policy forbids this id, argument or wrapper.
        AtCapacity: The server has no room.
        Unavailable: No server answered in time.
    """
    return Client(address).make_parallel(env_id, **kwargs)


def make_aec(env_id: Any, *, address: Address = None, **kwargs: Any) -> RemoteAECEnv:
    """Makes one PettingZoo game whose agents take turns.

    Args:
        env_id: An id that the server has. An embedded server also takes a class.
        address: "HOST:PORT", "unix:PATH", or a list of those. By default it is $GYMWIRE_ADDRESS, or else an
            embedded server.
        **kwargs: The other arguments of `Client.make_aec`, such as `wrappers` and `pool`, and arguments for
            the environment's constructor.

    Returns:
        The game, as an AEC environment.

    Raises:
        InvalidRequest: The id is unknown, or an argument is invalid.
        EnvError: The constructor failed for another reason.
        Denied: The token is wrong, or the server's policy forbids this id, argument or wrapper.
        AtCapacity: The server has no room.
        Unavailable: No server answered in time.
    """
    return Client(address).make_aec(env_id, **kwargs)


def make_aec_vec(
    env_id: Any, num_envs: int = 1, *, address: Address = None, **kwargs: Any
) -> RemoteAECVectorEnv:
    """Makes a pool of PettingZoo games whose agents take turns.

    Args:
        env_id: An id that the server has. An embedded server also takes a class.
        num_envs: The number of slots, each of which holds one environment.
        address: "HOST:PORT", "unix:PATH", or a list of those. By default it is $GYMWIRE_ADDRESS, or else an
            embedded server.
        **kwargs: The other arguments of `Client.make_aec_vec`, such as `wrappers` and `pool`, and arguments
            for the environment's constructor.

    Returns:
        The pool, in which one step makes one move in each game.

    Raises:
        InvalidRequest: The id is unknown, or an argument is invalid.
        EnvError: The constructor failed for another reason.
        Denied: The token is wrong, or the server's policy forbids this id, argument or wrapper.
        AtCapacity: The server has no room.
        Unavailable: No server answered in time.
    """
    return Client(address).make_aec_vec(env_id, num_envs, **kwargs)


def make_parallel_vec(
    env_id: Any, num_envs: int = 1, *, address: Address = None, **kwargs: Any
) -> RemoteParallelVectorEnv:
    """Makes a pool of PettingZoo games whose agents act at the same time.

    Args:
        env_id: An id that the server has. An embedded server also takes a class.
        num_envs: The number of slots, each of which holds one environment.
        address: "HOST:PORT", "unix:PATH", or a list of those. By default it is $GYMWIRE_ADDRESS, or else an
            embedded server.
        **kwargs: The other arguments of `Client.make_parallel_vec`, such as `wrappers` and `pool`, and
            arguments for the environment's constructor.

    Returns:
        The pool, whose actions and results map each agent to a batch.

    Raises:
        InvalidRequest: The id is unknown, or an argument is invalid.
        EnvError: The constructor failed for another reason.
        Denied: The token is wrong, or the server's policy forbids this id, argument or wrapper.
        AtCapacity: The server has no room.
        Unavailable: No server answered in time.
    """
    return Client(address).make_parallel_vec(env_id, num_envs, **kwargs)


def attach(ticket: str) -> Any:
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
