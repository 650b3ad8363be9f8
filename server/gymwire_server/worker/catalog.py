"""Finds environments in the registries of all APIs, and builds them with their wrappers."""

from __future__ import annotations

import dataclasses
import difflib
import functools
import importlib
import pkgutil
from contextlib import suppress
from typing import Any

from gymnasium.envs.registration import EnvSpec
from pettingzoo import AECEnv, ParallelEnv
from pettingzoo.env_registry.spec import EnvSpec as GameSpec

from gymwire.errors import Denied, InvalidRequest
from gymwire.v1.environments_pb2 import KIND_PARALLEL, KIND_SINGLE_AGENT, KIND_TURN_BASED
from gymwire_envs.batch import runs_batched
from gymwire_server.snapshot_methods import libraries
from gymwire_server.snapshot_methods.classes import module_of
from gymwire_server.snapshot_methods.objects import walk
from gymwire_server.worker.apis import APIS, api_for, envpool_vector
from gymwire_server.worker.apis.base import Api
from gymwire_server.worker.apis.guest_env import GuestRegistration
from gymwire_server.worker.async_envs import concurrency_of_registration
from gymwire_server.worker.bridges import packages
from gymwire_server.worker.definitions import load_definition
from gymwire_server.worker_protocol import ResolvedSpec

# These register environments when imported. They are large, so each is imported only when it is needed.
_OPTIONAL = {
    "ale_py": "ALE/",
    "minigrid": "MiniGrid-",
    "mpe2": "mpe/",
    "envpool": envpool_vector.PREFIX,
    **{package: f"{package}/" for package in packages.DISTRIBUTIONS},
}
_DISTRIBUTIONS = {"envpool": "envpool", **packages.DISTRIBUTIONS}
# APIs of one kind share their registry, so one of each kind is enough for looking ids up.
_API_OF_KIND: dict[int, Api] = {api.kind: api for api in APIS}


@functools.cache
def _import_optional(module: str) -> ImportError | None:
    try:
        importlib.import_module(module)
        if module == "envpool":
            envpool_vector.register_all()
        elif module in packages.DISTRIBUTIONS:
            packages.register_all(module)
    except ImportError as error:
        return error
    return None


def list_environments() -> dict[str, list[int]]:
    for module in _OPTIONAL:
        _import_optional(module)
    listing: dict[str, list[int]] = {}
    for kind, api in _API_OF_KIND.items():
        for env_id in api.registry:
            listing.setdefault(env_id, []).append(kind)
    return listing


def resolve(spec: ResolvedSpec, is_preset: bool = False) -> ResolvedSpec:
    """Gives the spec its full id, its kind and the traits of its API. Raises InvalidRequest.

    Args:
        is_preset: The server's operator chose the id, so it may name a module or a hazardous environment.
    """
    registration, kind = _registration_and_kind(spec, may_import=is_preset)
    if not is_preset and "env" not in spec.definitions:
        _check_hazard(registration)
    if spec.interpreter is None and registration.id.startswith(envpool_vector.PREFIX):
        spec = dataclasses.replace(spec, native_vector=True)
    spec = dataclasses.replace(spec, id=registration.id, kind=kind)
    api = api_for(spec)
    api.check_spec(spec, registration)
    # Fail here, and not in a constructor, if a wrapper cannot be loaded.
    for name, _ in spec.wrappers:
        load_wrapper(spec, name)
    # Gymnasium implements a render mode such as "rgb_array_list" with a wrapper.
    is_wrapped = bool(spec.wrappers) or str(spec.arguments.get("render_mode")).endswith("_list")
    if api.can_run_batched and runs_batched(registration) and not is_wrapped:
        # The batch takes the place of the built-in's vector class, and can be split into shards.
        spec = dataclasses.replace(spec, batched=True, native_vector=False)
    spec = dataclasses.replace(spec, traits=api_for(spec).traits)
    if spec.can_be_concurrent:
        spec = dataclasses.replace(spec, concurrency=concurrency_of_registration(registration))
    return spec


def _registration_and_kind(spec: ResolvedSpec, may_import: bool) -> tuple[Any, int]:
    if spec.interpreter is not None:
        return GuestRegistration(spec.id, spec.interpreter), spec.kind or KIND_SINGLE_AGENT
    if "env" in spec.definitions:
        definition = load_definition(spec.definitions["env"])
        if not isinstance(definition, tuple):
            return definition, spec.kind
        # An id of GEM or TextArena, and its registration there if the embedding program made that itself.
        env_id, own_registration = definition
        if own_registration is not None:
            packages.adopt(env_id, own_registration)
    elif may_import and _names_a_module(spec.id):
        return _registration_of_code(spec.id, spec.kind)
    return _find(spec.id, spec.kind)


def _names_a_module(env_id: str) -> bool:
    return ":" in env_id and not packages.package_of_id(env_id)


def _registration_of_code(path: str, kind: int) -> tuple[Any, int]:
    """For "module:Name", where that is a class or a function."""
    try:
        code = pkgutil.resolve_name(path)
    except Exception as error:
        raise InvalidRequest(f"cannot import {path!r}: {type(error).__name__}: {error}") from None
    if not callable(code):
        raise InvalidRequest(f"{path!r} must be a class or a function, but is a {type(code).__name__}")
    kind = kind or _kind_made_by(code)
    return (EnvSpec if kind == KIND_SINGLE_AGENT else GameSpec)(path, path), kind


