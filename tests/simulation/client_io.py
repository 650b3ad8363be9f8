"""The client's `Io` over the simulated network, for asyncio and for blocking calls."""

import asyncio
import socket
import sys

from gymwire._portable import time_limit
from gymwire._transport.asynchronous import AsyncIo
from gymwire._transport.blocking import _Lock
from gymwire._transport.endpoints import Endpoint
from gymwire._transport.io import TEND_SECONDS, Attempt, Connection, finish, this_thread
from gymwire._transport.stream import Broken, FrameStream
from tests.simulation.network import CLOSED, Channel

BALANCER = "balancer"


class _SimulatedConnection(Connection):
    """Direct frames travel as bytes. gRPC messages travel whole, since HTTP/2 is no part of the simulation."""

    def __init__(self, channel, stream):
        super().__init__(stream)
        self._channel, self._is_direct = channel, isinstance(stream, FrameStream)
        self.waiter = None
        channel.down.deliver = self._receive

    def send(self, message):
        if self._is_direct:
            super().send(message)
        else:
            self._channel.up.send(message)

    def flush(self):
        if data := self.stream.outgoing():
            self._channel.up.send(data)

    def _receive(self, data):
        if self.error is not None:
            return
        if data is CLOSED:
            self.fail(Broken("the connection was closed"))
        else:
            self.heard = asyncio.get_running_loop().time()
            if self._is_direct:
                self.stream.receive(data)
            else:
                self.stream.inbox.append(data)
        if self.waiter is not None and not self.waiter.done():
            self.waiter.set_result(None)

    def close(self):
        self.error = self.error or Broken("the connection was closed")
        self._channel.close()


class SimulatedAsyncIo(AsyncIo):
    def __init__(self, world):
        super().__init__()
        self._world = world

    async def resolve(self, address, *_):
        name, port = address.split(":")
        return [Endpoint(name, socket.AF_INET, (name, int(port)))]

    async def _reach(self, endpoint, timeout):
        world = self._world
        host = world.draw.choice(world.hosts) if endpoint.name == BALANCER else world.host(endpoint.name)
        async with time_limit(timeout):
            await asyncio.sleep(0.001)
            while world.clock.now < max(host.unreachable_until, host.no_descriptors_until):
                await asyncio.sleep(0.1)
        if host.service is None:
            # A balancer accepts a connection before it finds that nobody is behind it.
            raise ConnectionResetError if endpoint.name == BALANCER else ConnectionRefusedError
        return host, Channel(world, host)

    async def connect(self, endpoint, timeout):
        host, channel = await self._reach(endpoint, timeout)
        host.accept_stream(channel)
        return channel

    async def greet(self, endpoint, greeting, timeout):
        if endpoint.name == BALANCER:
            raise ConnectionRefusedError
        host, channel = await self._reach(endpoint, timeout)
        return channel, host.accept_direct(channel, greeting)

    async def adopt(self, channel, name, tls, stream, timeout):
        connection = _SimulatedConnection(channel, stream)
        if channel.down.is_closed:
            connection.fail(Broken("the connection was closed"))
        return connection


class SimulatedBlockingIo:
    """Whenever the caller would wait, the rest of the simulation runs."""

    blocking = True

    def __init__(self, world):
        self._world, self._async = world, SimulatedAsyncIo(world)
        self._kept = []

    def _run_others_until(self, work):
        # The others stand for other processes, which neither this call nor its Ctrl-C reach.
        attempt, interrupter = this_thread.attempt, sys.getprofile()
        sys.setprofile(None)
        this_thread.attempt = Attempt()
        try:
            return self._world.loop.run_until_complete(work())
        finally:
            this_thread.attempt = attempt
            sys.setprofile(interrupter)

    async def resolve(self, address, *_):
        return await self._async.resolve(address)

    async def connect(self, *arguments):
        return self._run_others_until(lambda: self._async.connect(*arguments))

    async def greet(self, *arguments):
        return self._run_others_until(lambda: self._async.greet(*arguments))

    async def adopt(self, *arguments):
        return await self._async.adopt(*arguments)

    async def wait(self, *arguments):
        self._run_others_until(lambda: self._async.wait(*arguments))

    async def sleep(self, seconds):
        self._run_others_until(lambda: asyncio.sleep(seconds))

    async def together(self, works):
        results = []
        for work in works:
            try:
                results.append(await work)
            except Exception as error:
                results.append(error)
        return results

    def new_lock(self, after_interrupt):
        return _Lock(after_interrupt)

    def keep(self, tended):
        self._kept.append(tended)

    def idle(self, until):
        """The user does something else, while the background thread looks after their pools."""
        while not until.done():
            self._run_others_until(lambda: asyncio.wait([until], timeout=TEND_SECONDS))
            self._kept = [tended for tended in self._kept if not tended.is_finished()]
            for tended in self._kept:
                if chore := finish(tended.look()):
                    finish(chore())
