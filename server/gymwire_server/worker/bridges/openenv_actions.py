"""Finds the Action class of an OpenEnv environment, and builds its actions.

OpenEnv's own server is told that class in `create_app`. Here it has to come from the environment's class.
"""

from __future__ import annotations

import functools
import importlib
import inspect
import operator
import typing
from collections.abc import Iterator
from typing import Any

from gymwire.errors import InvalidRequest
from gymwire.wire.json_values import JsonFault
from gymwire_server.snapshot_methods.classes import ancestry, full_name, package_of

_ACTION = "openenv.core.env_server.types.Action"
_MCP_ENVIRONMENT = "openenv.core.env_server.mcp_environment.MCPEnvironment"
_STEP_METHODS = ("step", "step_async", "_step_impl")


class ActionType:
    """The actions of one environment class: an Action class, or a union of several.

    Attributes:
        schema: Their JSON Schema.
        build: Makes an action of a dict. Raises Pydantic's `ValidationError`.
    """

    def __init__(self, env_class: type) -> None:
        # Importing Pydantic at the top would slow the start of every worker.
        self._pydantic = importlib.import_module("pydantic")
        adapter = self._pydantic.TypeAdapter(functools.reduce(operator.or_, _action_classes(env_class)))
        self.build = adapter.validator.validate_python
        try:
            self.schema: dict[str, Any] = adapter.json_schema()
        except self._pydantic.PydanticInvalidForJsonSchema:
            # OpenEnv allows fields of any type, such as a tensor that a validator makes of a list.
            self.schema = {"type": "object"}

    def check(self, action: Any, name: str) -> None:
        """Runs the class's own validators, of which its schema knows nothing. Raises InvalidRequest."""
        try:
            self.build(action)
        except self._pydantic.ValidationError as error:
            first = error.errors()[0]
            fault = JsonFault(f"{first['msg']:.300}", first["loc"])
            raise InvalidRequest(f"{name} is refused by its class {fault}") from None


def _action_classes(env_class: type) -> list[Any]:
    if declared := getattr(env_class, "gymwire_action", None):
        classes = [declared]
    else:
        classes = next(filter(None, map(_specific_actions, _annotations(env_class))), [])
    if _MCP_ENVIRONMENT in ancestry(env_class):
        mcp_types = importlib.import_module("openenv.core.env_server.mcp_types")
        classes = [mcp_types.CallToolAction, mcp_types.ListToolsAction, *classes]
    if not classes:
        raise TypeError(
            f"{env_class.__name__} does not name its Action class. Write `def step(self, action: MyAction)`, "
            "or set `gymwire_action = MyAction` on the class"
        )
    return classes


def _annotations(env_class: type) -> Iterator[Any]:
    """All that may name the Action class, from the class itself to its furthest base."""
    for base in env_class.__mro__:
        if package_of(base) == "openenv":
            continue
        for name in _STEP_METHODS:
            if inspect.isfunction(method := inspect.unwrap(vars(base).get(name))):  # type: ignore[arg-type]
                yield _first_annotation(method)
        # As in `Environment[MyAction, MyObservation, State]`.
        for generic in vars(base).get("__orig_bases__", ()):
            yield from typing.get_args(generic)


def _first_annotation(method: Any) -> Any:
    parameters = list(inspect.signature(method).parameters.values())
    annotation = parameters[1].annotation if len(parameters) > 1 else None
    if not isinstance(annotation, str):
        return annotation
    # Only this one is evaluated, since the others may name what is imported for type checkers alone.
    try:
        return eval(annotation, method.__globals__)
    except (NameError, AttributeError):
        return None


def _specific_actions(annotation: Any) -> list[Any]:
    """The annotation, if it names a subclass of Action alone or in a union. Action itself tells nothing."""

    def names_one(part: Any) -> bool:
        if inspect.isclass(part) and not typing.get_args(part):
            return _ACTION in ancestry(part) and full_name(part) != _ACTION
        return any(map(names_one, typing.get_args(part)))

    return [annotation] if names_one(annotation) else []
