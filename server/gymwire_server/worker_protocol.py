"""What the front and a worker say to each other.

A task carries the same `StreamRequest` as a direct connection does, and gets the same `StreamResponse`.
Both ends are ours, so the envelope around them is a plain pickle.
"""

from __future__ import annotations

import enum
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from gymwire.errors import SlotFailure
from gymwire.wire.tensors import Budget
from gymwire.wire.values import Decoder
from gymwire_server.blocks import Blocks, EncodedBlock, size_of
from gymwire_server.worker_settings import WorkerSettings

# A worker's pulse is a few int64s in shared memory. From them the front tells that an environment
# hangs, and after a crash which one it was.
TICKET, SLOT, BEATS, SHARD, EPOCH, SEQUENCE, IS_WATCHED = range(7)
# How many of the connections that the front has handed over have ended.
ENDED_CONNECTIONS = 7
PULSE_BYTES = 64
# The front's jobs have tickets from 1. With a direct request, SHARD, EPOCH and SEQUENCE say which it is.
IDLE, DIRECT = 0, -1
# Messages from a worker that answer no job, in place of a ticket: it has started, it needs watching,
# or it brings an `ErrorReport`.
STARTED, WATCH_ME, ERRORS = 0, -1, -2
NO_SLOT, IMPORTING = -1, -2
# The name under which an embedding program sends its adapters, beside its wrappers.
ADAPTERS = "local/#adapters"
# Starts the names under which it sends an id together with the interpreter to run it in.
GUEST_PREFIX = "local/#guest-"
# A worker exits with this when a call that has timed out cannot be stopped, and holds up other slots.
STUCK_EXIT_CODE = 75
# The most characters that an event keeps of a line, or of an error's message.
MAX_EVENT_TEXT = 2000
# How the slots of a pool wait at the same time, if they do.
Concurrency = Literal["", "threads", "async"]


@dataclass(frozen=True)
class ApiTraits:
    """What the front, which imports no environment, must know of an environment's API."""

    has_agents: bool = False
    """It is a game, which can have seats."""
    takes_turns: bool = False
    """It is never reset by the server, and its results come slot by slot."""
    is_indivisible: bool = False
    """One instance holds all slots of the pool, which can only be used together."""


class Interpreter(NamedTuple):
    """Another Python, in which environments run."""

    python: str
    path: tuple[str, ...]
    """Folders from which it can also import. The first is its current folder."""


@dataclass(frozen=True)
class ResolvedSpec:
    """How to build an environment, after presets and policy."""

    id: str
    kind: int
    arguments: dict[str, Any]
    wrappers: list[tuple[str, dict[str, Any]]]
    native_vector: bool
    rebuild_on_reset: bool
    asked: bytes
    """The `EnvironmentSpec` as the client gave it."""
    definitions: dict[str, bytes] = field(default_factory=dict)
    """Pickled registrations and wrappers from the program that embeds the server."""
    traits: ApiTraits = ApiTraits()
    """Filled in by the worker that finds the environment."""
    batched: bool = False
    """True for a built-in whose slots run as one batch."""
    snapshot_method: str = ""
    """What the pool or the server's settings ask for. Empty leaves the choice to the worker."""
    may_run_again: bool = True
    """False if recovery is off, which also rules out a trial."""
    interpreter: Interpreter | None = None
    """From a preset or from the embedding program, and never from a request."""
    concurrency: Concurrency = ""
    """What its class needs, unless the pool or the server's settings ask for threads."""

    @property
    def can_be_concurrent(self) -> bool:
        """Whether each slot is an instance of its own, in the worker's process."""
        return not (self.runs_as_one or self.interpreter)

    @property
    def runs_as_one(self) -> bool:
        """Whether one object runs all slots of a shard."""
        return self.batched or self.traits.is_indivisible


@dataclass(frozen=True)
class ShardPlan:
    """The part of a pool that lives on one worker."""

    spec: ResolvedSpec
    slots: range
    pool_slots: range
    autoreset: int
    slot_arguments: list[dict[str, Any]] = field(default_factory=list)
    per_slot: bool = True
    zstd: bool = False
    recovery: bool = False
    truncate_lost: bool = False
    lost: str = ""
    """Why the slots start as lost, if they do."""
    has_own_process: bool = False
    """The shard is one slot, with a process to itself."""
    global_seed: int | None = None
    checkpoints_in_replies: bool = False
    failure_records: bool = False
    core: int | None = None
    """For a pool with one shard for each core: the core on which this one's worker is to wake."""
    label: str = ""
    """Names the pool in the log, and to those who watch it."""
    is_for_rollouts: bool = False

    def slot_to_show(self, slot: int) -> int | None:
        """The slot with which to label what happened in this one. None if that is no slot of the pool's own."""
        if self.is_for_rollouts or (self.spec.runs_as_one and len(self.slots) > 1):
            return None
        return slot if slot in self.slots else None


