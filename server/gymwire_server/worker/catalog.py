"""Finds environments in Gymnasium's and PettingZoo's registries, and builds them."""

from __future__ import annotations

import dataclasses
import difflib
import functools
import importlib
import logging
import os
import pickle
import pkgutil
import re
import sys
from contextlib import suppress
from typing import Any

import gymnasium
import pettingzoo

from gymwire.errors import InvalidRequest
from gymwire.v1 import environments_pb2 as pb
from gymwire_envs.batch import is_batched
from gymwire_server.snapshot_methods import libraries, register_adapter
from gymwire_server.snapshot_methods.classes import module_of
from gymwire_server.snapshot_methods.objects import walk
from gymwire_server.worker_protocol import ADAPTERS, ApiTraits, ResolvedSpec

log = logging.getLogger("gymwire")
# These register environments when imported. They are large, so that waits until one is needed.
_OPTIONAL = {"ale_py": "ALE/", "minigrid": "MiniGrid-", "mpe2": "mpe/"}
_REGISTRIES: dict[int, dict[str, Any]] = {
    pb.KIND_SINGLE_AGENT: gymnasium.registry,
    pb.KIND_PARALLEL: pettingzoo.parallel_registry,
    pb.KIND_TURN_BASED: pettingzoo.aec_registry,
}
_MAKERS: dict[int, str] = {
    pb.KIND_SINGLE_AGENT: "a single-agent environment (make, make_vec)",
    pb.KIND_PARALLEL: "a parallel game (make_parallel, make_parallel_vec)",
    pb.KIND_TURN_BASED: "a turn-based game (make_aec)",
}
_VERSION = re.compile(r"[-_]v(\d{1,9})$")


@functools.cache
def _import_optional(module: str) -> None:
    with suppress(ImportError):
        importlib.import_module(module)


def list_environments() -> dict[str, list[int]]:
    for module in _OPTIONAL:
        _import_optional(module)
    listing: dict[str, list[int]] = {}
    for kind, registry in _REGISTRIES.items():
        for env_id in registry:
            listing.setdefault(env_id, []).append(kind)
    return listing


def resolve(spec: ResolvedSpec) -> ResolvedSpec:
    """Gives the spec its full id and its kind."""
    if "env" in spec.definitions:
        registration, kind = _load(spec.definitions["env"]), spec.kind
    else:
        registration, kind = _find(spec.id, spec.kind)
    if kind != pb.KIND_SINGLE_AGENT and (spec.native_vector or spec.rebuild_on_reset):
        raise InvalidRequest("vector_entry_point and rebuild_on_reset are only for single-agent environments")
    if spec.native_vector and (registration.vector_entry_point is None or spec.wrappers):
        problem = "takes no wrappers" if spec.wrappers else f"is not something that {registration.id} has"
        raise InvalidRequest(f"vectorization_mode='vector_entry_point' {problem}")
    for name, _ in spec.wrappers:
        _wrapper(spec, name)
    built_in = is_batched(registration.id) and kind != pb.KIND_TURN_BASED and not spec.wrappers
    # A mode such as "rgb_array_list" is a wrapper too.
    batched = built_in and not str(spec.arguments.get("render_mode")).endswith("_list")
    native = spec.native_vector and not batched
    traits = ApiTraits(kind != pb.KIND_SINGLE_AGENT, kind == pb.KIND_TURN_BASED, native)
    return dataclasses.replace(
        spec, id=registration.id, kind=kind, traits=traits, batched=batched, native_vector=native
    )


def _find(env_id: str, kind: int) -> tuple[Any, int]:
    if ":" in env_id:
        raise InvalidRequest(
            f"the id {env_id!r} names a module, and clients cannot make the server import one: "
            "start the server with --import. With an embedded server, import it yourself and give the plain id"
        )
    for module, prefix in _OPTIONAL.items():
        if env_id.startswith(prefix):
            _import_optional(module)
    if found := _look_up(env_id, kind):
        return found
    listing = list_environments()
    if found := _look_up(env_id, kind):
        return found
    if other := _look_up(env_id, pb.KIND_UNSPECIFIED):
        raise InvalidRequest(f"{env_id} is {_MAKERS[other[1]]}, not {_MAKERS[kind]}")
    by_lower = {known.lower(): known for known in listing}
    near = [by_lower[known] for known in difflib.get_close_matches(env_id.lower(), by_lower)]
    near = near or [known for lower, known in by_lower.items() if env_id.lower() in lower][:3]
    hint = f"Did you mean {' or '.join(near)}? " if near else ""
    raise InvalidRequest(
        f"unknown environment {env_id!r}. {hint}`gymwire list` shows what the server has; --import adds to it"
    )


