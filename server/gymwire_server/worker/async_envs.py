"""Finds out whether an environment waits, and lets plain wrappers call one whose methods are `async def`."""

from __future__ import annotations

import inspect
from collections.abc import Iterable
from typing import Any

import gymnasium
from pettingzoo import AECEnv, ParallelEnv
from pettingzoo.utils.wrappers import BaseParallelWrapper, BaseWrapper

from gymwire_server.awaiting import resolved
from gymwire_server.snapshot_methods.classes import per_class
from gymwire_server.snapshot_methods.layers import all_layers
from gymwire_server.worker.bridges.base import Bridge
from gymwire_server.worker.bridges.building import class_of, has_async_bridge
from gymwire_server.worker_protocol import Concurrency


def concurrency_of_registration(registration: Any) -> Concurrency:
    """What its class needs. For a function this is empty: only what that builds can tell."""
    env_class = class_of(registration)
    if env_class is None:
        return ""
    return _needed_by([env_class]) or ("async" if has_async_bridge(env_class) else "")


def concurrency_of_env(env: Any) -> Concurrency:
    layers = all_layers(env)
    is_bridged_async = any(isinstance(layer, Bridge) and layer.gymwire_is_async for layer in layers)
    return _needed_by(map(type, layers)) or ("async" if is_bridged_async else "")


def _needed_by(classes: Iterable[type]) -> Concurrency:
    classes = list(classes)
    if any(getattr(cls, "gymwire_thread_per_slot", False) for cls in classes):
        return "threads"
    return "async" if any(map(_has_async_methods, classes)) else ""


@per_class
def _has_async_methods(cls: type) -> bool:
    methods = [getattr(cls, name, None) for name in ("reset", "step", "close")]
    # A plain decorator may hide a coroutine function, and hand its coroutine on.
    methods += [inspect.unwrap(method) for method in methods if method is not None]
    return any(map(inspect.iscoroutinefunction, methods))


class _Awaiting:
    env: Any

    def reset(self, seed: Any = None, options: Any = None) -> Any:
        return resolved(self.env.reset(seed=seed, options=options))

    def step(self, action: Any) -> Any:
        return resolved(self.env.step(action))

    def render(self) -> Any:
        return resolved(self.env.render())

    def close(self) -> None:
        resolved(self.env.close())


# Stored snapshots name these three classes.
class AwaitingEnv(_Awaiting, gymnasium.Wrapper[Any, Any, Any, Any]):
    pass


class AwaitingAecEnv(_Awaiting, BaseWrapper[Any, Any, Any]):
    pass


class AwaitingParallelEnv(_Awaiting, BaseParallelWrapper[Any, Any, Any]):
    pass


def with_plain_methods(env: Any) -> Any:
    """Puts an awaiting wrapper between each async layer and the plain code that calls it."""
    for layer in all_layers(env):
        inner = vars(layer).get("env")
        is_plain = not _has_async_methods(type(layer)) and not isinstance(layer, Bridge)
        if is_plain and inner is not None:
            layer.env = _awaiting(inner)
    return _awaiting(env)


def _awaiting(layer: Any) -> Any:
    if _has_async_methods(type(layer)):
        for base, wrapper in _WRAPPERS.items():
            if isinstance(layer, base):
                return wrapper(layer)
    return layer


_WRAPPERS: dict[type, Any] = {
    gymnasium.Env: AwaitingEnv,
    AECEnv: AwaitingAecEnv,
    ParallelEnv: AwaitingParallelEnv,
}
