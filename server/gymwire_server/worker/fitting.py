"""Decides whether a state from an environment with other arguments fits this one, and what it then needs."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection
from typing import Any, NamedTuple

from gymwire.errors import GymwireError, SnapshotError
from gymwire.v1.environments_pb2 import KIND_SINGLE_AGENT
from gymwire.v1.snapshots_pb2 import Origin
from gymwire_server.worker import catalog, origins
from gymwire_server.worker.apis import api_for
from gymwire_server.worker.defaults import without_defaults
from gymwire_server.worker_protocol import ResolvedSpec, request_decoder
from gymwire_server.worker_settings import WorkerSettings

LIMIT = "max_episode_steps"
_MAX_REMEMBERED = 64


class Differences(NamedTuple):
    """How the source of a state differs from its target, in ways that a restore allows for."""

    their_limit: int | None
    our_limit: int | None
    neutral_arguments: frozenset[str]
    """Those that differ, of the arguments that the environment's adapter has named."""


class Fitter:
    """For one environment as it is built here. `origin` is what its own snapshots say of it."""

    def __init__(
        self,
        spec: ResolvedSpec,
        registration: Any,
        arguments: dict[str, Any],
        origin: Origin,
        settings: WorkerSettings,
    ) -> None:
        self._spec, self._registration, self._arguments = spec, registration, arguments
        self._origin, self._settings = origin, settings
        self._found: dict[bytes, Differences | None] = {origin.fingerprint: None}

    def identity(self, any_number_type: bool) -> bytes:
        """As the fingerprint, but the same whether or not defaults are spelled out."""
        return self._hash(self._spec, self._essential(self._arguments, any_number_type))

    def check(self, theirs: Origin, neutral: Collection[str], any_number_type: bool) -> Differences | None:
        """Gives None if the state fits as it is. Raises `SnapshotError` if it does not fit at all.

        Args:
            neutral: The arguments that do not touch the state.
            any_number_type: Equal numbers of different types count as the same argument.
        """
        if theirs.fingerprint in self._found:
            return self._found[theirs.fingerprint]
        spec, arguments = self._source(theirs)
        our_own, their_own = (self._essential(each, any_number_type) for each in (self._arguments, arguments))
        names = {*self._arguments, *arguments, *our_own, *their_own}
        differing = {
            name
            for name in names
            if origins.encoded(our_own.get(name, ...)) != origins.encoded(their_own.get(name, ...))
        }
        harmless = {*neutral, *names - differing, *([LIMIT] if self._has_step_limit else [])}
        for name in harmless & differing:
            our_own.pop(name, None)
            their_own.pop(name, None)
        # A spec is not signed, so it counts only if it leads to the fingerprint, which is.
        is_authentic = origins.fingerprint(spec, self._registration, arguments) == theirs.fingerprint
        if not is_authentic or self._hash(spec, their_own) != self._hash(self._spec, our_own):
            raise SnapshotError(
                f"the snapshot is of {origins.difference(self._origin.spec, theirs.spec, harmless)}"
            )
        found = Differences(
            self._limit(arguments), self._limit(self._arguments), frozenset(neutral) & differing
        )
        is_same = found.their_limit == found.our_limit and not found.neutral_arguments
        if len(self._found) < _MAX_REMEMBERED:
            self._found[theirs.fingerprint] = None if is_same else found
        return None if is_same else found

    @property
    def _has_step_limit(self) -> bool:
        """Whether `gymnasium.make` takes that argument for itself. Any other API passes it to the class."""
        spec = self._spec
        return spec.kind == KIND_SINGLE_AGENT and not spec.native_vector and spec.interpreter is None

    def _limit(self, arguments: dict[str, Any]) -> int | None:
        if not self._has_step_limit:
            return None
        limit = arguments.get(LIMIT) or self._registration.max_episode_steps
        return None if limit == -1 else limit

    def _source(self, theirs: Origin) -> tuple[ResolvedSpec, dict[str, Any]]:
        """This spec and its arguments, with what their client asked for in place of what ours did."""
        ours, decoder = self._origin.spec, request_decoder(self._settings)
        arguments = {name: value for name, value in self._arguments.items() if name not in ours.arguments}
        wrappers = list(self._spec.wrappers)
        try:
            arguments |= decoder.arguments(theirs.spec.arguments)
            if len(theirs.spec.wrappers) == len(ours.wrappers):
                # Those of a preset come first.
                for index, wrapper in enumerate(theirs.spec.wrappers, len(wrappers) - len(ours.wrappers)):
                    wrappers[index] = (wrappers[index][0], decoder.arguments(wrapper.arguments))
        except GymwireError as error:
            raise SnapshotError(f"the snapshot is altered: {error}") from None
        return dataclasses.replace(self._spec, wrappers=wrappers), arguments

    def _essential(self, arguments: dict[str, Any], any_number_type: bool) -> dict[str, Any]:
        """With those of the registration, and without defaults."""
        merged = self._registration.kwargs | arguments
        if self._has_step_limit:
            merged[LIMIT] = self._limit(arguments)
        if self._spec.interpreter is not None:
            return merged  # type: ignore[no-any-return]
        return without_defaults(api_for(self._spec).entry_point(self._registration), merged, any_number_type)

    def _hash(self, spec: ResolvedSpec, essential: dict[str, Any]) -> bytes:
        # A restore replaces all that a wrapper holds, so the types of its numbers never matter.
        wrappers = [
            (name, without_defaults(catalog.load_wrapper(spec, name), keywords, any_number_type=True))
            for name, keywords in spec.wrappers
        ]
        return origins.hash_of(dataclasses.replace(spec, wrappers=wrappers), essential)
