"""The direct path of one part: a connection to the worker of each of its shards.

It handles only the case in which nothing goes wrong. On any doubt it gives up, and its link sends the
unanswered calls over gRPC, where the front deals with the fault.
"""

from __future__ import annotations

import bisect
import logging
import ssl
import time
from collections import deque
from collections.abc import Sequence

from google.protobuf.message import DecodeError

from gymwire._portable import open_file_limit
from gymwire._remote.access import Access
from gymwire._remote.call import Call
from gymwire._remote.direct_port import DirectPort, Refused
from gymwire._transport.io import Connection, Io, describe_failure
from gymwire._transport.stream import Broken, FrameStream
from gymwire.errors import GymwireError, Unavailable
from gymwire.v1 import service_pb2 as pb
from gymwire.v1.direct_pb2 import Credentials
from gymwire.wire.fanout import MIN_BYTES_TO_SPLIT, consecutive_ranges, join_responses, split_step
from gymwire.wire.polling import POLL_SECONDS
from gymwire.wire.spaces import AnySpace, SpaceCodec
from gymwire.wire.tensors import Budget
from gymwire.wire.values import DECODER

log = logging.getLogger("gymwire")
# A request up to this size is certain to fit into a socket's buffer.
_SMALL_BYTES = 16 * 1024
_FIRST_PAUSE_SECONDS, _MAX_PAUSE_SECONDS = 0.05, 60.0


class _Sent:
    """A call, and the replies that its shards have given so far."""

    __slots__ = ("call", "missing", "responses")

    def __init__(self, call: Call, shards: int) -> None:
        self.call, self.missing = call, shards
        self.responses: list[pb.StreamResponse] = [None] * shards  # type: ignore[list-item]


class _Channel:
    """The connection to one shard."""

    __slots__ = ("connection", "expected", "waiting_since")

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.expected: dict[int, tuple[_Sent, int]] = {}
        """By the id of each request: its call, and this shard's place among the call's."""
        self.waiting_since = 0.0


