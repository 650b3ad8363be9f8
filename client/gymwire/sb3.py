"""A Stable-Baselines3 `VecEnv` over one remote pool. It needs the `sb3` extra."""

from __future__ import annotations

import functools
from collections import OrderedDict
from collections.abc import Iterable, Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode
from stable_baselines3.common.vec_env import VecEnv

from gymwire._client import Address, Client, _many
from gymwire._envs.base import Seed
from gymwire._envs.vector import AsyncVectorEnv
from gymwire._options import EnvKwargs, PoolOptions, Wrapper
from gymwire._snapshot import Snapshot
from gymwire._transport.io import finish
from gymwire.errors import InvalidRequest
from gymwire.v1 import environments_pb2 as env_pb
from gymwire.v1 import service_pb2 as pb
from gymwire.wire.batches import join_tensors, join_values
from gymwire.wire.tensors import Array, decode_tensor
from gymwire.wire.values import Untransferable, decode

__all__ = ["RemoteVecEnv"]

_Indices = int | Iterable[int] | None
_Info = dict[Any, Any]


class RemoteVecEnv(VecEnv):
    """A Stable-Baselines3 `VecEnv` whose environments run on servers.

    It gives the same results as a `DummyVecEnv` of the same environments, and a step takes one round trip.

    Args:
        env_id: An id that the server has. An embedded server also takes a class.
        num_envs: The number of slots, each of which holds one environment.
        address: Where the servers are, as in `gymwire.make_vec`. For a token or TLS, pass a `Client` instead.
        wrappers: Wrappers to run on the server around each environment, innermost first. Each is a name, a
            class, or a pair of one of those and a dict of its arguments.
        env_kwargs: Constructor arguments, as one dict for all slots, or as a list with a dict for each slot.
        pool: How the servers run the pool.
        **kwargs: Arguments for every environment's constructor.

    Raises:
        InvalidRequest: The id is unknown, or an argument is invalid.
        EnvError: The constructor failed for another reason.
        Denied: The token is wrong, or the server's policy forbids this id, argument or wrapper.
        AtCapacity: The server has no room.
        Unavailable: No server answered in time.
    """

    def __init__(
        self,
        env_id: Any,
        num_envs: int = 1,
        *,
        address: Address | Client = None,
        wrappers: Sequence[Wrapper] = (),
        env_kwargs: EnvKwargs | None = None,
        pool: PoolOptions | None = None,
        **kwargs: Any,
    ) -> None:
        client = address if isinstance(address, Client) else Client(address)
        request = _many(env_pb.KIND_SINGLE_AGENT, num_envs, AutoresetMode.SAME_STEP)
        self._slots: _Slots = finish(
            client._inner._open(_Slots, request, env_id, kwargs, env_kwargs, wrappers, pool)
        )
        self._wrappers = [_wrapper_itself(wrapper) for wrapper in wrappers or ()]
        if decode(self._slots._description.registration).get("max_episode_steps") is not None:
            self._wrappers.append(gymnasium.wrappers.TimeLimit)
        self._actions: Any = None
        super().__init__(
            self._slots.num_envs, self._slots.single_observation_space, self._slots.single_action_space
        )
        self.metadata = {key: value for key, value in self._slots.metadata.items() if key != "autoreset_mode"}

    def reset(self) -> Any:
        """Starts a new episode in every slot, using what `seed` and `set_options` were last given.

        Returns:
            A batch of the first observations. The infos are left in `reset_infos`.

        Raises:
            GymwireError: Any error of `RemoteVectorEnv.reset`.
        """
        # A request carries one set of options. `set_options` gives all slots the same dict, or each its own.
        groups: dict[int | None, list[int]] = {}
        for slot in range(self.num_envs):
            groups.setdefault(id(self._options[slot]) if self._options[slot] else None, []).append(slot)
        for slots in groups.values():
            seeds, options = [self._seeds[slot] for slot in slots], self._options[slots[0]] or None
            some = slots if len(groups) > 1 else None
            observations, infos = self._slots._started(finish(self._slots._reset(some, seeds, options)), some)
            for slot in slots:
                self.reset_infos[slot] = infos[slot]
        self._reset_seeds()
        self._reset_options()
        return observations

    def step_async(self, actions: Array) -> None:
        """Stores the actions of the next step. Nothing is sent until `step_wait`.

        Args:
            actions: A batch with one action for each slot.
        """
        self._actions = actions

    def step_wait(self) -> tuple[Any, Array, Array, list[_Info]]:
        """Takes the step that `step_async` prepared, and resets the slots whose episodes end.

        Returns:
            The observations, the rewards, whether each episode ended, and a list with each slot's info. Where
            an episode ended, the info has its "terminal_observation".

        Raises:
            InvalidRequest: `step_async` was not called first, or an action is not allowed.
            GymwireError: Any other error of `RemoteVectorEnv.step`.
        """
        return finish(self._step())

    async def _step(self) -> tuple[Any, Array, Array, list[_Info]]:
        if self._actions is None:
            raise InvalidRequest("call step_async() before step_wait()")
        observations, rewards, terminated, truncated, infos = await self._slots.step(self._actions)
        dones = terminated | truncated
        for slot, cut_short in enumerate((truncated & ~terminated).tolist()):
            info, ending = infos[slot], {}
            if dones[slot]:
                # What remains is the info of the reset that followed.
                ending = {"terminal_observation": info.pop("final_obs")}
                self.reset_infos[slot], info = info, info.pop("final_info", {})
            infos[slot] = {**info, "TimeLimit.truncated": cut_short, **ending}
        rewards = rewards.astype(np.float32)
        # Last of all, so that an interrupted step can be waited for again.
        self._actions = None
        return observations, rewards, dones, infos

    def snapshot(self) -> Snapshot:
        """Saves the exact state of every slot, for example to keep beside a model's checkpoint.

        Returns:
            A self-contained snapshot.

        Raises:
            SnapshotError: A state cannot be saved exactly.
        """
        return finish(self._slots.snapshot())

    def restore(self, snapshot: Snapshot, *, seed: Seed = None) -> Any:
        """Puts every slot into a saved state.

        Args:
            snapshot: A state for each slot, or one for all.
            seed: Gives different random draws from here on: slot i gets `seed + i`, or a list has a seed for
                each.

        Returns:
            A batch of the observations in those states.

        Raises:
            SnapshotError: The snapshot does not fit this pool, or cannot be restored exactly.
        """
        return finish(self._slots.restore(snapshot, seed=seed))[0]

    def close(self) -> None:
        """Frees the environments on the servers."""
        finish(self._slots.close())

    def get_images(self) -> Sequence[Array | None]:
        """Draws every slot.

        Returns:
            A picture for each slot. If `render_mode` is not "rgb_array", it warns and gives None for each.
        """
        if self.render_mode != "rgb_array":
            gymnasium.logger.warn(f"images need render_mode='rgb_array', but it is {self.render_mode!r}")
            return [None] * self.num_envs
        return list(finish(self._slots.render()))

    def render(self, mode: str | None = None) -> Array | None:
        """Draws all slots together.

        Args:
            mode: "human" shows them in a window, and "rgb_array" returns a picture. By default,
                `render_mode`.

        Returns:
            For "rgb_array", one picture with the slots side by side. Otherwise None.
        """
        if self.render_mode == "human" and mode in (None, "human"):
            # The window is on this side.
            finish(self._slots.render())
            return None
        frame: Array | None = super().render(mode)
        return frame

    def get_attr(self, attr_name: str, indices: _Indices = None) -> list[Any]:
        """Reads a public attribute in some slots.

        Args:
            attr_name: The attribute's name.
            indices: A slot, a list of slots, or None for all.

        Returns:
            A copy of each slot's value. A method comes as a function that calls it in its slot.

        Raises:
            AttributeError: The environment has no member of that name.
            Denied: The name is private, or the server's policy forbids it.
        """
        slots = self._chosen(indices)
        if attr_name == "render_mode":
            return [self._slots.render_mode for _ in slots]
        values = self._members(attr_name, pb.CallRequest.MODE_GET, (), {}, slots)
        return [
            functools.partial(self._call_one, attr_name, slot)
            if isinstance(value, Untransferable) and value.type_name == "method"
            else value
            for slot, value in zip(slots, values, strict=True)
        ]

    def set_attr(self, attr_name: str, value: Any, indices: _Indices = None) -> None:
        """Sets a public attribute in some slots, on the wrapper or environment that has it.

        Args:
            attr_name: The attribute's name.
            value: The new value, the same for each slot.
            indices: A slot, a list of slots, or None for all.

        Raises:
            Denied: The name is private, or the server's policy forbids setting it.
            EnvError: An environment raised an exception.
        """
        self._members(attr_name, pb.CallRequest.MODE_SET, [value], {}, self._chosen(indices))

    def env_method(
        self, method_name: str, *method_args: Any, indices: _Indices = None, **method_kwargs: Any
    ) -> list[Any]:
        """Calls a public method in some slots.

        Args:
            method_name: The method's name.
            *method_args: Its positional arguments.
            indices: A slot, a list of slots, or None for all.
            **method_kwargs: Its keyword arguments.

        Returns:
            A copy of each slot's result.

        Raises:
            AttributeError: The environment has no member of that name.
            Denied: The name is private, or the server's policy forbids it.
            EnvError: An environment raised an exception.
        """
        mode, slots = pb.CallRequest.MODE_UNSPECIFIED, self._chosen(indices)
        return self._members(method_name, mode, method_args, method_kwargs, slots)

    def env_is_wrapped(self, wrapper_class: type[Any], indices: _Indices = None) -> list[bool]:
        """Tells whether the slots are inside a wrapper. It knows only of `wrappers=` and the step limit.

        Args:
            wrapper_class: The wrapper's class.
            indices: A slot, a list of slots, or None for all.

        Returns:
            An answer for each of those slots. They are all the same.
        """
        wrapped = any(
            issubclass(wrapper, wrapper_class)
            if isinstance(wrapper, type)
            else wrapper == wrapper_class.__name__
            for wrapper in self._wrappers
        )
        return [wrapped for _ in self._chosen(indices)]

    def _call_one(self, name: str, slot: int, /, *args: Any, **kwargs: Any) -> Any:
        return self._members(name, pb.CallRequest.MODE_UNSPECIFIED, args, kwargs, [slot])[0]

    def _chosen(self, indices: _Indices) -> list[int]:
        everyone = range(self.num_envs)
        if indices is None:
            return list(everyone)
        return [everyone[index] for index in (indices if isinstance(indices, Iterable) else [indices])]

    def _members(
        self, name: str, mode: Any, arguments: Sequence[Any], keywords: dict[str, Any], slots: list[int]
    ) -> list[Any]:
        ascending = sorted(set(slots))
        if not slots or len(ascending) < len(slots):
            # A request names a slot only once.
            return [self._members(name, mode, arguments, keywords, [slot])[0] for slot in slots]
        values = finish(self._slots._members(name, mode, arguments, keywords, ascending))
        by_slot = dict(zip(ascending, values, strict=True))
        return [by_slot[slot] for slot in slots]


