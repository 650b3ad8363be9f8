"""One way of building an environment, and which snapshots fit what it builds."""

from __future__ import annotations

import copy
import hashlib
import re
from dataclasses import dataclass
from typing import Any

from gymwire.errors import SnapshotError
from gymwire.v1 import environments_pb2, snapshots_pb2, values_pb2
from gymwire.wire.values import ENCODER
from gymwire_server.policy import Policy, matches
from gymwire_server.settings import Settings
from gymwire_server.signing import Signer
from gymwire_server.trial.runner import Trials
from gymwire_server.worker import catalog
from gymwire_server.worker.apis import api_for
from gymwire_server.worker.knowledge import knowledge_of
from gymwire_server.worker.pulse import Pulse
from gymwire_server.worker_protocol import ResolvedSpec

METHODS: dict[str, Any] = {
    name: environments_pb2.SnapshotMethod.Value(f"SNAPSHOT_METHOD_{name.upper()}")
    for name in ("clone_state", "adapter", "copy", "replay", "none")
}
# These change nothing that a snapshot holds.
_IRRELEVANT = ("render_mode", "disable_env_checker")


@dataclass(frozen=True)
class Context:
    """What all shards of a worker share."""

    settings: Settings
    policy: Policy
    signer: Signer
    pulse: Pulse
    trials: Trials | None = None
    """None inside a trial."""


class EnvFactory:
    def __init__(
        self, context: Context, spec: ResolvedSpec, own_arguments: dict[str, Any], count: int = 1
    ) -> None:
        self.context = context
        self.spec = spec
        self.api = api_for(spec)
        self.driver = self.api.driver
        self.arguments = spec.arguments | own_arguments
        self.count = count
        """How many slots one instance holds: more than one for a native vector class."""
        self.registration = catalog.load_registration(spec)
        self.origin = snapshots_pb2.Origin(fingerprint=self._fingerprint())
        self.origin.spec.ParseFromString(spec.asked)
        ENCODER.arguments(self.origin.spec.arguments, own_arguments)
        self.own_arguments = own_arguments
        catalog.load_adapters(spec)
        tested = catalog.is_tested(spec, self.registration)
        self.knowledge = knowledge_of(self._key(), tested, spec.snapshot_method)
        self.may_use_global_random = (
            not tested or self.api.may_use_global_random or matches(spec.id, context.settings.global_random)
        )

    def build(self) -> Any:
        return catalog.build(self.spec, self.registration, copy.deepcopy(self.arguments), self.count)

    def _key(self) -> bytes:
        """Tells this spec from any other whose snapshots might need another method."""
        spec = self.spec
        unseen = [(self.registration.kwargs | self.arguments).get(name) for name in _IRRELEVANT]
        facts = repr((unseen, self.count, spec.snapshot_method, spec.may_run_again)).encode()
        return hashlib.sha256(b"".join([self.origin.fingerprint, facts, *spec.definitions.values()])).digest()

    def _fingerprint(self) -> bytes:
        spec = self.spec
        ignored = _IRRELEVANT + ("seed",) * spec.batched
        limit = {"max_episode_steps": getattr(self.registration, "max_episode_steps", None)}
        arguments = {
            k: v for k, v in (limit | self.registration.kwargs | self.arguments).items() if k not in ignored
        }
        wrappers = [(name, sorted(keywords.items())) for name, keywords in spec.wrappers]
        hasher = hashlib.sha256()
        facts = (spec.id, spec.kind, spec.native_vector, spec.rebuild_on_reset)
        for part in (*facts, *sorted(arguments.items()), *wrappers):
            message = values_pb2.Value()
            ENCODER.info(message, dict(enumerate(part)) if isinstance(part, tuple) else part)
            hasher.update(message.SerializeToString())
        return hasher.digest()[:16]

    def check_fit(self, origin: snapshots_pb2.Origin) -> None:
        """Refuses a state that comes from another environment, and says how it differs."""
        if origin.fingerprint == self.origin.fingerprint:
            return
        theirs, ours = origin.spec, self.origin.spec
        names = {*theirs.arguments, *ours.arguments} - set(_IRRELEVANT)
        changed = sorted(name for name in names if theirs.arguments.get(name) != ours.arguments.get(name))
        if _unversioned(theirs.id) != _unversioned(ours.id) or (
            theirs.kind and ours.kind not in (0, theirs.kind)
        ):
            difference = f"another environment, {theirs.id!r}; this is {ours.id!r}"
            if theirs.id == ours.id:
                difference = f"another environment: the other interface (parallel or turn-based) of {ours.id}"
        elif changed:
            difference = f"an environment with other arguments: they differ in {', '.join(changed)}"
        elif theirs.wrappers != ours.wrappers:
            lists = [[wrapper.name for wrapper in spec.wrappers] for spec in (theirs, ours)]
            difference = (
                f"an environment with other wrappers or wrapper arguments: {lists[0]}, not {lists[1]}"
            )
        elif (theirs.native_vector, theirs.rebuild_on_reset) != (ours.native_vector, ours.rebuild_on_reset):
            difference = "an environment with another vectorization_mode or rebuild_on_reset"
        else:
            difference = (
                f"another environment: {theirs.id!r} as it was registered there differs from {ours.id!r}"
            )
        raise SnapshotError(f"the snapshot is of {difference}")

    def check_layout(self, block: snapshots_pb2.Block) -> None:
        if block.HasField("state" if self.spec.batched else "columns"):
            raise SnapshotError(
                f"of the snapshot and this pool, only one has {self.spec.id} as one batch. A built-in runs "
                "slot by slot if each slot has its own arguments, or its render_mode ends in '_list'"
            )

    def check_versions(self, origin: snapshots_pb2.Origin) -> None:
        """Opaque state means nothing to another version of the simulator."""
        theirs, ours = dict(origin.versions), dict(self.origin.versions)
        for name in sorted({*theirs, *ours}):
            if theirs.get(name) != ours.get(name):
                raise SnapshotError(
                    f"the snapshot needs version {theirs.get(name)} of {name}, but the server has {ours.get(name)}"
                )


def _unversioned(env_id: str) -> str:
    return re.sub(r"[-_]v\d+$", "", env_id)
