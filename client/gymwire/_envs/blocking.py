"""The standard Gymnasium and PettingZoo classes. Each method runs its asynchronous counterpart to the end."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Coroutine
from typing import Any, Concatenate, ParamSpec, TypeVar

import gymnasium
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import VectorEnv
from pettingzoo import AECEnv, ParallelEnv
from typing_extensions import Self

from gymwire._envs.aec_vector import AsyncAECVectorEnv
from gymwire._envs.base import PoolSpec, Remote, Seed
from gymwire._envs.games import TURN_ATTRIBUTES, AsyncAECEnv, AsyncParallelEnv, OneGame, Roster
from gymwire._envs.many_slots import EnvIds, ManySlots
from gymwire._envs.parallel_vector import AsyncParallelVectorEnv
from gymwire._envs.sending import Sending
from gymwire._envs.single import AsyncEnv, OneSlot
from gymwire._envs.snapshotting import Snapshotting
from gymwire._envs.specs import as_remote_spec, spec_of
from gymwire._envs.vector import AsyncVectorEnv
from gymwire._remote.access import Access
from gymwire._transport.blocking import BLOCKING
from gymwire._transport.io import finish
from gymwire.errors import Denied, InvalidRequest
from gymwire.wire.values import Untransferable

P = ParamSpec("P")
T = TypeVar("T")


def blocking(
    method: Callable[Concatenate[Any, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate[Any, P], T]:
    @functools.wraps(method)
    def run(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return finish(method(self._inner, *args, **kwargs))

    return run


def forwarded(method: Callable[Concatenate[Any, P], T]) -> Callable[Concatenate[Any, P], T]:
    """As `blocking`, for a method that sends no request and so is not a coroutine."""

    @functools.wraps(method)
    def run(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return method(self._inner, *args, **kwargs)

    return run


class _Facade:
    _inner: Any
    _COPIED: tuple[str, ...] = ("metadata", "render_mode")

    def __init__(self, inner: Remote) -> None:
        vars(self).update(
            {name: getattr(inner, name) for name in self._COPIED if hasattr(inner, name)}, _inner=inner
        )
        inner._on_new_spaces = weakref.WeakMethod(self._copy_spaces)

    def _copy_spaces(self) -> None:
        names = [name for name in self._COPIED if name.endswith("_space") and hasattr(self._inner, name)]
        vars(self).update({name: getattr(self._inner, name) for name in names})

    rollout = blocking(Snapshotting.rollout)
    detach = blocking(Remote.detach)

    def close(self, **_: Any) -> None:
        """Frees the environments on the server. It is safe to call twice, or when no server answers.

        Options such as the `terminate` of Gymnasium's `AsyncVectorEnv` are accepted, and change nothing.
        """
        finish(self._inner.close())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> Any:
        self.close()

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self.fork()  # type: ignore[attr-defined, no-any-return]

    def __reduce__(self) -> Any:
        return self._inner.__reduce__()


class _OneSlot(_Facade):
    """Public attributes that this object lacks are the remote environment's."""

    step = blocking(OneSlot.step)
    step_from = blocking(OneSlot.step_from)
    render = blocking(OneSlot.render)
    snapshot = blocking(OneSlot.snapshot)
    restore = blocking(OneSlot.restore)
    call = blocking(OneSlot.call)
    get_attr = blocking(OneSlot.get_attr)
    set_attr = blocking(OneSlot.set_attr)

    def fork(self, *, seed: int | None = None) -> Self:
        """Makes a new environment in this one's exact state. Each then goes on by itself.

        Args:
            seed: Gives the new environment different random draws from here on. With None, it has the same
                ones.

        Returns:
            The new environment, which must be closed separately.

        Raises:
            SnapshotError: The state cannot be saved or restored exactly.
            AtCapacity: The server has no room.
            Unavailable: No server answered in time. Making the same call again does not run it twice.
        """
        return type(self)(finish(self._inner.fork(seed=seed)))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name in self._COPIED:
            raise AttributeError(f"{type(self).__name__} has no attribute {name!r}")
        try:
            value = self.get_attr(name)
        except (Denied, InvalidRequest) as error:
            raise AttributeError(str(error)) from error
        return (
            functools.partial(self.call, name)
            if isinstance(value, Untransferable) and value.type_name == "method"
            else value
        )

    def __setattr__(self, name: str, value: Any) -> None:
        if name.startswith("_") or name in self._COPIED or hasattr(type(self), name):
            super().__setattr__(name, value)
        else:
            self.set_attr(name, value)


class _WithSpec:
    @property
    def spec(self) -> EnvSpec | None:
        """The `EnvSpec` from which Gymnasium can make another remote environment like this one, or None."""
        return self._spec

    @spec.setter
    def spec(self, spec: EnvSpec | None) -> None:
        self._spec = as_remote_spec(spec)


