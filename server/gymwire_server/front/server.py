"""The life of a server: start, serve, drain, stop."""

from __future__ import annotations

import asyncio
import ctypes
import gc
import logging
import resource
import signal
import sys
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import uvloop
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection
from prometheus_client import start_http_server

from gymwire_server.front import listener, rpc
from gymwire_server.front.service import Service
from gymwire_server.imports import importable
from gymwire_server.logs import configure_logging
from gymwire_server.settings import Settings, SettingsError
from gymwire_server.signing import Signer, load_key

log = logging.getLogger("gymwire")
_SERVING, _NOT_SERVING = health_pb2.HealthCheckResponse.SERVING, health_pb2.HealthCheckResponse.NOT_SERVING
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_READINESS = ("", rpc.SERVICE.full_name)

# Told the address when the server is ready. If it gives something to wait for, the server ends with that.
OnReady = Callable[[str, Service], Awaitable[None] | None]


def run(settings: Settings, on_ready: OnReady) -> None:
    """Serves until a signal comes. Raises `SettingsError` if the server cannot start."""
    settings = settings.model_copy(update={"imports": importable(settings.imports)})
    listener.check_exposure(settings)
    configure_logging(settings.for_workers())
    with suppress(ValueError, OSError):
        # Each actor holds a connection.
        most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    _keep_freed_memory()
    uvloop.run(_Server(settings).serve(on_ready))


def _keep_freed_memory() -> None:
    """glibc gives large buffers back at once, and each reply would then fault its pages in again."""
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(_M_MMAP_THRESHOLD, 4 << 20)
        mallopt(_M_TRIM_THRESHOLD, 16 << 20)


class _Server:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._service = Service(settings, Signer(load_key(settings)))
        self._servers: list[Any] = []
        self._tasks: list[asyncio.Future[None]] = []

    async def serve(self, on_ready: OnReady) -> None:
        self._stop, self._health = asyncio.Event(), health.aio.HealthServicer()
        loop = asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGINT, self._stop.set)
        loop.add_signal_handler(signal.SIGTERM, self._on_sigterm)
        try:
            if (address := await self._start_unless_stopped()) is None:
                return
            self._tasks.append(asyncio.ensure_future(self._service.pools.expire_leases()))
            gc.freeze()
            if (lifeline := on_ready(address, self._service)) is not None:
                self._tasks.append(asyncio.ensure_future(lifeline))
                self._tasks[-1].add_done_callback(lambda _: self._stop.set())
            await self._stop.wait()
        finally:
            self._service.direct.stop()
            await asyncio.gather(*(server.stop(0.1) for server in self._servers))
            await self._service.pools.close_all(timeout=2)
            self._service.workers.stop()

    async def _start_unless_stopped(self) -> str | None:
        """Importing environments can take minutes, and a signal must not wait for that."""
        starting, stopped = asyncio.ensure_future(self._start()), asyncio.ensure_future(self._stop.wait())
        await asyncio.wait((starting, stopped), return_when=asyncio.FIRST_COMPLETED)
        stopped.cancel()
        if starting.done():
            return starting.result()
        # Cancelling would spoil the workers' own futures. Their deaths end the start instead.
        self._service.workers.stop()
        with suppress(SettingsError):
            await starting
        return None

    async def _start(self) -> str:
        settings, limits = self._settings, self._service.workers.connection_limits
        main = listener.new_server(settings, limits.grpc_sockets)
        main.add_generic_rpc_handlers([rpc.handlers(self._service)])
        reflection.enable_server_reflection(
            (rpc.SERVICE.full_name, health.SERVICE_NAME, reflection.SERVICE_NAME), main
        )
        address = listener.listen(main, settings.host, settings.port, listener.tls_credentials(settings))
        servers, side_host = [main], "127.0.0.1" if settings.host.startswith("unix:") else settings.host
        if settings.health_port is not None:
            servers.append(listener.new_server(settings, limits.unproven))
            log.info("health checks on %s", listener.listen(servers[1], side_host, settings.health_port))
        if settings.metrics_port is not None:
            self._export_metrics(side_host.strip("[]"), settings.metrics_port)
        if settings.direct:
            self._service.direct.start(listener.direct_sockets(settings), limits.unproven)
            if self._service.direct.port:
                log.info("direct connections on port %d", self._service.direct.port)
        if limits.streams.most < settings.max_connections:
            log.info("there is room for %d streams (%s)", *limits.streams)
        for name in (*_READINESS, "liveness"):
            await self._health.set(name, _SERVING)
        await self._service.workers.start()
        await self._service.specs.check_presets()
        for server in servers:
            health_pb2_grpc.add_HealthServicer_to_server(self._health, server)
            await server.start()
            self._servers.append(server)
        log.info("serving on %s with %d workers", address, self._service.workers.count)
        return address

    def _export_metrics(self, host: str, port: int) -> None:
        try:
            exporter, _ = start_http_server(port, host, self._service.metrics.registry)
        except OSError as error:
            raise SettingsError(
                f"cannot serve metrics on {host}:{port}: {str(error.strerror).lower()}"
            ) from None
        log.info("metrics on %s:%d", host, exporter.server_port)

    def _on_sigterm(self) -> None:
        if self._service.pools.draining.is_set():
            self._stop.set()
        else:
            self._service.pools.draining.set()
            self._tasks.append(asyncio.ensure_future(self._drain()))

    async def _drain(self) -> None:
        """The port stays open meanwhile, for clients need it to take their slots away."""
        log.info("draining for at most %g s", self._settings.drain_seconds)
        for name in _READINESS:
            await self._health.set(name, _NOT_SERVING)
        deadline = time.monotonic() + self._settings.drain_seconds
        while not self._service.is_empty() and time.monotonic() < deadline:
            await asyncio.sleep(0.05)
        log.info("stopping with %d pools left", self._service.gate.server.used["max_pools"])
        self._stop.set()
