"""What every kind of remote environment does alike: it opens a pool, sends it calls, and lets it go."""

from __future__ import annotations

import warnings
import weakref
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from typing_extensions import Self

from gymwire._embedded import definitions_for, local_server
from gymwire._envs.reporting import callers_level, explain_missing_records, joined_error
from gymwire._envs.seeds import fill_seeds
from gymwire._envs.spaces import CurrentSpaces
from gymwire._envs.window import Window
from gymwire._options import PoolOptions
from gymwire._remote.access import Access
from gymwire._remote.call import Addressed, Call
from gymwire._remote.opening import create_parts, write_ticket
from gymwire._remote.part import require_capability
from gymwire._remote.pool import RemotePool
from gymwire._remote.snapshot_data import Selection, take
from gymwire._transport.io import Io, finish
from gymwire.errors import EnvError, EnvLost, InvalidRequest
from gymwire.v1 import service_pb2 as pb
from gymwire.v1.environments_pb2 import SlotSpaces
from gymwire.v1.values_pb2 import Space
from gymwire.wire.batches import slots_of
from gymwire.wire.fanout import positions_in
from gymwire.wire.spaces import AnySpace, SpaceCodec, SpacePath
from gymwire.wire.values import DECODER, ENCODER, decode

# Writes one part's request. It is told where that part's slots are among those addressed.
Fill = Callable[[Any, slice], None]
Slots = Sequence[int] | None
Seed = int | Sequence[int | None] | None


class SlotOptions(list[Any]):
    """The options of a reset, one for each slot that it addresses."""


@dataclass(frozen=True)
class PoolSpec:
    """All that it takes to make another environment like this one."""

    request: pb.CreatePoolRequest
    options: PoolOptions
    human: bool = False
    definition: bytes = b""
    """What an embedded server was told that the id means. The program may have redefined it since."""
    given_id: str = ""
    """The id as the program wrote it, which may name a module. An embedded server knows it by another."""