class DirectPath:
    """
    Attributes:
        unanswered: The number of its calls that have no reply yet.
        needs_check: Some shard might refuse a step that the others would take.
        in_order: Only one small call is unanswered, so its shards can be waited for one at a time.
        is_quick: The last reply came so soon that it is better to poll for the next than to sleep.
    """

    _open_sockets = 0
    """In the whole process."""

    def __init__(
        self, io: Io, access: Access, port: DirectPort, pool: pb.Pool, first_slot: int, limits: Budget
    ) -> None:
        self._io, self._access, self.port, self._pool, self._limits = io, access, port, pool, limits
        self._shards = consecutive_ranges(first_slot, pool.shard_sizes)
        self._ends = [shard.stop for shard in self._shards]
        self._action_space: AnySpace | None = None
        if len(self._shards) > 1 and pool.description.HasField("action_space"):
            self._action_space = SpaceCodec(DECODER).decode(pool.description.action_space)
        self._channels: list[_Channel] = []
        self._awaited: deque[_Channel] = deque()
        self.is_open = self.in_order = self.is_quick = False
        self.needs_check = True
        self.unanswered = self.bytes_moved = 0
        self._sent_at = self._next_try = self._pause = 0.0
        self._failing_since: float | None = None

    def wants_opening(self) -> bool:
        if self.is_open or time.monotonic() < self._next_try:
            return False
        if self._access.transport == "direct":
            return True
        # A program that needs most of its descriptors must not run out because of this shortcut.
        has_room = DirectPath._open_sockets + len(self._shards) <= open_file_limit() // 4
        return has_room and not self.port.problem

    def _open(self, results: Sequence[Connection | BaseException]) -> None:
        """On a failure it stays closed. If the user allows no other path, that raises in the end."""
        self._channels = [_Channel(result) for result in results if isinstance(result, Connection)]
        DirectPath._open_sockets += len(self._channels)
        errors = [result for result in results if isinstance(result, BaseException)]
        if not errors:
            self.is_open, self._failing_since = True, None
            return
        self.give_up()
        if not isinstance(errors[0], Broken):
            raise errors[0]
        if not (problem := str(errors[0]) if isinstance(errors[0], Refused) else self.port.problem):
            return
        if self._failing_since is None:
            self._failing_since = time.monotonic()
            if isinstance(errors[0], Refused):
                log.info("the direct port at %s cannot be used: %s", self.port.endpoint, problem)
        # The whole server may have gone. Failover then replaces this path before the timeout is up.
        if (
            self._access.transport == "direct"
            and time.monotonic() - self._failing_since > self._access.timeout
        ):
            self._next_try = 0.0
            raise unreachable(self.port, problem)

    async def _connect(self, shard: int) -> Connection:
        access, timeout = self._pool.direct, self.port.timeout
        connected = await self.port.greet(self._io, access, shard, timeout)
        name, tls = self._access.server_name(self.port.endpoint), self._access.tls_context()
        try:
            connection = await self._io.adopt(connected, name, tls, FrameStream(), timeout)
        except ssl.SSLCertVerificationError as error:
            raise Refused(f"its certificate cannot be trusted: {error.verify_message}") from None
        except OSError as error:
            raise Broken(describe_failure(error)) from None
        connection.send(Credentials(key=access.key).SerializeToString())
        return connection

    def close(self) -> None:
        for channel in self._channels:
            channel.connection.close()
        DirectPath._open_sockets -= len(self._channels)
        self._channels, self._awaited = [], deque()
        self.is_open, self.unanswered = False, 0

    def give_up(self) -> None:
        """Closes after a fault. The more of those there are in a row, the longer it stays closed."""
        self.close()
        self._next_try = time.monotonic() + self._pause
        self._pause = min(max(2 * self._pause, _FIRST_PAUSE_SECONDS), _MAX_PAUSE_SECONDS)

    def post(self, call: Call) -> bool:
        """Sends a call to its shards. Gives False, and sends nothing, if it needs the front."""
        requests = self._requests_for(call)
        if requests is None:
            return False
        sent, awaited = _Sent(call, len(requests)), self._awaited
        self.unanswered += 1
        self.in_order = self.unanswered == 1 and len(call.encoded) <= _SMALL_BYTES
        self._sent_at = time.monotonic()
        for position, (channel, request) in enumerate(requests):
            if not channel.expected:
                # The shard that is asked last tends to answer last, so waiting for it first takes one sleep.
                awaited.appendleft(channel)
                channel.waiting_since = self._sent_at
            channel.expected[call.request.id] = sent, position
            channel.connection.send(request)
            self.bytes_moved += len(request)
        return True

    def _requests_for(self, call: Call) -> Sequence[tuple[_Channel, bytes]] | None:
        channels = self._channels
        if call.name == "reset":
            return [(channels[shard], call.encoded) for shard in self._shards_of_reset(call.request.reset)]
        if call.name != "step" or call.selections:
            return None
        if len(channels) == 1:
            return ((channels[0], call.encoded),)
        step = call.request.step
        if step.slots:
            first, last = (bisect.bisect_right(self._ends, step.slots[end]) for end in (0, -1))
            return ((channels[first], call.encoded),) if first == last else None
        # Only the front can make sure that all shards take it or none, as in its `Pool._may_disagree`.
        if self.needs_check or step.slot_actions or not (self._action_space is not None or call.is_checked):
            return None
        if len(call.encoded) < MIN_BYTES_TO_SPLIT:
            return [(channel, call.encoded) for channel in channels]
        try:
            self._limits.spent = 0
            pieces = split_step(step, self._action_space, self._shards, self._limits, call.request.id)
        except GymwireError:
            # The front refuses it in its own words, and counts it.
            return None
        return list(zip(channels, pieces or [call.encoded] * len(channels), strict=True))

    def _shards_of_reset(self, reset: pb.ResetRequest) -> Sequence[int]:
        if reset.report_all or not reset.slots:
            return range(len(self._shards))
        return sorted({bisect.bisect_right(self._ends, slot) for slot in reset.slots})

    def connections(self) -> list[Connection]:
        """Those worth waiting for."""
        if self.in_order:
            return [self._awaited[0].connection]
        return [channel.connection for channel in self._awaited]

    def take_in(self, finished: list[tuple[Call, pb.StreamResponse]]) -> None:
        """Appends the calls that all their shards have answered. Raises `Broken` on a fault."""
        awaited = self._awaited
        if self.in_order:
            while awaited and self._read(awaited[0], finished):
                awaited.popleft()
                if awaited:
                    awaited[0].connection.poll()
        else:
            self._awaited = deque([channel for channel in awaited if not self._read(channel, finished)])

    def _read(self, channel: _Channel, finished: list[tuple[Call, pb.StreamResponse]]) -> bool:
        """True if the channel owes no more replies."""
        connection, expected = channel.connection, channel.expected
        inbox = connection.stream.inbox
        while inbox and expected:
            message = inbox.popleft()
            try:
                response = pb.StreamResponse.FromString(message)
            except DecodeError:
                raise Broken("the worker sent something that is not a reply") from None
            if response.id not in expected:
                raise Broken(response.error.message)
            sent, position = expected.pop(response.id)
            sent.responses[position] = response
            sent.call.reply_bytes += len(message)
            sent.missing -= 1
            if not sent.missing:
                finished.append((sent.call, self._finish(sent)))
        if not expected:
            return True
        if connection.error is not None:
            raise Broken(str(connection.error))
        # A slow step looks just like a connection that drops everything. The front can tell them apart.
        if time.monotonic() - max(connection.heard, channel.waiting_since) > self._access.silence:
            raise Broken("the reply is late")
        return False

    def _finish(self, sent: _Sent) -> pb.StreamResponse:
        self.unanswered -= 1
        self.bytes_moved += sent.call.reply_bytes
        self._pause = 0.0
        if len(self._shards) == 1:
            # With several shards, a client that polls may take a core from one of their workers.
            self.is_quick = time.monotonic() - self._sent_at < POLL_SECONDS
            return sent.responses[0]
        is_whole = len(sent.responses) == len(self._shards)
        shards = self._shards
        if not is_whole and sent.call.name == "reset":
            shards = [shards[index] for index in self._shards_of_reset(sent.call.request.reset)]
        response = join_responses(sent.responses, shards)
        self.needs_check = response.needs_check or (self.needs_check and not is_whole)
        return response


async def open_all(io: Io, paths: Sequence[DirectPath]) -> None:
    """Connects to all their shards at once, so that ports which never answer cost one wait and not one each."""
    connecting = [path._connect(shard) for path in paths for shard in range(len(path._shards))]
    results = await io.together(connecting)
    for path in paths:
        count = len(path._shards)
        path._open(results[:count])
        del results[:count]


def unreachable(port: DirectPort, problem: str) -> Unavailable:
    return Unavailable(
        f"cannot reach the direct port at {port.endpoint}: {problem}. "
        "Let that port (the server's direct_port) lead to this server, or use transport='auto' or 'grpc'"
    )
