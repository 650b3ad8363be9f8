"""Puts the right bridge around whatever a registration builds."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import pkgutil
from contextlib import suppress
from typing import Any

from gymwire.v1.environments_pb2 import KIND_SINGLE_AGENT, KIND_TURN_BASED
from gymwire_server.snapshot_methods.classes import ancestry
from gymwire_server.snapshot_methods.layers import GEM_BASE, OPENENV_BASE, TEXTARENA_BASE
from gymwire_server.worker.bridges.base import Bridge
from gymwire_server.worker.bridges.gem_env import GemBridge
from gymwire_server.worker.bridges.openenv_env import OpenEnvBridge
from gymwire_server.worker.bridges.packages import PackageEntry
from gymwire_server.worker.bridges.textarena_envs import TextArenaGameBridge, TextArenaSoloBridge

_BRIDGES: dict[str, dict[int, type[Bridge]]] = {
    GEM_BASE: {KIND_SINGLE_AGENT: GemBridge},
    OPENENV_BASE: {KIND_SINGLE_AGENT: OpenEnvBridge},
    TEXTARENA_BASE: {KIND_SINGLE_AGENT: TextArenaSoloBridge, KIND_TURN_BASED: TextArenaGameBridge},
}


def with_bridge(registration: Any, kind: int) -> Any:
    """A registration that builds the environment inside its bridge; or the same one, if it needs none."""
    maker = _loaded(registration.entry_point)
    env_class = _class_made_by(maker)
    # What a function returns is known only once it has run.
    if not callable(maker) or (env_class is not None and not _bridges_for(env_class)):
        return registration
    bridge_class = None if env_class is None else _bridge_for(env_class, kind)

    def make(**arguments: Any) -> Any:
        own = _take_arguments(bridge_class, env_class, arguments) if bridge_class and env_class else {}
        env = maker(**arguments)
        bridge: Any = _bridge_for(type(env), kind)
        return env if bridge is None else bridge(env, **own)

    # Gymnasium reads the render modes from the entry point.
    if hasattr(maker, "metadata") and bridge_class is None:
        vars(make)["metadata"] = maker.metadata
    changes: dict[str, Any] = {"entry_point": make}
    if bridge_class is not None and kind == KIND_SINGLE_AGENT:
        # Its warnings are about Gymnasium's conventions, which the environment never promised to follow.
        changes["disable_env_checker"] = True
    return dataclasses.replace(registration, **changes)


def class_of(registration: Any) -> type | None:
    """None if it names a function, or cannot be imported."""
    return _class_made_by(_loaded(registration.entry_point))


def has_async_bridge(env_class: type) -> bool:
    """Whether the class needs a bridge, which has to await its reset or its step."""
    return any(bridge.is_async(env_class) for bridge in _bridges_for(env_class).values())


def _loaded(entry_point: Any) -> Any:
    if isinstance(entry_point, str):
        # If this fails, so does the API's own `make`, with its usual message.
        with suppress(Exception):
            return pkgutil.resolve_name(entry_point)
    return entry_point


def _class_made_by(maker: Any) -> type | None:
    if isinstance(maker, PackageEntry):
        return _class_made_by(_loaded(maker.code))
    if isinstance(maker, functools.partial):
        return _class_made_by(maker.func)
    return maker if isinstance(maker, type) else None


def _bridges_for(env_class: type) -> dict[int, type[Bridge]]:
    return next((bridges for base, bridges in _BRIDGES.items() if base in ancestry(env_class)), {})


def _bridge_for(env_class: type, kind: int) -> type[Bridge] | None:
    bridges = _bridges_for(env_class)
    if bridges and kind not in bridges:
        makers = "make or make_aec" if KIND_TURN_BASED in bridges else "make or make_vec"
        raise TypeError(f"its class {env_class.__name__} is served only by {makers}")
    return bridges.get(kind)


def _take_arguments(bridge_class: type, env_class: type, arguments: dict[str, Any]) -> dict[str, Any]:
    """Gives the bridge's own arguments. They stay in `arguments` only if the environment names them too."""
    names = list(inspect.signature(bridge_class).parameters)[1:]
    own = {name: arguments[name] for name in names if name in arguments}
    for name in own:
        if name not in inspect.signature(env_class).parameters:
            del arguments[name]
    return own