class _Slots(AsyncVectorEnv):
    """Reads one info for each slot. Going by way of Gymnasium's vector infos would cast their values."""

    _reads_packed = False

    def _read(self, batches: list[env_pb.Batch]) -> tuple[Any, ...]:
        shards = [batch.columns for batch in batches]
        observations = join_values([shard.observations for shard in shards], tuple)
        if isinstance(observations, dict):
            observations = OrderedDict(observations)
        infos = [info for batch in batches for info in _infos_by_row(batch.columns.infos, batch.count)]
        if not shards[0].HasField("rewards"):
            return observations, infos
        rewards = join_tensors([shard.rewards for shard in shards])
        terminated = join_tensors([shard.terminated for shard in shards])
        truncated = join_tensors([shard.truncated for shard in shards])
        return observations, rewards, terminated, truncated, infos


def _infos_by_row(columns: Iterable[env_pb.InfoColumn], count: int) -> list[_Info]:
    infos: list[_Info] = [{} for _ in range(count)]
    for column in columns:
        key, rows, kind = decode(column.key), column.rows or range(count), column.WhichOneof("values")
        if kind == "nested":
            nested = _infos_by_row(column.nested.columns, count)
            values = [nested[row] for row in rows]
        elif kind == "tensor":
            stacked = decode_tensor(column.tensor)
            values = stacked.tolist() if column.plain_scalars else list(stacked)
        else:
            values = [decode(item) for item in column.items.items]
        for row, value in zip(rows, values, strict=True):
            infos[row][key] = value
    return infos


def _wrapper_itself(wrapper: Any) -> Any:
    """An entry of `wrappers=` less its arguments. A class that only the server has stays a name."""
    if isinstance(wrapper, tuple | list):
        wrapper = wrapper[0]
    if isinstance(wrapper, functools.partial):
        return wrapper.func
    if isinstance(wrapper, str):
        return getattr(gymnasium.wrappers, wrapper, wrapper.rpartition(":")[2])
    return wrapper
