"""Finds a saved failure's environment on this machine, and plans a shard that has only its slot.

A file that the user's key did not sign gets no more trust than a server gives a client. It can name only
environments that are registered here, and it cannot name a module, a file or a private method.
"""

from __future__ import annotations

import dataclasses
import importlib
import os
import pickle
import re
from collections.abc import Sequence
from types import ModuleType
from typing import Any

import gymnasium
import pettingzoo
from gymnasium.envs.registration import EnvSpec
from pettingzoo.env_registry.spec import EnvSpec as GameSpec

from gymwire.errors import Denied, GymwireError, InvalidRequest, SnapshotError
from gymwire.v1.environments_pb2 import KIND_SINGLE_AGENT, KIND_UNSPECIFIED, EnvironmentSpec
from gymwire_server.failure_records import PYTHON_VERSION
from gymwire_server.front.specs import SpecChecker
from gymwire_server.imports import importable
from gymwire_server.policy import Policy
from gymwire_server.replaying.saved_failure import SavedFailure
from gymwire_server.settings import Settings, SettingsError
from gymwire_server.signing import Signer, load_key
from gymwire_server.worker import catalog
from gymwire_server.worker.apis import APIS
from gymwire_server.worker.factory import Context
from gymwire_server.worker.pulse import Pulse
from gymwire_server.worker_protocol import ADAPTERS, PULSE_BYTES, ResolvedSpec, ShardPlan, request_decoder

# The replay may sit at a breakpoint for as long as its user likes.
_NO_TIMEOUT = 1e9
_LOCAL = "local/"
# The id that an embedded server gives a class, such as "local/Maze-v0" or "local/Maze.2-v0".
_LOCAL_ID = re.compile(r"local/(\w+)(\.\d+)?-v0")
_ENVIRONMENT_CLASSES = (gymnasium.Env, pettingzoo.AECEnv, pettingzoo.ParallelEnv)


class _TrustingPolicy(Policy):
    """For operations that a server with the user's own key has already allowed."""

    def check_member(self, name: str) -> None:
        pass