class RemoteEnv(_OneSlot, _WithSpec, gymnasium.Env[Any, Any]):
    """A Gymnasium environment that runs on a server. Get one from `gymwire.make`.

    Any public attribute or method that this object lacks is looked up on the remote environment.
    """

    _COPIED = (*_Facade._COPIED, "observation_space", "action_space")

    def __init__(self, inner: AsyncEnv) -> None:
        super().__init__(inner)
        self.spec = spec_of(inner, _open)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Starts a new episode.

        Args:
            seed: Seeds the environment's random generator. With None, the generator goes on from where it is.
            options: Passed to the environment's own `reset`.

        Returns:
            The first observation and the info.

        Raises:
            InvalidRequest: The seed is invalid, or the options cannot be sent.
            EnvError: The environment raised an exception, crashed or hung.
            EnvLost: Its state was lost, and could not be recovered exactly. Reset or restore it.
            Unavailable: No server answered in time. Making the same call again does not run it twice.
        """
        return finish(self._reset(seed, options))

    async def _reset(self, seed: int | None, options: dict[str, Any] | None) -> tuple[Any, dict[str, Any]]:
        result: tuple[Any, dict[str, Any]] = await self._inner.reset(seed, options)
        # Wrappers on this side draw from this object's own generator.
        gymnasium.Env.reset(self, seed=None if seed is None else int(seed))
        return result

    def __str__(self) -> str:
        return f"<RemoteEnv<{self._inner._description.id}>>"


class _ManySlots(_Facade):
    _COPIED = (*_Facade._COPIED, "num_envs", "autoreset_mode")

    reset = blocking(ManySlots.reset)
    step = blocking(ManySlots.step)
    step_from = blocking(ManySlots.step_from)
    send = blocking(Sending.send)
    recv = blocking(Sending.recv)
    render = blocking(ManySlots.render)
    snapshot = blocking(ManySlots.snapshot)
    restore = blocking(ManySlots.restore)
    call = blocking(ManySlots.call)
    get_attr = blocking(ManySlots.get_attr)
    set_attr = blocking(ManySlots.set_attr)

    def fork(self, env_ids: EnvIds = None, *, seed: Seed = None) -> Self:
        """Makes a new pool in the exact state of some or all slots. Each pool then goes on by itself.

        Args:
            env_ids: The slot to copy for each slot of the new pool. One may be named several times. By
                default, all.
            seed: Gives the new slots different random draws from here on: slot i gets `seed + i`, or a list
                has a seed for each. With None, they have the same draws as their originals.

        Returns:
            The new pool, which must be closed separately.

        Raises:
            InvalidRequest: `env_ids` or `seed` is invalid.
            SnapshotError: A state cannot be saved or restored exactly.
            AtCapacity: The servers have no room.
            Unavailable: No server answered in time. Making the same call again does not run it twice.
        """
        return type(self)(finish(self._inner.fork(env_ids, seed=seed)))

    @property
    def closed(self) -> bool:
        """Whether the pool has been closed or detached."""
        return bool(self._inner._pool.closed)


class RemoteVectorEnv(_ManySlots, _WithSpec, VectorEnv[Any, Any, Any]):  # type: ignore[override]
    """A Gymnasium vector environment that runs on one or more servers. Get one from `gymwire.make_vec`."""

    _COPIED = (
        *_ManySlots._COPIED,
        "observation_space",
        "action_space",
        "single_observation_space",
        "single_action_space",
    )

    def __init__(self, inner: AsyncVectorEnv) -> None:
        super().__init__(inner)
        self.spec = spec_of(inner, _open, inner.num_envs)

    @functools.cached_property
    def reward_space(self) -> Any:
        """The reward space of one slot, for MO-Gymnasium's vector wrappers. Most environments have none."""
        try:
            return self.get_attr("reward_space")[0]
        except (Denied, InvalidRequest) as error:
            raise AttributeError(str(error)) from error

    @property
    def np_random_seed(self) -> Any:
        """A tuple with the seed of each slot's random generator."""
        return self.get_attr("np_random_seed")


class _Roster:
    message_vocab = forwarded(Roster.message_vocab)
    message_obs_size = forwarded(Roster.message_obs_size)
    task_sizes = forwarded(Roster.task_sizes)


class _OneGame(_OneSlot, _Roster):
    _COPIED = (
        *_Facade._COPIED,
        "possible_agents",
        "observation_spaces",
        "action_spaces",
        "state_space",
        "delivery",
    )

    reset = blocking(OneSlot.reset)
    state = blocking(OneGame.state)
    wait = blocking(OneGame.wait)
    step_from = blocking(OneGame.step_from)
    open_seat = blocking(OneGame.open_seat)
    observation_space = forwarded(OneGame.observation_space)
    action_space = forwarded(OneGame.action_space)

    @property
    def active_agents(self) -> Any:
        """Those of `agents` that have not terminated or been truncated. A seat sees only its own.

        If the remote environment has an attribute of this name, that is read, as any other is.
        """
        try:
            return _OneSlot.__getattr__(self, "active_agents")
        except AttributeError:
            return self._inner.active_agents

    @active_agents.setter
    def active_agents(self, agents: Any) -> None:
        self.set_attr("active_agents", agents)

    def __getattr__(self, name: str) -> Any:
        if hasattr(type(self._inner), name) and (name == "_cumulative_rewards" or not name.startswith("_")):
            return getattr(self._inner, name)
        return super().__getattr__(name)


