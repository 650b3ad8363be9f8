"""All worker processes: the shared ones, which get new pools, and the others, which end with their shards."""

from __future__ import annotations

import asyncio
import itertools
import logging
import math
import os
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gymwire.errors import AtCapacity, Unavailable
from gymwire.v1.errors_pb2 import Error
from gymwire.wire.status import decode_error
from gymwire_server.front.connection_limits import connection_limits, descriptor_limit
from gymwire_server.front.events import Events
from gymwire_server.front.metrics import Metrics
from gymwire_server.front.process import Death, SharedFiles, WorkerProcess
from gymwire_server.settings import Settings, SettingsError
from gymwire_server.shared_memory.episode_table import ENTRY_BYTES, EpisodeTable
from gymwire_server.shared_memory.files import anonymous_file
from gymwire_server.shared_memory.shard_table import ROW_BYTES, ShardTable
from gymwire_server.signing import Signer
from gymwire_server.worker_protocol import ResolvedSpec, Verb

if TYPE_CHECKING:
    from gymwire_server.front.shard_handle import ShardHandle

log = logging.getLogger("gymwire")
_MAX_SUSPECTS = 4096
# Each slot may be a shard of its own, and rollouts take some more. Unused rows take no memory.
_ROLLOUT_SHARDS = 1 << 16
_MAX_SHARDS = 1 << 20
# Runs of entries in the episode table are rounded up, and fit only shards of about their size.
_ENTRIES_A_SLOT, _MAX_ENTRIES = 8, 1 << 23
# For each shared worker, the replacements that may start before a request needs one.
_MAX_UNASKED_RESTARTS = 3


def _usable_cores() -> list[int]:
    """Empty where the system does not let a process choose."""
    return sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []


def cpu_quota(cgroups: Path = Path("/sys/fs/cgroup")) -> int:
    """The cores that this process may use. `os.cpu_count` knows nothing of a container's limit."""
    cores = len(_usable_cores()) or os.cpu_count() or 1
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with suppress(OSError, ValueError):
            quota, period = map(int, " ".join((cgroups / name).read_text() for name in files).split())
            if quota > 0:
                return min(cores, math.ceil(quota / period))
    return cores


