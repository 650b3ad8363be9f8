"""Shorter ways through the worker for the usual direct step of Gymnasium environments.

The general path takes several times as long as a cheap environment's step. A shortcut does the same work
with far less code, and leaves to the general path whatever is not the usual case. A test holds them equal.
"""

from __future__ import annotations

import math
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
import xxhash
from google.protobuf.message import DecodeError
from gymnasium import spaces

from gymwire.v1.environments_pb2 import AUTORESET_DISABLED, AUTORESET_NONE
from gymwire.v1.service_pb2 import StepRequest, StreamRequest, StreamResponse
from gymwire.wire.actions import check_batch
from gymwire.wire.layouts import MAX_ARRAY_BYTES
from gymwire.wire.packed import RowPacker, pack_timestep
from gymwire.wire.spaces import ARRAY_SPACES
from gymwire.wire.tensors import DTYPES
from gymwire.wire.values import Decoder
from gymwire_server.shared_memory.shard_table import FENCE, GRANT
from gymwire_server.worker.apis.rewards import reward_space_of
from gymwire_server.worker.digest import Hasher, feed
from gymwire_server.worker.host import Report, failure_of
from gymwire_server.worker.list_host import ListHost
from gymwire_server.worker.pulse import Work
from gymwire_server.worker.shard_server import ShardServer
from gymwire_server.worker_protocol import Handoff, Outcome, request_budget

# Filling one message again is much cheaper than building a new one. But protobuf frees nothing that a
# message has held until the message itself goes, so each is replaced after carrying this much.
_MAX_RESPONSE_BYTES = 16 * 1024


class Unfinished(NamedTuple):
    """The step has begun, and the general path is to do the rest."""

    work: Work[Outcome]
    request_id: int
    sequence: int
    started: float


class _NotUsual(Exception):
    pass


class Shortcut:
    def __init__(self, server: ShardServer, host: ListHost) -> None:
        self._server, self._host = server, host
        self._rows = server.shard.all_rows
        self._pulse = host.factory.context.pulse
        settings = host.factory.context.settings
        self._budget = request_budget(settings)
        self._decoder = Decoder(self._budget, settings.max_depth)
        self._start_response()

    def _start_response(self) -> None:
        self._response, self._response_bytes = StreamResponse(), 0

    def _read_actions(self, request: StepRequest) -> Any:
        """Raises if the general path would refuse them, or they are not in the usual form."""
        raise NotImplementedError

    def _step(self, actions: Any) -> list[Any] | Work[Report]:
        """Gives a result for each row; or if there is more to do, or a failure to report, the work left."""
        raise NotImplementedError

    def _pack(self, results: list[Any]) -> int | None:
        """Writes the results into the response, and gives their digest. None if they cannot be packed."""
        raise NotImplementedError

    def run(self, raw: bytes, handoff: Handoff) -> bytes | Unfinished | None:
        """Gives the encoded reply, or None if the request is not the usual one and nothing was done."""
        started = perf_counter()
        server, row = self._server, self._server.row
        try:
            envelope = StreamRequest.FromString(raw)
        except DecodeError:
            return None
        request = envelope.step
        order = request.order
        sequence, request_id = order.sequence, envelope.id
        if (
            not (request_id and request.packed_results)
            or envelope.release
            or request.slots
            or request.restore_first
            or request.snapshot_after
            or server.shard.needs_check
            or row[GRANT] != handoff.grant
            or sequence <= row[FENCE]
            or order.epoch != handoff.epoch
            or not server.replies.is_next(order)
        ):
            return None
        try:
            self._budget.spent = 0
            actions = self._read_actions(request)
        except BaseException:
            return None

        server.replies.note_whole_step(sequence, b"" if request.own_rows else raw)
        self._pulse.begin_direct(handoff, sequence, server.plan.slots.start)
        stepping = perf_counter()
        results = self._step(actions)
        seconds = perf_counter() - stepping
        if isinstance(results, list):
            if (digest := self._pack_unless_more_is_due(results)) is not None:
                response = self._response
                response.id, response.digest, response.environment_seconds = request_id, digest, seconds
                response.server_seconds = seconds = perf_counter() - started
                body = response.SerializeToString()
                self._response_bytes += len(body)
                if self._response_bytes > _MAX_RESPONSE_BYTES:
                    self._start_response()
                server.record_shortcut(raw, sequence, body, digest, seconds, queued=stepping - started)
                server.episodes.note_timesteps(self._rows, results)
                return body
            results = _finished(Report(self._rows, results))
        work = server.finish_shortcut(raw, sequence, results, started, stepping)
        return Unfinished(work, request_id, sequence, started)

    def _pack_unless_more_is_due(self, results: list[Any]) -> int | None:
        server = self._server
        if self._host.warnings.unsent or (server.plan.recovery and server.checkpoints.needs_attention()):
            return None
        try:
            if self._host.changed_spaces(self._rows, after_step=True):
                return None
            return self._pack(results)
        except BaseException:
            # The general path knows how to report a result that cannot be sent.
            return None


