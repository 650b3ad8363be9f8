"""`send` and `recv`, with which the slots of a pool step at their own pace."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from gymwire._envs.many_slots import EnvIds, ManySlots, batches_in
from gymwire._remote.call import Addressed, Call
from gymwire.errors import EnvError, EnvLost, GymwireError, InvalidRequest
from gymwire.v1 import environments_pb2 as env_pb
from gymwire.v1 import service_pb2 as pb
from gymwire.v1.errors_pb2 import REASON_ENVIRONMENT_LOST, REASON_INVALID_REQUEST
from gymwire.wire.batches import slots_of
from gymwire.wire.status import name_slots
from gymwire.wire.values import decode

# A request for each slot of a larger shard would take seconds.
_MAX_SLOTS_TO_RETRY = 1024


class Sending(ManySlots):
    def _read_received(self, batches: list[env_pb.Batch]) -> tuple[Any, ...]:
        """`_read`, for `recv`."""
        return self._read(batches)

    async def send(self, actions: Any, env_ids: EnvIds = None) -> None:
        """Starts a step in some slots, and returns without waiting for it. `recv` gives the results.

        Args:
            actions: A batch, as `step` takes, with one row for each of `env_ids`.
            env_ids: The slots to step. By default, all.

        Raises:
            InvalidRequest: An action or `env_ids` is invalid, or a slot's last `send` has not been received.
            Unavailable: No server answered in time. Making the same call again does not run it twice.
        """
        given = self._ids(env_ids) or range(self.num_envs)
        await self._note_unseen_step()
        calls = self._calls_to_send(await self._checked(actions, given), given)
        async with self._pool:
            if self._sent.is_repeat(calls):
                # Ctrl-C may have closed the connections, and this opens them again.
                await self._pool.wait(0)
                self._sent.note_repeat()
            elif busy := sorted(self._sent.slots().intersection(given)):
                raise InvalidRequest(f"{name_slots(busy)}: the last send() has not been received")
            else:
                self._sent.note_send(calls)
                await self._pool.post(calls)

    def _calls_to_send(self, actions: Any, given: Sequence[int]) -> list[Addressed]:
        """One for each shard, so that none waits for another; or for each slot, if those run together."""
        shards = [
            (index, size) for index, part in enumerate(self._pool.parts) for size in part.pool.shard_sizes
        ]
        ends = list(itertools.accumulate(size for _, size in shards))
        order = sorted(range(len(given)), key=given.__getitem__)
        calls: list[Addressed] = []
        for shard, group in itertools.groupby(order, lambda row: bisect.bisect_right(ends, given[row])):
            rows = list(group)
            runs = [[row] for row in rows] if self._description.concurrent else [rows]
            own = [Call(pb.StreamRequest(), "step") for _ in runs]
            for call, run in zip(own, runs, strict=True):
                call.slots = tuple([given[row] for row in run])
                call.request.step.slots.extend(call.slots)
                calls.append((shards[shard][0], call))
            messages, own_actions = [call.request.step for call in own], self._take_actions(actions, rows)
            if self._description.concurrent:
                self._write_one_each(messages, own_actions)
            else:
                self._write_actions(messages[0], own_actions, len(rows))
        return calls

    def _write_one_each(self, messages: list[pb.StepRequest], actions: Any) -> None:
        """Gives each message one row of the actions."""
        for row, message in enumerate(messages):
            self._write_actions(message, self._take_actions(actions, [row]), 1)

    async def recv(self, min_ready: int = 1) -> tuple[Any, ...]:
        """Waits for the steps that `send` has started, and collects all that have finished.

        Args:
            min_ready: Wait until at least this many slots have stepped.

        Returns:
            What `step` returns, with one row for each slot that has stepped, followed by an array of those
            slots' numbers.

        Raises:
            InvalidRequest: `min_ready` is below 1, or above the number of slots that have a step under way.
            GymwireError: The server refused the steps of the error's `refused_slots`, which did not run. The
                next `recv` gives the others.
            EnvError: Some environments raised an exception, crashed or hung. The error has their `slots`, and
                the `results` of the others.
            EnvLost: The state of some slots could not be recovered exactly. Reset or restore them.
            Unavailable: No server answered in time. Making the same call again does not run it twice.
        """
        async with self._pool:
            sent = self._sent.calls()
            if not 0 < min_ready <= _count_slots(sent):
                raise InvalidRequest(
                    f"min_ready is {min_ready}, but {_count_slots(sent)} slots have been sent and not received"
                )
            await self._pool.wait(0)
            while _count_slots(ready := [call for call in sent if call.response is not None]) < min_ready:
                await self._pool.wait()
            if refused := _refused(ready):
                ready = await self._retry_slot_by_slot(refused)
                # A refusal has no results to carry, so it is reported by itself.
                refused = _refused_alike(ready)
            ready = sorted(refused or ready, key=lambda call: call.slots[0])
            self._sent.note_recv(ready)
        try:
            messages = self._results(ready)
        except GymwireError as error:
            if refused:
                error.refused_slots = sorted(slot for call in refused for slot in call.slots)
                error.args = (f"{error} ({name_slots(error.refused_slots)} did not step)",)
            elif isinstance(error, EnvError | EnvLost) and error.results is not None:
                error.results = self._received([call.response.step for call in ready if call.response])
            raise
        return self._received(messages)

    def _received(self, messages: list[Any]) -> tuple[Any, ...]:
        batches = batches_in(messages)
        slots = slots_of(batches)
        return (*self._note_finished(self._read_received(batches), slots), np.array(slots))

    async def _retry_slot_by_slot(self, refused: list[Call]) -> list[Call]:
        """A shard refuses a request whole, though one slot may be at fault. Gives all calls that are then ready."""
        retried = [call for call in refused if _may_be_partly_valid(call)]
        if retried and not self._description.indivisible:
            calls = [single for call in retried for single in self._one_call_for_each_slot(call)]
            self._sent.note_retry(retried, calls)
            await self._pool.post(calls)
            while any(call.response is None for _, call in calls):
                await self._pool.wait()
        return [call for call in self._sent.calls() if call.response is not None]

    def _one_call_for_each_slot(self, call: Call) -> list[Addressed]:
        """The actions come from the request, since the user may have changed their own since."""
        step = call.request.step
        calls = [self._address("step", [slot], None)[0] for slot in call.slots]
        for slot, (_, single) in zip(call.slots, calls, strict=True):
            single.slots = (slot,)
        messages = [single.request.step for _, single in calls]
        if step.slot_actions:
            for message, action in zip(messages, step.slot_actions, strict=True):
                message.packed_results = step.packed_results
                message.slot_actions.append(action)
        elif step.HasField("actions"):
            self._write_one_each(messages, decode(step.actions))
        else:
            self._write_one_each(
                messages, {decode(own.agent): decode(own.action) for own in step.agent_actions}
            )
        return calls


def _refused(steps: list[Call]) -> list[Call]:
    return [call for call in steps if call.response is not None and not call.response.HasField("step")]


def _refused_alike(steps: list[Call]) -> list[Call]:
    """The refused steps that one error can stand for."""
    reasons = {call: call.response.error.reason for call in _refused(steps) if call.response is not None}
    first = next(iter(reasons.values()), None)
    return [call for call, reason in reasons.items() if reason == first]


def _may_be_partly_valid(refused: Call) -> bool:
    assert refused.response is not None
    error = refused.response.error
    if error.reason not in (REASON_INVALID_REQUEST, REASON_ENVIRONMENT_LOST):
        return False
    return max(1, len(error.failures)) < len(refused.slots) <= _MAX_SLOTS_TO_RETRY


def _count_slots(steps: list[Call]) -> int:
    return sum(len(call.slots) for call in steps)
