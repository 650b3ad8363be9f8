"""Pools of one slot, whose results keep every type."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from typing_extensions import Self

from gymwire._envs.base import PoolSpec
from gymwire._envs.snapshotting import Keep, Snapshots, Snapshotting
from gymwire._remote.call import Call
from gymwire._remote.pool import RemotePool
from gymwire._snapshot import Snapshot, joined
from gymwire.errors import EnvError, EnvLost, InvalidRequest
from gymwire.v1 import environments_pb2 as env_pb
from gymwire.v1 import service_pb2 as pb
from gymwire.wire.packed import unpack_timestep
from gymwire.wire.timesteps import decode_timestep
from gymwire.wire.values import ENCODER


class OneSlot(Snapshotting):
    def _write_action(self, message: env_pb.SlotAction, action: Any) -> None:
        ENCODER.value(message.action, action)

    def _read_start(self, result: env_pb.SlotResult) -> Any:
        """What a reset or a restore returns."""
        raise NotImplementedError

    def _read_step(self, result: env_pb.SlotResult) -> Any:
        raise NotImplementedError

    async def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        """Starts a new episode.

        Args:
            seed: Seeds the environment's random generator. With None, the generator goes on from where it is.
            options: Passed to the environment's own `reset`.

        Returns:
            The observation and the info. In a parallel game, each is a dict by agent. A turn-based game
            returns None: call `last()`.

        Raises:
            InvalidRequest: The seed is invalid, or the options cannot be sent.
            EnvError: The environment raised an exception, crashed or hung.
            EnvLost: Its state was lost, and could not be recovered exactly. Reset or restore it.
            Unavailable: No server answered in time. Making the same call again does not run it twice.
        """
        if isinstance(seed, list | tuple):
            raise InvalidRequest(f"one environment takes one seed, but got {seed!r}")
        return self._read_start((await self._reset(None, seed, options))[0].results.slots[0])

    async def step(self, action: Any) -> Any:
        """Takes one step. It happens exactly once, even if the connection breaks meanwhile.

        Args:
            action: The action. In a parallel game it is a dict by agent, and in a turn-based game it is the
                action of the agent whose turn it is.

        Returns:
            The observation, the reward, whether the episode terminated, whether it was truncated, and the
            info. In a parallel game, each is a dict by agent. A turn-based game returns None: call `last()`.

        Raises:
            InvalidRequest: The action is not allowed, or the environment needs a reset. Nothing has changed.
            SeatTimeout: This is a seat in a game, and another seat stayed silent for too long.
            EnvError: The environment raised an exception, crashed or hung.
            EnvLost: Its state was lost, and could not be recovered exactly. Reset or restore it.
            Unavailable: No server answered in time. Making the same call again does not run it twice.
        """
        call = Call(pb.StreamRequest(), "step")
        step = call.request.step
        step.packed_results = True
        self._write_action(step.slot_actions.add(), action)
        await self._pool.run_step(call)
        messages = self._results((call,))
        if self._window is not None:
            await self._shown(messages)
        return self._read_step(messages[0].results.slots[0])

    async def step_from(self, snapshot: Snapshot, action: Any) -> tuple[Any, Snapshot]:
        """Restores a state, takes one step and saves the new state, all in one round trip.

        Args:
            snapshot: The state to start from.
            action: What `step` takes.

        Returns:
            A pair: what `step` returns, and a handle to the state after the step.

        Raises:
            InvalidRequest: The action is not allowed in that state. Nothing has changed.
            SnapshotError: The state cannot be restored. Or the step has run but its state cannot be kept, in
                which case the error has the step's `results`.
            EnvError: The environment raised an exception, crashed or hung.
            EnvLost: Its state was lost, and could not be recovered exactly. Reset or restore it.
            Unavailable: No server answered in time. Making the same call again does not run it twice.
        """
        call = Call(
            pb.StreamRequest(step=pb.StepRequest(snapshot_after=True)), "step", joined(snapshot)._selections
        )
        self._write_action(call.request.step.slot_actions.add(), action)
        return await self._step_keeping(
            [(0, call)], lambda replies: self._read_step(replies[0].results.slots[0])
        )

    async def render(self) -> Any:
        """Draws the environment in its `render_mode`.

        Returns:
            What the environment's own `render` returns. In "human" mode it draws in a window on this machine,
            and returns None.

        Raises:
            NotImplementedError: The environment does not render.
            EnvError: The environment raised an exception, crashed or hung.
            EnvLost: Its state was lost, and could not be recovered exactly. Reset or restore it.
            Unavailable: No server answered in time. Making the same call again does not run it twice.
        """
        if self._window is not None:
            await self._show()
            return None
        return (await unless_unimplemented(self._frames()))[0]

    async def snapshot(self, keep: Keep = "client", *, verify: bool = False) -> Snapshot:
        """Saves the exact state.

        Args:
            keep: "client" fetches the state, so that the snapshot outlives the server. "server" leaves the
                state there and gives a handle to it, which is cheaper.
            verify: Whether to prove, in new processes, that the state restores and repeats. That takes
                seconds.

        Returns:
            A snapshot of one slot, for `restore`, `step_from` or `rollout`.

        Raises:
            SnapshotError: The state cannot be saved exactly.
            AtCapacity: The server has no room to keep the state.
            Unavailable: No server answered in time. Making the same call again does not run it twice.
        """
        return await self._snapshot(None, keep, verify=verify)

    async def restore(self, snapshot: Snapshots, *, seed: int | None = None) -> Any:
        """Goes back to a saved state.

        Args:
            snapshot: The state of one slot.
            seed: Gives different random draws from here on. With None, the same actions lead to the same
                results as they did after the snapshot.

        Returns:
            The observation and the info of that state. In a parallel game, each is a dict by agent.

        Raises:
            SnapshotError: The snapshot does not fit this environment, or cannot be restored exactly. Nothing
                has changed.
            Unavailable: No server answered in time. Making the same call again does not run it twice.
        """
        return self._read_start((await self._restore(None, joined(snapshot), seed))[0].results.slots[0])

    async def fork(self, *, seed: int | None = None) -> Self:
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
        return await self._fork(None, seed)

    async def call(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        """Calls a public method of the environment or of its wrappers.

        Args:
            name: The method's name.
            *args: Its positional arguments.
            **kwargs: Its keyword arguments.

        Returns:
            A copy of its result. If the name is that of a plain attribute, a copy of the attribute.

        Raises:
            AttributeError: The environment has no member of that name.
            Denied: The name is private, or the server's policy forbids it.
            InvalidRequest: An argument cannot be sent.
            EnvError: The environment raised an exception, crashed or hung.
            EnvLost: Its state was lost, and could not be recovered exactly. Reset or restore it.
            Unavailable: No server answered in time. Making the same call again does not run it twice.
        """
        return (await self._members(name, pb.CallRequest.MODE_UNSPECIFIED, args, kwargs))[0]

    async def get_attr(self, name: str) -> Any:
        """Reads a public attribute of the environment or of its wrappers.

        Args:
            name: The attribute's name.

        Returns:
            A copy of its value, or an `Untransferable` if the value cannot be sent.

        Raises:
            AttributeError: The environment has no member of that name.
            Denied: The name is private, or the server's policy forbids it.
            EnvError: The environment raised an exception, crashed or hung.
            EnvLost: Its state was lost, and could not be recovered exactly. Reset or restore it.
            Unavailable: No server answered in time. Making the same call again does not run it twice.
        """
        return (await self._members(name, pb.CallRequest.MODE_GET, (), {}))[0]

    async def set_attr(self, name: str, value: Any) -> None:
        """Sets a public attribute, on the wrapper or environment that has it.

        Args:
            name: The attribute's name.
            value: Its new value.

        Raises:
            Denied: The name is private, or the server's policy forbids setting it.
            InvalidRequest: The value cannot be sent.
            EnvError: The environment raised an exception, crashed or hung.
            EnvLost: Its state was lost, and could not be recovered exactly. Reset or restore it.
            Unavailable: No server answered in time. Making the same call again does not run it twice.
        """
        await self._members(name, pb.CallRequest.MODE_SET, [value], {})


async def unless_unimplemented(work: Any) -> Any:
    """Callers test for an optional method by catching NotImplementedError."""
    try:
        return await work
    except EnvError as error:
        if error.type == "NotImplementedError":
            raise NotImplementedError(error.message) from None
        raise


class AsyncEnv(OneSlot):
    """A Gymnasium environment whose methods are awaited. Get one from `gymwire.aio.make`."""

    def __init__(self, pool: RemotePool, pool_spec: PoolSpec) -> None:
        super().__init__(pool, pool_spec)
        if self._description.indivisible:
            raise InvalidRequest(f"{self._description.id} runs only as a whole pool: use make_vec()")
        self.observation_space = self._space(self._description.observation_space, "observation_space")
        self.action_space = self._space(self._description.action_space, "action_space")

    def _take_up_spaces(self, new: env_pb.SlotSpaces, old: env_pb.SlotSpaces) -> None:
        if new.observation_space != old.observation_space:
            self.observation_space = self._space(new.observation_space, "observation_space")
        if new.action_space != old.action_space:
            self.action_space = self._space(new.action_space, "action_space")

    async def _catch_up(self) -> None:
        with suppress(EnvLost):
            await self._run(self._address("observe", None, None))

    def _read_start(self, result: env_pb.SlotResult) -> tuple[Any, dict[str, Any]]:
        timestep = decode_timestep(result.timestep)
        return timestep.observation, timestep.info or {}

    def _read_step(self, result: env_pb.SlotResult) -> tuple[Any, ...]:
        if result.HasField("packed"):
            return unpack_timestep(result.packed)
        return tuple(decode_timestep(result.timestep))
