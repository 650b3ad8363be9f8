"""What the front and a worker say to each other. Both are ours, so frames are plain pickles."""

from __future__ import annotations

import pickle
import struct
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from gymwire.errors import SlotFailure
from gymwire.wire.tensors import Budget
from gymwire.wire.values import Decoder
from gymwire_server.settings import Settings

HEADER = struct.Struct("<Q")

# A worker's pulse is a few int64s in shared memory. From them the front tells that an environment
# hangs, and after a crash which one it was.
TICKET, SLOT, BEATS = range(3)
PULSE_BYTES = 24
IDLE = 0
NO_SLOT, IMPORTING = -1, -2
# The name under which an embedding program sends its adapters, beside its wrappers.
ADAPTERS = "local/#adapters"


@dataclass(frozen=True)
class ApiTraits:
    """What the front, which imports no environment, must know of an environment's API."""

    has_agents: bool = False
    """It is a game, which can have seats."""
    takes_turns: bool = False
    """It is never reset by the server, and its results come slot by slot."""
    is_indivisible: bool = False
    """One instance holds all slots of the pool, which can only be used together."""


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
    core: int | None = None
    """For a pool with one shard for each core: the core on which this one's worker is to wake."""


class Task(NamedTuple):
    """One request to one shard. The journal is a list of these."""

    request: bytes
    """An encoded `StreamRequest`."""
    states: bytes = b""
    """For a restore or a rollout: an encoded `Snapshot` of one slot, or of each that the shard handles."""
    sequences: range | None = None
    """For a rollout: the sequences that this shard plays."""
    skip: tuple[SlotFailure, ...] = ()
    """Slots that crashed or hung on this request, which are to fail without running."""


class Outcome(NamedTuple):
    body: Any = b""
    """For a task, an encoded `StreamResponse`."""
    refusal: bytes = b""
    """An encoded `Error`, if nothing was done."""
    failures: list[SlotFailure] | None = None
    needs_check: bool = False
    """Some slot would refuse a step, so the next one must be checked on all shards before any runs."""
    digest: int = 0
    seconds: float = 0.0
    states: bytes = b""
    """The encoded `Snapshot` that the task asked for."""
    checkpoint: bytes | None = None
    """A `Snapshot` of the shard that replaces its journal."""
    unrecoverable: str = ""
    """Why the journal is given up, if it is. The checkpoint then holds only what lost slots keep."""
    started: float = 0.0
    """When the worker took the task up, by `perf_counter`, which all processes share."""


def frame(message: Any) -> tuple[bytes, bytes]:
    payload = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
    return HEADER.pack(len(payload)), payload


def request_decoder(settings: Settings) -> Decoder:
    """A decoder with a new budget, for the values of one request."""
    return Decoder(Budget(settings.max_tensor_bytes, settings.max_decompressed_bytes), settings.max_depth)
