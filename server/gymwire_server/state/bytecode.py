"""Reads from a class's bytecode which attributes serve the game, and which only the picture."""

import dis
import inspect
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from types import CodeType, FunctionType
from typing import Any

from gymwire_server.state.classes import per_class

_GAME_METHODS = ("reset", "step", "observe", "state")


@dataclass(frozen=True)
class AttributeUse:
    game: frozenset[str]
    """Named by the code that resets, steps and observes."""
    drawing_only: frozenset[str]
    """Named by the code that renders, and not by the game."""
    set_by_drawing: frozenset[str]
    """Those of `drawing_only` that rendering assigns."""
    reassigned: frozenset[str]
    """Assigned in the course of playing, rendering or restoring."""


@per_class
def attribute_use(cls: type) -> AttributeUse:
    methods: dict[str, list[CodeType]] = {}
    for base in cls.__mro__:
        for name, member in vars(base).items():
            function = function_behind(member)
            if function is not None:
                methods.setdefault(name, []).extend(nested_code(function.__code__))
    game_methods = {name: code for name, code in methods.items() if "render" not in name}
    game = frozenset(name for code in _reachable(game_methods, _GAME_METHODS) for name in code.co_names)
    drawing = _reachable(methods, ["render"])
    drawing_only = frozenset(name for code in drawing for name in code.co_names) - game
    running = _reachable(methods, (*_GAME_METHODS, "render", "restore_state", "reseed"))
    return AttributeUse(game, drawing_only, drawing_only & _assigned(drawing), _assigned(running))


def function_behind(member: Any) -> FunctionType | None:
    """The Python function in a method, a property's getter or a decorated form of either."""
    if isinstance(member, property):
        member = member.fget
    if isinstance(member, staticmethod | classmethod):
        member = member.__func__
    if callable(member) and not isinstance(member, type):
        member = inspect.unwrap(member)
    return member if isinstance(member, FunctionType) else None


def nested_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_code(constant)


def _reachable(methods: dict[str, list[CodeType]], roots: Iterable[str]) -> list[CodeType]:
    unvisited = dict(methods)
    found = [code for name in roots for code in unvisited.pop(name, ())]
    for code in found:
        for name in code.co_names:
            found.extend(unvisited.pop(name, ()))
    return found


def _assigned(codes: Iterable[CodeType]) -> frozenset[str]:
    return frozenset(
        instruction.argval
        for code in codes
        for instruction in dis.get_instructions(code)
        if instruction.opname == "STORE_ATTR"
    )
