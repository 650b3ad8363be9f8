"""A client's access to an environment's attributes and methods, and rendering."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, NamedTuple

from gymwire.errors import Denied, InvalidRequest, UnknownAttribute
from gymwire.v1.snapshots_pb2 import Operation
from gymwire.wire.values import Untransferable
from gymwire_guest import members
from gymwire_server import snapshot_methods
from gymwire_server.awaiting import resolved
from gymwire_server.snapshot_methods import clone, drawing
from gymwire_server.snapshot_methods.declarations import shared_names
from gymwire_server.snapshot_methods.footprint import unobserved
from gymwire_server.snapshot_methods.layers import all_layers
from gymwire_server.snapshot_methods.variables import accepting_changes
from gymwire_server.worker.apis.driver import Driver
from gymwire_server.worker.apis.guest_env import guest_holding
from gymwire_server.worker.copying import detached
from gymwire_server.worker.history import encode_operation
from gymwire_server.worker.knowledge import Knowledge


class _Assignment(NamedTuple):
    value: Any
    on_simulator: bool


class Attributes:
    """Accesses one slot's environment, and remembers what the client assigned, for a new instance to repeat."""

    def __init__(self, driver: Driver[Any], knowledge: Knowledge) -> None:
        self._driver = driver
        self._knowledge = knowledge
        self._assigned: dict[str, _Assignment] = {}

    def get(self, env: Any, name: str) -> Any:
        with as_gymwire_errors():
            if guest := guest_holding(env, name):
                return guest.get_member(name)
            return read_member(members.find(self._reader(env), name))

    def call(self, env: Any, name: str, arguments: list[Any], keywords: dict[str, Any]) -> Any:
        _check_not_shared(env, name.split(".")[:-1])
        with self._noting_settings(env), as_gymwire_errors():
            if guest := guest_holding(env, name):
                return guest.call_member(name, arguments, keywords)
            found = members.find_to_call(self._reader(env), all_layers(env) if "." in name else [], name)
            return call_member(found, arguments, keywords)

    def set(self, env: Any, name: str, value: Any) -> None:
        first = name.partition(".")[0]
        _check_not_shared(env, name.split("."))
        assignment = _Assignment(detached(value), snapshot_methods.lands_on_simulator(env, first))
        with self._noting_settings(env), as_gymwire_errors():
            if guest := guest_holding(env, name):
                guest.set_member(name, value)
            elif "." in name:
                members.set_inside(self._reader(env), all_layers(env), name, value)
            else:
                self._driver.set(env, name, value)
        # Keep assignments in the order of their latest use, because one setter may undo another.
        self._assigned.pop(name, None)
        self._assigned[name] = assignment

    def render(self, env: Any) -> Any:
        # Drawing fills caches and may pass frames through files or programs. None of that is state.
        with (
            unobserved(),
            accepting_changes(self._knowledge.variables, thorough=True),
            drawing.rendering(env),
        ):
            return env.render()

    def encoded_assignments(self) -> list[bytes]:
        """The latest assignment to each attribute, as operations."""
        return [
            encode_operation(Operation.VERB_SET, (name, assigned.value))
            for name, assigned in self._assigned.items()
        ]

    def simulator_assignments(self) -> list[tuple[str, Any]]:
        """The names and values that went to the simulator and not to a wrapper, and that a rebuild loses."""
        return [(name, assigned.value) for name, assigned in self._assigned.items() if assigned.on_simulator]

    def forget_assignments(self) -> None:
        self._assigned = {}

    def _reader(self, env: Any) -> Callable[[str], Any]:
        return functools.partial(self._driver.get, env)

    def _noting_settings(self, env: Any) -> AbstractContextManager[Any]:
        if self._knowledge.method.name == "clone_state":
            return clone.noting_settings(env)
        return nullcontext()


def _check_not_shared(env: Any, parts: list[str]) -> None:
    for part in parts:
        if any(part in shared_names(type(layer)) for layer in all_layers(env)):
            raise InvalidRequest(
                f"{part!r} cannot be set or changed: its class lists it in gymwire_shared, as read-only"
            )


@contextmanager
def as_gymwire_errors() -> Iterator[None]:
    try:
        yield
    except members.Missing as error:
        raise UnknownAttribute(str(error)) from None
    except members.Forbidden as error:
        raise Denied(str(error)) from None


def call_member(found: Any, arguments: list[Any], keywords: dict[str, Any]) -> Any:
    return resolved(found(*arguments, **keywords)) if callable(found) else found


def read_member(found: Any) -> Any:
    return Untransferable("method") if callable(found) else found
