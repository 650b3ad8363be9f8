"""Vouches that the resets of a replay passed the file check when they first ran.

That check looks at the server's files, so making it again would refuse a task whose file has appeared since.
"""

from __future__ import annotations

import hashlib

from gymwire.errors import SnapshotError
from gymwire.v1 import snapshots_pb2 as pb
from gymwire_server.worker.factory import Context


def vouch_for_resets(context: Context, block: pb.Block) -> None:
    context.signer.seal(block.state.checked_resets, _statement(context, block.state), block.origin)


def has_checked_resets(context: Context, state: pb.SlotState, origin: pb.Origin) -> bool:
    """False if the operations were altered, or come from a server with another key or `allow_files`."""
    try:
        context.signer.check(state.checked_resets, _statement(context, state), origin)
    except SnapshotError:
        return False
    return True


def _statement(context: Context, state: pb.SlotState) -> bytes:
    operations = pb.SlotState(operations=state.operations).SerializeToString()
    setting = ascii(sorted(context.settings.allow_files)).encode()
    return b"checked resets " + setting + hashlib.sha256(operations).digest()
