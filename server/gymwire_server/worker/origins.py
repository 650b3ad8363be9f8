"""Identifies the environment that a snapshot comes from, and refuses snapshots that do not fit."""

from __future__ import annotations

import hashlib
import re
import reprlib
from collections.abc import Collection
from typing import Any

from gymwire.errors import GymwireError, SnapshotError
from gymwire.v1 import environments_pb2, snapshots_pb2, values_pb2
from gymwire.wire.tensors import Budget
from gymwire.wire.values import EXACT_ENCODER, Decoder
from gymwire_server.worker_protocol import ResolvedSpec

_SHOWN_BYTES = 1 << 16
# These change nothing that a snapshot holds.
IGNORED_ARGUMENTS = ("render_mode", "disable_env_checker")


def fingerprint(spec: ResolvedSpec, registration: Any, arguments: dict[str, Any]) -> bytes:
    """Equal for environments that can share snapshots. Snapshot files hold it, so it must never change."""
    limit = {"max_episode_steps": getattr(registration, "max_episode_steps", None)}
    return hash_of(spec, limit | registration.kwargs | arguments)


def hash_of(spec: ResolvedSpec, arguments: dict[str, Any]) -> bytes:
    ignored = set(IGNORED_ARGUMENTS)
    if spec.batched:
        ignored.add("seed")
    relevant = {name: value for name, value in arguments.items() if name not in ignored}
    wrappers = [(name, sorted(keywords.items())) for name, keywords in spec.wrappers]
    hasher = hashlib.sha256()
    facts = [spec.id, spec.kind, spec.native_vector, spec.rebuild_on_reset]
    if spec.interpreter is not None:
        facts.append("in another interpreter")
    for part in (*facts, *sorted(relevant.items()), *wrappers):
        hasher.update(encoded(dict(enumerate(part)) if isinstance(part, tuple) else part))
    return hasher.digest()[:16]


def encoded(value: Any) -> bytes:
    message = values_pb2.Value()
    EXACT_ENCODER.info(message, value)
    return message.SerializeToString()


def difference(
    ours: environments_pb2.EnvironmentSpec,
    theirs: environments_pb2.EnvironmentSpec,
    harmless: Collection[str] = (),
) -> str:
    """Completes "the snapshot is of ..." for a state that does not fit. Leaves out `harmless` arguments."""
    is_other_kind = theirs.kind != 0 and ours.kind not in (0, theirs.kind)
    if is_other_kind and theirs.id == ours.id:
        return f"another environment: the other interface (parallel or turn-based) of {ours.id}"
    if is_other_kind or _unversioned(theirs.id) != _unversioned(ours.id):
        return f"another environment, {theirs.id!r}; this is {ours.id!r}"
    names = {*theirs.arguments, *ours.arguments} - {*IGNORED_ARGUMENTS, *harmless}
    if changed := sorted(name for name in names if theirs.arguments.get(name) != ours.arguments.get(name)):
        values = [f"{name} ({_shown(theirs, name)} there, {_shown(ours, name)} here)" for name in changed]
        return f"an environment with other arguments: they differ in {', '.join(values)}"
    if theirs.wrappers != ours.wrappers:
        their_names = [wrapper.name for wrapper in theirs.wrappers]
        our_names = [wrapper.name for wrapper in ours.wrappers]
        return f"an environment with other wrappers or wrapper arguments: {their_names}, not {our_names}"
    if (theirs.native_vector, theirs.rebuild_on_reset) != (ours.native_vector, ours.rebuild_on_reset):
        return "an environment with another vectorization_mode or rebuild_on_reset"
    return f"another environment: {theirs.id!r} as it was registered there differs from {ours.id!r}"


def _shown(spec: environments_pb2.EnvironmentSpec, name: str) -> str:
    """Only what a client gave itself. A preset's arguments may be secret."""
    if name not in spec.arguments:
        return "not given"
    try:
        return reprlib.repr(Decoder(Budget(_SHOWN_BYTES, _SHOWN_BYTES)).value(spec.arguments[name]))
    except GymwireError:
        return "a large value"


def _unversioned(env_id: str) -> str:
    return re.sub(r"[-_]v\d+$", "", env_id)


def check_layout(spec: ResolvedSpec, block: snapshots_pb2.Block) -> None:
    """A built-in that runs as one batch is saved as columns, and any other environment slot by slot."""
    other_layout = block.HasField("state") if spec.batched else block.HasField("columns")
    if other_layout:
        raise SnapshotError(
            f"of the snapshot and this pool, only one has {spec.id} as one batch. A built-in runs "
            "slot by slot if each slot has its own arguments, or its render_mode ends in '_list'"
        )


def check_versions(ours: snapshots_pb2.Origin, theirs: snapshots_pb2.Origin) -> None:
    """Opaque state can only be loaded by the version of the simulator that wrote it."""
    for name in sorted({*theirs.versions, *ours.versions}):
        needed, installed = theirs.versions.get(name), ours.versions.get(name)
        if needed != installed:
            raise SnapshotError(
                f"the snapshot needs version {needed} of {name}, but the server has {installed}"
            )
