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
from gymwire_server.jobs import ADAPTERS, Recipe
from gymwire_server.state import libraries, register_adapter
from gymwire_server.state.classes import module_of
from gymwire_server.state.objects import walk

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


def resolve(recipe: Recipe) -> Recipe:
    """Gives the recipe its full id and its kind."""
    if "env" in recipe.definitions:
        spec, kind = _load(recipe.definitions["env"]), recipe.kind
    else:
        spec, kind = _find(recipe.id, recipe.kind)
    if kind != pb.KIND_SINGLE_AGENT and (recipe.native_vector or recipe.rebuild_on_reset):
        raise InvalidRequest("vector_entry_point and rebuild_on_reset are only for single-agent environments")
    if recipe.native_vector and (spec.vector_entry_point is None or recipe.wrappers):
        problem = "takes no wrappers" if recipe.wrappers else f"is not something that {spec.id} has"
        raise InvalidRequest(f"vectorization_mode='vector_entry_point' {problem}")
    for name, _ in recipe.wrappers:
        _wrapper(recipe, name)
    built_in = is_batched(spec.id) and kind != pb.KIND_TURN_BASED and not recipe.wrappers
    # A mode such as "rgb_array_list" is a wrapper too.
    batched = built_in and not str(recipe.arguments.get("render_mode")).endswith("_list")
    native = recipe.native_vector and not batched
    return dataclasses.replace(recipe, id=spec.id, kind=kind, batched=batched, native_vector=native)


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
        if spec := registry.get(env_id) or registry.get(_VERSION.sub(r"-v\1", env_id)):
            return spec, candidate
        if versions := [spec for known, spec in registry.items() if _VERSION.sub("", known) == env_id]:
            return max(versions, key=lambda spec: spec.version or 0), candidate
    return None


@functools.lru_cache(maxsize=64)
def _load(definition: bytes) -> Any:
    """Opens what the embedding program sent over its private pipe. No client can send these bytes."""
    path, folder, payload = pickle.loads(definition)
    sys.path.extend(entry for entry in path if entry not in sys.path)
    with suppress(OSError):
        os.chdir(folder)
    return pickle.loads(payload)


def registration(recipe: Recipe) -> Any:
    """The registry's spec, with its code imported."""
    spec = (
        _load(recipe.definitions["env"]) if "env" in recipe.definitions else _find(recipe.id, recipe.kind)[0]
    )
    if isinstance(spec.entry_point, str):
        # Building it reports a failure better.
        with suppress(Exception):
            importlib.import_module(spec.entry_point.partition(":")[0])
    return spec


def load_adapters(recipe: Recipe) -> None:
    """Registers the adapters that the embedding program has."""
    if ADAPTERS in recipe.definitions:
        _register_adapters(recipe.definitions[ADAPTERS])


@functools.lru_cache(maxsize=1)
def _register_adapters(definition: bytes) -> None:
    for name, pickled in _load(definition):
        try:
            register_adapter(*pickle.loads(pickled))
        except Exception as error:
            log.warning("cannot load the program's adapter for %s: %r", name, error)


def is_tested(recipe: Recipe, spec: Any) -> bool:
    """Whether all the code that this recipe runs comes from packages that gymwire's tests cover."""
    code = spec.vector_entry_point if recipe.native_vector else spec.entry_point
    makers = [code, *(_wrapper(recipe, name) for name, _ in recipe.wrappers)]
    makers += [wrapper.entry_point for wrapper in getattr(spec, "additional_wrappers", ())]
    # A registration's arguments may bring code too. A client's are plain data.
    makers += [part for _, part in walk([((), spec.kwargs)]) if not _is_data(part)]
    return all(libraries.is_tested(_module_of(maker)) for maker in makers)


def _is_data(value: Any) -> bool:
    return type(value) in (dict, list, tuple) or module_of(type(value)) == "numpy"


def _module_of(code: Any) -> str:
    return code.partition(":")[0] if isinstance(code, str) else str(getattr(code, "__module__", ""))


def _wrapper(recipe: Recipe, name: str) -> Any:
    return _load(recipe.definitions[name]) if name in recipe.definitions else pkgutil.resolve_name(name)


def _check_kind(game: Any, recipe: Recipe) -> None:
    other = pettingzoo.AECEnv if recipe.kind == pb.KIND_PARALLEL else pettingzoo.ParallelEnv
    if isinstance(game, other | gymnasium.Env):
        raise TypeError(f"its class {type(game).__name__} is not {_MAKERS[recipe.kind]}")


def build(recipe: Recipe, spec: Any, arguments: dict[str, Any], count: int = 1) -> Any:
    env: Any
    if recipe.native_vector:
        return gymnasium.make_vec(spec, count, "vector_entry_point", **arguments)
    if recipe.kind == pb.KIND_SINGLE_AGENT:
        env = gymnasium.make(spec, **arguments)
    else:
        maker: Any = pettingzoo.make
        env = maker("parallel" if recipe.kind == pb.KIND_PARALLEL else "aec", spec, **arguments)
        _check_kind(env, recipe)
    for name, keywords in recipe.wrappers:
        env = _wrapper(recipe, name)(env, **keywords)
    return env