class Workers:
    def __init__(self, settings: Settings, signer: Signer, metrics: Metrics) -> None:
        self._settings, self.signer, self.metrics = settings, signer, metrics
        self.worker_settings = settings.for_workers()
        self.step_timeout = settings.step_timeout
        self.count = settings.workers or cpu_quota()
        self.connection_limits = connection_limits(
            settings.max_connections, descriptor_limit(), processes=self.count + settings.max_processes
        )
        self.observers: list[Callable[[WorkerProcess], None]] = []
        """Are told of a worker a few times a second, but only while it has work."""
        self._shared: list[WorkerProcess] = []
        self._private: set[WorkerProcess] = set()
        self._suspects: OrderedDict[bytes, None] = OrderedDict()
        self._started = self._stopping = False
        self._unasked_restarts = 0
        self._verdicts = anonymous_file("verdicts")
        """Where workers share what their trials found. It outlives each of them."""
        rows = min(settings.max_slots + _ROLLOUT_SHARDS, _MAX_SHARDS)
        self._table_file = anonymous_file("shards", rows * ROW_BYTES)
        self.table = ShardTable(self._table_file.fileno())
        self.logs = anonymous_file("logs")
        entries = min(_ENTRIES_A_SLOT * settings.max_slots, _MAX_ENTRIES)
        self._episode_file = anonymous_file("episodes", entries * ENTRY_BYTES)
        self.episode_table = EpisodeTable(self._episode_file.fileno())
        self.events = Events()
        self._numbers = itertools.count(1)

    async def start(self) -> None:
        self._shared = [self._spawn() for _ in range(self.count)]
        for worker in list(self._shared):
            if problem := await worker.ready:
                raise SettingsError(problem)
        self._started = True

    def stop(self) -> None:
        self._stopping = True
        for worker in [*self._shared, *self._private]:
            worker.kill()

    @property
    def processes(self) -> int:
        return len(self._shared) + len(self._private)

    def alive(self) -> list[WorkerProcess]:
        return [worker for worker in (*self._shared, *self._private) if worker.death is None]

    def _spawn(self) -> WorkerProcess:
        if self._stopping:
            raise Unavailable("the server is stopping")
        shared = SharedFiles(
            self._verdicts.fileno(),
            self._table_file.fileno(),
            self.logs.fileno(),
            self._episode_file.fileno(),
        )
        try:
            worker = WorkerProcess(
                self._settings, self.signer, shared, self._on_death, self.events, next(self._numbers)
            )
        except OSError as error:
            raise Unavailable(f"the server cannot start a worker: {error}") from None
        worker.on_work = self._on_work
        self.metrics.add_worker(worker.counters)
        return worker

    def _on_work(self, worker: WorkerProcess) -> None:
        if worker.death is None and self._started:
            for observe in self.observers:
                observe(worker)

    def _on_death(self, worker: WorkerProcess, why: str) -> None:
        self._private.discard(worker)
        self.metrics.remove_worker(worker.counters)
        # While the server starts, a failure is reported as its own.
        if why and worker.death and self._started:
            log.warning("worker %d is gone: %s", worker.pid, worker.death.cause)
            self.metrics.restarts.labels(why).inc()
        # One that could not even start, or keeps dying by itself, waits until a request needs it.
        looping = self._unasked_restarts >= _MAX_UNASKED_RESTARTS * self.count
        if worker in self._shared and not (worker.ready.result() or looping):
            self._unasked_restarts += 1
            with suppress(Unavailable):
                self._shared[self._shared.index(worker)] = self._spawn()

    def shared(self, count: int = 1) -> list[WorkerProcess]:
        """The least loaded shared workers, taken in turn. Raises `Unavailable` if none is left, or can start."""
        self._unasked_restarts = 0
        try:
            for index, worker in enumerate(self._shared):
                if worker.death:
                    self._shared[index] = self._spawn()
        except Unavailable:
            if all(worker.death for worker in self._shared):
                raise
        alive = [worker for worker in self._shared if not worker.death]
        if count == len(alive):
            return alive
        alive.sort(key=lambda worker: worker.slots)
        return [alive[index % len(alive)] for index in range(count)]

    def core_of(self, index: int, shards: int) -> int | None:
        """Where a shard's worker should wake, if these shards take every worker and every core."""
        cores = _usable_cores()
        return cores[index] if 1 < shards == len(cores) == self.count else None

    def has_room(self, count: int = 1) -> bool:
        return len(self._private) + count <= self._settings.max_processes

    def check_room(self, count: int) -> None:
        if not self.has_room(count):
            limit = self._settings.max_processes
            raise AtCapacity(f"{count} more processes would pass max_processes ({limit})", "max_processes")

    def check_room_to_connect(self, worker: WorkerProcess) -> None:
        limits = self.connection_limits
        limits.direct_on_a_worker.check(worker.connections, "direct connections to one worker")
        limits.direct.check(sum(own.connections for own in self.alive()), "direct connections")

    def private(self) -> WorkerProcess:
        self.check_room(1)
        worker = self._spawn()
        self._private.add(worker)
        return worker

    def replacement(self) -> WorkerProcess:
        """Like `private`, but it may be one past `max_processes`, since another worker is about to end."""
        self.check_room(0)
        worker = self._spawn()
        self._private.add(worker)
        return worker

    def hand_on_role(self, old: WorkerProcess, new: WorkerProcess) -> None:
        """If the old worker is a shared one, new pools go to the new one, and the old ends with its shards."""
        if old in self._shared and old.death is None and new.death is None:
            self._shared[self._shared.index(old)] = new
            self._private.remove(new)
            self._private.add(old)

    @contextmanager
    def reserved(self, worker: WorkerProcess) -> Iterator[WorkerProcess]:
        """Keeps a worker while shards are moved to it or from it."""
        worker.reservations += 1
        try:
            yield worker
        finally:
            worker.reservations -= 1
            self._end_if_unused(worker)

    def release(self, worker: WorkerProcess, shard: ShardHandle) -> None:
        worker.remove_shard(shard)
        self._end_if_unused(worker)

    def _end_if_unused(self, worker: WorkerProcess) -> None:
        if worker in self._private and not worker.shards and not worker.reservations:
            worker.kill()

    def suspect(self, spec: ResolvedSpec) -> None:
        """This environment has hung or crashed a worker, so from now on it shares none."""
        self._suspects[spec.asked] = None
        if len(self._suspects) > _MAX_SUSPECTS:
            self._suspects.popitem(last=False)

    def is_suspect(self, spec: ResolvedSpec) -> bool:
        return spec.asked in self._suspects

    async def ask(self, verb: Verb, argument: Any = None) -> Any:
        """Runs a job that needs no shard, on whichever shared worker answers first."""
        for _ in range(3):
            asked = [worker.submit(verb, 0, argument) for worker in self.shared(min(2, self.count))]
            for finished in asyncio.as_completed(asked):
                if not isinstance(answer := await finished, Death):
                    if answer.refusal:
                        raise decode_error(Error.FromString(answer.refusal))
                    return answer.body
        assert isinstance(answer, Death)
        raise Unavailable(f"no worker could answer: {answer.cause}")
