"""A shortcut for the request whose own cost matters most: a direct step of a pool of one.

The general path takes several times as long as a cheap environment's step. This does the same work in
one function, and leaves to the general path whatever is not the usual case. A test holds the two equal.
"""

from __future__ import annotations

from time import perf_counter
from typing import Any, NamedTuple

from google.protobuf.message import DecodeError

from gymwire.v1.environments_pb2 import AUTORESET_NONE
from gymwire.v1.service_pb2 import StreamRequest, StreamResponse
from gymwire.wire.packed import pack_timestep
from gymwire.wire.values import Decoder
from gymwire_server.shared_memory.shard_table import FENCE, GRANT
from gymwire_server.worker.digest import Hasher, feed
from gymwire_server.worker.list_host import ListHost
from gymwire_server.worker.pulse import Work
from gymwire_server.worker.shard_server import ShardServer
from gymwire_server.worker_protocol import Handoff, Outcome, request_budget


class Unfinished(NamedTuple):
    """The slot has stepped, and the general path is to do the rest."""

    work: Work[Outcome]
    request_id: int
    sequence: int
    started: float


class SingleStep:
    def __init__(self, server: ShardServer, host: ListHost) -> None:
        self._server, self._host = server, host
        self._pulse = host.factory.context.pulse
        settings = host.factory.context.settings
        self._budget = request_budget(settings)
        self._decoder = Decoder(self._budget, settings.max_depth)
        self._slot_number = host.plan.slots.start
        # Filling one message again and again is much cheaper than building a new one.
        self._response = StreamResponse()
        self._result = self._response.step.results.slots.add(slot=self._slot_number)

    @classmethod
    def of(cls, server: ShardServer) -> SingleStep | None:
        """None unless the shard is a whole pool of one Gymnasium environment that never resets by itself."""
        host, plan = server.shard.host, server.plan
        is_plain = len(plan.pool_slots) == 1 and plan.per_slot and plan.autoreset == AUTORESET_NONE
        if is_plain and isinstance(host, ListHost) and not plan.spec.traits.has_agents:
            return cls(server, host)
        return None

    def run(self, raw: bytes, handoff: Handoff) -> bytes | Unfinished | None:
        """Gives the encoded reply, or None if the request is not the usual one and nothing was done."""
        started = perf_counter()
        server, row = self._server, self._server.row
        try:
            envelope = StreamRequest.FromString(raw)
        except DecodeError:
            return None
        request = envelope.step
        order, given = request.order, request.slot_actions
        sequence, request_id = order.sequence, envelope.id
        if (
            len(given) != 1
            or not (request_id and request.packed_results)
            or envelope.release
            or request.slots
            or request.restore_first
            or request.snapshot_after
            or request.HasField("actions")
            or row[GRANT] != handoff.grant
            or sequence <= row[FENCE]
            or order.epoch != handoff.epoch
        ):
            return None
        slot = self._host.slot_to_step_alone()
        if slot is None or not server.replies.is_next(order):
            return None
        try:
            self._budget.spent = 0
            action = self._decoder.value(given[0].action)
            slot.driver.check(slot.env, slot.last, action, "")
        except Exception:
            return None

        self._pulse.begin_direct(handoff, sequence, self._slot_number)
        stepping = perf_counter()
        try:
            result = slot.step(action)
        except (Exception, SystemExit) as error:
            result = error
        stepped = perf_counter()

        if isinstance(result, BaseException) or not self._finish(result, stepped - stepping):
            work = server.finish_single_step(raw, sequence, result, started, stepped - stepping)
            return Unfinished(work, request_id, sequence, started)
        response = self._response
        response.id = request_id
        response.server_seconds = seconds = perf_counter() - started
        body = response.SerializeToString()
        server.keep_single_step(raw, sequence, body, response.digest, seconds)
        return body

    def _finish(self, result: Any, seconds: float) -> bool:
        """Fills in the reply. False if the step needs a checkpoint, a warning or the general codec."""
        server, host = self._server, self._host
        if host.warnings.unsent or (server.plan.recovery and server.checkpoints.needs_attention()):
            return False
        try:
            if not pack_timestep(self._result, result):
                return False
        except Exception:
            # The general path knows how to report a result that cannot be sent.
            return False
        hasher, response = Hasher(), self._response
        feed(hasher, result[:4])
        response.digest, response.environment_seconds = hasher.intdigest(), seconds
        return True
