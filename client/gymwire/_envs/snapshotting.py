"""Snapshots, restores, forks and rollouts, for every kind of remote environment."""

from __future__ import annotations

import dataclasses
import weakref
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import asynccontextmanager
from typing import Any, Literal, TypeVar

import numpy as np
from typing_extensions import Self

from gymwire._envs.base import Remote, Seed, Slots
from gymwire._envs.rollout import Rollout, fill_rollout, read_rollout
from gymwire._envs.seeds import checked_seeds, fill_seeds
from gymwire._remote.call import Addressed, Call
from gymwire._remote.part import INLINE_BYTES, require_snapshot_options
from gymwire._remote.snapshot_data import Selection, SnapshotData
from gymwire._snapshot import Snapshot, export, joined
from gymwire.errors import EnvError, EnvLost, GymwireError, InvalidRequest, SnapshotError
from gymwire.v1 import service_pb2 as pb
from gymwire.wire.fanout import is_refusal
from gymwire.wire.values import ENCODER

T = TypeVar("T")
Keep = Literal["client", "server"]
Snapshots = Snapshot | Iterable[Snapshot]


class Snapshotting(Remote):
    _made: weakref.WeakSet[Remote] | None = None
    """All that its client has made, and closes when it is closed."""

    def _belong_to(self, made: weakref.WeakSet[Remote] | None) -> None:
        self._made = made
        if made is not None:
            made.add(self)

    async def _restore(self, slots: Slots, given: Snapshot, seed: Any) -> list[Any]:
        def fill(message: pb.RestoreRequest, positions: slice) -> None:
            fill_seeds(message, seed, slots, self._pool.size, positions)
            message.report_all = slots is not None

        count = self._pool.size if slots is None else len(slots)
        if len(given) not in (1, count):
            raise SnapshotError(
                f"wrong slot count: the snapshot has {len(given)} slots, where {count} (or one for all) fit"
            )
        calls = self._address("restore", slots, fill, given._selections)
        async with self._all_or_none(slots, calls):
            return await self._shown(await self._run(self._with_the_rest(calls)))

    @asynccontextmanager
    async def _all_or_none(self, slots: Slots, calls: list[Addressed]) -> AsyncIterator[None]:
        """Each server restores all its slots or none. Over several, a snapshot is taken to roll back to."""
        # A server of gymwire 0.1 restores before it checks a step, so even a refused step is rolled back.
        links = [self._pool.parts[index].link for index, call in calls if call.name == "step"]
        is_old = any("search" not in link.info.capabilities for link in links)
        before = None
        if len(calls) > 1 or is_old:
            before = await self._snapshot(slots, "server", include_failed=True)
        try:
            yield
        except GymwireError as error:
            responses = [call.response for _, call in calls if call.response is not None]
            # An environment that raises in a step is no refusal: the other slots' steps stand.
            has_stepped = len(responses) == len(calls) and all(own.HasField("step") for own in responses)
            if before is not None and not has_stepped and (is_old or not all(map(is_refusal, responses))):
                await self._run(self._address("restore", slots, None, before._selections))
                if isinstance(error, EnvError | EnvLost):
                    error.results = None
            raise

    async def _step_keeping(
        self, calls: list[Addressed], read: Callable[[list[Any]], T]
    ) -> tuple[T, Snapshot]:
        """Runs steps that keep their states. `read` turns their replies into what `step` returns."""
        try:
            children = await self._run_keeping(calls, self._count_addressed)
        except SnapshotError as error:
            responses = [call.response for _, call in calls if call.response is not None]
            if len(responses) == len(calls) and all(own.HasField("step") for own in responses):
                error.results = read([own.step for own in responses])
            raise
        return read(await self._shown([call.result() for _, call in calls])), Snapshot(children)

    def _count_addressed(self, index: int, call: Call) -> int:
        return len(getattr(call.request, call.name).slots) or len(self._pool.parts[index].slots)

    async def _snapshot(
        self, slots: Slots, keep: Keep, include_failed: bool = False, verify: bool = False
    ) -> Snapshot:
        if keep not in ("client", "server"):
            raise InvalidRequest(f"keep must be 'client' or 'server', but is {keep!r}")

        # A file in the reply would be whole, while an export brings only the contents that are new.
        wants_file = keep == "client" and not self._description.has_directories

        def fill(message: pb.TakeSnapshotRequest, _: slice) -> None:
            message.inline_bytes = INLINE_BYTES if wants_file else 0
            message.include_failed, message.verify = include_failed, bool(verify)

        if verify:
            for part in self._pool.parts:
                require_snapshot_options(part.link, "verify=True")
        calls = self._address("take_snapshot", slots, fill)
        selections = await self._run_keeping(calls, self._count_addressed)
        snapshot = Snapshot(selections)
        if keep == "client":
            await export(snapshot)
            for selection in selections:
                for link in list(selection.data.kept):
                    selection.data.forget(link)
        return snapshot

    async def _run_keeping(
        self, calls: list[Addressed], count: Callable[[int, Call], int]
    ) -> list[Selection]:
        """Runs calls that give snapshots. Handles are noted before a drain can move the pool."""
        selections = []
        await self._note_unseen_step()
        async with self._pool:
            await self._pool.run(calls)
            for index, call in calls:
                message = getattr(call.response, call.name)
                data = SnapshotData(count(index, call), getattr(message, "file", b""))
                if message.snapshot_id:
                    data.digests = message.digests
                    data.keep_as_handle(self._pool.parts[index].link, message.snapshot_id)
                selections.append(Selection(data, range(data.count)))
        self._results([call for _, call in calls])
        return selections

    async def _fork(self, slots: Slots, seed: Seed) -> Self:
        snapshot = await self._snapshot(None if slots is None else sorted(set(slots)), "server")
        request = pb.CreatePoolRequest()
        request.CopyFrom(self._pool_spec.request)
        if slots is not None:
            snapshot = in_order(snapshot, slots)
            request.num_slots = len(slots)
            if own := self._pool_spec.request.slot_arguments:
                del request.slot_arguments[:]
                request.slot_arguments.extend(own[slot] for slot in slots)
        forked = await self._open(
            self._pool.io, self._pool.access, dataclasses.replace(self._pool_spec, request=request)
        )
        forked._belong_to(self._made)
        try:
            await forked.restore(snapshot, seed=seed)  # type: ignore[attr-defined]
        except BaseException:
            await forked.close()
            raise
        return forked

    async def rollout(
        self,
        snapshot: Snapshots,
        actions: Any = None,
        *,
        count: int | None = None,
        max_steps: int = 1000,
        policy_seed: int | None = None,
        seeds: Seed = None,
        observations: bool = False,
        infos: bool = False,
        end_states: bool = False,
    ) -> Rollout:
        """Plays K action sequences on the server in one request, without changing this environment.

        A sequence stops early if its episode ends.

        Args:
            snapshot: One state from which all sequences start, or one state for each.
            actions: `actions[k][h]` is step h of sequence k, in an array or in lists. Without it, the server
                makes random legal moves.
            count: For random moves, the number of sequences. By default, the number of slots in the snapshot.
            max_steps: For random moves, the largest number of steps in a sequence.
            policy_seed: For random moves, a seed that makes them repeatable.
            seeds: Gives each sequence its own random draws in the environment: sequence k gets `seeds + k`,
                or `seeds[k]` from a list.
            observations: Whether to report the observation after each step.
            infos: Whether to report the info of each step.
            end_states: Whether to keep each sequence's last state on the server.

        Returns:
            The rewards, endings and lengths of the sequences, and whatever else was asked for.

        Raises:
            InvalidRequest: An argument is invalid, or an action is not allowed.
            SnapshotError: The snapshot does not fit this environment, or cannot be restored exactly.
            EnvError: An environment raised an exception, crashed or hung.
            Unavailable: No server answered in time. Making the same call again does not run it twice.
        """
        start = joined(snapshot)
        call = Call(pb.StreamRequest(), "rollout", start._selections)
        request = call.request.rollout
        request.observations, request.infos, request.end_states = observations, infos, end_states
        size = fill_rollout(request, actions, len(start) if count is None else count, max_steps, policy_seed)
        if seeds is not None:
            ENCODER.values(
                request.seeds,
                checked_seeds(
                    [int(seeds) + k for k in range(size)] if isinstance(seeds, int | np.integer) else seeds
                ),
            )
        ends = await self._run_keeping([(0, call)], lambda *_: size)
        return read_rollout(call.result(), request, Snapshot(ends) if end_states else None)


def in_order(snapshot: Snapshot, slots: Sequence[int]) -> Snapshot:
    """Reorders a snapshot of these slots from ascending order into theirs, which may have repeats."""
    ascending = sorted(set(slots))
    return snapshot if list(slots) == ascending else snapshot[np.searchsorted(ascending, slots)]
