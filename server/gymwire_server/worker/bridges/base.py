"""What all bridges have in common."""

from __future__ import annotations

import inspect
from typing import Any

import gymnasium

from gymwire.wire.json_space import Json
from gymwire_server.awaiting import resolved
from gymwire_server.snapshot_methods.layers import all_layers, innermost


class Bridge:
    """The layer around an environment of another interface, which it holds in `env`.

    Snapshots copy a bridge like any wrapper, so it keeps whatever is constant outside its attributes.
    """

    env: Any
    interface_names: frozenset[str] = frozenset({"observation_space", "action_space"})
    """The attributes that a client gets from the bridge, even if the environment has some of the same name."""

    @classmethod
    def is_async(cls, env_class: type) -> bool:
        """Whether a reset or a step of this class has to be awaited."""
        return any(inspect.iscoroutinefunction(getattr(env_class, name, None)) for name in ("reset", "step"))

    @property
    def gymwire_is_async(self) -> bool:
        return any(self.is_async(type(layer)) for layer in all_layers(self.env))

    def has_wrapper_attr(self, name: str) -> bool:
        return self._holder_of(name) is not None

    def get_wrapper_attr(self, name: str) -> Any:
        holder = self._holder_of(name)
        return getattr(innermost(self) if holder is None else holder, name)

    def set_wrapper_attr(self, name: str, value: Any, *, force: bool = True) -> bool:
        holder = self._holder_of(name)
        if holder is None and not force:
            return False
        setattr(innermost(self) if holder is None else holder, name, value)
        return True

    def _holder_of(self, name: str) -> Any:
        if name in self.interface_names:
            return self
        layers = all_layers(self.env)
        # GEM's wrappers keep copies of the attributes inside them, which go stale. So the innermost counts.
        for layer in reversed(layers):
            if name in vars(layer) and not callable(vars(layer)[name]):
                return layer
        # This avoids hasattr, which would run properties and follow the `__getattr__` of a wrapper.
        for layer in layers:
            if name in vars(layer) or hasattr(type(layer), name):
                return layer
        return self if hasattr(self, name) else None

    def close(self) -> None:
        if hasattr(self.env, "close"):
            resolved(self.env.close())


class SingleAgentBridge(Bridge, gymnasium.Env[Any, Any]):
    def render(self) -> Any:
        return resolved(self.env.render()) if hasattr(self.env, "render") else None


def text_space() -> Json:
    return Json({"type": "string"})
