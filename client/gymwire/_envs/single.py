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
        """Starts a new episode."""
        if isinstance(seed, list | tuple):
            raise InvalidRequest(f"one environment takes one seed, but got {seed!r}")
        return self._read_start((await self._reset(None, seed, options))[0].results.slots[0])

    async def step(self, action: Any) -> Any:
        """Takes one step, exactly once."""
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
        """Restores, steps and keeps a snapshot, in one round trip.

        Args:
            snapshot: The state to start from.
            action: What `step` takes.

        Returns:
            What `step` returns, and a handle to the state after it.

        Raises:
            InvalidRequest: The action does not suit that state. Nothing has changed.
            SnapshotError: The state cannot be restored; or the step has run and its state cannot be kept,
                and then the error has the `results`.
        """
        call = Call(
            pb.StreamRequest(step=pb.StepRequest(snapshot_after=True)), "step", joined(snapshot)._selections
        )
        self._write_action(call.request.step.slot_actions.add(), action)
        return await self._step_keeping(
            [(0, call)], lambda replies: self._read_step(replies[0].results.slots[0])
        )

    async def render(self) -> Any:
        """Draws the environment in its render mode."""
        if self._window is not None:
            await self._show()
            return None
        return (await unless_unimplemented(self._frames()))[0]

    async def snapshot(self, keep: Keep = "client", *, verify: bool = False) -> Snapshot:
        """Saves the exact state, or raises `SnapshotError`.

        Args:
            keep: "server" gives a cheap handle, not the bytes.
            verify: Also prove that it restores and repeats in new processes. That takes seconds.
        """
        return await self._snapshot(None, keep, verify=verify)

    async def restore(self, snapshot: Snapshots, *, seed: int | None = None) -> Any:
        """Goes back to a snapshot, and returns what a reset would. A `seed` draws a different future."""
        return self._read_start((await self._restore(None, joined(snapshot), seed))[0].results.slots[0])

    async def fork(self, *, seed: int | None = None) -> Self:
        """A new environment in this one's exact state."""
        return await self._fork(None, seed)

    async def call(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        """Calls a public method of the environment or of its wrappers."""
        return (await self._members(name, pb.CallRequest.MODE_UNSPECIFIED, args, kwargs))[0]

    async def get_attr(self, name: str) -> Any:
        """A copy of a public attribute."""
        return (await self._members(name, pb.CallRequest.MODE_GET, (), {}))[0]

    async def set_attr(self, name: str, value: Any) -> None:
        """Sets a public attribute."""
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
    """A Gymnasium environment whose methods are awaited."""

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
