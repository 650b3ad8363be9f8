"""Turns what a client asks for into what a worker builds, if the policy allows it."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Mapping
from typing import Any

from gymwire.errors import GymwireError, InvalidRequest, SnapshotError
from gymwire.v1 import environments_pb2 as pb
from gymwire.v1.values_pb2 import Value
from gymwire.wire.values import Decoder
from gymwire_server.front.workers import Workers
from gymwire_server.policy import Policy
from gymwire_server.settings import Settings, SettingsError
from gymwire_server.worker_protocol import (
    ADAPTERS,
    GUEST_PREFIX,
    Interpreter,
    ResolvedSpec,
    Verb,
    request_decoder,
)

_MAX_ID_LENGTH = 200
_MAX_WRAPPERS = 64


class SpecChecker:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._policy = Policy(settings.for_workers())
        self.definitions: dict[tuple[int, str], bytes] = {}
        """From the embedding program, by kind and id. Wrappers have no kind."""

    def check(self, asked: pb.EnvironmentSpec) -> ResolvedSpec:
        """Applies the policy, which needs no worker."""
        if not 0 < len(asked.id) <= _MAX_ID_LENGTH or len(asked.wrappers) > _MAX_WRAPPERS:
            raise InvalidRequest(
                f"an environment needs an id of 1 to {_MAX_ID_LENGTH} characters, "
                f"and at most {_MAX_WRAPPERS} wrappers"
            )
        if asked.kind not in pb.Kind.values():
            raise InvalidRequest(f"unknown kind of environment: {asked.kind}")
        decoder = request_decoder(self._settings.for_workers())
        env_id, arguments = asked.id, self.arguments(asked, asked.arguments, decoder)
        wrappers: list[tuple[str, dict[str, Any]]] = []
        interpreter = None
        if asked.id.startswith(GUEST_PREFIX) and (asked.kind, asked.id) in self.definitions:
            env_id, python, path = json.loads(self.definitions[asked.kind, asked.id])
            interpreter = Interpreter(python, tuple(path))
            self._policy.check_environment(env_id)
        elif preset := self._settings.presets.get(asked.id):
            interpreter = Interpreter(preset.python, (os.getcwd(),)) if preset.python else None
            env_id, arguments = preset.id, preset.arguments | arguments
            for entry in preset.wrappers:
                name, keywords = (entry, {}) if isinstance(entry, str) else entry
                wrappers.append((name if ":" in name else f"gymnasium.wrappers:{name}", keywords))
        elif re.search(r"-v\d+$", env_id) or not self._settings.allow_envs:
            # An id without its version is checked once a worker has completed it.
            self._policy.check_environment(env_id)
        definitions = {}
        if interpreter is None and (asked.kind, env_id) in self.definitions:
            definitions["env"] = self.definitions[asked.kind, env_id]
        if adapters := self.definitions.get((pb.KIND_UNSPECIFIED, ADAPTERS)):
            definitions[ADAPTERS] = adapters
        for wrapper in asked.wrappers:
            self._policy.check_wrapper_arguments(keywords := decoder.arguments(wrapper.arguments))
            defined = wrapper.name != ADAPTERS and self.definitions.get((pb.KIND_UNSPECIFIED, wrapper.name))
            if defined:
                definitions[wrapper.name] = defined
            elif wrapper.name.startswith("local/"):
                raise SnapshotError(
                    f"the snapshot is of an environment with other wrappers: {wrapper.name!r:.200}"
                )
            wrappers.append((wrapper.name if defined else self._policy.wrapper_path(wrapper.name), keywords))
        encoded = asked.SerializeToString(deterministic=True)
        return ResolvedSpec(
            env_id,
            asked.kind,
            arguments,
            wrappers,
            asked.native_vector,
            asked.rebuild_on_reset,
            encoded,
            definitions,
            interpreter=interpreter,
        )

    def arguments(
        self, asked: pb.EnvironmentSpec, given: Mapping[str, Value], decoder: Decoder
    ) -> dict[str, Any]:
        arguments, preset = decoder.arguments(given), self._settings.presets.get(asked.id)
        self._policy.check_arguments(arguments, preset.allow_arguments if preset else None)
        return arguments


class SpecResolver(SpecChecker):
    def __init__(self, settings: Settings, workers: Workers) -> None:
        super().__init__(settings)
        self._workers = workers

    async def resolve(self, asked: pb.EnvironmentSpec) -> ResolvedSpec:
        is_preset = asked.id in self._settings.presets
        spec: ResolvedSpec = await self._workers.ask(Verb.RESOLVE, (self.check(asked), is_preset))
        if not is_preset:
            self._policy.check_environment(spec.id)
        return spec

    async def check_presets(self) -> None:
        """A misspelt preset should stop the server from starting, and not be left for a client to find."""
        for name in self._settings.presets:
            try:
                await self.resolve(pb.EnvironmentSpec(id=name))
            except GymwireError as error:
                raise SettingsError(f"preset {name!r}: {error}") from None

    async def listing(self) -> dict[str, list[int]]:
        registered: dict[str, list[int]] = await self._workers.ask(Verb.LIST)
        served = {env_id: kinds for env_id, kinds in registered.items() if self._policy.serves(env_id)}
        for name, preset in self._settings.presets.items():
            if preset.python:
                served[name] = [pb.KIND_SINGLE_AGENT]
            elif preset.id in registered:
                served[name] = registered[preset.id]
            else:
                # It names a class, or an id without its version.
                served[name] = [(await self.resolve(pb.EnvironmentSpec(id=name))).kind]
        return served
