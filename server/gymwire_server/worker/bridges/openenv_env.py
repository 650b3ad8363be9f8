"""OpenEnv's `Environment`, called as OpenEnv's own server calls it."""

from __future__ import annotations

import importlib
import inspect
from typing import Any

from gymwire.errors import InvalidRequest
from gymwire.wire.json_space import Json
from gymwire_server.awaiting import resolved
from gymwire_server.snapshot_methods.classes import full_name, per_class
from gymwire_server.snapshot_methods.layers import OPENENV_BASE
from gymwire_server.worker.bridges.base import SingleAgentBridge
from gymwire_server.worker.bridges.openenv_actions import ActionType


class _Calls:
    """How to call the instances of one class."""

    def __init__(self, env_class: type) -> None:
        self.reset, self.step = _method_name(env_class, "reset"), _method_name(env_class, "step")
        parameters = inspect.signature(getattr(env_class, self.reset)).parameters.values()
        self.takes_seed = any(each.name == "seed" or each.kind is each.VAR_KEYWORD for each in parameters)
        self.actions = ActionType(env_class)
        serialization = importlib.import_module("openenv.core.env_server.serialization")
        self._serialize = serialization.serialize_observation
        self._to_json = importlib.import_module("pydantic_core").to_jsonable_python

    def payload_of(self, observation: Any, method: str) -> dict[str, Any]:
        """What OpenEnv's client would find in the message, after its trip through JSON."""
        if not hasattr(observation, "model_dump"):
            raise TypeError(f"{method}() must return an Observation, not a {type(observation).__name__}")
        payload: dict[str, Any] = self._to_json(self._serialize(observation), inf_nan_mode="null")
        return payload


_calls_of = per_class(_Calls)


def _method_name(env_class: type, name: str) -> str:
    """OpenEnv prefers `step_async` to `step` where a class overrides it, and likewise for `reset`."""
    async_name = f"{name}_async"
    owner = next((base for base in env_class.__mro__ if async_name in vars(base)), None)
    return name if owner is None or full_name(owner) == OPENENV_BASE else async_name


class OpenEnvBridge(SingleAgentBridge):
    def __init__(self, env: Any) -> None:
        self.env = env
        self.observation_space = Json({"type": "object"})
        self.action_space = Json(self.action_type.schema)

    @classmethod
    def is_async(cls, env_class: type) -> bool:
        methods = (getattr(env_class, _method_name(env_class, name), None) for name in ("reset", "step"))
        return any(map(inspect.iscoroutinefunction, methods))

    def get_wrapper_attr(self, name: str) -> Any:
        if name in ("reset_async", "step_async"):
            own = name.removesuffix("_async")
            raise InvalidRequest(f"{name!r} cannot be used as an attribute: use the pool's own {own}()")
        return super().get_wrapper_attr(name)

    @property
    def action_type(self) -> ActionType:
        return _calls_of(type(self.env)).actions

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        calls, keywords = _calls_of(type(self.env)), dict(options or {})
        if seed is not None and calls.takes_seed:
            keywords["seed"] = seed
        payload = calls.payload_of(resolved(getattr(self.env, calls.reset)(**keywords)), calls.reset)
        return payload["observation"], payload.get("metadata", {})

    def step(self, action: Any) -> Any:
        calls = _calls_of(type(self.env))
        observation = resolved(getattr(self.env, calls.step)(calls.actions.build(action)))
        payload = calls.payload_of(observation, calls.step)
        reward = 0.0 if payload["reward"] is None else payload["reward"]
        return payload["observation"], reward, payload["done"], False, payload.get("metadata", {})
