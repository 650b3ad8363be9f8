"""What every kind of remote environment does alike."""

from __future__ import annotations

import bisect
import dataclasses
import itertools
import sys
import traceback
import warnings
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np

from gymwire._embedded import local_server
from gymwire._envs.rollout import Rollout, fill_rollout, read_rollout
from gymwire._envs.seeds import checked_seeds, fill_seeds
from gymwire._envs.window import Window
from gymwire._options import PoolOptions
from gymwire._remote.access import Access
from gymwire._remote.call import Call
from gymwire._remote.opening import create_parts, write_ticket
from gymwire._remote.part import INLINE_BYTES, require_snapshot_options
from gymwire._remote.pool import Addressed, RemotePool
from gymwire._remote.snapshot_data import Selection, SnapshotData, take
from gymwire._snapshot import Snapshot, export, joined
from gymwire._transport.io import Io, finish
from gymwire.errors import EnvError, EnvLost, GymwireError, InvalidRequest, SlotFailure, SnapshotError
from gymwire.v1 import service_pb2 as pb
from gymwire.v1.values_pb2 import Space
from gymwire.wire.spaces import AnySpace, SpaceCodec, SpacePath
from gymwire.wire.status import decode_error, decode_failures, slot_error
from gymwire.wire.values import DECODER, ENCODER, decode

# Writes one part's request. It is told where that part's slots are among those addressed.
Fill = Callable[[Any, slice], None]
Slots = Sequence[int] | None
Seed = int | Sequence[int | None] | None
Keep = Literal["client", "server"]
Snapshots = Snapshot | Iterable[Snapshot]


@dataclass(frozen=True)
class PoolSpec:
    """All that it takes to make another environment like this one."""

    request: pb.CreatePoolRequest
    options: PoolOptions
    human: bool = False
    definition: bytes = b""
    """What an embedded server was told that the id means. The program may have redefined it since."""


