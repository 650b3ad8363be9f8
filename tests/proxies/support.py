"""Servers behind a proxy, and clients of either kind to use them."""

import asyncio
import inspect
import threading
from contextlib import contextmanager
from typing import NamedTuple

import gymwire
from tests.cluster import support
from tests.support.servers import ServerProcess

# With no log to fall back on, only its own server can give such a pool the right results.
FRAGILE = gymwire.PoolOptions(recovery=False)


class Route(NamedTuple):
    """The kind of client, and the path that its steps take."""

    style: str
    path: str


def start(**settings):
    return ServerProcess(workers=1, imports="tests.cluster.envs", **settings)


class Pair(support.Pair):
    """Takes an `Awaited` client too."""

    def __init__(self, client, count=2, **arguments):
        self._client = client
        super().__init__(gymwire.Client(), support.TALLY, count, **arguments)

    def _make(self, _, *rest):
        return super()._make(self._client, *rest)


class Awaited:
    """Gives an asyncio client, and what it makes, blocking methods. They run on a loop in another thread."""

    def __init__(self, inner, loop):
        self._inner, self._loop = inner, loop

    def __getattr__(self, name):
        def call(*arguments, **keywords):
            async def run():
                result = getattr(self._inner, name)(*arguments, **keywords)
                return await result if inspect.isawaitable(result) else result

            result = asyncio.run_coroutine_threadsafe(run(), self._loop).result()
            return Awaited(result, self._loop) if name.startswith("make") else result

        return call


@contextmanager
def client_of(style, address, **options):
    """Closes what the client made when the block ends."""
    if style == "blocking":
        with gymwire.Client(address, **options) as client:
            yield client
        return
    with asyncio.Runner() as runner:
        loop = runner.get_loop()
        thread = threading.Thread(target=loop.run_forever)
        thread.start()
        client = Awaited(gymwire.aio.AsyncClient(address, **options), loop)
        try:
            yield client
        finally:
            try:
                client.close()
            finally:
                loop.call_soon_threadsafe(loop.stop)
                thread.join()


def connect(style, address, **options):
    if style == "blocking":
        gymwire.connect(address, **options)
    else:
        asyncio.run(gymwire.aio.connect(address, **options))


def path_of(env):
    return gymwire.transport_of(env._inner if isinstance(env, Awaited) else env)
