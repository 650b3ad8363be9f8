"""A worker with one direct connection, run turn by turn in this process."""

import socket
from contextlib import ExitStack

from gymwire.v1 import direct_pb2, environments_pb2
from gymwire.v1.service_pb2 import StreamResponse
from gymwire.wire.frames import FrameReader, frame
from gymwire_server.policy import Policy
from gymwire_server.shared_memory.counters import Counters
from gymwire_server.shared_memory.files import anonymous_file
from gymwire_server.shared_memory.shard_table import ROW_BYTES, ShardTable
from gymwire_server.signing import Signer
from gymwire_server.worker import catalog
from gymwire_server.worker.factory import Context
from gymwire_server.worker.jobs import Jobs
from gymwire_server.worker.loop import Worker
from gymwire_server.worker.pipe import Pipe
from gymwire_server.worker.pulse import Pulse, finish
from gymwire_server.worker_protocol import PULSE_BYTES, Handoff, ResolvedSpec, ShardPlan, Verb

CREDENTIALS = frame(direct_pb2.Credentials(key=b"key").SerializeToString())


class InProcessWorker(ExitStack):
    """It has one shard: a pool of `count`, of which a pool of one is as `gymwire.make` asks for it."""

    def __init__(self, settings, env_id, count=1, **arguments):
        super().__init__()
        context = Context(settings, Policy(settings), Signer(b"test"), Pulse(bytearray(PULSE_BYTES)))
        table = ShardTable(self.enter_context(anonymous_file("table", ROW_BYTES)).fileno())
        self.counters = Counters()
        self._jobs = Jobs(context, table, self.enter_context(anonymous_file("logs")).fileno(), self.counters)
        pipe, _, handoffs, _ = map(self.enter_context, (*socket.socketpair(), *socket.socketpair()))
        self._worker = Worker(Pipe(pipe), handoffs, context, self._jobs)
        asked = environments_pb2.EnvironmentSpec(id=env_id).SerializeToString()
        spec = catalog.resolve(ResolvedSpec(env_id, 0, arguments, [], False, False, asked))
        autoreset = environments_pb2.AUTORESET_NONE if count == 1 else environments_pb2.AUTORESET_NEXT_STEP
        plan = ShardPlan(spec, range(count), range(count), autoreset, per_slot=count == 1, recovery=True)
        finish(self._jobs.work_for(Verb.OPEN, 1, (plan, 0)))
        self.server = self._jobs.shards[1]

    def connect(self):
        """Gives the worker's end of a new connection."""
        self.socket, theirs = socket.socketpair()
        self.socket.setblocking(False)
        self._reader = FrameReader()
        self._worker._connections._add(theirs, Handoff(1, b"key", epoch=0, grant=0), self._jobs.shards)
        return self._worker._connections.unproven[-1]

    def exchange(self, data):
        """Sends bytes, lets the worker do all that it can, and gives its replies."""
        replies = []
        try:
            self.socket.sendall(data)
        except ConnectionError:
            return replies
        while self._worker.take_turn(self._worker._selector.select(0)):
            try:
                self._reader.feed(self.socket.recv(1 << 20))
            except (BlockingIOError, ConnectionError):
                continue
            while (message := self._reader.next_message()) is not None:
                replies.append(StreamResponse.FromString(message))
        return replies

    def disconnect(self):
        self.socket.close()
        while self._worker.take_turn(self._worker._selector.select(0)):
            pass
