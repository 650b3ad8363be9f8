"""One way of building an environment, with all that a worker knows about it."""

from __future__ import annotations

import copy
import functools
import hashlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from gymwire.v1 import environments_pb2, snapshots_pb2
from gymwire.wire.values import ENCODER
from gymwire_guest.streams import stop_buffering
from gymwire_server.policy import Policy, matches
from gymwire_server.recorders import adapt_recorders
from gymwire_server.signing import Signer
from gymwire_server.trial.runner import Trials
from gymwire_server.worker import catalog, definitions, origins
from gymwire_server.worker.apis import api_for
from gymwire_server.worker.async_envs import concurrency_of_env, with_plain_methods
from gymwire_server.worker.fitting import Differences, Fitter
from gymwire_server.worker.knowledge import knowledge_of
from gymwire_server.worker.pulse import Pulse
from gymwire_server.worker_protocol import Concurrency, ErrorReport, ResolvedSpec
from gymwire_server.worker_settings import WorkerSettings

METHODS: dict[str, Any] = {
    name: environments_pb2.SnapshotMethod.Value(f"SNAPSHOT_METHOD_{name.upper()}")
    for name in ("clone_state", "adapter", "copy", "replay", "none")
}


@dataclass(frozen=True)
class Context:
    """What all shards of a worker share."""

    settings: WorkerSettings
    policy: Policy
    signer: Signer
    pulse: Pulse
    trials: Trials | None = None
    """None inside a trial."""
    send_errors: Callable[[ErrorReport], None] = lambda _: None


class NeedsLanes(Exception):
    """A function or a wrapper has turned out to build an environment that waits. Build it again, in a lane."""

    def __init__(self, concurrency: Concurrency) -> None:
        self.concurrency = concurrency


class EnvFactory:
    """Builds instances of one spec. `own_arguments` are a slot's additions to the pool's arguments."""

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
        self.origin = snapshots_pb2.Origin(
            fingerprint=origins.fingerprint(spec, self.registration, self.arguments)
        )
        self.origin.spec.ParseFromString(spec.asked)
        ENCODER.arguments(self.origin.spec.arguments, own_arguments)
        self.own_arguments = own_arguments
        definitions.load_adapters(spec)
        tested = catalog.is_tested(spec, self.registration)
        self.knowledge = knowledge_of(self._key(), tested, spec.snapshot_method)
        self.is_listed_as_drawing = matches(spec.id, context.settings.global_random)
        self.may_use_global_random = not tested or self.api.may_use_global_random or self.is_listed_as_drawing
        self.fitter = Fitter(spec, self.registration, self.arguments, self.origin, context.settings)

    def build(self) -> Any:
        env = catalog.build(self.spec, self.registration, copy.deepcopy(self.arguments), self.count)
        adapt_recorders(env)
        stop_buffering()
        if self.spec.concurrency:
            return with_plain_methods(env)
        if self.spec.can_be_concurrent and (needed := concurrency_of_env(env)):
            with suppress(Exception):
                with_plain_methods(env).close()
            raise NeedsLanes(needed)
        return env

    @functools.cached_property
    def identity(self) -> bytes:
        """Is the same for all ways of spelling these arguments. Ask only once an instance has been built."""
        return self.fitter.identity(self._takes_any_number_type)

    @property
    def _takes_any_number_type(self) -> bool:
        """Whether a restore brings along all that the constructor made of its arguments, in the source's types."""
        knowledge = self.knowledge
        return not self.spec.batched and (knowledge.is_tested or knowledge.method.name == "copy")

    def check_fit(self, theirs: snapshots_pb2.Origin) -> Differences | None:
        """Gives None if a state from there fits as it is. Raises `SnapshotError` if it does not fit at all."""
        return self.fitter.check(theirs, self.knowledge.neutral_arguments, self._takes_any_number_type)

    def _key(self) -> bytes:
        """Differs between any two specs whose snapshots might need different methods."""
        spec = self.spec
        ignored = [
            (self.registration.kwargs | self.arguments).get(name) for name in origins.IGNORED_ARGUMENTS
        ]
        facts = repr(
            (ignored, self.count, spec.snapshot_method, spec.may_run_again, spec.concurrency)
        ).encode()
        return hashlib.sha256(b"".join([self.origin.fingerprint, facts, *spec.definitions.values()])).digest()