class RemoteParallelEnv(_OneGame, ParallelEnv[Any, Any, Any]):
    """A PettingZoo parallel environment on a server, or a seat in one. Get one from `make_parallel`.

    Any public attribute or method that this object lacks is looked up on the remote environment.

    Attributes:
        agents: The agents that are in the game now.
        possible_agents: Every agent that can take part.
        delivery: Who hears a message, if the game declares messages: "broadcast" or a list of agents. Either
            has the method `reaches(sender, receiver)`.
    """

    def step(self, actions: dict[Any, Any]) -> Any:
        """Takes one step. It happens exactly once, even if the connection breaks meanwhile.

        Args:
            actions: An action for each of `agents`, as a dict by agent.

        Returns:
            The observations, rewards, terminations, truncations and infos, each as a dict by agent.

        Raises:
            InvalidRequest: The action is not allowed, or the environment needs a reset. Nothing has changed.
            SeatTimeout: This is a seat in a game, and another seat stayed silent for too long.
            EnvError: The environment raised an exception, crashed or hung.
            EnvLost: Its state was lost, and could not be recovered exactly. Reset or restore it.
            Unavailable: No server answered in time. Making the same call again does not run it twice.
        """
        return finish(self._inner.step(actions))


class RemoteAECEnv(_OneGame, AECEnv[Any, Any, Any]):
    """A PettingZoo turn-based environment on a server, or a seat in one. Get one from `make_aec`.

    Any public attribute or method that this object lacks is looked up on the remote environment.

    Attributes:
        agents: The agents that are in the game now.
        agent_selection: The agent whose turn it is.
        rewards: Each agent's reward for the last move.
        terminations: For each agent, whether the game has ended for it.
        truncations: For each agent, whether the game was cut short for it.
        infos: Each agent's latest info.
        possible_agents: Every agent that can take part.
        delivery: Who hears a message, if the game declares messages: "broadcast" or a list of agents. Either
            has the method `reaches(sender, receiver)`.
    """

    observe = blocking(AsyncAECEnv.observe)
    restore = blocking(AsyncAECEnv.restore)
    last = forwarded(AsyncAECEnv.last)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in TURN_ATTRIBUTES:
            finish(self._inner._assign(name, value))
        else:
            super().__setattr__(name, value)


class RemoteParallelVectorEnv(_ManySlots, _Roster):
    """Many parallel games, stepped at once. Get one from `make_parallel_vec`.

    Actions and results map each agent to a batch, with one row for each game.

    Attributes:
        alive: For each agent, a mask of the games in which it acts next. Its other rows are ignored in
            actions, and are zero in results unless it has just finished.
        active_agents: For each game, a list of the agents that are still playing in it.
        possible_agents: Every agent that can take part.
        delivery: Who hears a message, if the game declares messages: "broadcast" or a list of agents. Either
            has the method `reaches(sender, receiver)`.
    """

    single_observation_space = forwarded(AsyncParallelVectorEnv.single_observation_space)
    single_action_space = forwarded(AsyncParallelVectorEnv.single_action_space)
    observation_space = forwarded(AsyncParallelVectorEnv.observation_space)
    action_space = forwarded(AsyncParallelVectorEnv.action_space)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._inner, name)


class RemoteAECVectorEnv(_ManySlots, _Roster):
    """Many turn-based games, stepped at once. Get one from `make_aec_vec`.

    A step makes one move in each game, and returns what `last()` then would, as a batch. The actions are a
    list or an array, with one for each game. As in PettingZoo, the action of an agent that has finished is
    None. No game is reset automatically.

    Attributes:
        agent_selection: For each game, the agent whose turn it is, or None once no agent is left.
        rewards: For each agent, its reward for the last move in each game.
        terminations: For each agent, a mask of the games that have ended for it.
        truncations: For each agent, a mask of the games that were cut short for it.
        alive: For each agent, a mask of the games in which it has a turn to come. That includes the last
            turn, in which it passes None.
        active_agents: For each game, a list of the agents that have not finished it.
        possible_agents: Every agent that can take part.
        delivery: Who hears a message, if the game declares messages: "broadcast" or a list of agents. Either
            has the method `reaches(sender, receiver)`.
    """

    single_observation_space = forwarded(AsyncAECVectorEnv.single_observation_space)
    single_action_space = forwarded(AsyncAECVectorEnv.single_action_space)

    __getattr__ = RemoteParallelVectorEnv.__getattr__


FACADES: dict[type[Remote], Any] = {
    AsyncEnv: RemoteEnv,
    AsyncVectorEnv: RemoteVectorEnv,
    AsyncParallelEnv: RemoteParallelEnv,
    AsyncAECEnv: RemoteAECEnv,
    AsyncParallelVectorEnv: RemoteParallelVectorEnv,
    AsyncAECVectorEnv: RemoteAECVectorEnv,
}


def _open(access: Access, pool_spec: PoolSpec, is_vector: bool) -> Any:
    kind = AsyncVectorEnv if is_vector else AsyncEnv
    return FACADES[kind](finish(kind._open(BLOCKING, access, pool_spec)))
