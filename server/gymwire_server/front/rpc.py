"""The gRPC methods. Messages stay encoded, so a worker's reply goes out without being parsed."""

from __future__ import annotations

import asyncio
import functools
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

import grpc
from google.protobuf.message import DecodeError
from google.rpc import status_pb2

from gymwire.errors import AtCapacity, GymwireError, InvalidRequest
from gymwire.v1 import errors_pb2
from gymwire.v1 import service_pb2 as pb
from gymwire.wire.status import STATUS_CODES, encode_error, printable
from gymwire_server.front.access import Account
from gymwire_server.front.lease import Caller
from gymwire_server.front.ledger import Backlog
from gymwire_server.front.service import Service

SERVICE = pb.DESCRIPTOR.services_by_name["GymwireService"]
_MAX_UNANSWERED = 1024
# Trailers past 8 KB fail at random, and text can triple in size there.
_MAX_DETAIL_BYTES = 3000
_MAX_MISSING_IDS = 8

# The event loop holds its tasks only weakly.
_running: set[asyncio.Task[Any]] = set()


def _detached(work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
    """Work goes on to its end even if the connection does not, so that its repeat finds a reply."""
    task = asyncio.create_task(work)
    _running.add(task)
    task.add_done_callback(_running.discard)
    return task


class _Stream:
    """Answers requests as they finish. A client that does not read is not read from either."""

    def __init__(self, service: Service, account: Account, context: Any) -> None:
        self._service, self._account, self._context = service, account, context
        self._max_bytes = service.settings.max_unread_bytes
        self._caller = Caller()
        self._writing = asyncio.Lock()
        self._progress = asyncio.Event()
        self._unread = Backlog(self._max_bytes, "unread")
        self._unanswered = self._request_bytes = 0

    async def serve(self) -> None:
        wants_notices = any(key == "gymwire-notices" for key, _ in self._context.invocation_metadata())
        watcher = _detached(self._announce_drain()) if wants_notices else None
        try:
            await self._read()
        finally:
            self._caller.leave()
            if watcher is not None:
                watcher.cancel()

    async def _announce_drain(self) -> None:
        await self._service.pools.draining.wait()
        await self._write(pb.StreamResponse(draining=True).SerializeToString())

    async def _write(self, reply: bytes) -> None:
        # The stream may have ended. The ledger still has the reply.
        with suppress(Exception):
            async with self._writing:
                await self._context.write(reply)

    async def _read(self) -> None:
        while (raw := await self._context.read()) is not grpc.aio.EOF:
            self._unanswered += 1
            self._request_bytes += len(raw)
            _detached(self._answer(raw))
            # Lets the request reach its worker before the next read is set up.
            await asyncio.sleep(0)
            while (
                self._unanswered >= _MAX_UNANSWERED
                or self._request_bytes + self._unread.bytes > self._max_bytes
            ):
                await self._wait()
        while self._unanswered:
            await self._wait()

    async def _wait(self) -> None:
        self._progress.clear()
        await self._progress.wait()

    async def _answer(self, raw: bytes) -> None:
        reply = await self._service.answer(self._account, raw, (self._unread,), self._caller)
        self._request_bytes -= len(raw)
        self._unread.bytes += len(reply)
        await self._write(reply)
        self._unanswered -= 1
        self._unread.bytes -= len(reply)
        self._progress.set()


class _Handlers(grpc.GenericRpcHandler):
    """Checks the token first, for gRPC reads a unary request whole before it calls the method."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._open_streams = 0
        names = {field.message_type: field.name for field in pb.StreamRequest.DESCRIPTOR.oneofs[0].fields}
        self._operations = {
            f"/{SERVICE.full_name}/{method.name}": names.get(method.input_type) for method in SERVICE.methods
        }

    def service(self, details: Any) -> Any:
        if details.method not in self._operations:
            return None
        try:
            account = self._service.gate.admit(details.invocation_metadata)
        except GymwireError as error:
            return grpc.stream_unary_rpc_method_handler(functools.partial(_refuse, encode_error(error)))
        if (name := self._operations[details.method]) is None:
            return grpc.stream_stream_rpc_method_handler(functools.partial(self._stream, account))
        return grpc.unary_unary_rpc_method_handler(functools.partial(self._unary, account, name))

    async def _stream(self, account: Account, _: Any, context: Any) -> None:
        try:
            self._service.workers.connection_limits.streams.check(self._open_streams, "streams")
        except AtCapacity as error:
            self._service.metrics.counters.failed(errors_pb2.REASON_AT_CAPACITY)
            # Also as a reply, which a client can read without knowing the format of status details.
            await context.write(pb.StreamResponse(error=encode_error(error)).SerializeToString())
            await _abort(context, encode_error(error))
        self._open_streams += 1
        try:
            await _Stream(self._service, account, context).serve()
        finally:
            self._open_streams -= 1

    async def _unary(self, account: Account, name: str, raw: bytes, context: Any) -> bytes:
        envelope = pb.StreamRequest()
        try:
            getattr(envelope, name).MergeFromString(raw)
        except DecodeError:
            await _abort(context, encode_error(InvalidRequest("the request is not valid protobuf")))
        getattr(envelope, name).SetInParent()
        caller = Caller()
        try:
            reply = await asyncio.shield(
                _detached(self._service.answer(account, envelope.SerializeToString(), caller=caller))
            )
        finally:
            caller.leave()
        response = pb.StreamResponse.FromString(reply)
        if response.HasField("error"):
            await _abort(context, response.error)
        return getattr(response, name).SerializeToString()  # type: ignore[no-any-return]


def handlers(service: Service) -> Any:
    return _Handlers(service)


async def _refuse(error: errors_pb2.Error, _: Any, context: Any) -> None:
    await _abort(context, error)


async def _abort(context: Any, error: errors_pb2.Error) -> None:
    error.message = _shortened(error.message, 600)
    del error.missing_snapshot_ids[_MAX_MISSING_IDS:]
    del error.records[:]
    for index, failure in enumerate(error.failures):
        failure.type = _shortened(failure.type, 80)
        failure.message = _shortened(failure.message, 300) if index == 0 else ""
        failure.traceback = _shortened(failure.traceback, 1000) if index == 0 else ""
    while error.ByteSize() > _MAX_DETAIL_BYTES:
        del error.failures[len(error.failures) // 2 :]
    code = grpc.StatusCode[STATUS_CODES[error.reason]]
    status = status_pb2.Status(code=code.value[0], message=error.message)
    status.details.add().Pack(error)
    await context.abort(code, error.message, (("grpc-status-details-bin", status.SerializeToString()),))


def _shortened(text: str, size: int) -> str:
    return printable(text, size if text.isascii() else size // 4)