class Descriptors(NamedTuple):
    """The open files that a worker inherits."""

    pipe: int
    handoffs: int
    """A datagram socket, on which the front passes clients' sockets, and the worker sends each `Line`."""
    pulse_and_counters: int
    verdicts: int
    shard_table: int
    logs: int
    episode_table: int


class Verb(enum.Enum):
    """A job that the front gives a worker. Each says what its argument is."""

    LIST = enum.auto()
    """None. Gives the registered environments."""
    RESOLVE = enum.auto()
    """A `ResolvedSpec` that has passed the policy, and whether its id is a preset's. Gives it completed."""
    OPEN = enum.auto()
    """A `ShardPlan` and a row of the shard table. Builds the shard, and gives its description."""
    DESCRIBE = enum.auto()
    """None. Resets a throw-away shard, runs its trial, and gives its description."""
    LOAD = enum.auto()
    """A `Checkpoint` to restore."""
    SAVE = enum.auto()
    """Whether slots that have written files will do. Gives a `Checkpoint` for a move, and leaves the log alone."""
    REPLAY = enum.auto()
    """Tasks from the log. Gives their digests."""
    CHECK_FORM = enum.auto()
    """A step's `Task`. Refuses it only if it is wrong in any state."""
    CHECK = enum.auto()
    """A `Task`. Refuses it, or gets it ready to run."""
    RUN = enum.auto()
    """A `Task`."""
    PROGRESS = enum.auto()
    """An empty `Task`. Gives the shard's `Progress`."""
    PEEK = enum.auto()
    """A slot's position in the shard. Gives an encoded `PeekResponse`, without waiting for the shard's jobs."""
    CLOSE = enum.auto()
    """True if the pool is ending, and False if the shard is about to be built again."""
    CLOSE_SPARE = enum.auto()
    """None. For a shard that lives on in another worker, whose files must be left alone."""


class Task(NamedTuple):
    """One request to one shard. The log is made of these."""

    request: bytes
    """An encoded `StreamRequest`. From a direct connection, there is nothing more."""
    states: Blocks = ()
    """For a restore, a rollout or a step from states: that of one slot, or of each that the shard handles."""
    sequences: range | None = None
    """For a rollout: the sequences that this shard plays."""
    skip: tuple[SlotFailure, ...] = ()
    """Slots that crashed or hung on this request, which are to fail without running."""
    serial: int = 0
    """Numbers the front's tasks, so that one that it repeats after a worker's death runs only once."""
    held_contents: frozenset[bytes] = frozenset()
    """For a snapshot: the names of file contents that the front has, and need not be sent."""
    is_from_log: bool = False
    """It has run before, so it has passed the file check, whatever files have appeared since."""
    left: Left | None = None
    """In a log: what the request left behind, which is loaded in place of running it again."""

    @property
    def is_direct(self) -> bool:
        return not self.serial

    @property
    def size(self) -> int:
        return len(self.request) + size_of(self.states) if self.states else len(self.request)


class Outcome(NamedTuple):
    body: Any = b""
    """For a task: an encoded `StreamResponse`, as a direct connection gets it."""
    refusal: bytes = b""
    """An encoded `Error`, if nothing was done."""
    has_failures: bool = False
    """Some slots failed, and the body names them."""
    states: Blocks = ()
    """The snapshot that the task asked for."""
    has_run: bool = False
    """From a check: the step has already run here, and is only being asked for again."""
    started: float = 0.0
    """When the worker took the task up, by `perf_counter`, which all processes share."""
    content_bytes: int = 0
    """The size of the file contents and failure records at the end of the body, which the log does without."""

    def without_contents(self) -> Outcome:
        if not self.content_bytes:
            return self
        return self._replace(body=self.body[: -self.content_bytes], content_bytes=0)


class Left(NamedTuple):
    """What a request left behind."""

    states: dict[int, EncodedBlock]
    """By row."""
    outcome: Outcome


class Progress(NamedTuple):
    """How far a shard has come. A request is named by its epoch and its sequence number."""

    last_request: tuple[int, int]
    last_whole_step: tuple[int, int]
    """The last step of all of the pool's slots that came directly."""
    request: bytes
    """That step, if it has the actions of all shards."""


class Handoff(NamedTuple):
    """Goes to a worker with the socket of a client that has greeted the front."""

    shard: int
    key: bytes
    """What the client's credentials must be."""
    epoch: int
    grant: int


class Line(NamedTuple):
    """What an environment has printed or logged. The fields are those of an `Event`."""

    label: str
    slot: int | None
    time: float
    source: str
    level: str
    text: str


class ErrorReport(NamedTuple):
    """What the environments of one shard raised in one request."""

    label: str
    operation: str
    failures: list[tuple[int | None, SlotFailure]]
    """The first few, each after the slot to show for it."""
    count_in_all: int


def request_budget(settings: WorkerSettings) -> Budget:
    """What the values of one request may expand to."""
    return Budget(settings.max_tensor_bytes, settings.max_decompressed_bytes)


def request_decoder(settings: WorkerSettings) -> Decoder:
    return Decoder(request_budget(settings), settings.max_depth)
