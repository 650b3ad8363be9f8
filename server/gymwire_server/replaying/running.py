"""Runs a saved failure's operations on a shard of one slot, and compares what they give with the record."""

from __future__ import annotations

import dataclasses
import re
from bdb import BdbQuit
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any, NamedTuple

from google.protobuf.message import DecodeError

from gymwire._transport.io import finish as finish_coroutine
from gymwire.errors import Denied, GymwireError, InvalidRequest, SlotFailure, SnapshotError
from gymwire.v1.snapshots_pb2 import Snapshot
from gymwire.wire.log import Log
from gymwire.wire.status import CRASHED, TIMED_OUT, encode_failure
from gymwire_server.blocks import Blocks, read_blocks
from gymwire_server.replaying.hangs import StepTimeout, time_limit
from gymwire_server.replaying.planning import Planner
from gymwire_server.replaying.saved_failure import SavedFailure
from gymwire_server.snapshot_methods.global_random import clear_global_random
from gymwire_server.worker.concurrent_host import ConcurrentHost
from gymwire_server.worker.factory import NeedsLanes
from gymwire_server.worker.failure_recorder import digest_of_view, last_view
from gymwire_server.worker.history import Birth
from gymwire_server.worker.host import failure_observers, failure_of
from gymwire_server.worker.list_host import ListHost
from gymwire_server.worker.pulse import finish
from gymwire_server.worker.shard import Shard
from gymwire_server.worker.staging import DifferentReplayError
from gymwire_server.worker_protocol import Task, request_decoder

_PLACE = re.compile(r'^  File "(.*)", line (\d+), in (.*)\n(?:    (.*))?', re.MULTILINE)


class Raised(NamedTuple):
    """An exception here, and the failure that a server would have made of it."""

    error: BaseException
    failure: SlotFailure


@dataclass
class Findings:
    """What a replay showed, compared with the server's run.

    Attributes:
        difference: Where the replay first left the server's run, and how. Empty if it never did.
        has_reached_end: The operation that failed on the server has run here.
        raised: What that operation raised; or if it was not reached, what stopped the replay.
        is_same_failure: It is the one that the server saw.
        compared: How many operations' results were compared with the server's.
        has_compared_observation: The last observation before the failure was.
        has_used_fallback: The checkpoint's operations gave other results, so its copy was restored instead.
    """

    difference: str = ""
    has_reached_end: bool = False
    raised: Raised | None = None
    is_same_failure: bool = False
    compared: int = 0
    has_compared_observation: bool = False
    has_used_fallback: bool = False


class _Stopped(Exception):
    """The replay cannot go on. The findings say why."""


