"""What all pools of many slots do alike: batches of actions and results, and snapshots of some slots."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Sequence, Sized
from contextlib import suppress
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode
from typing_extensions import Self

from gymwire._envs.base import PoolSpec, Seed, SlotOptions, Slots
from gymwire._envs.seeds import checked_seeds, is_seed_list
from gymwire._envs.sent_steps import SentSteps
from gymwire._envs.snapshotting import Keep, Snapshots, Snapshotting, in_order
from gymwire._options import AUTORESET
from gymwire._remote.call import Addressed, Call
from gymwire._remote.pool import RemotePool
from gymwire._snapshot import Snapshot, joined
from gymwire.errors import EnvError, EnvLost, GymwireError, InvalidRequest, SnapshotError
from gymwire.v1 import environments_pb2 as env_pb
from gymwire.v1 import service_pb2 as pb
from gymwire.wire.actions import to_numpy
from gymwire.wire.batches import slots_of
from gymwire.wire.status import name_slots

EnvIds = Sequence[int] | np.ndarray[Any, Any] | None
Options = dict[str, Any] | Sequence[dict[str, Any] | None] | None


class ManySlots(Snapshotting):
    _knows_live_agents = False
    """For a pool of games: no request has moved them without its results being read."""

    def __init__(self, pool: RemotePool, pool_spec: PoolSpec) -> None:
        super().__init__(pool, pool_spec)
        self.num_envs = pool.size
        modes = {code: mode for mode, code in AUTORESET.items()}
        own = (
            self.metadata.get("autoreset_mode")
            if self._description.indivisible
            else modes.get(pool.parts[0].pool.autoreset)
        )
        if pool_spec.request.encoding.batched_turns:
            own = AutoresetMode.DISABLED
        if own is not None:
            self.autoreset_mode = self.metadata["autoreset_mode"] = AutoresetMode(own)
        self._sent = SentSteps()
        # One server cannot refuse a step on another's behalf, so over several the client keeps track.
        self._unready = set(range(self.num_envs)) if len(pool.parts) > 1 else None

    def _check_actions(self, actions: Any, slots: Sequence[int]) -> None:
        raise NotImplementedError

    def _check_form(self, actions: Any, count: int) -> None:
        """Raises unless the actions are a batch of so many rows, whatever their values."""
        raise NotImplementedError

    def _count_rows(self, actions: Any) -> int | None:
        """How many rows a batch of actions has; or None if it is malformed."""
        raise NotImplementedError

    def _take_actions(self, actions: Any, rows: Any) -> Any:
        raise NotImplementedError

    def _take_observations(self, observations: Any, rows: Any) -> Any:
        raise NotImplementedError

    def _write_actions(self, message: pb.StepRequest, actions: Any, count: int) -> None:
        raise NotImplementedError

    def _read(self, batches: list[env_pb.Batch]) -> tuple[Any, ...]:
        """Observations and infos; after a step, with rewards and flags between them."""
        raise NotImplementedError

    def _finished(self, results: tuple[Any, ...], slots: Sequence[int]) -> Any:
        """Which of these slots' episodes are over."""
        raise NotImplementedError

    def _fits_live_agents(self, actions: Any) -> bool:
        """For a pool of games: whether every shard will accept these actions."""
        return False

    async def reset(self, *, seed: Seed = None, options: Options = None, env_ids: EnvIds = None) -> Any:
        """Starts new episodes in all slots, in those of `env_ids`, or in those of `options["reset_mask"]`.

        Args:
            seed: With a number, slot i gets `seed + i`. A list has one seed for each slot that is reset.
            options: One dict for all slots, or a list with one for each slot that is reset.
            env_ids: The slots to reset. The others may have steps under way from `send`.

        Returns:
            The observations and the infos. With `env_ids` they have one row for each of those slots, and
            otherwise one for every slot.

        Raises:
            InvalidRequest: An argument is invalid, or the results of a `send` have not been received.
            EnvError: Some environments raised an exception, crashed or hung. The error has their `slots`, and
                the `results` of the others.
            EnvLost: The state of some slots could not be recovered exactly. Reset or restore them.
            Unavailable: No server answered in time. Making the same call again does not run it twice.
        """
        if env_ids is not None:
            return await self._reset_some(self._ids(env_ids) or [], seed, options)
        self._check_idle()
        slots = None
        if isinstance(options, dict) and "reset_mask" in options and not self._description.indivisible:
            options = dict(options)
            slots = self._masked(options.pop("reset_mask"))
            if is_seed_list(seed) and len(seeds := checked_seeds(seed)) == self.num_envs:
                seed = [seeds[slot] for slot in slots]
        return self._started(await self._reset(slots, seed, _in_order(options, range(self.num_envs))), slots)

    async def _reset_some(self, given: list[int], seed: Seed, options: Options) -> tuple[Any, ...]:
        if busy := sorted(self._sent.slots().intersection(given)):
            raise InvalidRequest(f"{name_slots(busy)}: call recv() first, for the last send()")
        if isinstance(options, dict) and "reset_mask" in options:
            raise InvalidRequest("give env_ids or reset_mask, not both")
        order, slots = sorted(range(len(given)), key=given.__getitem__), sorted(given)
        if is_seed_list(seed) and len(seeds := checked_seeds(seed)) == len(given):
            seed = [seeds[row] for row in order]
        messages = await self._reset(slots, seed, _in_order(options, order), report_all=False)
        observations, infos = self._started(messages, slots)
        if given == slots:
            return observations, infos
        rows = np.argsort(order)
        return self._take_observations(observations, rows), _take_infos(infos, rows)

    def _started(self, messages: list[Any], slots: Slots) -> tuple[Any, ...]:
        if self._unready is not None:
            self._unready -= set(range(self.num_envs) if slots is None else slots)
        for batch in batches_in([message for message in messages if isinstance(message, pb.ObserveResponse)]):
            # A slot that was left alone reports its last observation, but no info.
            for agent in batch.agents:
                del agent.columns.infos[:]
            if batch.HasField("columns"):
                del batch.columns.infos[:]
        return self._read(batches_in(messages))

    async def step(self, actions: Any) -> Any:
        """Steps every slot. Each step happens exactly once, even if a connection breaks meanwhile.

        Args:
            actions: A batch with one action for each slot. For parallel games, a dict with a batch for each
                agent.

        Returns:
            The observations, rewards, terminations, truncations and infos, each with one row for each slot.
            For parallel games, each is a dict by agent. For turn-based games, a row is for the agent whose
            turn it is.

        Raises:
            InvalidRequest: An action is not allowed, a slot needs a reset, or the results of a `send` have
                not been received. No slot has stepped.
            EnvError: Some environments raised an exception, crashed or hung. The error has their `slots`, and
                the `results` of the others.
            EnvLost: The state of some slots could not be recovered exactly. Reset or restore them.
            Unavailable: No server answered in time. Making the same call again does not run it twice.
        """
        self._check_idle()
        if self._unready is None:
            call = Call(pb.StreamRequest(), "step")
            self._write_actions(call.request.step, actions, self.num_envs)
            call.is_checked = self._fits_live_agents(actions)
            self._knows_live_agents = False
            await self._pool.run_step(call)
            messages = self._results((call,))
        else:
            if not (calls := self._repeated_step(actions)):
                await self._note_unseen_step()
                calls = self._step_calls(await self._checked(actions, range(self.num_envs)))
            for _, call in calls:
                call.is_checked = self._knows_live_agents
            messages = await self._run(calls)
        if self._window is not None:
            await self._shown(messages)
        return self._stepped(batches_in(messages), range(self.num_envs))

    async def step_from(
        self, states: Snapshots, actions: Any, env_ids: EnvIds = None
    ) -> tuple[Any, Snapshot]:
        """Slot i restores `states[i]`, takes `actions[i]` and saves its new state, all in one round trip.

        Args:
            states: A state for each slot, or one for all. If there are fewer, only the first slots are used.
            actions: A batch, as `step` takes, with one row for each slot that is used.
            env_ids: The slots to use, in ascending order.

        Returns:
            A pair: what `step` returns, with one row for each slot that was used; and a handle to their new
            states.

        Raises:
            InvalidRequest: An action is not allowed in its state. No slot has changed.
            SnapshotError: A state cannot be restored, and no slot has changed. Or the step has run but its
                states cannot be kept, in which case the error has the step's `results`.
            EnvError: An environment raised an exception. The error has the other slots' results, and no
                handle.
            Unavailable: No server answered in time. Making the same call again does not run it twice.
        """
        self._check_idle()
        start, actions = joined(states), to_numpy(list(actions) if isinstance(actions, range) else actions)
        slots = self._slots_to_step_from(len(start), self._count_rows(actions), env_ids)
        used = range(self.num_envs) if slots is None else slots
        is_spread = len(self._pool.parts) > 1
        if is_spread:
            self._check_form(actions, len(used))

        def fill(message: pb.StepRequest, rows: slice) -> None:
            own = self._take_actions(actions, rows) if is_spread else actions
            self._write_actions(message, own, rows.stop - rows.start)
            message.snapshot_after = True

        def read(messages: list[Any]) -> tuple[Any, ...]:
            if self._unready is not None:
                self._unready.difference_update(used)
            return self._stepped(batches_in(messages), used)

        calls = self._address("step", slots, fill, start._selections)
        self._knows_live_agents = False
        async with self._all_or_none(slots, calls):
            return await self._step_keeping(calls, read)

    def _slots_to_step_from(self, states: int, actions: int | None, env_ids: EnvIds) -> list[int] | None:
        slots = self._ids(env_ids)
        if slots is not None and slots != sorted(slots):
            raise InvalidRequest(
                f"the env_ids of step_from must be in ascending order, but are {slots!r:.100}"
            )
        if actions is not None and not 0 < actions <= self.num_envs:
            raise InvalidRequest(
                f"step_from takes 1 to {self.num_envs} actions on this pool, but got {actions}"
            )
        count = states if states > 1 else actions
        if slots is None and count and count < self.num_envs:
            slots = list(range(count))
        wanted = self.num_envs if slots is None else len(slots)
        if states not in (1, wanted):
            raise SnapshotError(
                f"wrong slot count: the snapshot has {states} slots, where {wanted} (or one for all) fit"
            )
        return slots

    def _step_calls(self, actions: Any) -> list[Addressed]:
        def fill(message: pb.StepRequest, rows: slice) -> None:
            self._write_actions(message, self._take_actions(actions, rows), rows.stop - rows.start)

        return self._address("step", None, fill)

    def _repeated_step(self, actions: Any) -> list[Addressed]:
        """A repeat must not be checked against the state that its own results have led to."""
        if self._pool.repeats.unseen():
            # Actions that cannot even be written are no repeat, and their check will say what is wrong.
            with suppress(LookupError, TypeError, ValueError, AttributeError):
                if self._pool.repeats.find(calls := self._step_calls(to_numpy(actions))):
                    return calls
        return []

    async def _note_unseen_step(self) -> None:
        """A step that was interrupted and is not made again may have left slots that need a reset."""
        calls = [call for _, call in self._pool.repeats.unseen()]
        if self._unready is None or not calls or calls[0].name != "step":
            return
        async with self._pool:
            await self._pool.settle()
        with suppress(GymwireError):
            self._stepped(batches_in(self._results(calls)), range(self.num_envs))

    def _stepped(self, batches: list[env_pb.Batch], slots: Sequence[int]) -> tuple[Any, ...]:
        return self._note_finished(self._read(batches), slots)

    def _note_finished(self, results: tuple[Any, ...], slots: Sequence[int]) -> tuple[Any, ...]:
        if self._unready is not None and self.autoreset_mode is AutoresetMode.DISABLED:
            self._unready.update(itertools.compress(slots, self._finished(results, slots)))
        return results

    async def _check_actions_that_count(self, actions: Any, slots: Sequence[int]) -> None:
        self._check_actions(actions, slots)

    async def _checked(self, actions: Any, slots: Sequence[int]) -> Any:
        await self._check_actions_that_count(actions := to_numpy(actions), slots)
        if self._unready and (unready := sorted(self._unready.intersection(slots))):
            raise InvalidRequest(
                f"{name_slots(unready)}: not reset yet, finished or failed: call reset() before step()"
            )
        return actions

    def _check_idle(self) -> None:
        if self._sent.calls():
            raise InvalidRequest(
                f"{name_slots(sorted(self._sent.slots()))}: call recv() first, for the last send()"
            )

    def _add_partial_results(self, error: EnvError | EnvLost, messages: list[Any]) -> None:
        if not all(hasattr(message, "results") for message in messages):
            return
        stepped = isinstance(messages[0], pb.StepResponse)
        if self._unready is not None:
            self._unready.update(error.slots)
            if not stepped:
                self._unready -= set(
                    slots_of(batches_in([m for m in messages if not isinstance(m, pb.ObserveResponse)]))
                )
        if batches := batches_in(messages):
            slots = slots_of(batches)
            results = self._stepped(batches, slots) if stepped else self._read(batches)
            error.results = (*results, np.array(slots))

    def _masked(self, mask: Any) -> list[int]:
        if not (
            isinstance(mask, np.ndarray)
            and mask.shape == (self.num_envs,)
            and mask.dtype == bool
            and mask.any()
        ):
            raise InvalidRequest(
                f"reset_mask must be a bool array of shape ({self.num_envs},) with a True, but is {mask!r:.100}"
            )
        return np.flatnonzero(mask).tolist()

    def _ids(self, env_ids: EnvIds, may_repeat: bool = False) -> list[int] | None:
        if env_ids is None:
            return None
        try:
            slots = [operator.index(slot) for slot in env_ids if not isinstance(slot, bool)]
        except TypeError:
            slots = []
        else:
            if isinstance(env_ids, Sized) and not len(env_ids):
                raise InvalidRequest(
                    "env_ids is empty: name at least one slot, or skip the call if there is none"
                )
        count = len(slots if may_repeat else set(slots))
        is_complete = isinstance(env_ids, Sized) and count == len(env_ids)
        if not slots or not is_complete or min(slots) < 0 or max(slots) >= self.num_envs:
            raise InvalidRequest(
                f"env_ids must be distinct slot numbers from 0 to {self.num_envs - 1}, but are {env_ids!r:.100}"
            )
        return slots

    async def snapshot(
        self, env_ids: EnvIds = None, keep: Keep = "client", *, verify: bool = False
    ) -> Snapshot:
        """Saves the exact state of some or all slots.

        Args:
            env_ids: The slots to save. By default, all.
            keep: "client" fetches the state, so that the snapshot outlives the server. "server" leaves the
                state there and gives a handle to it, which is cheaper.
            verify: Whether to prove, in new processes, that the state restores and repeats. That takes
                seconds.

        Returns:
            One snapshot, with the slots in the order of `env_ids`.

        Raises:
            InvalidRequest: `env_ids` or `keep` is invalid.
            SnapshotError: A state cannot be saved exactly.
            AtCapacity: The server has no room to keep the states.
            Unavailable: No server answered in time. Making the same call again does not run it twice.
        """
        slots = self._ids(env_ids)
        snapshot = await self._snapshot(slots and sorted(slots), keep, verify=verify)
        return in_order(snapshot, slots) if slots else snapshot

    async def restore(self, snapshot: Snapshots, env_ids: EnvIds = None, *, seed: Seed = None) -> Any:
        """Puts some or all slots into saved states. Either all of them are restored, or none is.

        Args:
            snapshot: A snapshot, or a list of them, with a state for each slot that is restored, or one for
                all.
            env_ids: The slots to restore. By default, all.
            seed: Gives different random draws from here on: slot i gets `seed + i`, or a list has a seed for
                each slot that is restored. With None, the same actions lead to the same results as after the
                snapshot.

        Returns:
            The observations and the infos of the whole pool.

        Raises:
            InvalidRequest: `env_ids` or `seed` is invalid, or the results of a `send` have not been received.
            SnapshotError: The snapshot does not fit these slots, or cannot be restored exactly.
            Unavailable: No server answered in time. Making the same call again does not run it twice.
        """
        self._check_idle()
        slots, snapshot = self._ids(env_ids), joined(snapshot)
        if slots and slots != sorted(slots):
            order = sorted(range(len(slots)), key=slots.__getitem__)
            if len(snapshot) == len(slots):
                snapshot = joined(map(list(snapshot).__getitem__, order))
            if is_seed_list(seed) and len(seeds := checked_seeds(seed)) == len(slots):
                seed = [seeds[row] for row in order]
        slots = slots and sorted(slots)
        return self._started(await self._restore(slots, snapshot, seed), slots)

    async def fork(self, env_ids: EnvIds = None, *, seed: Seed = None) -> Self:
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
        return await self._fork(self._ids(env_ids, may_repeat=True), seed)

    async def _catch_up(self) -> None:
        try:
            self._started(await self._run(self._address("observe", None, None)), None)
        except EnvLost as error:
            if self._unready is not None:
                self._unready = set(error.slots)

    async def render(self) -> Any:
        """Draws every slot in the pool's `render_mode`.

        Returns:
            A tuple with one frame for each slot. In "human" mode it draws in a window on this machine, and
            each frame is None. An id's own vector class gives whatever its `render` returns.

        Raises:
            EnvError: An environment raised an exception, crashed or hung.
            Unavailable: No server answered in time. Making the same call again does not run it twice.
        """
        if self._window is not None:
            await self._show()
            return (None,) * self.num_envs
        return self._each(await self._frames())

    def _each(self, values: list[Any]) -> Any:
        return values[0] if self._description.indivisible else tuple(values)

    async def call(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        """Calls a public method in each slot. If the name is that of a plain attribute, it reads that.

        Args:
            name: The method's name.
            *args: Its positional arguments, the same for every slot.
            **kwargs: Its keyword arguments, the same for every slot.

        Returns:
            A tuple with a copy of each slot's result. An id's own vector class is called once, and gives one
            result.

        Raises:
            AttributeError: The environment has no member of that name.
            Denied: The name is private, or the server's policy forbids it.
            InvalidRequest: An argument cannot be sent.
            EnvError: An environment raised an exception, crashed or hung.
            Unavailable: No server answered in time. Making the same call again does not run it twice.
        """
        return self._each(await self._members(name, pb.CallRequest.MODE_UNSPECIFIED, args, kwargs))

    async def get_attr(self, name: str) -> Any:
        """Reads a public attribute of each slot. As in Gymnasium, a method is called with no arguments.

        Args:
            name: The attribute's name.

        Returns:
            A tuple with a copy of each slot's value. An id's own vector class gives one value.

        Raises:
            AttributeError: The environment has no member of that name.
            Denied: The name is private, or the server's policy forbids it.
            EnvError: An environment raised an exception, crashed or hung.
            Unavailable: No server answered in time. Making the same call again does not run it twice.
        """
        return await self.call(name)

    async def set_attr(self, name: str, values: Any) -> None:
        """Sets a public attribute in each slot.

        Args:
            name: The attribute's name.
            values: A list or tuple has one value for each slot. Anything else is one value for all of them.

        Raises:
            InvalidRequest: The number of values is wrong, or a value cannot be sent.
            Denied: The name is private, or the server's policy forbids setting it.
            EnvError: An environment raised an exception, crashed or hung.
            Unavailable: No server answered in time. Making the same call again does not run it twice.
        """
        if self._description.indivisible or not isinstance(values, list | tuple):
            values = [values]
        elif len(values) != self.num_envs:
            raise InvalidRequest(f"expected {self.num_envs} values, one for each slot, but got {len(values)}")
        await self._members(name, pb.CallRequest.MODE_SET, values, {})


def _in_order(options: Options, order: Sequence[int]) -> Any:
    """The options for all, as they are; or those for each slot, in this order."""
    if not isinstance(options, list | tuple):
        return options
    if len(options) != len(order):
        raise InvalidRequest(f"expected options for each of {len(order)} slots, but got {len(options)}")
    return SlotOptions(options[row] for row in order)


def _take_infos(infos: dict[Any, Any], rows: Any) -> dict[Any, Any]:
    return {key: _take_infos(own, rows) if isinstance(own, dict) else own[rows] for key, own in infos.items()}


def batches_in(messages: list[Any]) -> list[env_pb.Batch]:
    return [batch for message in messages for batch in message.results.batches]
