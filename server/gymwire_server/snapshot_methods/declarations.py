"""Reads the `gymwire_*` attributes, by which a class says how it should be saved."""

import sys
from types import FunctionType
from typing import Any

from gymwire_server.snapshot_methods.base import StateError
from gymwire_server.snapshot_methods.classes import per_class

# From the most cautious to the least.
_METHODS = ("none", "full_replay", "replay", "copy")


def declared_method(layers: list[Any]) -> tuple[str, str]:
    """Find the most cautious method that a layer's `gymwire_snapshot` names.

    Any layer can ask for a replay or for no snapshots, but only the innermost can ask for a copy.

    Returns:
        The method and the name of the class that asks for it, or two empty strings.

    Raises:
        StateError: A class names an unknown method.
    """
    declared = {}
    for layer in layers:
        cls = type(layer)
        value = getattr(cls, "gymwire_snapshot", None)
        if value is None or isinstance(value, bool):
            continue
        if value not in _METHODS:
            raise StateError(
                f"{cls.__name__}.gymwire_snapshot must be True, {', '.join(map(repr, _METHODS))}, "
                f"but is {value!r}."
            )
        if value != "copy" or layer is layers[-1]:
            declared[value] = cls.__name__
    for method in _METHODS:
        if method in declared:
            return method, declared[method]
    return "", ""


@per_class
def shared_names(cls: type) -> frozenset[str]:
    """The read-only attributes that `gymwire_shared` lists, in this class and its bases."""
    return _listed_names(cls, "gymwire_shared", example="dataset")


@per_class
def directory_names(cls: type) -> tuple[str, ...]:
    """The attributes that `gymwire_directories` lists, in this class and its bases."""
    return tuple(sorted(_listed_names(cls, "gymwire_directories", example="workdir")))


def declares_directories(entry_point: Any) -> bool:
    """Whether a registration's entry point is a class with `gymwire_directories`. Nothing is imported."""
    if isinstance(entry_point, str):
        module, _, name = entry_point.partition(":")
        entry_point = getattr(sys.modules.get(module), "__dict__", {}).get(name)
    return isinstance(entry_point, type) and bool(directory_names(entry_point))


def _listed_names(cls: type, declaration: str, example: str) -> frozenset[str]:
    names: set[str] = set()
    for base in cls.__mro__:
        listed = vars(base).get(declaration, ())
        if not isinstance(listed, tuple | list | set | frozenset) or not all(type(n) is str for n in listed):
            raise StateError(
                f"{base.__name__}.{declaration} must be a tuple of names, such as ({example!r},), "
                f"but is {listed!r:.80}."
            )
        names.update(listed)
    return frozenset(names)


def unknown_shared_names(layers: list[Any]) -> list[str]:
    """The names in `gymwire_shared` that match no attribute or variable, and so are probably misspelt."""
    unknown: set[str] = set()
    for layer in layers:
        # A label that an error gave, such as "package.module.name", may be of a variable anywhere.
        names = {name for name in shared_names(type(layer)) if name.isidentifier()} - vars(layer).keys()
        for base in type(layer).__mro__:
            names -= vars(base).keys()
            for member in vars(base).values():
                if names and isinstance(member, FunctionType):
                    names -= {*member.__globals__, *member.__code__.co_freevars}
        unknown |= names
    return sorted(unknown)