class Remote:
    """Holds a pool. Subclasses say how actions are written and results are read."""

    def __init__(self, pool: RemotePool, pool_spec: PoolSpec) -> None:
        self._pool, self._pool_spec = pool, pool_spec
        self._description = description = pool.parts[0].pool.description
        self._window = Window(description.id) if pool_spec.human else None
        self._warned: set[str] = set()
        self._definitions = definitions_for(pool.access.addresses[0], pool_spec.request.spec)
        self.metadata: dict[str, Any] = decode(description.metadata)
        self.render_mode: str | None = "human" if pool_spec.human else description.render_mode or None
        self._spaces = CurrentSpaces(description, pool.size)
        self._shown_spaces = self._spaces.of(0)
        self._on_new_spaces: Callable[[], Callable[[], None] | None] = lambda: None
        """A weak reference to the method that is called when the spaces change."""
        weakref.finalize(self, setattr, pool, "abandoned", True).atexit = False

    @classmethod
    async def _open(cls, io: Io, access: Access, pool_spec: PoolSpec) -> Self:
        options, spec = pool_spec.options, pool_spec.request.spec
        if pool_spec.definition and (local := local_server(access.addresses[0])):
            local._define(spec.kind, spec.id, pool_spec.definition)
        try:
            parts = await create_parts(
                io,
                access,
                pool_spec.request,
                options.shards,
                options._log_limits(),
                options.mixed_servers,
                options.wait_seconds,
            )
        except EnvError as error:
            error._definitions = definitions_for(access.addresses[0], spec)
            raise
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

    def _note_spaces(self, messages: list[Any]) -> None:
        """Takes up the spaces that the slots of these replies now have, if all slots agree."""
        for message in messages:
            if hasattr(message, "results") and (message.results.spaces or self._spaces.changed):
                results = message.results
                slots = [*slots_of(results.batches), *(result.slot for result in results.slots)]
                self._spaces.note(slots, results.spaces)
                common = self._spaces.common()
                if common is not None and common != self._shown_spaces:
                    self._take_up_spaces(common, self._shown_spaces)
                    self._shown_spaces = common
                    if (listener := self._on_new_spaces()) is not None:
                        listener()

    def _take_up_spaces(self, new: SlotSpaces, old: SlotSpaces) -> None:
        """Replaces those spaces that differ. The others must keep their generators."""
        raise NotImplementedError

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
        calls = []
        is_one_for_all = bool(selections) and sum(len(selection.indexes) for selection in selections) == 1
        for index, part in enumerate(self._pool.parts):
            own = part.slots if slots is None else positions_in(slots, part.slots)
            if not own:
                continue
            call, positions = Call(pb.StreamRequest(), name), slice(own.start, own.stop)
            message = getattr(call.request, name)
            if slots is not None:
                message.slots.extend(slots[positions])
            if fill is not None:
                fill(message, positions)
            if selections:
                call.selections = selections if is_one_for_all else take(selections, positions)
            calls.append((index, call))
        return calls

    async def _run(self, calls: list[Addressed]) -> list[Any]:
        if calls[0][1].name != "step":
            await self._note_unseen_step()
        async with self._pool:
            await self._pool.run(calls)
        return self._results([call for _, call in calls])

    def _results(self, calls: Sequence[Call]) -> list[Any]:
        """The message that each call got. Raises if any failed."""
        results, has_error = [], False
        for call in calls:
            response = call.response
            assert response is not None
            if response.warnings:
                self._warn(response.warnings)
            if response.HasField("error"):
                has_error = True
            results.append(getattr(response, call.name))
        self._note_spaces(results)
        if not has_error:
            return results
        error = joined_error(calls, [part.slots for part in self._pool.parts])
        if isinstance(error, EnvError):
            error._definitions = self._definitions
            explain_missing_records(error, calls[0], self._pool.parts)
        if isinstance(error, EnvError | EnvLost):
            self._add_partial_results(error, results)
        raise error

    async def _note_unseen_step(self) -> None:
        """Takes in the results of an interrupted step. Only pools of many slots need to."""

    def _add_partial_results(self, error: EnvError | EnvLost, messages: list[Any]) -> None:
        """Gives the error the results of the slots that did not fail. A pool of one slot has none."""

    def _warn(self, texts: Iterable[str]) -> None:
        for text in texts:
            if text not in self._warned:
                self._warned.add(text)
                warnings.warn(text, stacklevel=callers_level())

    async def _reset(self, slots: Slots, seed: Any, options: Any, report_all: bool = True) -> list[Any]:
        """`options` are for all of the slots, or else a `SlotOptions`."""

        def fill(message: pb.ResetRequest, positions: slice) -> None:
            fill_seeds(message, seed, slots, self._pool.size, positions)
            message.report_all = report_all and slots is not None
            if isinstance(options, SlotOptions):
                ENCODER.values(message.slot_options, options[positions])
            elif options is not None:
                ENCODER.value(message.options, options)

        if isinstance(options, SlotOptions):
            for part in self._pool.parts:
                require_capability(part.link, "slot_options", "options for each slot")
        calls = self._address("reset", slots, fill)
        return await self._shown(await self._run(self._with_the_rest(calls) if report_all else calls))

    def _with_the_rest(self, calls: list[Addressed]) -> list[Addressed]:
        """Asks the parts that a request leaves alone for their last observations."""
        own = dict(calls)
        return [
            (index, own.get(index) or Call(pb.StreamRequest(), "observe"))
            for index in range(len(self._pool.parts))
        ]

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
        """Under render_mode="human", draws what the last calls led to."""
        if self._window is not None:
            await self._pool.repeats.follow_up(self._show)
        return results

    async def _show(self) -> None:
        assert self._window is not None
        frames = await self._frames()
        pause = self._window.show(
            frames[0] if self._description.indivisible else frames, self.metadata.get("render_fps")
        )
        await self._pool.io.sleep(pause)

    async def detach(self) -> str:
        """Lets go of the environment without ending it, so that another process can take it over.

        This object cannot be used afterwards.

        Returns:
            A ticket for `gymwire.attach`. It must be used before the server's lease on the environment ends.

        Raises:
            InvalidRequest: The environment is closed, or the results of a `send` have not been received.
            Unavailable: No server answered in time.
        """
        async with self._pool:
            self._check_idle()
            await self._pool.settle()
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
        """Frees the environments on the server. It is safe to call twice, or when no server answers."""
        await self._pool.close()
        if self._window is not None:
            self._window.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def __reduce__(self) -> Any:
        raise InvalidRequest("a live environment cannot be pickled: send detach()'s ticket, or a snapshot()")