def _look_up(env_id: str, kind: int) -> tuple[Any, int] | None:
    for candidate in [kind] if kind else _REGISTRIES:
        registry = _REGISTRIES[candidate]
        if registration := registry.get(env_id) or registry.get(_VERSION.sub(r"-v\1", env_id)):
            return registration, candidate
        if versions := [
            registration for known, registration in registry.items() if _VERSION.sub("", known) == env_id
        ]:
            return max(versions, key=lambda registration: registration.version or 0), candidate
    return None


@functools.lru_cache(maxsize=64)
def _load(definition: bytes) -> Any:
    """Opens what the embedding program sent over its private pipe. No client can send these bytes."""
    path, folder, payload = pickle.loads(definition)
    sys.path.extend(entry for entry in path if entry not in sys.path)
    with suppress(OSError):
        os.chdir(folder)
    return pickle.loads(payload)


def load_registration(spec: ResolvedSpec) -> Any:
    """The registry's spec, with its code imported."""
    registration = (
        _load(spec.definitions["env"]) if "env" in spec.definitions else _find(spec.id, spec.kind)[0]
    )
    if isinstance(registration.entry_point, str):
        # Building it reports a failure better.
        with suppress(Exception):
            importlib.import_module(registration.entry_point.partition(":")[0])
    return registration


def load_adapters(spec: ResolvedSpec) -> None:
    """Registers the adapters that the embedding program has."""
    if ADAPTERS in spec.definitions:
        _register_adapters(spec.definitions[ADAPTERS])


@functools.lru_cache(maxsize=1)
def _register_adapters(definition: bytes) -> None:
    for name, pickled in _load(definition):
        try:
            register_adapter(*pickle.loads(pickled))
        except Exception as error:
            log.warning("cannot load the program's adapter for %s: %r", name, error)


def is_tested(spec: ResolvedSpec, registration: Any) -> bool:
    """Whether all the code that this spec runs comes from packages that gymwire's tests cover."""
    code = registration.vector_entry_point if spec.native_vector else registration.entry_point
    makers = [code, *(_wrapper(spec, name) for name, _ in spec.wrappers)]
    makers += [wrapper.entry_point for wrapper in getattr(registration, "additional_wrappers", ())]
    # A registration's arguments may bring code too. A client's are plain data.
    makers += [part for _, part in walk([((), registration.kwargs)]) if not _is_data(part)]
    return all(libraries.is_tested(_module_of(maker)) for maker in makers)


def _is_data(value: Any) -> bool:
    return type(value) in (dict, list, tuple) or module_of(type(value)) == "numpy"


def _module_of(code: Any) -> str:
    return code.partition(":")[0] if isinstance(code, str) else str(getattr(code, "__module__", ""))


def _wrapper(spec: ResolvedSpec, name: str) -> Any:
    return _load(spec.definitions[name]) if name in spec.definitions else pkgutil.resolve_name(name)


def _check_kind(game: Any, spec: ResolvedSpec) -> None:
    other = pettingzoo.AECEnv if spec.kind == pb.KIND_PARALLEL else pettingzoo.ParallelEnv
    if isinstance(game, other | gymnasium.Env):
        raise TypeError(f"its class {type(game).__name__} is not {_MAKERS[spec.kind]}")


def build(spec: ResolvedSpec, registration: Any, arguments: dict[str, Any], count: int = 1) -> Any:
    env: Any
    if spec.native_vector:
        return gymnasium.make_vec(registration, count, "vector_entry_point", **arguments)
    if spec.kind == pb.KIND_SINGLE_AGENT:
        env = gymnasium.make(registration, **arguments)
    else:
        maker: Any = pettingzoo.make
        env = maker("parallel" if spec.kind == pb.KIND_PARALLEL else "aec", registration, **arguments)
        _check_kind(env, spec)
    for name, keywords in spec.wrappers:
        env = _wrapper(spec, name)(env, **keywords)
    return env