class Replay:
    """Call `run` once, and `close` when the environment's frames are no longer needed.

    Args:
        before_last: Is called just before the operation that failed on the server.
    """

    def __init__(self, saved: SavedFailure, planner: Planner, before_last: Callable[[], None]) -> None:
        self._saved, self._record, self._planner = saved, saved.record, planner
        self._before_last = before_last
        self.plan = planner.plan()
        self.shard: Shard | None = None
        self.is_built = False
        self.findings = Findings()
        self._caught: list[BaseException] = []
        self._done = 0
        """How many operations have run."""
        self._raised_on_the_way: tuple[int, Raised] | None = None
        """The step or reset that has left the slot failed, if one has."""
        self._has_own_observation = False
        """The last observation is the environment's own object, and not one from a saved state."""

    def run(self) -> Findings:
        """Raises a `GymwireError` if the file cannot be run here at all."""
        failure_observers.append(self._caught.append)
        clear_global_random()
        try:
            with suppress(_Stopped):
                self._build()
                if self._saved.operations:
                    self._run_up_to_last()
                    self._run_last()
        finally:
            failure_observers.pop()
        return self.findings

    def close(self) -> None:
        if self.shard is not None:
            if isinstance(self.shard.host, ConcurrentHost):
                self.shard.host.cancel()
            finish(self.shard.host.close())

    def environment(self) -> Any:
        """The slot's environment inside its wrappers, or None if it has not been built."""
        if self.shard is None or not self.is_built:
            return None
        return self.shard.host.env(0)

    def _differ(self, text: str) -> None:
        self.findings.difference = self.findings.difference or text

    def _stop(self, difference: str, raised: Raised | None = None) -> _Stopped:
        self._differ(difference)
        self.findings.raised = raised
        return _Stopped()

    def _name(self, index: int) -> str:
        operations = self._saved.operations
        return f"operation {index + 1:,} of {len(operations):,} ({operations[index].label})"

    def _build(self) -> None:
        is_last = not self._saved.operations
        if is_last:
            self._before_last()
        raised = None
        try:
            with self._time_limit() if is_last else nullcontext():
                self._build_shard()
        except (GymwireError, StepTimeout) as error:
            # The host has turned the constructor's own exception into this one.
            if isinstance(error, GymwireError) and error.__context__ is None:
                raise
            raised = self._raised(error if isinstance(error, StepTimeout) else error.__context__ or error)
        if is_last:
            self._judge_last(raised)
        elif raised is not None:
            raise self._stop("the constructor raised here, and did not on the server", raised)

    def _build_shard(self) -> None:
        self.shard = Shard(self._planner.context, self.plan)
        if self._record.HasField("birth") and isinstance(self.shard.host, ListHost):
            self.shard.host.given_birth = self._birth()
        try:
            finish(self.shard.build())
            self.is_built = True
            return
        except NeedsLanes as needed:
            spec = dataclasses.replace(self.plan.spec, concurrency=needed.concurrency)
        self.plan = dataclasses.replace(self.plan, spec=spec)
        self._build_shard()

    def _birth(self) -> Birth:
        value = request_decoder(self._planner.context.settings).value(self._record.birth)
        if not (isinstance(value, tuple) and len(value) == 2 and type(value[1]) is int):
            raise SnapshotError("the file is altered: its random state is malformed")
        return Birth(*value)

    def _blocks(self, encoded: bytes) -> Blocks:
        assert self.shard is not None
        has_same_versions = dict(self._record.origin.versions) == dict(
            self.shard.host.factory.origin.versions
        )
        if encoded and not (self._planner.is_signed and has_same_versions):
            # This copy could not be opened here. It is only for use if the state's own replay differs.
            snapshot = Snapshot.FromString(encoded)
            if snapshot.blocks[0].HasField("state"):
                snapshot.blocks[0].state.ClearField("fallback")
            encoded = snapshot.SerializeToString()
        try:
            return [block for _, block in read_blocks(memoryview(encoded))]
        except DecodeError as error:
            raise SnapshotError(f"the file is altered: {error}") from None

    def _run_up_to_last(self) -> None:
        entries: list[tuple[int, int | None]] = [
            (index, operation.entry.digest if operation.entry.HasField("digest") else None)
            for index, operation in enumerate(self._saved.operations[:-1])
        ]
        try:
            self._replay(Log(self._record.checkpoint or None, entries))
        except _CannotRestore as problem:
            raise problem.error from None
        except SnapshotError:
            self._note_other_results(self._done - 1)
            # The failure may happen all the same.
            self._replay(Log(None, [(index, None) for index, _ in entries[self._done :]]))

    def _replay(self, log: Log[bytes, int]) -> None:
        async def restore(checkpoint: bytes) -> None:
            self._load(checkpoint)

        async def run(indexes: Sequence[int]) -> list[int]:
            return [self._run_on_the_way(index) for index in indexes]

        finish_coroutine(log.replay(restore, run, batch_size=1))

    def _load(self, checkpoint: bytes) -> None:
        assert self.shard is not None
        built = self.environment()
        try:
            finish(self.shard.load(self._blocks(checkpoint), self.shard.all_rows))
        except DifferentReplayError:
            raise self._stop(
                "the checkpoint is itself a run of earlier operations, and those gave other results here"
            ) from None
        except Denied:
            raise
        except GymwireError as error:
            raise _CannotRestore("the checkpoint cannot be restored here", error) from None
        # Operations run on a new instance, while a copy is loaded into the one that is there.
        if self._saved.states[0].blocks[0].state.HasField("fallback") and self.environment() is built:
            self.findings.has_used_fallback = True

    def _note_other_results(self, index: int) -> None:
        operation = self._saved.operations[index]
        if self._raised_on_the_way is not None:
            self._stop_at_early_failure()
        if operation.entry.digest == 0:
            self._differ(f"{self._name(index)} failed on the server too, and did not here")
        else:
            self._differ(f"{self._name(index)} gave other results than on the server")

    def _stop_at_early_failure(self) -> None:
        assert self._raised_on_the_way is not None
        index, raised = self._raised_on_the_way
        raise self._stop(f"{self._name(index)} raised here, and did not on the server", raised)

    def _run_on_the_way(self, index: int) -> int:
        operation = self._saved.operations[index]
        digest, raised = self._run_one(index)
        if operation.name in ("step", "reset", "restore"):
            self._raised_on_the_way = None if raised is None else (index, raised)
            self._has_own_observation = operation.name != "restore" and raised is None
            if operation.entry.HasField("digest") and not self.findings.difference:
                self.findings.compared += 1
        return digest

    def _run_one(self, index: int) -> tuple[int, Raised | None]:
        """Gives the digest of its results, and what it raised."""
        assert self.shard is not None
        entry, request, name = self._saved.operations[index]
        skip = (SlotFailure(self.plan.slots.start, CRASHED, ""),) if entry.was_skipped else ()
        task = Task(entry.request, self._blocks(entry.state), skip=skip)
        self._caught.clear()
        self._done = index + 1
        try:
            reply = finish(self.shard.run(request, name, task))
        except Denied:
            raise
        except DifferentReplayError:
            raise self._stop(
                f"the state for {self._name(index)} is a run of earlier operations, which gave other results here"
            ) from None
        except BaseException as error:
            # A call's own error is a refusal for a shard's first slot, which this one now is.
            if isinstance(error, GymwireError) and name not in ("call", "render"):
                raise self._refused(index, error) from None
            return 0, self._raised(error)
        if not reply.failures or not self._caught:
            return reply.response.digest, None
        return reply.response.digest, self._raised(self._caught[-1], reply.failures[0])

    def _refused(self, index: int, error: GymwireError) -> Exception:
        if self._raised_on_the_way is not None:
            # The server's slot went on from there, so it had not failed.
            self._stop_at_early_failure()
        if isinstance(error, InvalidRequest):
            return self._stop(f"{self._name(index)} was refused here: {error}")
        return _CannotRestore(f"{self._name(index)} cannot be run here", error)

    def _raised(self, error: BaseException, failure: SlotFailure | None = None) -> Raised:
        if isinstance(error, BdbQuit):
            # The user has left the debugger at a breakpoint of their own.
            raise KeyboardInterrupt
        if isinstance(error, StepTimeout):
            error.point_at_hang()
            failure = None
        return Raised(error, failure or failure_of(self.plan.slots.start, error))

    def _time_limit(self) -> AbstractContextManager[None]:
        if self._record.failure.type != TIMED_OUT:
            return nullcontext()
        return time_limit(self._record.step_timeout, is_async=bool(self.plan.spec.concurrency))

    def _run_last(self) -> None:
        index = len(self._saved.operations) - 1
        view = self._last_view() if self._has_own_observation else None
        before = self._digest(view)
        self._before_last()
        try:
            with self._time_limit():
                _, raised = self._run_one(index)
        except _CannotRestore as problem:
            raise problem.error from None
        if before is not None and self._record.HasField("observation_digest"):
            self._compare_observation(view, before, raised is not None)
        self._judge_last(raised)

    def _last_view(self) -> Any:
        assert self.shard is not None
        with suppress(Exception):
            return last_view(self.shard.host, 0)
        return None

    def _digest(self, view: Any) -> int | None:
        assert self.shard is not None
        with suppress(Exception):
            return digest_of_view(self.shard.host, view)
        return None

    def _compare_observation(self, view: Any, before: int, has_raised: bool) -> None:
        """The server looked after the failure, by when the operation may have changed the observation."""
        expected = self._record.observation_digest
        if expected != before and not (has_raised and expected == self._digest(self._last_view())):
            is_changed_in_place = self.plan.spec.batched or self._digest(view) != before
            if is_changed_in_place and not has_raised:
                return
            self._differ(
                f"the last observation before {self._name(self._done - 1)} is not the one that the server had"
            )
        self.findings.has_compared_observation = True

    def _judge_last(self, raised: Raised | None) -> None:
        findings = self.findings
        findings.has_reached_end, findings.raised = True, raised
        if raised is None:
            return
        ours, theirs = encode_failure(raised.failure), self._record.failure
        # A message may hold an address or a temporary path, so the line that raised counts as well.
        is_same_place = _end_in_same_place(ours.traceback, theirs.traceback)
        is_same_cause = is_same_place or ours.message == theirs.message or ours.type == TIMED_OUT
        findings.is_same_failure = ours.type == theirs.type and is_same_cause
        if not findings.is_same_failure:
            where = self._name(self._done - 1) if self._saved.operations else "the constructor"
            self._differ(f"{where} raised another error than on the server")


class _CannotRestore(Exception):
    """Wraps a `SnapshotError`, to tell it from the one that `Log.replay` raises when results differ."""

    def __init__(self, problem: str, cause: GymwireError) -> None:
        # A worker's code takes itself to be on the server.
        self.error = SnapshotError(f"{problem}: {str(cause).replace('the server has', 'this machine has')}")


def _end_in_same_place(ours: str, theirs: str) -> bool:
    """Whether two tracebacks end in the same code. Folders and line numbers may differ here."""
    our_places, their_places = _PLACE.findall(ours), _PLACE.findall(theirs)
    if not our_places or not their_places:
        return False
    our_file, our_line, our_function, our_code = our_places[-1]
    their_file, their_line, their_function, their_code = their_places[-1]
    if PurePath(our_file).name != PurePath(their_file).name or our_function != their_function:
        return False
    # Pickled code has no source once its script has changed or gone, but it has its old line numbers.
    return bool(our_code == their_code if our_code else our_line == their_line)
