"""What was done to a slot since its base state, for environments that can only be replayed."""

from __future__ import annotations

from typing import Any

from gymwire.v1.snapshots_pb2 import Operation
from gymwire.wire.values import ENCODER
from gymwire_server.state import State, generator_digest
from gymwire_server.worker.digest import Hasher, feed

# What Python spends on keeping one more operation in a list.
_OVERHEAD_BYTES = 48


class History:
    def __init__(self, base: State | None = None, global_random: Any = None) -> None:
        self.base = base
        self.global_random = global_random
        """The global generators at the start: their state, or the seed that they were given."""
        self.operations: list[bytes] = []
        self.bytes = 0
        self.seconds = 0.0
        self._hasher = Hasher()
        self._played = False

    def record(self, verb: Operation.Verb, arguments: tuple[Any, ...]) -> None:
        """Call this first, for the environment may change its arguments in place."""
        operation = Operation(verb=verb)
        ENCODER.values(operation.arguments, arguments)
        self.operations.append(encoded := operation.SerializeToString())
        self.bytes += len(encoded) + _OVERHEAD_BYTES

    def note(self, essence: Any) -> None:
        self._played = True
        feed(self._hasher, essence)

    def digest(self, env: Any) -> int:
        # Until the first reset seeds them, generators hold the OS's entropy.
        return self._hasher.intdigest() ^ (generator_digest(env) if self._played else 0)