class Remote:
    """Holds a pool. Subclasses say how actions are written and results are read."""

    def __init__(self, pool: RemotePool, pool_spec: PoolSpec) -> None:
        self._pool, self._pool_spec = pool, pool_spec
        self._description = description = pool.parts[0].pool.description
        self._window = Window(description.id) if pool_spec.human else None
        self._warned: set[str] = set()
        self.metadata: dict[str, Any] = decode(description.metadata)
        self.render_mode: str | None = "human" if pool_spec.human else description.render_mode or None
        weakref.finalize(self, setattr, pool, "abandoned", True).atexit = False

    @classmethod
    async def _open(cls, io: Io, access: Access, pool_spec: PoolSpec) -> Self:
        options, spec = pool_spec.options, pool_spec.request.spec
        if pool_spec.definition and (local := local_server(access.addresses[0])):
            local._define(spec.kind, spec.id, pool_spec.definition)
        parts = await create_parts(
            io, access, pool_spec.request, options.shards, options._log_limits(), options.mixed_servers
        )
        pool = RemotePool(parts, options.mixed_servers)
        try:
            return cls(pool, pool_spec)
        except BaseException:
            await pool.close()
            raise

    def _space(self, message: Space, *path: Any) -> AnySpace:
        # A weak reference, for spaces are often kept after their environment is dropped.
        method = weakref.WeakMethod(self._use_space)

        def call(path: SpacePath, name: str, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
            if (use := method()) is None:
                raise InvalidRequest("the environment of this space is closed")
            return finish(use(path, name, arguments, keywords))

        return SpaceCodec(DECODER, call if self._pool.io.blocking else None).decode(message, path)

    async def _use_space(
        self, path: SpacePath, name: str, arguments: tuple[Any, ...], keywords: dict[str, Any]
    ) -> Any:
        call = Call(pb.StreamRequest(call=pb.CallRequest(name=name)), "call")
        ENCODER.values(call.request.call.space_path, path)
        ENCODER.values(call.request.call.arguments, arguments)
        ENCODER.arguments(call.request.call.keywords, keywords)
        return decode((await self._run([(0, call)]))[0].values[0])

    def _address(
        self, name: str, slots: Slots, fill: Fill | None, selections: Sequence[Selection] = ()
    ) -> list[Addressed]:
        """One call for each part that has some of the slots, which are in ascending order."""
        calls, shared = [], sum(len(selection.indexes) for selection in selections) == 1
        for index, part in enumerate(self._pool.parts):
            call = Call(pb.StreamRequest(), name)
            message, positions = getattr(call.request, name), slice(part.slots.start, part.slots.stop)
            if slots is not None:
                positions = slice(
                    bisect.bisect_left(slots, positions.start), bisect.bisect_left(slots, positions.stop)
                )
                if positions.start == positions.stop:
                    continue
                message.slots.extend(slots[positions])
            if fill is not None:
                fill(message, positions)
            if selections:
                call.selections = selections if shared else take(selections, positions)
            calls.append((index, call))
        return calls

    async def _run(self, calls: list[Addressed]) -> list[Any]:
        async with self._pool:
            await self._pool.run(calls)
        return self._results([call for _, call in calls])

    def _results(self, calls: Sequence[Call]) -> list[Any]:
        """The message that each call got. Raises if any failed."""
        results, errors = [], []
        for call in calls:
            response = call.response
            assert response is not None
            if response.warnings:
                self._warn(response.warnings)
            if response.HasField("error"):
                errors.append(response.error)
            results.append(getattr(response, call.name))
        if not errors:
            return results
        failures = [failure for error in errors for failure in decode_failures(error)]
        if refusal := next((error for error in errors if not error.failures), None):
            if len(calls) == 1 or not any(call.response and call.response.HasField("step") for call in calls):
                raise decode_error(refusal)
            failures = sorted([*failures, *self._left_behind(calls)])
        error = slot_error(failures)
        if error.failures[0].traceback:
            error.add_note(f"On the server:\n{error.failures[0].traceback}")
        self._add_partial_results(error, results)
        raise error

    def _left_behind(self, calls: Sequence[Call]) -> Iterator[SlotFailure]:
        """The slots of the servers that refused a step of the whole pool, which other servers took."""
        for part, call in zip(self._pool.parts, calls, strict=True):
            if call.response and call.response.HasField("error") and not call.response.error.failures:
                refusal = decode_error(call.response.error)
                yield from (SlotFailure(slot, type(refusal).__name__, str(refusal)) for slot in part.slots)

    def _add_partial_results(self, error: EnvError | EnvLost, messages: list[Any]) -> None:
        """A pool of one has none."""

    def _warn(self, texts: Iterable[str]) -> None:
        for text in texts:
            if text not in self._warned:
                self._warned.add(text)
                warnings.warn(text, stacklevel=_callers_level())

    async def _reset(self, slots: Slots, seed: Any, options: Any) -> list[Any]:
        def fill(message: pb.ResetRequest, positions: slice) -> None:
            fill_seeds(message, seed, slots, self._pool.size, positions)
            message.report_all = slots is not None
            if options is not None:
                ENCODER.value(message.options, options)

        return await self._shown(await self._run(self._with_the_rest(self._address("reset", slots, fill))))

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
        # Each server restores all or nothing. Across several, that takes a way back.
        before = await self._snapshot(slots, "server", include_failed=True) if len(calls) > 1 else None
        try:
            return await self._shown(await self._run(self._with_the_rest(calls)))
        except GymwireError:
            if before is not None and any(
                call.response and not call.response.HasField("error") for _, call in calls
            ):
                await self._run(self._address("restore", slots, None, before._selections))
            raise

    def _with_the_rest(self, calls: list[Addressed]) -> list[Addressed]:
        """Asks the parts that a request leaves alone for their last observations."""
        own = dict(calls)
        return [
            (index, own.get(index) or Call(pb.StreamRequest(), "observe"))
            for index in range(len(self._pool.parts))
        ]

    async def _snapshot(
        self, slots: Slots, keep: Keep, include_failed: bool = False, verify: bool = False
    ) -> Snapshot:
        if keep not in ("client", "server"):
            raise InvalidRequest(f"keep must be 'client' or 'server', but is {keep!r}")

        def fill(message: pb.TakeSnapshotRequest, _: slice) -> None:
            message.inline_bytes, message.include_failed = INLINE_BYTES * (keep == "client"), include_failed
            message.verify = bool(verify)

        for part in self._pool.parts if verify else ():
            require_snapshot_options(part.link, "verify=True")
        calls = self._address("take_snapshot", slots, fill)
        selections = await self._run_keeping(
            calls,
            lambda index, call: len(call.request.take_snapshot.slots) or len(self._pool.parts[index].slots),
        )
        snapshot = Snapshot(selections)
        if keep == "client":
            await export(snapshot)
            for data, _ in selections:
                for link in list(data.kept):
                    data.forget(link)
        return snapshot

    async def _run_keeping(
        self, calls: list[Addressed], count: Callable[[int, Call], int]
    ) -> list[Selection]:
        """Runs calls that give snapshots. Handles are noted before a drain can move the pool."""
        selections = []
        async with self._pool:
            await self._pool.run(calls)
            for index, call in calls:
                message = getattr(call.response, call.name)
                data = SnapshotData(count(index, call), getattr(message, "file", b""))
                if message.snapshot_id:
                    data.keep_at(self._pool.parts[index].link, message.snapshot_id)
                selections.append(Selection(data, range(data.count)))
        self._results([call for _, call in calls])
        return selections

    async def _fork(self, slots: Slots, seed: Seed) -> Self:
        snapshot = await self._snapshot(slots and sorted(slots), "server")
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
        try:
            await forked.restore(snapshot, seed=seed)  # type: ignore[attr-defined]
        except BaseException:
            await forked.close()
            raise
        return forked

    async def _catch_up(self) -> None:
        """Learns what the pool's last holder knew. Lost slots are left for the next step to report."""

    async def _members(
        self, name: str, mode: Any, arguments: Sequence[Any], keywords: dict[str, Any], slots: Slots = None
    ) -> list[Any]:
        each = mode == pb.CallRequest.MODE_SET and len(arguments) > 1

        def fill(message: pb.CallRequest, positions: slice) -> None:
            message.name, message.mode = name, mode
            ENCODER.values(message.arguments, arguments[positions] if each else arguments)
            ENCODER.arguments(message.keywords, keywords)

        if not isinstance(name, str):
            raise InvalidRequest(f"the name of an attribute must be text, but is {name!r}")
        return [
            decode(value)
            for message in await self._run(self._address("call", slots, fill))
            for value in message.values
        ]

    async def _frames(self) -> list[Any]:
        return [
            decode(frame)
            for message in await self._run(self._address("render", None, None))
            for frame in message.frames
        ]

    async def _shown(self, results: list[Any]) -> list[Any]:
        if self._window is not None:
            frames = await self._frames()
            pause = self._window.show(
                frames[0] if self._description.indivisible else frames, self.metadata.get("render_fps")
            )
            await self._pool.io.sleep(pause)
        return results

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
        """Plays K sequences in one request, each until its episode ends. This environment does not move.

        Args:
            snapshot: Where all sequences start, or where each does.
            actions: `actions[k][h]`, as an array or as lists. Without it, the moves are random legal ones.
            count: For random moves: K. By default, the number of slots in the snapshot.
            max_steps: For random moves: the most steps in a sequence.
            policy_seed: For random moves: makes them repeatable.
            seeds: Gives each sequence its own future: `seeds + k`, or `seeds[k]`.
            observations: Report the observation after each step.
            infos: Report the info of each step.
            end_states: Keep each sequence's last state on the server.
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

    async def detach(self) -> str:
        """Lets go of the environment without ending it, and gives a ticket for `gymwire.attach`.

        The ticket is good for one lease of the server.
        """
        async with self._pool:
            self._check_idle()
            while any(part.link.pending for part in self._pool.parts):
                await self._pool.wait()
            ticket = self._ticket(
                [(part.link, part.pool.id, part.create_request) for part in self._pool.parts]
            )
            self._pool.shut(
                "the environment was detached, and now belongs to whoever has its ticket", free=False
            )
        await self._pool.close()
        return ticket

    def _check_idle(self) -> None:
        """Raises if results are still to be received. A pool of one has no `send`."""

    def _ticket(self, places: list[Any]) -> str:
        facts = {"class": type(self).__name__, "options": self._pool_spec.options._changed()}
        return write_ticket(facts, self._pool.access, places)

    async def close(self) -> None:
        """Frees the pool. It may be called twice, and always returns."""
        await self._pool.close()
        if self._window is not None:
            self._window.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def __reduce__(self) -> Any:
        raise InvalidRequest("a live environment cannot be pickled: send detach()'s ticket, or a snapshot()")


def _callers_level() -> int:
    """The `stacklevel` of the first frame outside this package, which is the user's."""
    modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(sys._getframe(1)))
    return 1 + sum(1 for _ in itertools.takewhile(lambda name: name.startswith("gymwire."), modules))


def in_order(snapshot: Snapshot, slots: Sequence[int]) -> Snapshot:
    """Reorders a snapshot of these slots from ascending order into theirs."""
    if list(slots) == sorted(slots):
        return snapshot
    own = dict(zip(sorted(slots), snapshot, strict=True))
    return joined(own[slot] for slot in slots)