class Planner:
    """Checks the file's signature, and then imports the modules that the settings name.

    Attributes:
        is_signed: The file was signed with the user's key.
        context: For the shard.
    """

    def __init__(self, saved: SavedFailure, settings: Settings) -> None:
        self._saved, self._record = saved, saved.record
        self._signer = Signer(load_key(settings))
        self.is_signed = saved.is_signed_by(self._signer)
        if saved.has_opaque_state and not self.is_signed:
            raise SnapshotError(f"the saved state is opaque, and {self._how_to_give_the_key()}")
        changes: dict[str, Any] = {
            "step_timeout": _NO_TIMEOUT,
            "global_random": ["*"] if self._record.global_random else [],
        }
        if self.is_signed:
            wrappers = [path for path in self._record.wrapper_paths if not path.startswith(_LOCAL)]
            changes |= {"allow_files": ["*"], "allow_wrappers": [*settings.allow_wrappers, *wrappers]}
        self._settings = settings.model_copy(update=changes)
        own = self._settings.for_workers()
        policy = _TrustingPolicy(own) if self.is_signed else Policy(own)
        self.context = Context(own, policy, self._signer, Pulse(bytearray(PULSE_BYTES)))

        before = self._registration()
        self._modules = _import_all(settings.imports)
        self._is_registered_by_import = self._registration() is not before

    def _how_to_give_the_key(self) -> str:
        return (
            f"it opens only with the snapshot key that signed it, whose id is {self._saved.envelope.key_id[:16]!r} "
            f"(yours is {self._signer.key_id!r}). That is the server's snapshot_key or snapshot_key_file, or else "
            "the file ~/.local/state/gymwire/snapshot.key of the user who ran the server. Give it with "
            "--snapshot-key-file FILE or GYMWIRE_SNAPSHOT_KEY, but only if you trust whoever holds it: "
            "a file that is signed with it can run code"
        )

    def explain_denial(self, error: Denied) -> Denied:
        if self.is_signed:
            return error
        return Denied(
            f"your key did not sign this file, so it is checked as a server checks a client: {error}. "
            "The replay reads the server's settings from --config FILE and from GYMWIRE_* variables"
        )

    def _registration(self) -> Any:
        asked = self._record.spec
        return next((api.look_up(asked.id) for api in APIS if api.kind == asked.kind), None)

    def plan(self) -> ShardPlan:
        """Raises a `GymwireError` if the environment cannot be found here, or is not allowed."""
        record, checker = self._record, SpecChecker(self._settings)
        checker.definitions = self._definitions()
        spec = self._resolve(checker.check(record.spec))
        own = checker.arguments(record.spec, record.slot_arguments, request_decoder(self.context.settings))
        if record.num_slots > 1 and not spec.traits.is_indivisible:
            raise SnapshotError(f"the file is of a native vector environment, and {spec.id} is none here")
        if record.num_slots > self._settings.max_slots and not self.is_signed:
            raise Denied(f"it has {record.num_slots:,} slots, and max_slots is {self._settings.max_slots:,}")
        spec = dataclasses.replace(
            spec, batched=spec.batched and record.batched, snapshot_method=record.snapshot_method
        )
        slots = range(record.first_slot, record.first_slot + record.num_slots)
        return ShardPlan(
            spec,
            slots=slots,
            pool_slots=slots,
            autoreset=record.autoreset,
            slot_arguments=[own] if own else [],
            per_slot=record.per_slot,
            recovery=True,
            truncate_lost=record.truncate_lost,
            lost="it was lost on the server" if record.lost else "",
            has_own_process=True,
            global_seed=record.global_seed if record.HasField("global_seed") else None,
        )

    def _resolve(self, spec: ResolvedSpec) -> ResolvedSpec:
        asked = self._record.spec
        is_preset = asked.id in self._settings.presets
        try:
            spec = catalog.resolve(spec, is_preset)
        except GymwireError as error:
            if not str(error).startswith("unknown environment"):
                raise
            raise InvalidRequest(
                f"the environment {asked.id!r} is not registered here. Give the module that registers it with "
                "--import. If it is a preset, give the server's settings with --config"
            ) from None
        except Exception as error:
            raise InvalidRequest(f"cannot load {asked.id}: {type(error).__name__}: {error}") from None
        if not is_preset:
            self.context.policy.check_environment(spec.id)
        return spec

    def _definitions(self) -> dict[tuple[int, str], bytes]:
        """What an embedding program would send. The user's modules come first, since they have today's code."""
        asked, saved = self._record.spec, self._saved.definitions(self._signer)
        definitions: dict[tuple[int, str], bytes] = {}
        # The environment comes first, so that an error about a missing definition names it before a wrapper.
        for name in sorted(self._record.definition_hashes, key=lambda name: (name != asked.id, name)):
            is_environment = name == asked.id
            if is_environment and self._is_registered_by_import:
                continue
            imported = self._imported_environment(asked) if is_environment else self._imported_wrapper(name)
            if imported is not None:
                definition = pickle.dumps(([], os.getcwd(), pickle.dumps(imported)))
            elif name in saved:
                definition = saved[name]
            elif name.startswith(_LOCAL) and name != ADAPTERS:
                raise self._missing_definition(name)
            else:
                continue
            definitions[asked.kind if is_environment else KIND_UNSPECIFIED, name] = definition
        return definitions

    def _missing_definition(self, name: str) -> SnapshotError:
        problem = (
            f"{name} was defined by the program that ran the server. If it is a class, give its module or "
            "script with --import"
        )
        if self._saved.envelope.definitions and not self.is_signed:
            problem += f". The file has a pickle of it, but {self._how_to_give_the_key()}"
        elif self._saved.envelope.definitions and self._record.python_version != PYTHON_VERSION:
            problem += f". The file has a pickle of it, but that needs Python {self._record.python_version}"
        return SnapshotError(problem)

    def _imported_environment(self, asked: EnvironmentSpec) -> Any:
        match = _LOCAL_ID.fullmatch(asked.id)
        if match is None or (found := self._imported_class(match[1])) is None:
            return None
        return (EnvSpec if asked.kind == KIND_SINGLE_AGENT else GameSpec)(asked.id, found)

    def _imported_wrapper(self, name: str) -> Any:
        return self._imported_class(name.removeprefix(_LOCAL))

    def _imported_class(self, name: str) -> Any:
        """Only an environment or a wrapper will do, or the file could have any function called."""
        for module in self._modules:
            found = vars(module).get(name)
            if isinstance(found, type) and issubclass(found, _ENVIRONMENT_CLASSES):
                return found
        return None


def _import_all(names: Sequence[str]) -> list[ModuleType]:
    modules = []
    for name in importable(names):
        try:
            modules.append(importlib.import_module(name))
        except (Exception, SystemExit) as error:
            raise SettingsError(f"cannot import {name!r}: {type(error).__name__}: {error}") from None
    return modules
