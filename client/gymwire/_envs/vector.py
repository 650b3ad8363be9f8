"""Pools of many single-agent environments."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import batch_space

from gymwire._envs.base import PoolSpec
from gymwire._envs.sending import Sending
from gymwire._remote.pool import RemotePool
from gymwire.errors import InvalidRequest
from gymwire.v1 import environments_pb2 as env_pb
from gymwire.v1 import service_pb2 as pb
from gymwire.wire.actions import check_action, check_batch, split_batch, take_rows, to_numpy
from gymwire.wire.batches import Columns
from gymwire.wire.packed import join_shards
from gymwire.wire.spaces import AnySpace
from gymwire.wire.tensors import narrow
from gymwire.wire.values import Encoder

# Unlike a `Compressor`, this gives the same actions the same bytes, by which a repeated call is known.
_ACTION_ENCODER = Encoder(narrow)


def take_results(space: AnySpace, batch: Any, rows: Any) -> Any:
    """Some rows of a batch of observations, in the form that a batch of those alone would have."""
    if isinstance(space, spaces.Dict):
        return {key: take_results(space[key], part, rows) for key, part in batch.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(take_results(own, part, rows) for own, part in zip(space, batch, strict=True))
    return batch[rows] if isinstance(batch, np.ndarray) else tuple(batch[row] for row in rows)


def count_rows(space: AnySpace, batch: Any) -> int | None:
    """How many rows a batch of actions has; or None if it is malformed."""
    try:
        while isinstance(space, spaces.Dict | spaces.Tuple):
            key = next(iter(space.spaces)) if isinstance(space, spaces.Dict) else 0
            space, batch = space[key], batch[key]  # type: ignore[index]
        return len(batch)
    except (LookupError, TypeError, StopIteration):
        return None


def as_tuple(columns: Columns) -> tuple[Any, ...]:
    if columns.rewards is None:
        return columns.observations, columns.infos
    return columns.observations, columns.rewards, columns.terminated, columns.truncated, columns.infos


class AsyncVectorEnv(Sending):
    """A Gymnasium vector environment whose methods are awaited. Get one from `gymwire.aio.make_vec`."""

    _reads_packed = True

    def __init__(self, pool: RemotePool, pool_spec: PoolSpec) -> None:
        super().__init__(pool, pool_spec)
        self.single_observation_space = self._space(self._description.observation_space, "observation_space")
        self.single_action_space = self._space(self._description.action_space, "action_space")
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)
        self._described_action_space = self.single_action_space

    def _take_up_spaces(self, new: env_pb.SlotSpaces, old: env_pb.SlotSpaces) -> None:
        if new.observation_space != old.observation_space:
            self.single_observation_space = self._space(new.observation_space, "observation_space")
            self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        if new.action_space != old.action_space:
            self.single_action_space = self._space(new.action_space, "action_space")
            self.action_space = batch_space(self.single_action_space, self.num_envs)

    async def _check_actions_that_count(self, actions: Any, slots: Sequence[int]) -> None:
        """Checks each action against its own slot's space, and none that a finished slot will ignore."""
        if not self._needs_check_by_slot(actions, len(slots)):
            return self._check_actions(actions, slots)
        faults = {}
        for slot, action in zip(
            slots, split_batch(self.single_action_space, actions, len(slots)), strict=True
        ):
            space = self._space(self._spaces.of(slot).action_space, "action_space")
            try:
                check_action(space, action, f"the action of slot {slot}")
            except InvalidRequest as error:
                faults[slot] = error
        if faults and (counting := faults.keys() - await self._ignoring(slots)):
            raise faults[min(counting)]

    async def _ignoring(self, slots: Sequence[int]) -> set[int]:
        """Those of the slots whose next step only resets them."""
        if self.autoreset_mode is not AutoresetMode.NEXT_STEP:
            return set()
        # A slot that has been sent a step may have reset since. Either this is a repeat, or it will be refused.
        if self._sent.slots().intersection(slots):
            return set(slots)
        replies = await self._run(self._address("observe", sorted(slots), None))
        return {slot for reply in replies for slot in reply.finished_slots}

    def _needs_check_by_slot(self, actions: Any, count: int) -> bool:
        """Whether a well-formed batch must be checked slot by slot, since the pool's first space cannot tell."""
        if self._spaces.changed and self._spaces.has_new_action_space() and not self._description.indivisible:
            check_batch(self.single_action_space, actions, count, str, values=False)
            return True
        space = self._described_action_space
        try:
            check_batch(space, actions, count, str)
        except InvalidRequest:
            with suppress(InvalidRequest):
                check_batch(space, actions, count, str, values=False)
                return not self._description.indivisible
        return False

    def _check_actions(self, actions: Any, slots: Sequence[int]) -> None:
        check_batch(
            self._described_action_space, actions, len(slots), lambda row: f"the action of slot {slots[row]}"
        )

    def _check_form(self, actions: Any, count: int) -> None:
        check_batch(self.single_action_space, actions, count, str, values=False)

    def _count_rows(self, actions: Any) -> int | None:
        return count_rows(self.single_action_space, actions)

    def _take_actions(self, actions: Any, rows: Any) -> Any:
        return take_rows(self.single_action_space, actions, rows)

    def _take_observations(self, observations: Any, rows: Any) -> Any:
        return take_results(self.single_observation_space, observations, rows)

    def _write_actions(self, message: pb.StepRequest, actions: Any, count: int) -> None:
        message.packed_results = self._reads_packed
        actions = to_numpy(actions)
        if self._needs_check_by_slot(actions, count):
            # A server refuses such a batch whole. Actions that come slot by slot are checked only where they count.
            for action in split_batch(self.single_action_space, actions, count):
                _ACTION_ENCODER.value(message.slot_actions.add().action, action)
        else:
            _ACTION_ENCODER.value(message.actions, actions)

    def _write_one_each(self, messages: list[pb.StepRequest], actions: Any) -> None:
        each = split_batch(self.single_action_space, actions, len(messages))
        for message, action in zip(messages, each, strict=True):
            message.packed_results = self._reads_packed
            _ACTION_ENCODER.value(message.slot_actions.add().action, action)

    def _read(self, batches: list[env_pb.Batch]) -> tuple[Any, ...]:
        return as_tuple(join_shards(batches))

    def _read_received(self, batches: list[env_pb.Batch]) -> tuple[Any, ...]:
        # Which slot comes first is a matter of timing here, so it must not decide how the others' infos are cast.
        return as_tuple(join_shards(batches, widen=True))

    def _finished(self, results: tuple[Any, ...], slots: Sequence[int]) -> Any:
        return results[2] | results[3]
