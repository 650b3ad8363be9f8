"""The verdicts of one server, in a file that all of its workers share."""

from __future__ import annotations

import dataclasses
import fcntl
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager

from gymwire_server.trial.jobs import Verdict

# The file is a hash table with one entry in each bucket. A collision costs only another trial.
_BUCKETS, _BUCKET_BYTES = 1024, 16_384


class Verdicts:
    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor

    @contextmanager
    def locked(self, key: bytes) -> Iterator[None]:
        """Makes other workers wait for this one's trial, so that they need not run their own."""
        fcntl.lockf(self._descriptor, fcntl.LOCK_EX, _BUCKET_BYTES, _offset(key))
        try:
            yield
        finally:
            fcntl.lockf(self._descriptor, fcntl.LOCK_UN, _BUCKET_BYTES, _offset(key))

    def read(self, key: bytes) -> Verdict | None:
        line, newline, _ = os.pread(self._descriptor, _BUCKET_BYTES, _offset(key)).partition(b"\n")
        if not newline or not line.startswith(key.hex().encode()):
            return None
        return Verdict(**json.loads(line[2 * len(key) :]))

    def write(self, key: bytes, verdict: Verdict) -> None:
        line = f"{key.hex()}{json.dumps(dataclasses.asdict(verdict))}\n".encode()
        if len(line) <= _BUCKET_BYTES:
            os.pwrite(self._descriptor, line, _offset(key))


def _offset(key: bytes) -> int:
    return int.from_bytes(key, "big") % _BUCKETS * _BUCKET_BYTES