def _kind_made_by(code: Any) -> int:
    """A function is taken to make a single-agent environment."""
    if isinstance(code, type) and issubclass(code, AECEnv):
        return KIND_TURN_BASED
    if isinstance(code, type) and issubclass(code, ParallelEnv):
        return KIND_PARALLEL
    return KIND_SINGLE_AGENT


def _check_hazard(registration: Any) -> None:
    """Installing a package for its games must not let any client run code, or spend the server's money."""
    entry = getattr(registration, "entry_point", None)
    if isinstance(entry, packages.PackageEntry) and entry.hazard:
        raise Denied(
            f"{registration.id} {entry.hazard}, so it is served only if the server's operator names it "
            "in the setting presets"
        )


def _find(env_id: str, kind: int) -> tuple[Any, int]:
    if _names_a_module(env_id):
        raise InvalidRequest(
            f"the id {env_id!r} names a module, and clients cannot make the server import one: "
            "start the server with --import, and give the plain id. "
            f"If it is an id of GEM, write {'gem/' + env_id!r}"
        )
    for module, prefix in _OPTIONAL.items():
        if env_id.startswith(prefix):
            import_error = _import_optional(module)
            if import_error is not None and module in _DISTRIBUTIONS and not _look_up(env_id):
                raise _missing_package(env_id, module, import_error)
    if found := _look_up(env_id, kind):
        return found
    # Listing imports all optional packages, one of which may register the id.
    listing = list_environments()
    if found := _look_up(env_id, kind):
        return found
    if found := _look_up(env_id):
        _, other_kind = found
        raise InvalidRequest(f"{env_id} is {_API_OF_KIND[other_kind].label}, not {_API_OF_KIND[kind].label}")
    by_lower = {known.lower(): known for known in listing}
    near = [f"{package}/{env_id}" for package in packages.DISTRIBUTIONS if f"{package}/{env_id}" in listing]
    if not near:
        near = [by_lower[known] for known in difflib.get_close_matches(env_id.lower(), by_lower)]
    if not near:
        near = [known for lower, known in by_lower.items() if env_id.lower() in lower][:3]
    hint = f"Did you mean {' or '.join(near)}? " if near else ""
    raise InvalidRequest(
        f"unknown environment {env_id!r}. {hint}`gymwire list` shows what the server has; --import adds to it"
    )


def _missing_package(env_id: str, module: str, error: ImportError) -> InvalidRequest:
    problem = "does not have" if error.name == module else f"cannot import: {error}"
    return InvalidRequest(
        f"{env_id} needs the package {_DISTRIBUTIONS[module]!r}, which the server {problem}"
    )


def _look_up(env_id: str, kind: int = 0) -> tuple[Any, int] | None:
    """The registration of an id, and its kind. Without a `kind`, every registry is tried."""
    apis = [_API_OF_KIND[kind]] if kind else list(_API_OF_KIND.values())
    for api in apis:
        if (registration := api.look_up(env_id)) is not None:
            return registration, api.kind
    return None


def load_registration(spec: ResolvedSpec) -> Any:
    """The entry in its registry, with its code imported, of a spec that `resolve` has accepted."""
    registration, _ = _registration_and_kind(spec, may_import=True)
    code = registration.entry_point
    if isinstance(code, packages.PackageEntry):
        code = code.code
    if isinstance(code, str):
        # If the import fails, building the environment fails too, with a better message.
        with suppress(BaseException):
            importlib.import_module(code.partition(":")[0])
    return registration


def is_tested(spec: ResolvedSpec, registration: Any) -> bool:
    """Whether all the code that this spec runs comes from packages that gymwire's tests cover."""
    code = api_for(spec).entry_point(registration)
    sources = [code, *(load_wrapper(spec, name) for name, _ in spec.wrappers)]
    sources += [wrapper.entry_point for wrapper in getattr(registration, "additional_wrappers", ())]
    # A registration's arguments may bring code too. A client's are plain data.
    sources += [part for _, part in walk([((), registration.kwargs)]) if not _is_data(part)]
    return all(libraries.is_tested(_module_of(source)) for source in sources)


def _is_data(value: Any) -> bool:
    return type(value) in (dict, list, tuple) or module_of(type(value)) == "numpy"


def _module_of(code: Any) -> str:
    return code.partition(":")[0] if isinstance(code, str) else str(getattr(code, "__module__", ""))


def load_wrapper(spec: ResolvedSpec, name: str) -> Any:
    return load_definition(spec.definitions[name]) if name in spec.definitions else pkgutil.resolve_name(name)


def build(spec: ResolvedSpec, registration: Any, arguments: dict[str, Any], count: int = 1) -> Any:
    """A new instance, inside the spec's wrappers."""
    env = api_for(spec).build(registration, arguments, count)
    for name, keywords in spec.wrappers:
        env = load_wrapper(spec, name)(env, **keywords)
    return env
