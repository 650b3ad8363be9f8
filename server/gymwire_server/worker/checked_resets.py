"""Vouches that the resets of a replay, or of a client's log, passed the file check when they first ran.

That check looks at the server's files, so making it again would refuse a task whose file has appeared since.
"""

from __future__ import annotations

import hashlib

from gymwire.errors import SnapshotError
from gymwire.v1 import snapshots_pb2 as pb
from gymwire.v1.service_pb2 import ResetRequest
from gymwire_server.worker.factory import Context


def vouch_for_resets(context: Context, block: pb.Block) -> None:
    context.signer.seal(block.state.checked_resets, _statement(context, block.state), block.origin)


def has_checked_resets(context: Context, state: pb.SlotState, origin: pb.Origin) -> bool:
    """False if the operations were altered, or come from a server with another key or `allow_files`."""
    return _holds(context, state.checked_resets, _statement(context, state), origin)


def voucher_for_options(context: Context, env_id: str, request: ResetRequest) -> pb.Opaque:
    voucher = pb.Opaque()
    context.signer.seal(voucher, _statement_of_options(context, env_id, request), pb.Origin())
    return voucher


def has_checked_options(context: Context, env_id: str, request: ResetRequest) -> bool:
    if not request.HasField("voucher"):
        return False
    return _holds(context, request.voucher, _statement_of_options(context, env_id, request), pb.Origin())


def _holds(context: Context, voucher: pb.Opaque, statement: bytes, origin: pb.Origin) -> bool:
    try:
        context.signer.check(voucher, statement, origin)
    except SnapshotError:
        return False
    return True


def _statement(context: Context, state: pb.SlotState) -> bytes:
    operations = pb.SlotState(operations=state.operations).SerializeToString()
    setting = ascii(sorted(context.settings.allow_files)).encode()
    return b"checked resets " + setting + hashlib.sha256(operations).digest()


def _statement_of_options(context: Context, env_id: str, request: ResetRequest) -> bytes:
    options = ResetRequest(options=request.options, slot_options=request.slot_options)
    scope = ascii((env_id, sorted(context.settings.allow_files))).encode()
    return (
        b"checked options " + scope + hashlib.sha256(options.SerializeToString(deterministic=True)).digest()
    )