class SingleStep(Shortcut):
    """For a pool of one that never resets by itself, and whose results keep their types."""

    def _start_response(self) -> None:
        super()._start_response()
        self._result = self._response.step.results.slots.add(slot=self._server.plan.slots.start)

    def _read_actions(self, request: StepRequest) -> Any:
        slot, given = self._host.slot_to_step_alone(), request.slot_actions
        if slot is None or len(given) != 1 or request.HasField("actions"):
            raise _NotUsual
        action = self._decoder.value(given[0].action)
        slot.driver.check(slot.env, slot.last, action, "")
        return slot, action

    def _step(self, actions: Any) -> list[Any] | Work[Report]:
        slot, action = actions
        try:
            return [slot.step(action)]
        except BaseException as error:
            self._host.fail(self._rows)
            return _finished(Report([], [], [failure_of(self._server.plan.slots.start, error)]))

    def _pack(self, results: list[Any]) -> int | None:
        if not pack_timestep(self._result, results[0]):
            return None
        hasher = Hasher()
        feed(hasher, results[0][:4])
        return hasher.intdigest()


class BatchStep(Shortcut):
    """For a shard whose observations and actions are each one array."""

    def __init__(self, server: ShardServer, host: ListHost) -> None:
        super().__init__(server, host)
        own, pool = server.plan.slots, server.plan.pool_slots
        self._positions = slice(own.start - pool.start, own.stop - pool.start)
        self._packer = RowPacker()
        self._observation_space = host.env(0).observation_space
        self._action_space: Any = None
        self._form: tuple[Any, ...] = ()
        """The `own_rows`, dtype and shape of the last valid batch. Another like it needs only its values checked."""

    def _start_response(self) -> None:
        super()._start_response()
        own = self._server.plan.slots
        self._columns = self._response.step.results.batches.add(count=len(own), first_slot=own.start).columns

    def _read_actions(self, request: StepRequest) -> Any:
        space, tensor, is_own = self._host.as_built().action_space, request.actions.tensor, request.own_rows
        data, code, shape = tensor.data, tensor.dtype, tensor.shape[:]
        batch = None
        if data and space is self._action_space and (is_own, code, shape) == self._form:
            batch = np.ndarray(shape, DTYPES[code], data).copy()
        if batch is None or batch.nbytes != len(data) or not _has_valid_values(space, batch):
            batch, plan = self._decoder.value(request.actions), self._server.plan
            if type(batch) is not np.ndarray or not isinstance(space, ARRAY_SPACES):
                raise _NotUsual
            check_batch(space, batch, len(plan.slots if is_own else plan.pool_slots), str)
            self._action_space, self._form = space, (is_own, code, shape)
        return list(batch if is_own else batch[self._positions])

    def _step(self, actions: Any) -> list[Any] | Work[Report]:
        work = self._host.step(self._rows, actions)
        try:
            next(work)
        except StopIteration as done:
            report: Report = done.value
            return _finished(report) if report.failures else self._host.listed(report)
        except BaseException as error:
            return _raising(error)
        return _after_giving_way(work)

    def _pack(self, results: list[Any]) -> int | None:
        observations, rewards, terminated, truncated, infos = zip(*results, strict=True)
        batch, space = np.array(observations), self._observation_space
        if batch.dtype != space.dtype or batch.shape[1:] != space.shape or terminated[0] is None:
            return None
        digested = self._packer.pack(self._columns, batch, rewards, terminated + truncated, infos)
        return None if digested is None else xxhash.xxh3_64_intdigest(digested)


def shortcut_for(server: ShardServer) -> Shortcut | None:
    host, plan, traits = server.shard.host, server.plan, server.plan.spec.traits
    if not isinstance(host, ListHost) or traits.has_agents or traits.is_indivisible:
        return None
    if plan.per_slot:
        is_single = len(plan.pool_slots) == 1 and plan.autoreset == AUTORESET_NONE
        return SingleStep(server, host) if is_single else None
    space = host.env(0).observation_space
    if reward_space_of(host.env(0)) is not None:
        return None
    if plan.autoreset == AUTORESET_DISABLED or not isinstance(space, ARRAY_SPACES):
        return None
    size = len(plan.slots) * math.prod(space.shape or ()) * np.dtype(space.dtype).itemsize
    return BatchStep(server, host) if size < MAX_ARRAY_BYTES else None


def _has_valid_values(space: Any, batch: Any) -> bool:
    """A quick check for the two commonest spaces. False means that the batch needs `check_batch`."""
    if type(space) is spaces.Discrete:
        values, start = batch.tolist(), int(space.start)
        return bool(start <= min(values) and max(values) < start + int(space.n))
    return type(space) is spaces.Box


def _finished(report: Report) -> Work[Report]:
    yield from ()
    return report


def _raising(error: BaseException) -> Work[Report]:
    yield from ()
    raise error


def _after_giving_way(work: Work[Report]) -> Work[Report]:
    yield
    return (yield from work)
