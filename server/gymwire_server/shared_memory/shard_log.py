"""Stores a shard's log where the front can read it after the shard's worker has died.

All logs lie far apart in one sparse file, so that a shard needs no file descriptor of its own. A log
has two halves. A checkpoint is written into the unused one, and then one cell switches to it, so the
log is whole at whatever moment the worker is killed.
"""

from __future__ import annotations

import os
import pickle
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

from gymwire.wire.contents import Content, held_content
from gymwire.wire.log import Log
from gymwire_server.blocks import Blocks
from gymwire_server.pickled import SLICE_BYTES, Spool, pickle_pieces
from gymwire_server.shared_memory.files import free_range
from gymwire_server.shared_memory.shard_table import LOG_HALF, LOG_IS_BROKEN, LOG_SIZES
from gymwire_server.worker_protocol import Task

_HALF_BYTES = 1 << 36


class Checkpoint(NamedTuple):
    snapshot: Blocks
    replies: bytes = b""
    """The replies that their callers may still ask for again, as the worker pickled them."""
    unrecoverable: str = ""
    """Why the log is given up, if it is. The snapshot then holds only what lost slots keep."""


class _Writer(pickle.Pickler):
    """Writes a file's content only the first time that it comes into one half of the log."""

    def __init__(self, written: set[bytes]) -> None:
        self.pieces: list[bytes] = []
        super().__init__(SimpleNamespace(write=self.pieces.append), protocol=4)
        self._written = written
        self.new: set[bytes] = set()

    def persistent_id(self, value: Any) -> bytes | None:
        if type(value) is not Content:
            return None
        if value.name in self._written:
            return value.name
        self.new.add(value.name)
        return None


class _Reader(pickle.Unpickler):
    def persistent_load(self, name: bytes) -> Content | None:
        """An earlier record has it, and is still held."""
        return held_content(name)


class ShardLog:
    """The shard's worker writes it. The front touches it only while it rebuilds, moves or closes the shard."""

    def __init__(self, descriptor: int, index: int, row: memoryview) -> None:
        self._descriptor, self._row = descriptor, row
        self._starts = (2 * index * _HALF_BYTES, (2 * index + 1) * _HALF_BYTES)
        self._written_contents: set[bytes] = set()
        self.restarts = 0
        """How often this object has restarted the log. In between, the log only grows."""

    @property
    def size(self) -> int:
        return self._row[LOG_SIZES + self._row[LOG_HALF]]

    def append(self, task: tuple[Any, ...], digest: int | None) -> None:
        """`task` has the fields of a `Task`, or the first of them."""
        self._write(self._row[LOG_HALF], self._pieces(task, digest))

    def _pieces(self, task: tuple[Any, ...], digest: int | None) -> Sequence[bytes]:
        record = tuple(task), digest
        if isinstance(task, Task) and task.left is not None:
            if not any(block.contents for block in task.left.states.values()):
                return pickle_pieces(record)
            writer = _Writer(self._written_contents)
            writer.dump(record)
            self._written_contents |= writer.new
            return writer.pieces
        has_states = len(task) > 1 and task[1]
        return pickle_pieces(record) if has_states else (pickle.dumps(record),)

    def restart(self, checkpoint: Checkpoint, entries: Sequence[tuple[Task, int | None]] = ()) -> None:
        self.restarts += 1
        old = self._row[LOG_HALF]
        self._row[LOG_SIZES + 1 - old] = 0
        self._written_contents = {content.name for block in checkpoint.snapshot for content in block.contents}
        pieces = pickle_pieces(checkpoint)
        for task, digest in entries:
            pieces += self._pieces(task, digest)
        if self._write(1 - old, pieces):
            self._row[LOG_HALF] = 1 - old
            self._row[LOG_IS_BROKEN] = 0
            self._empty(old)

    def clear(self) -> None:
        self._empty(0)
        self._empty(1)
        self._row[LOG_IS_BROKEN] = 0

    def _empty(self, half: int) -> None:
        self._row[LOG_SIZES + half] = 0
        free_range(self._descriptor, self._starts[half], _HALF_BYTES)

    def _write(self, half: int, record: Sequence[bytes]) -> bool:
        size = self._row[LOG_SIZES + half]
        try:
            for piece in record:
                offset = self._starts[half] + size
                written = os.pwrite(self._descriptor, piece, offset)
                while written < len(piece):
                    written += os.pwrite(self._descriptor, memoryview(piece)[written:], offset + written)
                size += written
        except OSError:
            # The request has run, and its reply must still go out.
            self._row[LOG_IS_BROKEN] = 1
            return False
        self._row[LOG_SIZES + half] = size
        return True

    def read(self, start: int = 0) -> Log[Checkpoint, Task]:
        """With a `start`, gives only what has been added since the log had that size."""
        if self._row[LOG_IS_BROKEN]:
            return Log(Checkpoint((), unrecoverable="there was no memory left for its log"))
        half = self._row[LOG_HALF]
        size = self._row[LOG_SIZES + half]
        records, end = Spool(size - start), self._starts[half] + size
        while left := records.unwritten:
            records.write(os.pread(self._descriptor, min(left, SLICE_BYTES), end - left))
        log: Log[Checkpoint, Task] = Log()
        while records.unread:
            record = _Reader(records).load()
            if isinstance(record, Checkpoint):
                log.checkpoint = record
            else:
                fields, digest = record
                log.entries.append((Task(*fields), digest))
        return log
