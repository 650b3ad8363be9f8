"""A machine that runs the real server, less its ports: the simulation brings it connections."""

import asyncio
import socket
from contextlib import suppress

import grpc

from gymwire.errors import GymwireError, Unavailable
from gymwire.v1.direct_pb2 import Welcome
from gymwire.wire.frames import MAX_HANDSHAKE_BYTES, FrameReader, frame
from gymwire.wire.status import encode_error
from gymwire_server.front import rpc
from gymwire_server.front.server import _Server
from gymwire_server.settings import Settings, SettingsError
from tests.simulation.network import CLOSED
from tests.simulation.workers import read_all

DIRECT_PORT = 50052
MAX_WORKER_BYTES = 1 << 30


class _PortlessServer(_Server):
    async def _start(self):
        self._service.direct.port = DIRECT_PORT
        await self._service.workers.start()
        return self._settings.host


class _StreamContext:
    """What grpcio gives the handler of a stream."""

    def __init__(self, channel):
        self._channel, self._requests = channel, asyncio.Queue()
        channel.up.deliver = self._requests.put_nowait

    def invocation_metadata(self):
        return (("gymwire-notices", "1"),)

    async def read(self):
        request = await self._requests.get()
        return grpc.aio.EOF if request is CLOSED else request

    async def write(self, reply):
        self._channel.down.send(reply)


class Host:
    """Its server is started again whenever it has ended, as Kubernetes would.

    Attributes:
        service: That of its server, while that is listening.
    """

    def __init__(self, world, name, **settings):
        self.world, self.name = world, name
        self.settings = Settings(
            host=name, snapshot_key="a key for simulations", max_worker_bytes=MAX_WORKER_BYTES, **settings
        )
        self.unreachable_until = self.no_descriptors_until = 0.0
        self.service = self._server = None
        self.workers, self._channels = [], []
        self._direct_ends = {}
        """For each direct channel, the socket whose other end a worker has."""

    async def run(self):
        while True:
            self._server = _PortlessServer(self.settings)
            # A server whose first workers die does not start.
            with suppress(SettingsError, Unavailable):
                await self._server.serve(self._listen)
            for task in self._server._tasks:
                task.cancel()
            self._go_down()
            await asyncio.sleep(self.world.draw.choice([0.1, 2, 15]))

    def _listen(self, _, service):
        self.service = service

    def _go_down(self):
        self.service = None
        for channel in self._channels:
            channel.cut()
        for end in self._direct_ends.values():
            end.close()
        self._channels, self._direct_ends = [], {}

    def kill(self):
        self._go_down()
        self._server._service.workers.stop()
        self._server._stop.set()

    def drain(self):
        self._server._on_sigterm()

    def live_workers(self):
        return [worker for worker in self.workers if worker.is_alive]

    def open_channels(self):
        self._channels = [channel for channel in self._channels if not channel.down.is_closed]
        return [channel for channel in self._channels if channel.is_open]

    def accept_stream(self, channel):
        self._channels.append(channel)
        self.world.spawn(self._serve_stream(self.service, channel))

    async def _serve_stream(self, service, channel):
        context = _StreamContext(channel)
        await rpc._Stream(service, service.gate.admit(()), context).serve()
        channel.down.send(CLOSED)

    def accept_direct(self, channel, greeting):
        """Gives the front's answer to the greeting."""
        ours, theirs = socket.socketpair()
        ours.sendall(frame(greeting))
        ours.setblocking(False)
        with theirs:
            try:
                welcome = self.service.direct._welcome(theirs, FrameReader(MAX_HANDSHAKE_BYTES))
            except GymwireError as error:
                welcome = Welcome(error=encode_error(error))
        self._channels.append(channel)
        self._direct_ends[channel] = ours
        channel.up.deliver = lambda data: self._reach_worker(channel, data)
        return welcome.SerializeToString()

    def _reach_worker(self, channel, data):
        if (end := self._direct_ends.get(channel)) is None:
            return
        if data is CLOSED:
            self._direct_ends.pop(channel).close()
            channel.down.send(CLOSED)
        else:
            with suppress(ConnectionError):
                end.sendall(data)
        for worker in self.live_workers():
            worker.wake()

    def send_direct_output(self):
        for channel, end in list(self._direct_ends.items()):
            data, is_closed = read_all(end)
            if data:
                channel.down.send(data)
            if is_closed:
                self._direct_ends.pop(channel).close()
                channel.down.send(CLOSED)

    def drop_direct_output(self):
        for end in self._direct_ends.values():
            read_all(end)
