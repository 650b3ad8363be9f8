"""Finds a saved failure's environment on this machine, and plans a shard that has only its slot.

A file that the user's key did not sign gets no more trust than a server gives a client. It can name only
environments that are registered here, and it cannot name a module, a file or a private method.
"""

from __future__ import annotations

import dataclasses
import importlib
import re
import shlex
from collections.abc import Mapping, Sequence
from types import ModuleType
from typing import Any

from gymnasium.envs.registration import EnvSpec
from pettingzoo.env_registry.spec import EnvSpec as GameSpec

from gymwire.errors import Denied, GymwireError, InvalidRequest, SnapshotError
from gymwire.v1.environments_pb2 import KIND_SINGLE_AGENT, KIND_UNSPECIFIED
from gymwire_server.failure_records import PYTHON_VERSION
from gymwire_server.front.specs import SpecChecker
from gymwire_server.imports import importable
from gymwire_server.policy import Policy
from gymwire_server.replaying.present_code import PresentCode, as_definition
from gymwire_server.replaying.saved_failure import SavedFailure
from gymwire_server.settings import Settings, SettingsError
from gymwire_server.signing import Signer, load_key
from gymwire_server.snapshot_methods.definitions import treat_as_script
from gymwire_server.worker import catalog
from gymwire_server.worker.apis import APIS
from gymwire_server.worker.definitions import load_definition
from gymwire_server.worker.factory import Context
from gymwire_server.worker.pulse import Pulse
from gymwire_server.worker_protocol import (
    ADAPTERS,
    GUEST_PREFIX,
    PULSE_BYTES,
    ResolvedSpec,
    ShardPlan,
    request_decoder,
)

# The replay may sit at a breakpoint for as long as its user likes.
_NO_TIMEOUT = 1e9
_LOCAL = "local/"
# The id that an embedded server gives a class, such as "local/Maze-v0" or "local/Maze.2-v0".
_LOCAL_ID = re.compile(r"local/(\w+)(\.\d+)?-v0")


class _TrustingPolicy(Policy):
    """For operations that a server with the user's own key has already allowed."""

    def check_member(self, name: str) -> None:
        pass


class Planner:
    """Checks the file's signature, and then imports the modules that the settings name.

    Args:
        makers: The function or class that the user has named for a wrapper, or under "" for the environment.

    Attributes:
        is_signed: The file was signed with the user's key.
        context: For the shard.
        old_code: After `plan`, the pickled classes and functions that will run, by the name of the
            environment or wrapper that needs them.
    """

    def __init__(self, saved: SavedFailure, settings: Settings, makers: Mapping[str, str]) -> None:
        self._saved, self._record = saved, saved.record
        self._makers = {name or saved.record.spec.id: maker for name, maker in makers.items()}
        self.old_code: dict[str, list[Any]] = {}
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
        self._present = PresentCode(self._modules)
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
        if self.is_signed and record.definition_hashes:
            # A pickled state may hold instances of the script's classes, which are now those of a module.
            for module in self._modules:
                treat_as_script(module.__name__)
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
        # The environment comes first, so that an error about a missing definition names it before a wrapper.
        names = sorted(self._record.definition_hashes, key=lambda name: (name != asked.id, name))
        self._check_makers([name for name in names if _is_code(name)])
        definitions: dict[tuple[int, str], bytes] = {}
        for name in names:
            if (definition := self._definition(name, saved.get(name))) is not None:
                definitions[asked.kind if name == asked.id else KIND_UNSPECIFIED, name] = definition
        return definitions

    def _check_makers(self, names: Sequence[str]) -> None:
        for name in self._makers:
            if name not in names:
                raise InvalidRequest(
                    "--maker replaces what a program sent to its embedded server, and this file has "
                    f"{', '.join(names) or 'nothing of that kind'}, not {name}"
                )

    def _definition(self, name: str, pickled: bytes | None) -> bytes | None:
        """Gives None if a registry here is to supply it."""
        is_environment = name == self._record.spec.id
        if name in self._makers:
            maker = self._present.named_by_user(self._makers[name])
            return as_definition(self._registration_of(maker, pickled) if is_environment else maker)
        if is_environment and self._is_registered_by_import:
            return None
        if not is_environment:
            if wrapper := self._present.environment_class(name.removeprefix(_LOCAL)):
                return as_definition(wrapper)
        elif (match := _LOCAL_ID.fullmatch(name)) and (found := self._present.environment_class(match[1])):
            return as_definition(self._registration_of(found, None))
        if pickled is None:
            if name.startswith(_LOCAL) and name != ADAPTERS:
                raise self._missing_definition(name)
            return None
        if not _is_code(name):
            return pickled
        old: list[Any] = []
        definition = self._present.updated(_load(name, pickled), old)
        if old:
            self.old_code[name] = old
        return as_definition(definition)

    def _registration_of(self, maker: Any, pickled: bytes | None) -> Any:
        asked = self._record.spec
        if pickled is not None and not _LOCAL_ID.fullmatch(asked.id):
            # The program registered this id, perhaps with arguments and a step limit.
            registration = _load(asked.id, pickled)
            if isinstance(registration, EnvSpec | GameSpec):
                return dataclasses.replace(registration, entry_point=maker)
        return (EnvSpec if asked.kind == KIND_SINGLE_AGENT else GameSpec)(asked.id, maker)

    def maker_option(self, name: str) -> str:
        """The option that replaces the environment or wrapper of this name, as it is typed."""
        return "--maker NAME" if name == self._record.spec.id else f"--maker {shlex.quote(name)}=NAME"

    def _missing_definition(self, name: str) -> SnapshotError:
        problem = f"{name} was defined by the program that ran the server"
        if self._settings.imports:
            problem += (
                f", and is no class in {' or '.join(self._settings.imports)}. If a function there makes it, "
                f"name that with {self.maker_option(name)}"
            )
        else:
            problem += (
                ". Give its module or script with --import. If a function makes it, also name that with "
                f"{self.maker_option(name)}"
            )
        if self._saved.envelope.definitions and not self.is_signed:
            problem += f". The file has a pickle of it, but {self._how_to_give_the_key()}"
        elif self._saved.envelope.definitions and self._record.python_version != PYTHON_VERSION:
            problem += f". The file has a pickle of it, but that needs Python {self._record.python_version}"
        return SnapshotError(problem)


def _is_code(name: str) -> bool:
    """Whether the definition of this name is an environment or a wrapper that runs in this process."""
    return name != ADAPTERS and not name.startswith(GUEST_PREFIX)


def _load(name: str, pickled: bytes) -> Any:
    try:
        return load_definition(pickled)
    except Exception as error:
        raise InvalidRequest(f"cannot load {name}: {type(error).__name__}: {error}") from None


def _import_all(names: Sequence[str]) -> list[ModuleType]:
    modules = []
    for name in importable(names):
        try:
            modules.append(importlib.import_module(name))
        except (Exception, SystemExit) as error:
            raise SettingsError(f"cannot import {name!r}: {type(error).__name__}: {error}") from None
    return modules
