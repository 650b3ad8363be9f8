"""A failure file that has been read, and how far it can be trusted."""

from __future__ import annotations

import hashlib
import hmac
from pathlib import Path
from typing import NamedTuple

from google.protobuf.message import DecodeError

from gymwire._archive.layout import APPLICATION_ID_BYTES, starts_like_archive
from gymwire.errors import SnapshotError
from gymwire.v1.failures_pb2 import FailureRecord
from gymwire.v1.service_pb2 import CallRequest, StreamRequest
from gymwire.v1.snapshots_pb2 import Block, SlotState, Snapshot
from gymwire.wire import failure_files, snapshots
from gymwire.wire.log import LOGGED_OPERATIONS
from gymwire.wire.snapshots import DEFAULT_MAX_BYTES, SNAPSHOT_METHODS
from gymwire_server.failure_records import PYTHON_VERSION
from gymwire_server.signing import Signer


class Operation(NamedTuple):
    """One of a record's entries, decoded."""

    entry: FailureRecord.Entry
    request: StreamRequest
    name: str
    """The field of `request` that is set."""

    @property
    def label(self) -> str:
        """What the user called."""
        if self.name == "call":
            verbs = {CallRequest.MODE_GET: "get_attr", CallRequest.MODE_SET: "set_attr"}
            return f"{verbs.get(self.request.call.mode, 'call')} {self.request.call.name!r:.100}"
        return "step_from" if self.name == "step" and self.entry.state else self.name


class SavedFailure:
    """Reading one unpickles, imports and runs nothing.

    Attributes:
        operations: The last is the one that failed. There are none if the constructor failed.
        states: The checkpoint if there is one, and the states that the operations restore.

    Raises:
        OSError: The file cannot be read.
        SnapshotError: It is foreign, damaged or too new.
    """

    def __init__(self, path: Path, max_bytes: int = DEFAULT_MAX_BYTES) -> None:
        try:
            with path.open("rb") as file:
                # A foreign file may be huge, or endless.
                start = file.read(APPLICATION_ID_BYTES.stop)
                contents = start + file.read() if start.startswith(failure_files.MAGIC) else start
            _refuse_other_gymwire_file(start)
            self.size = len(contents)
            self.envelope, self.record = failure_files.unpack(contents, max_bytes)
            self._decode()
        except DecodeError as error:
            raise SnapshotError(f"{path}: the file is altered: {error}") from None
        except SnapshotError as error:
            raise SnapshotError(f"{path}: {error}") from None

    def _decode(self) -> None:
        record = self.record
        self.operations = []
        for entry in record.entries:
            request = StreamRequest.FromString(entry.request)
            name = request.WhichOneof("request")
            if name not in (*LOGGED_OPERATIONS, "observe") or (name == "restore" and not entry.state):
                raise SnapshotError("the file is altered: it holds an operation that no server records")
            self.operations.append(Operation(entry, request, name))
        encoded = [record.checkpoint, *(entry.state for entry in record.entries)]
        self.states = [Snapshot.FromString(state) for state in encoded if state]
        if not (
            all(len(state.blocks) == 1 for state in self.states)
            and 0 < record.num_slots < 2**31 - record.first_slot
            and record.snapshot_method in ("", *SNAPSHOT_METHODS)
            and 0 < record.step_timeout < float("inf")
        ):
            raise SnapshotError("the file is altered: it holds values that no server writes")

    @property
    def has_opaque_state(self) -> bool:
        """Whether a state cannot be restored without the key. A replay can do without its `fallback`."""
        return any(_is_opaque(state.blocks[0].state) for state in self.states)

    @property
    def starts_from_saved_attributes(self) -> bool:
        """False if the environment gets its attributes from its constructor and from operations that run here."""
        return any(_holds_attributes(state.blocks[0]) for state in self.states)

    def is_signed_by(self, signer: Signer) -> bool:
        """False if it names another key. Raises `SnapshotError` if it names this one, and has been altered."""
        if self.envelope.key_id != signer.key_id:
            return False
        if not hmac.compare_digest(self.envelope.signature, signer.sign_failure(self.envelope.zstd)):
            raise SnapshotError("the file was altered: its signature does not hold")
        return True

    def definitions(self, signer: Signer) -> dict[str, bytes]:
        """The pickles that the signature vouches for, by their names. There are none without the key."""
        if not self.is_signed_by(signer) or self.record.python_version != PYTHON_VERSION:
            return {}
        by_hash = {hashlib.sha256(own).digest(): own for own in self.envelope.definitions}
        return {name: by_hash[own] for name, own in self.record.definition_hashes.items() if own in by_hash}


def _refuse_other_gymwire_file(start: bytes) -> None:
    if start.startswith(snapshots.MAGIC):
        kind = "a snapshot"
    elif starts_like_archive(start):
        kind = "an archive"
    else:
        return
    raise SnapshotError(
        f"this is {kind}, not a file that EnvError.save() wrote, so it has no failure to replay. "
        "`gymwire snapshot FILE` shows what it holds"
    )


def _holds_attributes(block: Block) -> bool:
    """A state of the method `replay` may be only a list of operations for a new environment."""
    return not block.HasField("state") or block.state.HasField("data") or _is_opaque(block.state)


def _is_opaque(state: SlotState) -> bool:
    return state.HasField("opaque") or state.HasField("attributes") or state.HasField("folders")
